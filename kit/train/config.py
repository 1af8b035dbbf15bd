"""CONFIG.toml: the data, the network and how it is trained."""

import dataclasses
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from kit.errors import InputError
from kit.fields import from_json, normalise, option
from kit.models.ensemble import VIEWS
from kit.preprocess.recipe import Recipe
from kit.settings import Device, Precision

Optimizer = Literal["sgd", "adam", "adamw", "adagrad", "adadelta", "rmsprop"]
MAX_CLASSES = 10_000


class _Section:
    def __post_init__(self) -> None:
        normalise(self)


@dataclass(frozen=True, kw_only=True)
class Data(_Section):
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
class Model(_Section):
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
class Train(_Section):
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
    balance: Literal["none", "sampler", "loss"] = "none"
    positive_share: float = option(0.5, "", low=0.001, high=0.999)
    seed: int = option(0, "", low=0, high=2**31)


@dataclass(frozen=True, kw_only=True)
class Augment(_Section):
    flip_horizontal: bool = True
    flip_vertical: bool = True
    rotate: float = option(10.0, "", low=0, high=180)
    zoom: float = option(0.1, "", low=0, high=0.9)
    shift: float = option(0.05, "", low=0, high=0.5)
    brightness: float = option(0.1, "", low=0, high=0.9)
    contrast: float = option(0.1, "", low=0, high=0.9)


@dataclass(frozen=True, kw_only=True)
class Machine(_Section):
    """These may change between the starts of one run."""

    device: Device = "auto"
    precision: Precision = "fp16"
    compile: bool = False
    loader: Literal["auto", "dali", "torch"] = "auto"
    workers: int | None = option(None, "", low=0, high=256)
    checkpoint_minutes: float = option(10.0, "", low=0, high=1e6)


@dataclass(frozen=True, kw_only=True)
class Export(_Section):
    combine: Literal["vote", "mean"] = "vote"
    breast: Literal["max", "mean"] = "max"
    onnx: bool = True
    resamples: int = option(500, "", low=0, high=100_000)


@dataclass(frozen=True, kw_only=True)
class Config(_Section):
    """docs/training.md explains each key. Once read, its paths are absolute."""

    data: Data
    task: Literal["mammography", "multilabel"] = "mammography"
    output_dir: str = ""
    demo: bool = False
    recipe: dict[str, Any] = field(default_factory=dict)
    """The keys that were given: a prepared folder has the rest."""
    model: Model = field(default_factory=Model)
    train: Train = field(default_factory=Train)
    augment: Augment = field(default_factory=Augment)
    machine: Machine = field(default_factory=Machine)
    export: Export = field(default_factory=Export)

    @property
    def folder(self) -> Path:
        return Path(self.output_dir)


_SECTIONS = {"data": Data, "model": Model, "train": Train, "augment": Augment}
_SECTIONS |= {"machine": Machine, "export": Export}
_ONLY_FOR = {
    "mammography": (
        "data.positive",
        "data.views",
        "data.boxes",
        "model.channels",
        "train.positive_share",
    ),
    "multilabel": ("data.channels", "data.classes"),
}


def read_config(path: Path, changes: Sequence[str] = ()) -> Config:
    """`changes` are such as train.epochs=3. Every path counts from the file's folder."""
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from error
    for change in changes:
        _apply(content, change)
    config = parse_config(content, str(path))
    _check(config, content, path)

    def place(name: str) -> str:
        return name and str((path.parent / Path(name).expanduser()).absolute())

    paths = {key: place(getattr(config.data, key)) for key in ("table", "images", "boxes")}
    return replace(
        config,
        output_dir=place(config.output_dir or f"runs/{path.stem}"),
        data=replace(config.data, **paths),  # type: ignore[arg-type]
        model=replace(config.model, weights=place(config.model.weights)),
    )


def parse_config(content: dict[str, Any], where: str) -> Config:
    keys = dict(content)
    if isinstance(data := keys.get("data"), dict):
        keys["data"] = data | {
            k: _names(k, data[k], where) for k in data.keys() & {"positive", "classes"}
        }
    for name, owner in _SECTIONS.items():
        for key in content[name] if isinstance(content.get(name), dict) else ():
            _refuse_misplaced(key, owner, where)
        if name in keys:
            keys[name] = from_json(owner, keys[name], f"{where}: [{name}]")
    for key in content:
        _refuse_misplaced(key, Config, where)
    from_json(Recipe, keys.get("recipe", {}), f"{where}: [recipe]")
    return from_json(Config, keys, where)


def _refuse_misplaced(key: str, owner: type, where: str) -> None:
    """TOML puts a key in whichever section it follows."""
    places = {f"in [{name}]": kind for name, kind in (_SECTIONS | {"recipe": Recipe}).items()}
    places["above the first section"] = Config
    homes = [at for at, kind in places.items() if key in {f.name for f in dataclasses.fields(kind)}]
    if homes and owner not in map(places.get, homes):
        raise InputError(f"{where}: {key} belongs {' or '.join(homes)}")


def _names(key: str, value: Any, where: str) -> list[str]:
    if key == "classes" and type(value) is int:
        if not 1 <= value <= MAX_CLASSES:
            raise InputError(f"{where}: classes must be from 1 to {MAX_CLASSES}, got {value}")
        value = list(range(value))
    return [str(each).strip() for each in (value if isinstance(value, list | tuple) else [value])]


def _apply(content: dict[str, Any], change: str) -> None:
    name, equals, text = (part.strip() for part in change.partition("="))
    *sections, key = name.lower().split(".")
    target = content.setdefault(sections[0], {}) if sections else content
    if not equals or len(sections) > 1 or not isinstance(target, dict):
        raise InputError(f"--set takes such as train.epochs=3, got {change!r}")
    try:
        target[key] = tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        target[key] = text


def _check(config: Config, given: dict[str, Any], path: Path) -> None:
    for task, names in _ONLY_FOR.items():
        for section, key in (name.split(".") for name in names if task != config.task):
            if key in given.get(section, {}):
                raise InputError(f'{path}: {section}.{key} needs task = "{task}"')
    if config.task == "multilabel":
        for key in ("channels", "classes"):
            values = [value.casefold() for value in getattr(config.data, key)]
            if not values or len({*values}) < len(values):
                raise InputError(f"{path}: multilabel needs data.{key}, each of them once")
        if others := config.recipe.keys() - {"height", "width"}:
            raise InputError(f"{path}: multilabel takes only height and width, not {min(others)}")
    if (config.export.combine, config.export.breast) == ("vote", "mean"):
        raise InputError(f'{path}: export.breast = "mean" needs combine = "mean"')
    if (config.train.warmup_epochs or 0) >= config.train.epochs:
        raise InputError(f"{path}: train.warmup_epochs must be less than epochs")
