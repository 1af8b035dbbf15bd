"""Choosing a runner for each member."""

from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path

from kit.models.backends import fused
from kit.models.backends.onnxruntime import open_onnx, open_onnx_gpu
from kit.models.backends.tensorrt import library
from kit.models.backends.tensorrt.provider import EngineProvider
from kit.models.backends.torch import TorchGpu, open_torch_cpu
from kit.models.cascade import LoadedMember
from kit.models.ensemble import Ensemble
from kit.models.loaded import LoadedModels
from kit.models.member import Member
from kit.models.probe import probe_score
from kit.models.reference import reference_score
from kit.models.scores import Runner
from kit.models.tta import with_flip
from kit.settings import Settings
from kit.system.devices import Attempt
from kit.system.errors import UnavailableError

TORCH_FUSED, TORCH_GPU, ONNX_GPU = "torch fused (GPU)", "torch (GPU)", "onnxruntime (GPU)"
ONNX_CPU, TORCH_CPU = "onnxruntime (CPU)", "torch (CPU)"
TENSORRT_RUNNERS = tuple(f"{name} (GPU)" for name in library.MODULES)


def _is_on_gpu(runner: str) -> bool:
    return runner.endswith("(GPU)")


def fuses(member: Member, settings: Settings) -> bool:
    return settings.fused and settings.precision == "fp16" and fused.covers(member)


def candidates(member: Member, settings: Settings, *, on_gpu: bool) -> list[str]:
    """The runners to try, best first. A named backend or device narrows the list."""
    backend = settings.backend
    tensorrt = f"{library.choose(backend)} (GPU)"
    if backend in library.MODULES:
        if not on_gpu:
            raise UnavailableError(f"backend {backend} needs an NVIDIA GPU, and none is in use")
        return [tensorrt]
    runners = []
    if on_gpu:
        if member.onnx or member.engine or library.installed():
            runners.append(tensorrt)
        if fuses(member, settings):
            runners.append(TORCH_FUSED)
        if member.for_torch:
            runners.append(TORCH_GPU)
        if member.onnx:
            runners.append(ONNX_GPU)
    if settings.device != "gpu":
        if member.onnx:
            runners.append(ONNX_CPU)
        if member.for_torch:
            runners.append(TORCH_CPU)
    if backend != "auto":
        runners = [runner for runner in runners if runner.startswith(backend)]
    if not runners and backend == "auto":
        raise UnavailableError(
            f"member {member.name} has only an engine, which needs TensorRT and an NVIDIA GPU"
        )
    if not runners:
        needs = "weights or program" if backend == "torch" else "onnx"
        raise UnavailableError(
            f"member {member.name} has no {needs} in ensemble.json, which backend {backend} needs"
        )
    return runners


def open_models(
    ensemble: Ensemble,
    settings: Settings,
    *,
    on_gpu: bool,
    threads: int,
    attempt: Attempt = nullcontext,
) -> LoadedModels:
    """Load every member into the first of its runners that works."""
    folder, engines = ensemble.folder, EngineProvider(ensemble.folder, settings)
    gpu: TorchGpu | None = None

    def open_runner(runner: str, member: Member) -> AbstractContextManager[tuple[Runner, int]]:
        nonlocal gpu
        recipe = ensemble.recipe_of(member)
        reference = partial(reference_score, member, folder, recipe, threads)
        if runner == ONNX_CPU:
            return open_onnx(folder / member.onnx, recipe, threads)
        if runner == TORCH_CPU:
            return open_torch_cpu(member, folder, recipe, threads)
        if runner == ONNX_GPU:
            return open_onnx_gpu(folder / member.onnx, recipe, settings, reference)
        if runner in (TORCH_FUSED, TORCH_GPU):
            gpu = gpu or TorchGpu(settings)
            return gpu.open(member, folder, recipe, fused=runner == TORCH_FUSED)
        return engines.open(member, recipe, reference)

    members, runners = [], {}
    passed_over: dict[tuple[str, str], list[str]] = {}
    with ExitStack() as stack:
        for member in ensemble.members:
            reasons, recipe = [], ensemble.recipe_of(member)
            for runner in candidates(member, settings, on_gpu=on_gpu):
                try:
                    with attempt(runner):
                        run, size = stack.enter_context(open_runner(runner, member))
                    break
                except UnavailableError as error:
                    reasons.append(f"{runner}: {error}")
                    passed_over.setdefault((runner, str(error)), []).append(member.name)
            else:
                raise _nothing_runs(member, settings, reasons)
            if not _is_on_gpu(runner):  # A model that cannot take an image fails before the run.
                probe_score(run, recipe, f"member {member.name}")
            if ensemble.tta == "flip":
                run = with_flip(run)
            runners[member.name] = runner
            members.append(LoadedMember(member, recipe, run, size))
        members.sort(key=lambda loaded: _cost(loaded, folder, runners[loaded.member.name]))
        notes = _notes(passed_over, runners, on_gpu=on_gpu) + engines.notes
        if gpu:
            notes += gpu.notes
        return LoadedModels(ensemble, members, runners, notes, stack.pop_all())


def _nothing_runs(member: Member, settings: Settings, reasons: list[str]) -> UnavailableError:
    problem = f"nothing can run member {member.name}"
    if settings.device == "gpu":
        problem += " on the GPU, and device gpu never scores on the CPU, as auto does"
    return UnavailableError(". ".join([problem, *reasons]))


def _cost(loaded: LoadedMember, folder: Path, runner: str) -> tuple[bool, int]:
    """File size stands in for time.

    A timing would make the order, and so which scores early stopping leaves out, differ from run
    to run. Rounding keeps folds in order.
    """
    member, pixels = loaded.member, loaded.recipe.height * loaded.recipe.width
    file = folder / (member.for_torch or member.onnx or member.engine)
    return not _is_on_gpu(runner), file.stat().st_size // 1024 * pixels


def _notes(
    passed_over: dict[tuple[str, str], list[str]], runners: dict[str, str], *, on_gpu: bool
) -> list[str]:
    notes = []
    for (runner, reason), names in passed_over.items():
        if len(names) < len(runners):
            notes.append(f"not using {runner} for {', '.join(names)}: {reason}")
        else:
            notes.append(f"not using {runner}: {reason}")
    slow = [name for name, runner in runners.items() if not _is_on_gpu(runner)]
    if on_gpu and slow:
        notes.append(f"the CPU scores {', '.join(slow)}, which is slow")
    return notes
