"""Training, evaluating and exporting. Importing this loads no PyTorch."""

from kit.train.api import Training, evaluate, export, predict, train
from kit.train.settings import (
    EvaluateSettings,
    ExportSettings,
    PredictSettings,
    SegmentSettings,
    TrainSettings,
)

__all__ = [
    "EvaluateSettings",
    "ExportSettings",
    "PredictSettings",
    "SegmentSettings",
    "TrainSettings",
    "Training",
    "evaluate",
    "export",
    "predict",
    "train",
]
