"""Choosing a runner for each member."""

from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial

from kit.models.backends import fused
from kit.models.backends.onnxruntime import open_onnx, open_onnx_gpu
from kit.models.backends.tensorrt import library
from kit.models.backends.tensorrt.provider import EngineProvider
from kit.models.backends.torch import TorchGpu, open_torch_cpu
from kit.models.ensemble import Ensemble
from kit.models.member import Member
from kit.models.probe import probe_score
from kit.models.reference import reference_score
from kit.models.tta import with_flip
from kit.models.voting import Runner, Voter
from kit.settings import Settings
from kit.system.errors import UnavailableError
from kit.system.old_child import Attempt, Say

TORCH_FUSED, TORCH_GPU, ONNX_GPU = "torch fused (GPU)", "torch (GPU)", "onnxruntime (GPU)"
ONNX_CPU, TORCH_CPU = "onnxruntime (CPU)", "torch (CPU)"
TENSORRT_RUNNERS = tuple(f"{name} (GPU)" for name in library.MODULES)


@dataclass(frozen=True)
class Panel:
    voters: list[Voter]
    """Cheapest first."""
    runners: dict[str, str]
    """The runner of each member, by name."""
    notes: list[str]

    @property
    def on_gpu(self) -> bool:
        return any(map(_is_on_gpu, self.runners.values()))


def _is_on_gpu(runner: str) -> bool:
    return runner.endswith("(GPU)")


def fuses(member: Member, settings: Settings) -> bool:
    return settings.fused and settings.precision == "fp16" and fused.covers(member)


def candidates(member: Member, settings: Settings, *, on_gpu: bool) -> list[str]:
    """The runners to try, best first. A named backend or device narrows the list."""
    backend, has_graph, for_torch = settings.backend, bool(member.onnx), bool(member.for_torch)
    tensorrt = f"{library.choose(backend)} (GPU)"
    if backend in library.MODULES:
        if not on_gpu:
            raise UnavailableError(f"backend {backend} needs an NVIDIA GPU, and none is in use")
        return [tensorrt]
    runners = [tensorrt] * bool(member.onnx or member.engine or library.installed())
    runners += [TORCH_FUSED] * fuses(member, settings)
    runners += [TORCH_GPU] * for_torch + [ONNX_GPU] * has_graph
    runners = runners * on_gpu + [ONNX_CPU] * has_graph + [TORCH_CPU] * for_torch
    if backend != "auto":
        runners = [runner for runner in runners if runner.startswith(backend)]
    if TORCH_GPU in runners and settings.device == "gpu":
        return list(filter(_is_on_gpu, runners))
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


def open_panel(
    stack: ExitStack,
    ensemble: Ensemble,
    settings: Settings,
    *,
    on_gpu: bool,
    threads: int,
    say: Say = str,
    attempt: Attempt = nullcontext,
) -> Panel:
    """Load every member once. They stay loaded until `stack` closes. `say` gets progress."""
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

    voters, runners = [], {}
    passed_over: dict[tuple[str, str], list[str]] = {}
    for member in ensemble.members:
        reasons, recipe = [], ensemble.recipe_of(member)
        for runner in candidates(member, settings, on_gpu=on_gpu):
            try:
                with attempt(runner):
                    run, size = stack.enter_context(open_runner(runner, member))
            except UnavailableError as error:
                reasons.append(f"{runner}: {error}")
                passed_over.setdefault((runner, str(error)), []).append(member.name)
            else:
                break
        else:
            raise UnavailableError(f"nothing can run member {member.name}. " + ". ".join(reasons))
        if not _is_on_gpu(runner):  # A model that cannot take an image fails now, not in the run.
            probe_score(run, recipe, f"member {member.name}")
        runners[member.name] = runner
        voters.append(
            Voter(member, recipe, with_flip(run) if ensemble.tta == "flip" else run, size)
        )

    def cost(voter: Voter) -> tuple[bool, int]:
        # File size stands in for time. A timing would make the order, and so which scores
        # early stopping leaves out, differ from run to run. Rounding keeps folds in order.
        member, pixels = voter.member, voter.recipe.height * voter.recipe.width
        file = folder / (member.for_torch or member.onnx or member.engine)
        return not _is_on_gpu(runners[member.name]), file.stat().st_size // 1024 * pixels

    notes = []
    for (runner, reason), names in passed_over.items():
        whom = f" for {', '.join(names)}" * (len(names) < len(voters))
        notes.append(f"not using {runner}{whom}: {reason}")
    if on_gpu and (slow := [name for name, runner in runners.items() if not _is_on_gpu(runner)]):
        notes.append(f"the CPU scores {', '.join(slow)}, which is slow")
    return Panel(
        sorted(voters, key=cost), runners, notes + engines.notes + (gpu.notes if gpu else [])
    )
