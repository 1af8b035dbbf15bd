"""`kit train --benchmark` on patches: each loader alone, and then the shared loop's figures."""

import itertools
from collections.abc import Callable
from contextlib import closing
from typing import Any

from kit.benchmark.harness import show_measurement, time_calls
from kit.system.errors import UnavailableError
from kit.system.log import show
from kit.train.benchmark import time_steps
from kit.train.loaders import TorchLoader, default_workers
from kit.train.segment.config import Config
from kit.train.segment.dali import DaliPatches
from kit.train.segment.patches import Patches
from kit.train.segment.task import Segmentation
from kit.train.settings import TrainSettings
from kit.train.world import World

PLAIN_WORKERS = 4


def time_patches(
    task: Segmentation,
    patches: Patches,
    dali: Callable[[int], DaliPatches],
    loader: str,
    config: Config,
    settings: TrainSettings,
    world: World,
) -> None:
    planned = itertools.chain.from_iterable(map(task.plan, itertools.count()))
    warmup = list(itertools.islice(planned, settings.warmup_steps))
    batches = list(itertools.islice(planned, settings.steps))

    def rate(candidate: Any) -> float:
        """From an empty queue, so that no batch is made before the clock starts."""
        parts = iter([warmup or batches[:1], batches])

        def load() -> None:
            for _ in candidate(next(parts)):
                pass

        with closing(candidate):
            times = time_calls(load, warmup=1, repeats=1, wait=world.wait_for_device)
        return sum(map(len, batches)) / times.warm[0]

    threads = config.machine.workers or default_workers()
    plain = TorchLoader(patches, PLAIN_WORKERS, world.device)
    rates = {"torch": rate(plain)}
    title = f"The plain loader alone, with {plain.workers} workers: "
    show_measurement(title, f"{rates['torch']:.1f} patches/s")
    try:
        rates["dali"] = rate(dali(threads))
    except UnavailableError as error:
        show(f"DALI is not timed: {error}")
    else:
        show_measurement(
            f"DALI alone, with {threads} thread(s): ",
            f"{rates['dali']:.1f} patches/s",
            f"{rates['dali'] / rates['torch']:.2f} times as many",
        )
    facts = {"loader": loader, "patches_per_second": rates, "dali_threads": threads}
    plain = TorchLoader(patches, 0, world.device)
    endless = (pair for epoch in itertools.count() for pair in plain(task.plan(epoch)))
    time_steps(task, endless, config, facts, settings, world)
