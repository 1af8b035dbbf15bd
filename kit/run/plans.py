"""Which workers a run gets: their GPUs and their cores."""

from collections.abc import Sequence

import loky

from kit.decode.gpu import GPU_DECODERS
from kit.models.ensemble import Ensemble
from kit.preprocess.recipe import Recipe
from kit.run.messages import Plan
from kit.settings import LoadSettings
from kit.system.devices import Gpu, visible_gpus
from kit.system.errors import InputError, UnavailableError

_MAX_DEFAULT_THREADS = 32


def plan_workers(settings: LoadSettings, recipe: Recipe, ensemble: Ensemble | None) -> list[Plan]:
    """On this machine. `recipe` serves where there is no ensemble."""
    gpus = [] if settings.device == "cpu" else visible_gpus()
    count = settings.workers or len(gpus) or 1
    cores = loky.cpu_count() // count
    return [
        plan_one(settings, recipe, ensemble, gpus[index % max(1, len(gpus)) :], cores)
        for index in range(count)
    ]


def plan_one(
    settings: LoadSettings,
    recipe: Recipe,
    ensemble: Ensemble | None,
    gpus: Sequence[Gpu],
    cores: int,
) -> Plan:
    """It takes the first of `gpus`, if it may have one."""
    if settings.device == "cpu" and settings.decoder in GPU_DECODERS:
        raise InputError(f"decoder {settings.decoder} runs on the GPU, but device is cpu")
    if not gpus and (settings.device == "gpu" or settings.decoder in GPU_DECODERS):
        asked = "device gpu" if settings.device == "gpu" else f"decoder {settings.decoder}"
        raise UnavailableError(f"{asked} needs an NVIDIA GPU, and none is visible; see kit doctor")
    return Plan(
        settings=settings,
        recipes=ensemble.recipes if ensemble else (recipe,),
        ensemble=ensemble,
        gpu=gpus[0] if gpus and settings.device != "cpu" else None,
        threads=settings.threads or min(max(1, cores), _MAX_DEFAULT_THREADS),
    )
