"""The keys of CONFIG.toml for mammography and multilabel."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from kit.models.ensemble import VIEWS
from kit.results.training_files import beside
from kit.results.training_scores import BreastRule
from kit.settings.fields import option
from kit.system.errors import InputError
from kit.train.config import Config, DataSection, ExportSection, Schedule, Section
from kit.train.config_file import refuse_keys

_MAMMOGRAPHY_ONLY = (
    "data.positive",
    "data.views",
    "data.boxes",
    "model.channels",
    "train.positive_share",
)
_MULTILABEL_ONLY = ("data.channels", "data.classes")


@dataclass(frozen=True, kw_only=True)
class TableData(DataSection):
    table: str
    images: str = ""
    label: str = ""
    positive: tuple[str, ...] = ()
    views: tuple[str, ...] = VIEWS
    boxes: str = ""
    channels: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    fold_column: str = ""
    skip_unusable: bool = False


@dataclass(frozen=True, kw_only=True)
class TimmModel(Section):
    network: str = "efficientnet_b3"
    pretrained: bool = True
    weights: str = ""
    weights_key: str = ""
    pool: str = ""
    channels: int = option(1, "", low=1, high=3)
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    dropout: float = option(0.0, "", low=0, high=0.99)
    drop_path: float = option(0.0, "", low=0, high=0.99)


@dataclass(frozen=True, kw_only=True)
class ImageSchedule(Schedule):
    balance: Literal["none", "sampler", "loss"] = "none"
    positive_share: float = option(0.5, "", low=0.001, high=0.999)


@dataclass(frozen=True, kw_only=True)
class ImageAugment(Section):
    flip_horizontal: bool = True
    flip_vertical: bool = True
    rotate: float = option(10.0, "", low=0, high=180)
    zoom: float = option(0.1, "", low=0, high=0.9)
    shift: float = option(0.05, "", low=0, high=0.5)
    brightness: float = option(0.1, "", low=0, high=0.9)
    contrast: float = option(0.1, "", low=0, high=0.9)


@dataclass(frozen=True, kw_only=True)
class EnsembleExport(ExportSection):
    combine: Literal["vote", "mean"] = "vote"
    breast: BreastRule = "max"


@dataclass(frozen=True, kw_only=True)
class ClassificationConfig(Config):
    data: TableData
    task: Literal["mammography", "multilabel"] = "mammography"
    model: TimmModel = field(default_factory=TimmModel)
    train: ImageSchedule = field(default_factory=ImageSchedule)
    augment: ImageAugment = field(default_factory=ImageAugment)
    export: EnsembleExport = field(default_factory=EnsembleExport)

    @property
    def folds(self) -> list[int] | None:
        return None if self.data.fold_column else super().folds

    @property
    def exports_models(self) -> bool:
        return self.task == "mammography"

    def input_files(self) -> list[str]:
        return [name for name in (self.data.table, self.data.boxes, self.model.weights) if name]

    def checked(self, given: dict[str, Any], path: Path) -> Self:
        if self.task == "multilabel":
            refuse_keys(_MAMMOGRAPHY_ONLY, given, "mammography", path)
            self._check_multilabel(path)
        else:
            refuse_keys(_MULTILABEL_ONLY, given, "multilabel", path)
        if self.export.combine == "vote" and self.export.breast == "mean":
            raise InputError(f'{path}: export.breast = "mean" needs combine = "mean"')
        data = replace(
            self.data,
            table=beside(path, self.data.table),
            images=beside(path, self.data.images),
            boxes=beside(path, self.data.boxes),
        )
        model = replace(self.model, weights=beside(path, self.model.weights))
        return replace(self, data=data, model=model)

    def _check_multilabel(self, path: Path) -> None:
        for key in ("channels", "classes"):
            values = [value.casefold() for value in getattr(self.data, key)]
            if not values or len(set(values)) < len(values):
                raise InputError(f"{path}: multilabel needs data.{key}, each of them once")
        if others := self.recipe.keys() - {"height", "width"}:
            raise InputError(f"{path}: multilabel takes only height and width, not {min(others)}")
