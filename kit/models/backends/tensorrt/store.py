"""Engine files, whose names say what they were built from and for."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kit.models.backends.tensorrt.builder import Build
from kit.models.backends.tensorrt.library import load_library
from kit.models.ensemble import Ensemble
from kit.models.member import Member
from kit.preprocess.recipe import Recipe
from kit.system.cache import cache_path

FORMAT = 1
T4 = "sm75"
FOLDER = "engines"
"""Where a model folder keeps the engines that were built ahead of time."""
_NAME = re.compile(
    rf"(?:(?P<member>.+)\.)?v{FORMAT}-(?P<model>[0-9a-f]{{16}})\.(?P<gpu>[\w-]+)\."
    r"(?P<library>[\w-]+)\.(?P<precision>fp\d\d)\.b(?P<batch>\d+)\.engine"
)


@dataclass(frozen=True, kw_only=True)
class EngineKey:
    model: str
    gpu: str
    library: str
    """With its version."""
    precision: str
    batch_size: int

    def file_name(self, member: str = "") -> str:
        parts = [member, f"v{FORMAT}-{self.model}", self.gpu, self.library, self.precision]
        return ".".join([*(_slug(part) for part in parts if part), f"b{self.batch_size}.engine"])


def engine_key(member: Member, folder: Path, recipe: Recipe, build: Build, gpu: str) -> EngineKey:
    return EngineKey(
        model=fingerprint(member, folder, recipe),
        gpu=gpu,
        library=f"{build.library}-{load_library(build.library).version}",
        precision=build.precision,
        batch_size=build.largest_batch(recipe, member),
    )


def cache_folder() -> Path:
    return cache_path(FOLDER)


def kernels_file(library: str, gpu: str) -> Path:
    version = load_library(library).version
    return cache_folder() / f"{_slug(gpu)}.{_slug(f'{library}-{version}')}.kernels"


def fingerprint(member: Member, folder: Path, recipe: Recipe) -> str:
    """Of all that an engine is built from, and so the same on every machine."""
    from kit.models.graph.files import files_of

    facts: list[object] = [recipe.height, recipe.width]
    if not member.onnx:
        facts += [member.network, member.channels, member.pool, member.mean, member.std]
        facts += [member.adds_sigmoid]
        if recipe.depth > 8 or member.standardize:
            facts += [recipe.depth, member.standardize]
        if not (member.takes_one_image and member.gives_one_score):
            facts += [member.slots, member.columns, member.outputs, member.embedding]
    paths = files_of(folder / member.onnx) if member.onnx else [folder / member.for_torch]
    for path in paths:
        with path.open("rb") as file:
            facts.append(hashlib.file_digest(file, "sha256").hexdigest())
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


def prebuilt(folder: Path, member: Member, key: EngineKey) -> Iterator[tuple[Path, str]]:
    """The member's engines, the likeliest first, each with the reason not to try it, if any."""
    ours = [
        m
        for m in _engines_in(folder)
        if m["model"] == key.model or m["member"] == _slug(member.name)
    ]
    ours.sort(
        key=lambda match: (
            match["library"] != _slug(key.library),
            match["gpu"] != _slug(key.gpu),
            int(match["batch"]) != key.batch_size,
        )
    )
    for match in ours:
        reason = ""
        if match["model"] != key.model:
            reason = f"{match.string} was built from another model or image size"
        elif match["precision"] != key.precision:
            reason = f"{match.string} is not {key.precision}"
        yield folder / match.string, reason


def built_from(
    folder: Path, member: Member, ensemble: Ensemble, *, library: str, precision: str
) -> Iterator[tuple[Path, str]]:
    """The engines that `library` built from the member as it is now, each with its version.

    That is only its numbers: 10.14.1.48.post1 is the same library in another wheel.
    """
    matches = _engines_in(folder)
    model = fingerprint(member, ensemble.folder, ensemble.recipe_of(member)) if matches else ""
    for match in matches:
        name, _, version = match["library"].rpartition("-")
        numbers = re.match(r"\d+(_\d+)*", version)
        if numbers and (match["model"], name, match["precision"]) == (model, library, precision):
            yield folder / match.string, numbers[0].replace("_", ".")


def other_gpu_than_t4(path: Path) -> str:
    """The GPU in an engine's name, unless that is the T4. A name of the user's own has none."""
    match = _NAME.fullmatch(path.name)
    if not match or match["gpu"] == T4 or match["gpu"].endswith("_T4"):
        return ""
    return match["gpu"]


def _engines_in(folder: Path) -> list[re.Match[str]]:
    return [m for path in sorted(folder.glob("*.engine")) if (m := _NAME.fullmatch(path.name))]


def _slug(text: str) -> str:
    return re.sub(r"[^\w-]+", "_", text)[:60]
