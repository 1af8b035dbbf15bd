"""The training commands for segmentation and regression. Each loads PyTorch when it is called."""

from pathlib import Path

from kit.models.backends.torch import import_torch
from kit.results.evaluation.report import Evaluation
from kit.system.errors import TRAIN_REMEDY
from kit.system.old_child import Say, printer
from kit.train.segment.config import Config, read_config
from kit.train.segment.record import is_segmentation, open_training
from kit.train.settings import EvaluateSettings, ExportSettings, PredictSettings, TrainSettings

__all__ = ["evaluate", "export", "is_segmentation", "predict", "read_config", "train"]


def train(
    config: Config, settings: TrainSettings, models: Path | None, *, quiet: bool
) -> Evaluation | None:
    """None unless this process has evaluated the finished folds, and exported them to `models`."""
    from kit.train.segment import evaluating, exporting, fitting

    say = printer(quiet=quiet)
    if not (record := fitting.train_folds(config, settings, quiet=quiet)):
        return None
    say("Evaluating the held-out cases")
    plain = EvaluateSettings(resamples=config.export.resamples)
    say((evaluation := evaluating.evaluate(record, plain, say)).summary())
    if models:
        exporting.write_graphs(record, models, say, overwrite=True)
    return evaluation


def evaluate(source: str, settings: EvaluateSettings, say: Say) -> Evaluation:
    record = open_training(source)
    import_torch(TRAIN_REMEDY)
    from kit.train.segment import evaluating

    say((result := evaluating.evaluate(record, settings, say)).summary())
    return result


def predict(settings: PredictSettings, say: Say) -> Path:
    record = open_training(settings.config)
    import_torch(TRAIN_REMEDY)
    from kit.train.segment import predicting

    return predicting.predict(record, settings, say)


def export(settings: ExportSettings, say: Say) -> Path:
    record, folder = open_training(settings.sources[0]), Path(settings.output_dir).expanduser()
    import_torch(TRAIN_REMEDY)
    from kit.train.segment import exporting

    return exporting.write_graphs(record, folder, say, overwrite=settings.replace)
