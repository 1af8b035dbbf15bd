"""Choosing a runner for each member."""

from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any

from kit.models.backends.fused import NothingToFuseError
from kit.models.backends.tensorrt import library
from kit.models.cascade import LoadedMember
from kit.models.clock import RunnerClock
from kit.models.ensemble import Ensemble
from kit.models.float32 import Float32Member
from kit.models.loaded import LoadedModels
from kit.models.member import Member
from kit.models.opener import (
    ONNX_CPU,
    ONNX_GPU,
    TENSORRT_RUNNERS,
    TORCH_CPU,
    TORCH_FUSED,
    TORCH_GPU,
    RunnerOpener,
    is_on_gpu,
)
from kit.models.own_runner import open_own
from kit.models.precision import RunnerRecord
from kit.models.probe import check_target, probe_score
from kit.models.program_outputs import check_programs
from kit.settings import Settings
from kit.system.devices import Attempt
from kit.system.errors import UnavailableError


def candidates(member: Member, settings: Settings, *, on_gpu: bool) -> list[str]:
    """The runners that may take it. A named backend or device narrows the list."""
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
        if member.weights and settings.fused and settings.precision == "fp16":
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


def _best_first(
    choices: list[str], member: Member, opener: RunnerOpener, clock: RunnerClock
) -> list[str]:
    """Those that are ready go by the clock. No engine is built for what the kernels can run."""
    if opener.settings.backend != "auto":
        return choices
    ready = [runner for runner in choices if opener.is_ready(runner, member)]
    first = clock.fastest(member, ready) or [
        runner for runner in ready if runner in (*TENSORRT_RUNNERS, TORCH_FUSED)
    ]
    return [*first, *(runner for runner in choices if runner not in first)]


def open_models(
    ensemble: Ensemble,
    settings: Settings,
    *,
    on_gpu: bool,
    threads: int,
    attempt: Attempt = nullcontext,
    in_memory: Mapping[str, Any] | None = None,
) -> LoadedModels:
    """Load every member into the best of its runners that works. Its code must be trusted.

    `in_memory` has the functions or modules of members that have no files.
    """
    record = RunnerRecord(notes=check_programs(ensemble.members, ensemble.folder))
    opener, members, runners = RunnerOpener(ensemble, settings, threads), [], record.runners
    clock = RunnerClock(ensemble, settings, threads, attempt)
    passed_over: dict[tuple[str, str], list[str]] = {}
    with ExitStack() as stack:
        opened_later = stack.enter_context(ExitStack())
        for member in ensemble.members:
            if in_memory or member.code:
                model = in_memory[member.name] if in_memory else None
                own = model, member, ensemble, settings, record, threads
                members.append(open_own(*own, on_gpu=on_gpu, attempt=attempt))
                continue
            reasons, recipe = [], ensemble.recipe_of(member)
            choices = candidates(member, settings, on_gpu=on_gpu)
            for runner in _best_first(choices, member, opener, clock):
                try:
                    with attempt(runner):
                        run, size = stack.enter_context(opener.open(runner, member))
                    break
                except NothingToFuseError:
                    continue
                except UnavailableError as error:
                    reasons.append(f"{runner}: {error}")
                    passed_over.setdefault((runner, str(error)), []).append(member.name)
            else:
                raise _nothing_runs(member, settings, reasons)
            # A model that cannot take an image, or lacks an activation, fails before the run.
            if member.outputs or not is_on_gpu(runner):
                scores = probe_score(run, recipe, f"member {member.name}", member)
                check_target(member, scores, ensemble.rules.target)
            run = ensemble.augmented(member, run)
            runners[member.name] = runner
            others = choices[choices.index(runner) :]
            check = Float32Member(member, runner, opener).check(
                record, others, opened_later, attempt
            )
            members.append(LoadedMember(member, recipe, run, size, check, ensemble.rules.target))
        if not in_memory:
            members.sort(key=lambda each: _cost(each, ensemble.folder, runners[each.member.name]))
        notes = _notes(passed_over, runners, on_gpu=on_gpu and not in_memory)
        record.notes[:0] = notes + clock.notes + opener.notes
        return LoadedModels(ensemble, members, record, stack.pop_all())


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
    file = folder / (member.weights or member.program or next(iter(member.files.values())))
    return not is_on_gpu(runner), file.stat().st_size // 1024 * pixels


def _notes(
    passed_over: dict[tuple[str, str], list[str]], runners: dict[str, str], *, on_gpu: bool
) -> list[str]:
    notes = []
    for (runner, reason), names in passed_over.items():
        if len(names) < len(runners):
            notes.append(f"not using {runner} for {', '.join(names)}: {reason}")
        else:
            notes.append(f"not using {runner}: {reason}")
    slow = [name for name, runner in runners.items() if not is_on_gpu(runner)]
    if on_gpu and slow:
        notes.append(f"the CPU scores {', '.join(slow)}, which is slow")
    return notes
