"""Reading CONFIG.toml."""

import dataclasses
import tomllib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kit.errors import InputError
from kit.fields import from_json
from kit.preprocess.folder import read_recipe
from kit.preprocess.recipe import Recipe
from kit.train.config import Augment, Config, Data, Export, Machine, Model, Train

MAX_CLASSES = 10_000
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
    _load_recipe(content, path.parent)
    for change in changes:
        _apply(content, change)
        _load_recipe(content, path.parent)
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


def _load_recipe(content: dict[str, Any], folder: Path) -> None:
    """`recipe` may name a saved recipe, in place of the section."""
    if isinstance(name := content.get("recipe"), str):
        content["recipe"] = dataclasses.asdict(read_recipe(folder / Path(name).expanduser()))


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
