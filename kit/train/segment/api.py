"""The training commands for segmentation and regression. Each loads PyTorch when it is called."""

import logging
from pathlib import Path

from kit.models.backends.torch import import_torch
from kit.results.evaluation.report import Evaluation
from kit.system.errors import TRAIN_REMEDY
from kit.system.log import show
from kit.train.segment.config import Config, read_config
from kit.train.segment.record import is_segmentation, open_training
from kit.train.settings import EvaluateSettings, ExportSettings, PredictSettings, TrainSettings

_log = logging.getLogger(__name__)
__all__ = ["evaluate", "export", "is_segmentation", "predict", "read_config", "train"]


def train(config: Config, settings: TrainSettings, models: Path | None) -> Evaluation | None:
    """None unless this process has evaluated the finished folds, and exported them to `models`."""
    from kit.train.segment import evaluating, exporting, fitting

    if not (record := fitting.train_folds(config, settings)):
        return None
    _log.info("Evaluating the held-out cases")
    plain = EvaluateSettings(resamples=config.export.resamples)
    show((evaluation := evaluating.evaluate(record, plain)).summary())
    if models:
        exporting.write_graphs(record, models, overwrite=True)
    return evaluation


def evaluate(source: str, settings: EvaluateSettings) -> Evaluation:
    record = open_training(source)
    import_torch(TRAIN_REMEDY)
    from kit.train.segment import evaluating

    show((result := evaluating.evaluate(record, settings)).summary())
    return result


def predict(settings: PredictSettings) -> Path:
    record = open_training(settings.config)
    import_torch(TRAIN_REMEDY)
    from kit.train.segment import predicting

    return predicting.predict(record, settings)


def export(settings: ExportSettings) -> Path:
    record, folder = open_training(settings.sources[0]), Path(settings.output_dir).expanduser()
    import_torch(TRAIN_REMEDY)
    from kit.train.segment import exporting

    return exporting.write_graphs(record, folder, overwrite=settings.replace)
