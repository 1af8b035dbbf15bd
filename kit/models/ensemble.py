"""ensemble.json: the members, their recipe, and how their votes combine."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from kit.errors import InputError
from kit.fields import convert, from_json, normalise, option, reject_unknown
from kit.preprocess.recipe import Recipe

FORMAT = 1
FILE_NAME = "ensemble.json"
RESULT_COLUMNS = ("patient_id", "image_id", "prediction_id", "status", "reason", "decoder")
"""The columns of images.csv that come before the members', and so cannot name one."""
_KEYS = ("format", "members", "recipe", "views", "combine", "min_votes", "demo")


@dataclass(frozen=True, kw_only=True)
class Member:
    """One model. File names are relative to the model folder."""

    name: str
    threshold: float
    onnx: str = ""
    weights: str = ""
    engine: str = ""
    network: str = ""
    channels: int = option(1, "input channels of the network", low=1, high=3)
    pool: str = "avg"
    mean: Any = 0.0
    std: Any = 1.0
    """`mean` and `std` are given as one number or one for each channel, and kept as tuples."""
    recipe: Any = None

    def __post_init__(self) -> None:
        normalise(self)
        if not self.name.strip() or self.name in RESULT_COLUMNS:
            raise InputError(f"name cannot be {self.name!r}: it names a column of images.csv")
        if not 0 <= self.threshold <= 1:
            raise InputError(f"threshold must be from 0 to 1, got {self.threshold}")
        if not (self.onnx or self.weights or self.engine):
            raise InputError("it needs onnx, weights or engine")
        if self.weights and not self.network:
            raise InputError("weights needs network, the name of a timm architecture")
        if self.channels == 2:
            raise InputError("channels must be 1 or 3, got 2")
        for key in ("mean", "std"):
            given = getattr(self, key)
            values = given if isinstance(given, list | tuple) else [given]
            if len(values) not in (1, self.channels):
                raise InputError(f"{key} has {len(values)} values, but channels is {self.channels}")
            object.__setattr__(self, key, tuple(convert(key, value, float) for value in values))
        if min(self.std) <= 0:
            raise InputError(f"std must be above 0, got {min(self.std)}")


@dataclass(frozen=True, kw_only=True)
class Ensemble:
    folder: Path
    members: tuple[Member, ...]
    recipe: Recipe
    views: tuple[str, ...]
    min_votes: int
    demo: bool = False


def read_ensemble(folder: Path) -> Ensemble:
    """Read and check a model folder, without loading any model."""
    path = folder / FILE_NAME
    try:
        content = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
        return _parse(content, folder.absolute())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise InputError(f"the key {key!r} appears twice in one object")
    return dict(pairs)


def _parse(content: Any, folder: Path) -> Ensemble:
    if not isinstance(content, dict):
        raise InputError("it must be an object with format and members")
    if "format" in content and convert("format", content["format"], int) != FORMAT:
        raise InputError(f"format is {content['format']}, but this release reads format {FORMAT}")
    reject_unknown(content, _KEYS, "key")
    if "format" not in content:
        raise InputError(f'format is missing; add "format": {FORMAT}')
    convert("combine", content.get("combine", "vote"), Literal["vote"])
    recipe = from_json(Recipe, content.get("recipe", {}), "recipe")
    members = _members(content.get("members"), folder, recipe)
    min_votes = convert("min_votes", content.get("min_votes", len(members) // 2 + 1), int)
    if not 1 <= min_votes <= len(members):
        raise InputError(f"min_votes must be from 1 to {len(members)}, got {min_votes}")
    views = content.get("views", ["CC", "MLO"])
    if not (isinstance(views, list) and views):
        raise InputError(f'views must be a list such as ["CC", "MLO"], got {views!r}')
    return Ensemble(
        folder=folder,
        members=members,
        recipe=recipe,
        views=tuple(convert("views", view, str).strip().upper() for view in views),
        min_votes=min_votes,
        demo=convert("demo", content.get("demo", False), bool),
    )


def _members(entries: Any, folder: Path, recipe: Recipe) -> tuple[Member, ...]:
    if not (isinstance(entries, list) and entries):
        raise InputError(f"members must be a list of at least one member, got {entries!r}")
    members: dict[str, Member] = {}
    for index, entry in enumerate(entries):
        where = f"members[{index}]"
        member = from_json(Member, entry, where)
        if member.name in members:
            raise InputError(f"{where}: the name {member.name!r} is used twice")
        for key in ("onnx", "weights", "engine"):
            if (name := getattr(member, key)) and not (folder / name).is_file():
                raise InputError(f"{where}: {key} names {name!r}, which is not in the folder")
        own = member.recipe
        if own is not None and from_json(Recipe, own, f"{where}: recipe") != recipe:
            raise InputError(f"{where}: a recipe other than the ensemble's is not supported")
        members[member.name] = member
    return tuple(members.values())
