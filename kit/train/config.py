"""The keys of CONFIG.toml: the data, the network and how it is trained."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from kit.models.ensemble import VIEWS
from kit.settings import Device, Precision
from kit.settings.fields import normalise, option

Optimizer = Literal["sgd", "adam", "adamw", "adagrad", "adadelta", "rmsprop"]


class Section:
    def __post_init__(self) -> None:
        normalise(self)


@dataclass(frozen=True, kw_only=True)
class Data(Section):
    table: str
    images: str = ""
    label: str = ""
    positive: tuple[str, ...] = ()
    views: tuple[str, ...] = VIEWS
    boxes: str = ""
    channels: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    folds: int = option(5, "", low=2, high=100)
    fold_column: str = ""
    fold_seed: int = option(0, "", low=0, high=2**31)
    skip_unusable: bool = False


@dataclass(frozen=True, kw_only=True)
class Model(Section):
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
class Schedule(Section):
    """The keys of [train] that every task has."""

    epochs: int = option(10, "", low=1, high=1_000_000)
    batch_size: int = option(8, "", low=1, high=100_000)
    accumulate: int = option(1, "", low=1, high=10_000)
    optimizer: Optimizer = "adamw"
    learning_rate: float | None = option(None, "", low=1e-12, high=100)
    weight_decay: float = option(0.01, "", low=0, high=100)
    momentum: float = option(0.9, "", low=0, high=0.9999)
    warmup_epochs: float | None = option(None, "", low=0, high=1_000_000)
    clip: float = option(0.0, "", low=0, high=1e9)
    ema: float = option(0.0, "", low=0, high=0.999999)
    seed: int = option(0, "", low=0, high=2**31)


@dataclass(frozen=True, kw_only=True)
class Train(Schedule):
    balance: Literal["none", "sampler", "loss"] = "none"
    positive_share: float = option(0.5, "", low=0.001, high=0.999)


@dataclass(frozen=True, kw_only=True)
class Augment(Section):
    flip_horizontal: bool = True
    flip_vertical: bool = True
    rotate: float = option(10.0, "", low=0, high=180)
    zoom: float = option(0.1, "", low=0, high=0.9)
    shift: float = option(0.05, "", low=0, high=0.5)
    brightness: float = option(0.1, "", low=0, high=0.9)
    contrast: float = option(0.1, "", low=0, high=0.9)


@dataclass(frozen=True, kw_only=True)
class Machine(Section):
    """These may change between the starts of one run."""

    device: Device = "auto"
    precision: Precision = "fp16"
    compile: bool = False
    loader: Literal["auto", "dali", "torch"] = "auto"
    workers: int | None = option(None, "", low=0, high=256)
    checkpoint_minutes: float = option(10.0, "", low=0, high=1e6)


@dataclass(frozen=True, kw_only=True)
class Ending(Section):
    """The keys of [export] that every task has."""

    onnx: bool = True
    resamples: int = option(500, "", low=0, high=100_000)


@dataclass(frozen=True, kw_only=True)
class Export(Ending):
    combine: Literal["vote", "mean"] = "vote"
    breast: Literal["max", "mean"] = "max"


@dataclass(frozen=True, kw_only=True)
class Common(Section):
    """What the configs of all tasks have. Once read, their paths are absolute."""

    output_dir: str = ""
    demo: bool = False
    recipe: dict[str, Any] = field(default_factory=dict)
    """The keys that were given: a prepared folder has the rest."""
    train: Schedule = field(default_factory=Schedule)
    machine: Machine = field(default_factory=Machine)
    export: Ending = field(default_factory=Ending)

    @property
    def folder(self) -> Path:
        return Path(self.output_dir)

    def fold_folder(self, fold: int) -> Path:
        return self.folder / f"fold{fold}"


@dataclass(frozen=True, kw_only=True)
class Config(Common):
    """docs/training.md explains each key."""

    data: Data
    task: Literal["mammography", "multilabel"] = "mammography"
    model: Model = field(default_factory=Model)
    train: Train = field(default_factory=Train)
    augment: Augment = field(default_factory=Augment)
    export: Export = field(default_factory=Export)
