"""Which workers a run gets, and what each of them sets up."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import loky

from kit.models.member import Member
from kit.models.rules import Rules
from kit.preprocess.recipe import Recipe
from kit.run.stamps import PinnedModels
from kit.settings import LoadSettings, Settings
from kit.stages.decoding import BATCH_FILES
from kit.stages.machine import choose_gpu, choose_threads
from kit.system.devices import Gpu, visible_gpus


@dataclass(frozen=True, kw_only=True)
class Plan:
    settings: LoadSettings
    recipes: tuple[Recipe, ...]
    models: PinnedModels | None
    gpu: Gpu | None
    threads: int
    given_up: dict[str, str] = field(default_factory=dict)
    """The decoders and runners that earlier workers died of, each with what happened."""
    batch_files: int = BATCH_FILES
    """The most that the GPU decodes at once."""
    place: str = ""
    """Its Dask worker, if it is on a cluster."""

    def with_members(self, members: Sequence[Member], settings: Settings) -> "Plan":
        """For their own scores alone, as the ensemble's rules may not suit a part of it."""
        assert self.models
        part = replace(
            self.models.ensemble,
            members=tuple(replace(member, weight=1.0) for member in members),
            rules=Rules(combine="mean", target=self.models.ensemble.rules.target),
        )
        models = replace(self.models, ensemble=part)
        return replace(self, settings=settings, models=models, recipes=part.recipes)

    def smaller(self, *, for_models: bool) -> "tuple[Plan, str] | None":
        """One that needs less GPU memory, and how it differs.

        Unless the models alone do not fit, decoding gives way first: it needs no new compiling.
        """
        if not self.gpu:
            return None
        files = min(self.batch_files, self.settings.chunk_size) // 2
        if isinstance(self.settings, Settings):
            size = self.settings.batch_size // 2
            if size and (for_models or files <= 2 * size):
                settings = replace(self.settings, batch_size=size)
                return replace(self, settings=settings), f"the batch size went down to {size}"
        if files and not for_models:
            return replace(self, batch_files=files), f"it decodes {files} file(s) at a time"
        return None


def plan_workers(settings: LoadSettings, recipe: Recipe, models: PinnedModels | None) -> list[Plan]:
    """On this machine. `recipe` serves where there are no models."""
    gpus = [] if settings.device == "cpu" else visible_gpus()
    count = settings.workers or len(gpus) or 1
    cores = loky.cpu_count() // count
    return [
        plan_one(settings, recipe, models, gpus[index % max(1, len(gpus)) :], cores)
        for index in range(count)
    ]


def plan_one(
    settings: LoadSettings,
    recipe: Recipe,
    models: PinnedModels | None,
    gpus: Sequence[Gpu],
    cores: int,
) -> Plan:
    """It takes the first of `gpus`, if it may have one."""
    return Plan(
        settings=settings,
        recipes=models.ensemble.recipes if models else (recipe,),
        models=models,
        gpu=choose_gpu(settings, gpus),
        threads=choose_threads(settings, cores),
    )
