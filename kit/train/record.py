"""A training's folder. It holds all that evaluating, predicting and exporting need."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from kit.cases.samples import Sample
from kit.preprocess.recipe import Recipe
from kit.results.training_scores import TrainingScores
from kit.system.errors import InputError
from kit.train.config import Config
from kit.train.config_file import read_config
from kit.train.run_folder import CLASSIFICATION, SCORES, claim_run, dotted, read_run

FORMAT = 1
FILE_NAME = CLASSIFICATION


@dataclass(frozen=True)
class Record:
    config: Config
    """With the network's pool, mean and std filled in."""
    recipe: Recipe
    classes: tuple[str, ...]
    samples: list[Sample]

    @property
    def folder(self) -> Path:
        return self.config.folder

    @property
    def folds(self) -> list[int]:
        return sorted({sample.fold for sample in self.samples})

    def fold_folder(self, fold: int) -> Path:
        return self.config.fold_folder(fold)

    @property
    def finished(self) -> list[int]:
        """A fold's scores are the last thing that it writes."""
        return [fold for fold in self.folds if (self.fold_folder(fold) / SCORES).exists()]

    @property
    def scores(self) -> TrainingScores:
        return TrainingScores(
            folder=self.folder,
            task=self.config.task,
            demo=self.config.demo,
            recipe=self.recipe,
            classes=self.classes,
            positive=self.config.data.positive,
            breast_rule=self.config.export.breast,
            samples=self.samples,
        )


def claim(record: Record) -> None:
    """Write the record, unless the folder has the checkpoints of a different training."""
    claim_run(
        record.folder / FILE_NAME,
        {"format": FORMAT, **asdict(record)},
        _defining(record),
        lambda: _defining(read_record(record.folder)),
    )


def _defining(record: Record) -> dict[str, Any]:
    """What decides the weights. Paths do not, so a run may move to another machine."""
    sections = {name: getattr(record.config, name) for name in ("model", "train", "augment")}
    return dotted(sections | {"recipe": record.recipe}) | {
        "model.weights": Path(record.config.model.weights).name,
        "data.channels": record.config.data.channels,
        "its classes": record.classes,
        "its images, labels or folds": [(s.key, s.labels, s.fold) for s in record.samples],
    }


def read_record(folder: Path) -> Record:
    config, content = read_run(folder / FILE_NAME, Config, FORMAT)
    return Record(
        config,
        Recipe(**content["recipe"]),
        tuple(content["classes"]),
        [Sample(**row | {"labels": tuple(row["labels"])}) for row in content["samples"]],
    )


def open_training(source: str) -> Record:
    """From its TOML file or its folder. At least one fold is finished."""
    path = Path(source).expanduser()
    config = None if path.is_dir() else read_config(path)
    folder = config.folder if config else path
    record = read_record(folder) if (folder / FILE_NAME).exists() else None
    if not (record and record.finished):
        raise InputError(f"{folder} has no finished fold; run kit train, or name the run's folder")
    if not config:
        return record
    data = replace(record.config.data, table=config.data.table)
    return replace(record, config=replace(record.config, export=config.export, data=data))
