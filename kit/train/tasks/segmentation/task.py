"""Segmentation and regression, for the commands. Each function loads PyTorch when it is called."""

from collections.abc import Sequence
from pathlib import Path

from kit.models.backends.torch import import_torch
from kit.results.evaluation.report import Evaluation
from kit.system.errors import TRAIN_REMEDY
from kit.train.settings import EvaluateSettings, ExportSettings, PredictSettings
from kit.train.task import TaskDefinition, TrainingData
from kit.train.tasks.segmentation.config import SegmentationConfig
from kit.train.tasks.segmentation.record import SegmentationRecord


def _read_data(config: SegmentationConfig) -> TrainingData:
    from kit.train.tasks.segmentation.data import read_data

    return read_data(config)


def _evaluate(records: Sequence[SegmentationRecord], settings: EvaluateSettings) -> Evaluation:
    import_torch(TRAIN_REMEDY)
    from kit.train.tasks.segmentation.evaluating import evaluate

    return evaluate(records[0], settings)


def _predict(record: SegmentationRecord, settings: PredictSettings) -> Path:
    import_torch(TRAIN_REMEDY)
    from kit.train.tasks.segmentation.predicting import predict

    return predict(record, settings)


def _export(records: Sequence[SegmentationRecord], settings: ExportSettings) -> Path:
    import_torch(TRAIN_REMEDY)
    from kit.train.tasks.segmentation.exporting import write_graphs

    return write_graphs(records[0], settings)


SEGMENTATION_TASK = TaskDefinition(
    record_type=SegmentationRecord,
    read_data=_read_data,
    evaluate=_evaluate,
    predict=_predict,
    export=_export,
    takes_windows=True,
)
