"""ensemble.json: the members, their recipes, and the rules that combine their scores."""

import dataclasses
import json
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from kit.models.member import Member
from kit.models.rules import Rules
from kit.preprocess.recipe import Recipe
from kit.settings.fields import convert, from_json, reject_unknown
from kit.system.errors import InputError
from kit.system.files import write_atomically

FORMAT = 1
FILE_NAME = "ensemble.json"
VIEWS = ("CC", "MLO")
Tta = Literal["none", "flip"]
_RULE_KEYS = tuple(field.name for field in dataclasses.fields(Rules))
_KEYS = ("format", "members", "recipe", "views", "tta", "demo", *_RULE_KEYS)


@dataclass(frozen=True, kw_only=True)
class Ensemble:
    folder: Path
    members: tuple[Member, ...]
    recipe: Recipe = dataclasses.field(default_factory=Recipe)
    views: tuple[str, ...] = VIEWS
    """The views that it scores. An empty tuple means every view."""
    tta: Tta = "none"
    rules: Rules = dataclasses.field(default_factory=Rules)
    demo: bool = False

    def __post_init__(self) -> None:
        names = [member.name for member in self.members]
        for index, name in enumerate(names):
            if name in names[:index]:
                raise InputError(f"members[{index}]: the name {name!r} is used twice")
        self.rules.check(self.members)

    def recipe_of(self, member: Member) -> Recipe:
        return member.recipe or self.recipe

    @property
    def recipes(self) -> tuple[Recipe, ...]:
        """Those that a member uses, each once."""
        return tuple(dict.fromkeys(map(self.recipe_of, self.members)))

    def with_recipe(self, recipe: Recipe) -> "Ensemble":
        """Every member takes this recipe in place of its own."""
        members = tuple(replace(member, recipe=None) for member in self.members)
        return replace(self, members=members, recipe=recipe)

    def only(self, names: Collection[str]) -> "Ensemble":
        members = tuple(member for member in self.members if member.name in names)
        rules = self.rules.scaled_to(len(members), len(self.members))
        return replace(self, members=members, rules=rules)

    def files(self) -> list[Path]:
        """All that the members are loaded from, each once."""
        from kit.models.graph.files import files_of  # Importing ONNX takes a while.

        named = dict.fromkeys(pair for member in self.members for pair in member.files.items())
        found = (
            files_of(self.folder / name) if key == "onnx" else [self.folder / name]
            for key, name in named
        )
        return list(dict.fromkeys(path for paths in found for path in paths))

    def as_json(self) -> dict[str, Any]:
        """Recipes are written whole. Other keys are left out where they have no value."""
        return {
            "format": FORMAT,
            **({"demo": True} if self.demo else {}),
            "recipe": asdict(self.recipe),
            "views": list(self.views),
            "tta": self.tta,
            **{key: value for key, value in asdict(self.rules).items() if value is not None},
            "members": [_without_defaults(member) for member in self.members],
        }

    def write(self) -> None:
        text = json.dumps(self.as_json(), indent=2) + "\n"
        write_atomically(self.folder / FILE_NAME, text.encode())


def _without_defaults(member: Member) -> dict[str, Any]:
    defaults = {field.name: field.default for field in dataclasses.fields(member)}
    return {key: value for key, value in asdict(member).items() if value != defaults[key]}


def read_ensemble(folder: Path, *, need_files: bool = True) -> Ensemble:
    """Read and check a model folder, without loading any model."""
    path = folder / FILE_NAME
    ensemble = parse_ensemble(read_json(path), path)
    if not need_files:
        return ensemble
    for index, member in enumerate(ensemble.members):
        for key, name in member.files.items():
            if not (folder / name).is_file():
                raise InputError(
                    f"{path}: members[{index}]: {key} names {name!r}, which is not in the folder"
                )
    return ensemble


def read_json(path: Path) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise ValueError(f"the key {key!r} appears twice in one object")
        return dict(pairs)

    try:
        return json.loads(path.read_bytes(), object_pairs_hook=without_repeats)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def parse_ensemble(content: Any, path: Path) -> Ensemble:
    """`path` is the file that `content` came from."""
    try:
        return _parse(content, path.parent.absolute())
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _parse(content: Any, folder: Path) -> Ensemble:
    if not isinstance(content, dict):
        raise InputError("it must be an object with format and members")
    if "format" in content and convert("format", content["format"], int) != FORMAT:
        raise InputError(f"format is {content['format']}, but this release reads format {FORMAT}")
    if "threshold" in content:
        raise InputError('threshold belongs to a member; to cut the breasts\' values, use "cut"')
    reject_unknown(content, _KEYS, "key")
    if "format" not in content:
        raise InputError(f'format is missing; add "format": {FORMAT}')
    recipe = from_json(Recipe, content.get("recipe", {}), "recipe")
    entries, views = content.get("members"), content.get("views", list(VIEWS))
    if not (isinstance(entries, list) and entries):
        raise InputError(f"members must be a list of at least one member, got {entries!r}")
    if not (isinstance(views, list) and views):
        raise InputError(f'views must be a list such as ["CC", "MLO"], got {views!r}')
    return Ensemble(
        folder=folder,
        members=tuple(_member(entry, f"members[{n}]", recipe) for n, entry in enumerate(entries)),
        recipe=recipe,
        views=tuple(convert("views", view, str).strip().upper() for view in views),
        tta=convert("tta", content.get("tta", "none"), Tta),
        rules=Rules(**{key: content[key] for key in _RULE_KEYS if key in content}),
        demo=convert("demo", content.get("demo", False), bool),
    )


def _member(entry: Any, where: str, shared: Recipe) -> Member:
    if isinstance(entry, Mapping) and (own := entry.get("recipe")) is not None:
        entry = {**entry, "recipe": own_recipe(own, shared, where)}
    return from_json(Member, entry, where)


def own_recipe(keys: Any, shared: Recipe, where: str) -> Recipe:
    """A member's recipe, in an ensemble whose own is `shared`."""
    recipe = from_json(Recipe, keys, f"{where}: recipe")
    for key, value in asdict(shared).items():
        # Either reading would silently give some users the wrong pixels.
        if key not in keys and value != getattr(recipe, key):
            raise InputError(
                f"{where}: the recipe leaves out {key}, which could mean the ensemble's "
                f"{value!r} or the default {getattr(recipe, key)!r}; give it"
            )
    return recipe
