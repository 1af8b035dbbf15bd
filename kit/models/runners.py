"""Choosing a runner for each member."""

from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass

from kit.errors import UnavailableError
from kit.models.ensemble import Ensemble, Member
from kit.models.onnxruntime import open_onnx
from kit.models.torch import TorchGpu, open_torch_cpu
from kit.models.voting import Runner, Voter
from kit.settings import Settings

TORCH_GPU, ONNX_CPU, TORCH_CPU = "torch (GPU)", "onnxruntime (CPU)", "torch (CPU)"


@dataclass(frozen=True)
class Panel:
    voters: list[Voter]
    """Cheapest first."""
    runners: dict[str, str]
    """The runner of each member, by name."""
    notes: list[str]


def candidates(member: Member, settings: Settings, *, on_gpu: bool) -> list[str]:
    """The runners to try, best first. A named backend or device narrows the list."""
    runners = [TORCH_GPU] * bool(member.weights and on_gpu)
    runners += [ONNX_CPU] * bool(member.onnx) + [TORCH_CPU] * bool(member.weights)
    if settings.backend != "auto":
        runners = [runner for runner in runners if runner.startswith(settings.backend)]
    if TORCH_GPU in runners and settings.device == "gpu":
        return [TORCH_GPU]
    if not runners:
        needs = {"auto": "onnx or weights", "torch": "weights", "onnxruntime": "onnx"}
        raise UnavailableError(
            f"member {member.name} has no {needs[settings.backend]} in ensemble.json, which "
            f"backend {settings.backend} needs" + "; engines cannot be run" * bool(member.engine)
        )
    return runners


def open_panel(
    stack: ExitStack, ensemble: Ensemble, settings: Settings, *, on_gpu: bool, threads: int
) -> Panel:
    """Load every member once. They stay loaded until `stack` closes."""
    folder, recipe = ensemble.folder, ensemble.recipe
    gpu: TorchGpu | None = None

    def open_runner(runner: str, member: Member) -> AbstractContextManager[tuple[Runner, int]]:
        nonlocal gpu
        if runner == ONNX_CPU:
            return open_onnx(folder / member.onnx, recipe, threads)
        if runner == TORCH_CPU:
            return open_torch_cpu(member, folder, recipe, threads)
        gpu = gpu or TorchGpu(recipe, settings.batch_size, compiled=settings.compile)
        return gpu.open(member, folder)

    voters, runners, notes = [], {}, []
    for member in ensemble.members:
        reasons = []
        for runner in candidates(member, settings, on_gpu=on_gpu):
            try:
                voters.append(Voter(member, *stack.enter_context(open_runner(runner, member))))
            except UnavailableError as error:
                reasons.append(f"{runner}: {error}")
            else:
                runners[member.name] = runner
                break
        else:
            raise UnavailableError(f"nothing can run member {member.name}. " + ". ".join(reasons))
        notes += [f"not using {reason}" for reason in reasons]
        if on_gpu and not member.weights:
            notes.append("members without weights run on the CPU")

    def cost(voter: Voter) -> tuple[bool, int]:
        # File size stands in for time. A timing would make the order, and so which scores
        # early stopping leaves out, differ from run to run. Rounding keeps folds in order.
        member, runner = voter.member, runners[voter.member.name]
        file = folder / (member.onnx if runner == ONNX_CPU else member.weights)
        return runner != TORCH_GPU, file.stat().st_size // 1024

    notes += gpu.notes if gpu else []
    return Panel(sorted(voters, key=cost), runners, list(dict.fromkeys(notes)))
