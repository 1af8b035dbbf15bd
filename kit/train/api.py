"""The training commands, as functions."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kit.demo.shapes import write_segmentation_demo
from kit.demo.training import write_training_demo
from kit.models.backends.torch import import_torch
from kit.models.ensemble import Ensemble
from kit.results import report
from kit.results.evaluation.levels import Scored
from kit.results.evaluation.out_of_fold import out_of_fold
from kit.results.evaluation.report import Evaluation, write_report
from kit.results.evaluation.results import inference_results, multilabel_results
from kit.run.api import infer
from kit.settings import Settings
from kit.system.errors import TRAIN_REMEDY, InputError
from kit.system.log import show, silenced
from kit.train.config import Config
from kit.train.config_file import read_config
from kit.train.exporting import write_models
from kit.train.launch import launch
from kit.train.record import FILE_NAME, Record, open_training
from kit.train.run_folder import SCORES
from kit.train.segment import api as segment
from kit.train.settings import (
    EvaluateSettings,
    ExportSettings,
    PredictSettings,
    TrainSettings,
    WindowSettings,
)
from kit.train.toml_file import PATCH_TASKS, read_content

_log = logging.getLogger(__name__)
DEMO_FOLDER = "training-demo"
_DEMOS = {
    "mammography": (DEMO_FOLDER, write_training_demo),
    "segmentation": ("segmentation-demo", write_segmentation_demo),
}
_RESULT_TABLES = (report.IMAGES, "scores.csv")


@dataclass(frozen=True)
class Training:
    """What `train` returns."""

    folder: Path
    model_dir: Path | None = None
    """None if nothing was exported, and in all but the first of torchrun's processes."""
    evaluation: Evaluation | None = field(default=None, repr=False, compare=False)
    """Of the held-out cases, if this process made it."""


def train(settings: TrainSettings, *, quiet: bool = False) -> Training:
    """Train each fold that is not finished, then export and evaluate all that are."""
    with silenced(quiet):
        import_torch(TRAIN_REMEDY)
        path = Path(settings.config).expanduser()
        output = settings.output_dir
        if not settings.config:
            if "RANK" in os.environ:
                raise InputError("under torchrun, name a config; for the demo, use --processes")
            folder, write_demo = _DEMOS[settings.demo]
            path = write_demo(Path(output := output or folder).expanduser())
        on_patches = read_content(path, settings.set)["task"] in PATCH_TASKS
        config = (segment.read_config if on_patches else read_config)(path, settings.set)
        if output:
            config = replace(config, output_dir=str(Path(output).expanduser().absolute()))
        exports = config.export.onnx if on_patches else config.task == "mammography"
        exports &= not settings.benchmark
        result = Training(config.folder, config.folder / "models" if exports else None)
        if settings.processes > 1:
            if "RANK" in os.environ:
                raise InputError(
                    "torchrun has started the processes already; leave out --processes"
                )
            launch(path, config.folder, settings)
            return result
        if not isinstance(config, Config):
            evaluation = segment.train(config, settings, result.model_dir)
            return replace(result, evaluation=evaluation) if evaluation else Training(config.folder)
        from kit.train.fitting import train_folds

        if not (record := train_folds(config, settings)):
            return Training(config.folder)
        if result.model_dir:
            write_models([record], result.model_dir, overwrite=True)
        _log.info("Evaluating the out-of-fold scores")
        scored = out_of_fold([record.scores])
        evaluation = write_report(scored, config.folder / "evaluation", config.export.resamples)
        show(evaluation.summary())
        return replace(result, evaluation=evaluation)


def evaluate(settings: EvaluateSettings, *, quiet: bool = False) -> Evaluation:
    """Out-of-fold scores, or a run's results against `labels`. With no source, it is the demo's."""
    with silenced(quiet):
        sources = settings.sources or (str(train(TrainSettings()).folder),)
        if _is_segmentation(sources, settings):
            return segment.evaluate(sources[0], settings)
        if settings.data_dir:
            raise InputError(
                "data_dir is for segmentation; evaluate the results of kit predict instead"
            )
        tables = [table for source in sources if (table := _results_in(Path(source).expanduser()))]
        records = [open_training(s) for s in sources if not _results_in(Path(s).expanduser())]
        if len(tables) > 1 or (tables and len(records) > 1):
            raise InputError("give one run's results, with at most one training beside them")
        if tables:
            scored, home = (
                _join(tables[0], records[0] if records else None, settings),
                tables[0].parent,
            )
        elif settings.labels or settings.label:
            raise InputError("labels are for a run's results: out-of-fold scores have their own")
        else:
            scored, home = (
                out_of_fold([r.scores for r in records]),
                records[0].folder if len(records) == 1 else Path(),
            )
        folder = Path(settings.output_dir or home / "evaluation").expanduser()
        result = write_report(scored, folder, settings.resamples)
        show(result.summary())
        return result


def _is_segmentation(sources: Sequence[str], settings: WindowSettings = WindowSettings()) -> bool:
    if any(map(segment.is_segmentation, sources)):
        if len(sources) > 1:
            raise InputError("a segmentation cannot be merged with anything; name it alone")
        return True
    if WindowSettings(tta=settings.tta, overlap=settings.overlap) != WindowSettings():
        raise InputError("tta and overlap are for segmentation")
    return False


def _results_in(path: Path) -> Path | None:
    if not path.is_dir():
        return path if path.suffix.lower() == ".csv" else None
    tables = [] if (path / FILE_NAME).exists() else [path / name for name in _RESULT_TABLES]
    return next(filter(Path.is_file, tables), None)


def _join(table: Path, record: Record | None, settings: EvaluateSettings) -> Scored:
    if not (labels := settings.labels or (record and record.config.data.table)):
        raise InputError(f"{table} needs --labels, a table with the truth")
    path, column = (
        Path(labels).expanduser(),
        settings.label or (record.config.data.label if record else ""),
    )
    if record and record.config.task == "multilabel":
        return multilabel_results(table, path, column, record.scores)
    if table.name == _RESULT_TABLES[1]:
        raise InputError(f"{table} is from a multi-label training; name that training beside it")
    return inference_results(table, path, column or "cancer", record.scores if record else None)


def predict(settings: PredictSettings, *, quiet: bool = False) -> Path:
    """Score a test set with every finished fold. Returns the folder of the results."""
    with silenced(quiet):
        if not settings.config:
            raise InputError("name the training to predict with: its TOML file or its folder")
        if _is_segmentation([settings.config], settings):
            return segment.predict(settings)
        record = open_training(settings.config)
        data = Path(settings.data_dir or Path(record.config.data.table).parent).expanduser()
        output = Path(settings.output_dir or record.folder / "predictions").expanduser().absolute()
        import_torch(TRAIN_REMEDY)
        if record.config.task == "multilabel":
            from kit.train.predicting import predict_multilabel

            predict_multilabel(record, data, output)
            return output
        models = record.folder / "models"
        scored = max(
            (record.fold_folder(fold) / SCORES).stat().st_mtime for fold in record.finished
        )
        if not (file := models / "ensemble.json").exists() or file.stat().st_mtime < scored:
            write_models([record], models, overwrite=True)
        folders = {"data_dir": str(data), "model_dir": str(models), "output_dir": str(output)}
        machine = record.config.machine
        # Every score is kept, so that the results can be evaluated and rescored.
        options = {"early_stop": False, "device": machine.device, "precision": machine.precision}
        infer(Settings(**folders, **options, compile=machine.compile))  # type: ignore[arg-type]
        return output


def export(settings: ExportSettings, *, quiet: bool = False) -> Ensemble | Path:
    """Merge the finished folds of one or more trainings into a model folder.

    A segmentation has no ensemble file, so it returns the folder of its graphs.
    """
    with silenced(quiet):
        if not settings.sources:
            raise InputError("name the trainings to export, such as kit export b3.toml b4.toml")
        if _is_segmentation(settings.sources):
            return segment.export(settings)
        records, folder = (
            [*map(open_training, settings.sources)],
            Path(settings.output_dir).expanduser(),
        )
        return write_models(records, folder, overwrite=settings.replace)
