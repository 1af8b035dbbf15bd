"""The files of a model folder that a submission takes."""

import logging
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from kit.bundle.settings import BundleSettings
from kit.models.backends.tensorrt import store
from kit.models.ensemble import FILE_NAME, Ensemble, read_ensemble
from kit.models.graph.files import files_of
from kit.models.member import Member
from kit.settings import Settings
from kit.system.errors import InputError

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Models:
    ensemble: Ensemble
    files: dict[str, Path]
    """By name within the model folder. Whatever else lies there stays out of the upload."""
    engine_version: str
    """Of the TensorRT that built the engines, which load in no other."""


def collect(folder: Path, settings: BundleSettings) -> Models:
    """Refuses what could not run on Kaggle, and warns of what would be slow or fragile."""
    ensemble = read_ensemble(folder)
    if any(recipe.crop == "boxes" for recipe in ensemble.recipes):
        raise InputError("these models crop by a table of boxes; the hidden test set has none")
    if ensemble.demo:
        _log.warning("WARNING: these are the demo's toy models. Their submission means nothing.")
    _check_runtime(ensemble.members, settings)
    files = {FILE_NAME: folder / FILE_NAME}
    for member in ensemble.members:
        paths = [folder / name for name in member.files.values()]
        for path in paths + (files_of(folder / member.onnx) if member.onnx else []):
            absolute = any(Path(name).is_absolute() for name in member.files.values())
            if (
                absolute
                or not path.is_relative_to(folder)
                or ".." in path.relative_to(folder).parts
            ):
                raise InputError(
                    f"member {member.name} needs {path}; put its files inside {folder}, "
                    f"and give relative names in {FILE_NAME}"
                )
            if not path.is_file():
                raise InputError(f"member {member.name} needs {path}, which is missing")
            files[path.relative_to(folder).as_posix()] = path
    engines, version = _engines(ensemble, settings)
    return Models(ensemble, files | {f"{store.FOLDER}/{e.name}": e for e in engines}, version)


def _check_runtime(members: tuple[Member, ...], settings: BundleSettings) -> None:
    if engines := ", ".join(member.name for member in members if member.only_engine):
        if not settings.uses_tensorrt:
            raise InputError(f"only TensorRT can run {engines}; give another --runtime")
        _log.warning(f"WARNING: nothing else can run {engines} if TensorRT cannot load the engine.")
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
        if not {"torch": member.for_torch, "onnxruntime": member.onnx}.get(str(backend), True):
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
    precision = settings.notebook_values.get("PRECISION", Settings.precision)
    built = [
        (member.name, path, version)
        for member in ensemble.members
        if not member.only_engine
        for path, version in store.built_from(
            folder, member, ensemble, library=settings.runtime, precision=precision
        )
    ]
    newest = max((version for _, _, version in built), key=Version, default="")
    kept = {path for _, path, version in built if version == newest}
    covered = {name for name, _, version in built if version == newest}
    if stale := [path.name for path in found if path not in kept]:
        _log.info(
            f"Left out, as built from other models, libraries or precision: {', '.join(stale)}"
        )
    if bare := [m.name for m in ensemble.members if not m.engine and m.name not in covered]:
        _log.info(f"No engine is prebuilt for {', '.join(bare)}, so every Kaggle run builds one.")
    return sorted(kept), newest
