"""The files of a model folder that a submission takes."""

import logging
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from kit.bundle.settings import COMPETITION, BundleSettings
from kit.cases.case import SCORING_COLUMNS
from kit.cases.csv_files import plain_title
from kit.models.backends.tensorrt import store
from kit.models.backends.tensorrt.library import RTX
from kit.models.ensemble import FILE_NAME, Ensemble
from kit.models.ensemble_file import parse_ensemble, read_ensemble, read_json
from kit.models.member import Member
from kit.models.outputs import listed
from kit.settings import Settings
from kit.system.errors import InputError
from kit.system.imports import imports_of
from kit.system.user_code import require_trust, split_name

_log = logging.getLogger(__name__)
_TEST_COLUMNS = (*SCORING_COLUMNS, "site_id", "laterality", "age", "implant", "machine_id")


@dataclass(frozen=True)
class Models:
    ensemble: Ensemble
    files: dict[str, Path]
    """By name within the model folder. Whatever else lies there stays out of the upload."""
    engine_version: str
    """Of the TensorRT that built the engines, which load in no other."""
    imports: tuple[str, ...] = ()
    """The libraries that the import statements of its code name."""


def collect(folder: Path, settings: BundleSettings) -> Models:
    """Refuses what could not run on Kaggle, and warns of what would be slow or fragile."""
    ensemble = read_ensemble(folder)
    if any(recipe.crop == "boxes" for recipe in ensemble.recipes):
        raise InputError("these models crop by a table of boxes; the hidden test set has none")
    if ensemble.demo:
        _log.warning("WARNING: these are the demo's toy models. Their submission means nothing.")
    require_trust(ensemble.code, trusted=settings.notebook_values.get("TRUST_CODE", False))
    _check_runtime(ensemble.members, settings)
    _check_columns(ensemble.members, settings)
    _refuse_outside(folder)
    files, home = {FILE_NAME: folder / FILE_NAME}, Path(os.path.normpath(ensemble.folder))
    for path in map(Path, map(os.path.normpath, ensemble.files())):
        if not path.is_relative_to(home):
            raise _outside(path, folder)
        if not path.is_file():
            raise InputError(f"the models need {path}, which is missing")
        files[path.relative_to(home).as_posix()] = path
    imports = _libraries(files) if ensemble.code else ()
    engines, version = _engines(ensemble, settings)
    files |= {f"{store.FOLDER}/{engine.name}": engine for engine in engines}
    return Models(ensemble, files, version, imports)


def _refuse_outside(folder: Path) -> None:
    """Its names are read as if it had moved, as on Kaggle it will have."""
    elsewhere = Path("/kaggle-models").absolute()
    moved = parse_ensemble(read_json(folder / FILE_NAME), elsewhere / FILE_NAME)
    names = [name for member in moved.members for name in (*member.files.values(), *member.data)]
    names += [str(recipe.crop_file) for recipe in moved.recipes if recipe.crop_file]
    names += [split_name(code)[0] for code in moved.code]
    for path in (Path(os.path.normpath(elsewhere / name)) for name in names):
        if not path.is_relative_to(elsewhere):
            raise _outside(path.name, folder)


def _outside(file: Path | str, folder: Path) -> InputError:
    return InputError(
        f"a model needs {file}; put its files inside {folder}, and give relative names in "
        f"{FILE_NAME}"
    )


def _libraries(files: dict[str, Path]) -> tuple[str, ...]:
    """Says what is uploaded, too: every module beside the code counts as part of it."""
    code = {name: path for name, path in files.items() if path.suffix.lower() == ".py"}
    _log.info(f"The bundle takes {len(code)} Python file(s): {listed(list(code))}")
    own = {part for name in code for part in Path(name).with_suffix("").parts}
    named = {name for path in code.values() for name in imports_of(path)}
    return tuple(sorted(named - (own - {"torch", "timm"}) - sys.stdlib_module_names))


def _check_columns(members: tuple[Member, ...], settings: BundleSettings) -> None:
    for member in members:
        absent = [title for title in member.columns if plain_title(title) not in _TEST_COLUMNS]
        if absent and settings.competition == COMPETITION:
            raise InputError(
                f"member {member.name} needs the column {', '.join(absent)}, but the competition's "
                f"test.csv has only {', '.join(_TEST_COLUMNS)}"
            )
        if member.columns and not member.fill:
            _log.warning(
                f"WARNING: {member.name} has no fill, so an image with an empty cell in "
                f"{', '.join(member.columns)} fails."
            )


def _check_runtime(members: tuple[Member, ...], settings: BundleSettings) -> None:
    if engines := ", ".join(member.name for member in members if member.only_engine):
        if not settings.uses_tensorrt:
            raise InputError(f"only TensorRT can run {engines}; give another --runtime")
        _log.warning(f"WARNING: nothing else can run {engines} if TensorRT cannot load the engine.")
    for member in (member for member in members if member.only_engine):
        if gpu := store.other_gpu_than_t4(Path(member.engine)):
            raise InputError(f"{member.name} has only an engine for {gpu}, but Kaggle has T4s")
    graphs = ", ".join(m.name for m in members if m.onnx and not m.for_torch)
    if graphs and settings.notebook_values.get("DEVICE") == "gpu":
        if not settings.uses_tensorrt:
            raise InputError(
                f"with --runtime {settings.runtime} only the CPU can run {graphs}, which "
                "DEVICE=gpu forbids; leave DEVICE out, or give --runtime tensorrt"
            )
        _log.warning(f"WARNING: with DEVICE=gpu, nothing else may run {graphs} if TensorRT fails.")
    elif graphs and settings.runtime != "cpu":
        when = "If TensorRT fails," if settings.uses_tensorrt else "It is bundled, and"
        _log.warning(
            f"WARNING: PyTorch cannot run {graphs}, but ONNX Runtime can. {when} it runs on the "
            "CPU, which is too slow for large networks. Members packed from checkpoints run on "
            "the GPU in every runtime."
        )
    if programs := ", ".join(member.name for member in members if member.program):
        _log.info(
            f"Kaggle's PyTorch may not load a newer one's export: check {programs} with --verify."
        )
    backend = settings.notebook_values.get("BACKEND")
    for member in members:
        needed = {"torch": member.for_torch, "onnxruntime": member.onnx}.get(str(backend), True)
        if not (backend in (None, "auto", "torch") if member.code else needed):
            raise InputError(f"BACKEND={backend} cannot run member {member.name}")


def _engines(ensemble: Ensemble, settings: BundleSettings) -> tuple[list[Path], str]:
    folder = Path(settings.engine_dir or ensemble.folder / store.FOLDER).expanduser()
    found = sorted(folder.glob("*.engine"))
    if settings.engine_dir and not found:
        raise InputError(f"--engine-dir {folder} has no engines; kit engines builds them")
    if not settings.uses_tensorrt:
        if found:
            _log.info(
                f"The engines in {folder} stay out: --runtime {settings.runtime} cannot use them."
            )
        return [], ""
    if foreign := [path for path in found if store.other_gpu_than_t4(path)]:
        names = ", ".join(path.name for path in foreign)
        _log.warning(f"WARNING: left out, as built for another GPU than Kaggle's T4: {names}")
    precision = settings.notebook_values.get("PRECISION", Settings.precision)
    built = [
        (member.name, path, version)
        for member in ensemble.members
        if not (member.only_engine or member.code)
        for path, version in store.built_from(
            folder, member, ensemble, library=settings.runtime, precision=precision
        )
        if path not in foreign
    ]
    newest = max((version for _, _, version in built), key=Version, default="")
    kept = {path for _, path, version in built if version == newest}
    covered = {name for name, _, version in built if version == newest}
    if stale := [path.name for path in found if path not in kept and path not in foreign]:
        _log.info(
            f"Left out, as built from other models, libraries or precision: {', '.join(stale)}"
        )
    for member in ensemble.members:
        if member.code or (member.engine and not store.other_gpu_than_t4(Path(member.engine))):
            covered.add(member.name)
    if bare := [member.name for member in ensemble.members if member.name not in covered]:
        how = f"with --for-gpu {store.T4}" if settings.runtime == RTX else "on a T4"
        _log.warning(
            f"WARNING: no engine for the T4 is prebuilt for {', '.join(bare)}, so every Kaggle run "
            f"builds one, unless the fused kernels take the network. Run kit engines {how} first."
        )
    return sorted(kept), newest
