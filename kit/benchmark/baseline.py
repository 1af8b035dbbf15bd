"""The fused networks again in `torch.compile`, on the same card and images."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from kit.benchmark.tasks import milliseconds_alone
from kit.cases.case import Case
from kit.models.opener import TORCH_FUSED
from kit.run.plans import Plan
from kit.run.pool import WorkerPool
from kit.settings import Settings


def milliseconds_compiled(
    plan: Plan, runners: Mapping[str, str], cases: Sequence[Case]
) -> dict[str, float]:
    """For one image, by the name of the first fused member of each timm network."""
    assert plan.models and isinstance(plan.settings, Settings)
    members = reversed(plan.models.ensemble.members)
    firsts = {m.network: m for m in members if m.network and runners[m.name] == TORCH_FUSED}
    if not firsts:
        return {}
    settings = replace(plan.settings, backend="torch", fused=False, compile=True)
    part = plan.with_members([*reversed(firsts.values())], settings)
    assert part.models
    with WorkerPool([part]) as pool:
        milliseconds_alone(pool, cases, part.models.ensemble.members)  # With the check of FP16.
        return milliseconds_alone(pool, cases, part.models.ensemble.members)
