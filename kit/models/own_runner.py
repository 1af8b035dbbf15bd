"""Opening a member that is a function or a module of the user's."""

import sys
from functools import partial
from typing import Any

from kit.models.backends import python
from kit.models.backends.fused.kernels import FusedKernels
from kit.models.cascade import LoadedMember
from kit.models.ensemble import Ensemble
from kit.models.member import Member
from kit.models.opener import TORCH_FUSED
from kit.models.own import build_model
from kit.models.precision import RunnerRecord
from kit.models.probe import check_target, probe_example
from kit.models.scores import outputs_in
from kit.settings import Settings
from kit.system.devices import Attempt
from kit.system.errors import UnavailableError
from kit.system.user_code import blamed_on


def open_own(
    model: Any,
    member: Member,
    ensemble: Ensemble,
    settings: Settings,
    record: RunnerRecord,
    threads: int,
    *,
    on_gpu: bool,
    attempt: Attempt,
) -> LoadedMember:
    """`model` is None for a member that its code builds. Only such a one is tried on the probe."""
    if member.code:
        model = _built(member, ensemble, settings, threads)
    recipe, size, check = ensemble.recipe_of(member), member.examples_in(settings.batch_size), None
    augment, target = partial(ensemble.augmented, member), ensemble.rules.target
    if python.is_module(model):
        on_gpu = python.module_uses_gpu(settings, on_gpu=on_gpu)
        if member.code and not on_gpu:
            size = 1  # One image fills every core, and a batch would only multiply the memory.
        record.runners[member.name] = f"module ({'GPU' if on_gpu else 'CPU'})"
        half = on_gpu and settings.precision == "fp16"
        fused = _fused(model, member, record, attempt) if half and settings.fused else None
        run = python.open_module(model, member, recipe, size, on_gpu=on_gpu, half=half, call=fused)
        targets = ensemble.targets_of(member)
        check = python.module_check(model, member, recipe, settings, record, augment, targets)
    elif member.code:  # A folder's function gets NumPy, so that it runs on every machine.
        record.runners[member.name] = "function (CPU)"
        run = python.open_function(model, member, size, "cpu")
    else:
        record.runners[member.name] = f"function ({'GPU' if on_gpu else 'CPU'})"
        run = python.open_function(model, member, size, settings.device)
    if member.code:
        with blamed_on(member.code):
            (scores,) = outputs_in(member, run([probe_example(recipe, member)]))
        check_target(member, scores, target)
    return LoadedMember(member, recipe, augment(run), size, check, target)


def _fused(module: Any, member: Member, record: RunnerRecord, attempt: Attempt) -> Any:
    """What to call in the module's place. None if it has no block that the kernels know."""
    if "timm" not in sys.modules:
        return None
    try:
        from kit.models.backends.fused.module import FusedModule, has_known_blocks
    except ImportError:  # Its code brings a timm from before 0.8, whose blocks are not known.
        return None
    if not has_known_blocks(module):
        return None
    try:
        with attempt(TORCH_FUSED):
            fused = FusedModule(FusedKernels(sys.modules["torch"]), module)
    except UnavailableError as error:
        record.notes.append(f"not using {TORCH_FUSED} for {member.name}: {error}")
        return None
    record.runners[member.name] = TORCH_FUSED
    return fused


def _built(member: Member, ensemble: Ensemble, settings: Settings, threads: int) -> Any:
    if settings.backend not in ("auto", "torch"):
        raise UnavailableError(
            f"member {member.name} is code, which backend {settings.backend} cannot run"
        )
    model = build_model(member, ensemble.folder)
    if threads and python.is_module(model):
        sys.modules["torch"].set_num_threads(threads)
    return model
