"""What a classification's training has found: its samples, and their out-of-fold scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from kit.cases.samples import Sample
from kit.preprocess.recipe import Recipe
from kit.results.training_files import (
    CLASSIFICATION,
    SCORES,
    finished_folds,
    fold_folder,
    output_folder,
    read_record_file,
    read_toml,
    unfinished,
)
from kit.settings.fields import convert
from kit.system.errors import InputError

BreastRule = Literal["max", "mean"]


@dataclass(frozen=True, kw_only=True)
class TrainingScores:
    folder: Path
    task: str
    demo: bool
    recipe: Recipe
    classes: tuple[str, ...]
    positive: tuple[str, ...]
    """The values of the label's column that count as 1, if they are not 0 and 1."""
    breast_rule: BreastRule
    samples: list[Sample]

    @property
    def folds(self) -> list[int]:
        return sorted({sample.fold for sample in self.samples})

    @property
    def finished(self) -> list[int]:
        return finished_folds(self.folder, self.folds, SCORES)

    def out_of_fold(self) -> tuple[list[Sample], NDArray[np.float32]]:
        """The samples of the finished folds, with a column of scores for each class."""
        samples, scores = [], []
        for fold in self.finished:
            samples += [sample for sample in self.samples if sample.fold == fold]
            scores.append(np.load(fold_folder(self.folder, fold) / SCORES))
        return samples, np.concatenate(scores)


def read_training_scores(source: Path) -> TrainingScores:
    """From a training's folder, or its TOML file, whose breast rule then counts."""
    toml = None if source.is_dir() else read_toml(source)
    folder = source.absolute() if toml is None else output_folder(source, toml)
    if not (folder / CLASSIFICATION).exists():
        if toml and (task := toml.get("task")) in ("segmentation", "regression"):
            raise InputError(f"{source} is for {task}, and this needs a classification")
        raise unfinished(folder)
    content = read_record_file(folder / CLASSIFICATION)
    config = content["config"]
    training = TrainingScores(
        folder=folder,
        task=config["task"],
        demo=config["demo"],
        recipe=Recipe(**content["recipe"]),
        classes=tuple(content["classes"]),
        positive=tuple(config["data"]["positive"]),
        breast_rule=_breast_rule(config if toml is None else toml, source),
        samples=[Sample.from_json(row) for row in content["samples"]],
    )
    if not training.finished:
        raise unfinished(folder)
    return training


def _breast_rule(config: dict[str, Any], source: Path) -> BreastRule:
    export = config.get("export", {})
    if not isinstance(export, dict):
        raise InputError(f"{source}: [export]: must be an object, got {export!r}")
    return convert(f"{source}: [export]: breast", export.get("breast", "max"), BreastRule)


def check_same_labels(trainings: Sequence[TrainingScores]) -> None:
    """For trainings whose scores or members are to be put together."""
    first = trainings[0]
    labels = {sample.key: sample.labels for sample in first.samples}
    for other in trainings[1:]:
        same_kind = other.task == first.task and len(other.classes) == len(first.classes)
        if not same_kind or any(labels.get(s.key, s.labels) != s.labels for s in other.samples):
            raise InputError(f"{first.folder} and {other.folder} were trained on different labels")
