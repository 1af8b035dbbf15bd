"""What a check tries: each decoder and runner that is installed, and last the run as it is set."""

import importlib.util
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from kit.decode.cpu import CPU_DECODERS
from kit.decode.gpu import GPU_DECODERS, OWN
from kit.models.backends.onnxruntime import has_gpu_build
from kit.models.backends.tensorrt import library
from kit.models.backends.torch import import_torch
from kit.models.member import Member
from kit.models.opener import ONNX_CPU, ONNX_GPU, TORCH_CPU, TORCH_FUSED, TORCH_GPU, is_on_gpu
from kit.run.plans import Plan, plan_workers
from kit.run.stamps import PinnedModels
from kit.settings import Settings
from kit.system.errors import KitError

Part = Literal["decoder", "runner", "run"]
CODE, CPU = "code", "CPU"
_MODULES = {"nvimgcodec": "nvidia.nvimgcodec", "dali": "nvidia.dali", **library.MODULES}
# The settings that choose each runner. The first that scores a member is its reference.
_RUNNERS: dict[str, dict[str, Any]] = {
    TORCH_CPU: {"backend": "torch"},
    ONNX_CPU: {"backend": "onnxruntime"},
    **{f"{name} (GPU)": {"backend": name} for name in library.MODULES},
    # If its kernels fail, plain PyTorch steps in, which is not worth compiling here.
    TORCH_FUSED: {"backend": "torch", "fused": True, "compile": False},
    TORCH_GPU: {"backend": "torch", "fused": False},
    ONNX_GPU: {"backend": "onnxruntime"},
}


@dataclass(frozen=True, kw_only=True)
class Trial:
    part: Part
    name: str
    card: str
    plans: Callable[[], list[Plan]]
    """Of its workers. A run's settings may be refused here."""
    members: tuple[Member, ...] = ()

    @property
    def title(self) -> str:
        return "the run, as it is set" if self.part == "run" else f"{self.card}: {self.name}"


def plan_trials(settings: Settings, models: PinnedModels) -> tuple[list[Trial], list[str]]:
    """The CPU's come first. With them, the names of those that are not installed."""
    recipe, neutral = models.ensemble.recipe, replace(settings, decoder="auto", backend="auto")
    cards = {CPU: plan_workers(replace(neutral, device="cpu", workers=1), recipe, models)[0]}
    if settings.device != "cpu":
        plans = plan_workers(replace(neutral, device="auto", workers=0), recipe, models)
        cards |= {f"GPU {n}, {plan.gpu.name}": plan for n, plan in enumerate(plans) if plan.gpu}
    trials = [trial for card, plan in cards.items() for trial in _on_card(card, plan, models)]
    absent = [trial.name for trial in trials if not _is_installed(trial.name)]
    whole = Trial(
        part="run",
        name="as it is set",
        card="all",
        plans=partial(plan_workers, settings, recipe, models),
        members=models.ensemble.members,
    )
    installed = [trial for trial in trials if trial.name not in absent]
    return [*installed, whole], [*dict.fromkeys(absent)]


def _on_card(card: str, plan: Plan, models: PinnedModels) -> Iterator[Trial]:
    settings, ensemble = plan.settings, models.ensemble
    assert isinstance(settings, Settings)
    for name in GPU_DECODERS if plan.gpu else CPU_DECODERS:
        own = replace(plan, settings=replace(settings, decoder=name), models=None)  # type: ignore[arg-type]
        yield Trial(part="decoder", name=name, card=card, plans=[own].copy)

    # Runners get the CPU's pixels, so that no decoder's fault is laid at their door.
    settings = replace(settings, decoder=CPU_DECODERS[0])
    device = "gpu" if plan.gpu else "cpu"
    runners = {
        name: replace(settings, **{"device": device, **changes})
        for name, changes in _RUNNERS.items()
        if is_on_gpu(name) == bool(plan.gpu)
    }
    for name, chosen in (runners | {CODE: settings}).items():
        members = [m for m in ensemble.members if _takes(name, m, chosen, models)]
        if not members:
            continue
        own = plan.with_members(members, chosen)
        yield Trial(part="runner", name=name, card=card, plans=[own].copy, members=tuple(members))


def _takes(runner: str, member: Member, settings: Settings, models: PinnedModels) -> bool:
    if runner == CODE or member.code:
        return runner == CODE and bool(member.code)
    if runner == TORCH_FUSED:
        return bool(member.weights) and settings.precision == "fp16" and _is_fused(member, models)
    if settings.backend == "torch":
        return bool(member.for_torch)
    return bool(member.onnx) or settings.backend in library.MODULES


def _is_fused(member: Member, models: PinnedModels) -> bool:
    try:
        import_torch()
        from kit.models.backends.fused.scorer import is_mostly_known
        from kit.models.network import create_network

        return is_mostly_known(create_network(member, models.ensemble.recipe_of(member)))
    except KitError:  # PyTorch's own rows give the reason.
        return False


def _is_installed(name: str) -> bool:
    """CuPy is always tried: a bundle counts on Kaggle's, so its absence must be a row."""
    if name in (OWN, CODE):
        return True
    if name == ONNX_GPU:
        return has_gpu_build()
    try:
        package = name.split()[0]
        return importlib.util.find_spec(_MODULES.get(package, package)) is not None
    except ImportError:
        return False
