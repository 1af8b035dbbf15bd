"""A classification's recipe, classes and samples, as its folder records them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from kit.cases.samples import Sample
from kit.preprocess.recipe import Recipe
from kit.results.training_files import CLASSIFICATION, SCORES
from kit.results.training_scores import TrainingScores
from kit.train.config import section_keys
from kit.train.record import Record
from kit.train.tasks.classification.config import ClassificationConfig


@dataclass(frozen=True)
class ClassificationRecord(Record):
    file_name = CLASSIFICATION
    config_type = ClassificationConfig
    last_file = SCORES

    config: ClassificationConfig
    """With the network's pool, mean and std filled in."""
    recipe: Recipe
    classes: tuple[str, ...]
    samples: list[Sample]

    @classmethod
    def from_json(cls, config: ClassificationConfig, content: dict[str, Any]) -> Self:
        samples = [Sample.from_json(row) for row in content["samples"]]
        return cls(config, Recipe(**content["recipe"]), tuple(content["classes"]), samples)

    @property
    def folds(self) -> list[int]:
        return self.scores.folds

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

    def defining_keys(self) -> dict[str, Any]:
        config = self.config
        sections = {name: getattr(config, name) for name in ("model", "train", "augment")}
        return section_keys(sections | {"recipe": self.recipe}) | {
            "model.weights": Path(config.model.weights).name,
            "data.channels": config.data.channels,
            "its classes": self.classes,
            "its images, labels or folds": [(s.key, s.labels, s.fold) for s in self.samples],
        }

    def updated(self, config: ClassificationConfig) -> Self:
        data = replace(self.config.data, table=config.data.table)
        return replace(self, config=replace(self.config, export=config.export, data=data))

    def input_files(self) -> list[Path]:
        return [*super().input_files(), Path(self.config.data.table)]
