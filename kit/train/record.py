"""A training's folder. It holds all that evaluating, predicting and exporting need."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kit.preprocess.recipe import Recipe
from kit.system.errors import InputError
from kit.train.config import Config
from kit.train.config_file import read_config
from kit.train.run_folder import CLASSIFICATION, SCORES, claim_run, dotted, read_run
from kit.train.samples import Sample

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

    def out_of_fold(self) -> tuple[list[Sample], NDArray[np.float32]]:
        """The samples of the finished folds, with a column of scores for each class."""
        samples = [s for fold in self.finished for s in self.samples if s.fold == fold]
        scores = [np.load(self.fold_folder(fold) / SCORES) for fold in self.finished]
        return samples, np.concatenate(scores)


def check_same_labels(records: Sequence[Record]) -> None:
    """For trainings whose scores or members are to be put together."""
    first = records[0]
    labels = {sample.key: sample.labels for sample in first.samples}
    for record in records[1:]:
        same = record.config.task == first.config.task and len(record.classes) == len(first.classes)
        if not same or any(labels.get(s.key, s.labels) != s.labels for s in record.samples):
            raise InputError(f"{first.folder} and {record.folder} were trained on different labels")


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
