"""`kit train --benchmark` on patches: each loader alone, and then the shared loop's figures."""

import itertools
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from kit.system.errors import UnavailableError
from kit.system.old_child import Say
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
    say: Say,
) -> None:
    planned = itertools.chain.from_iterable(map(task.plan, itertools.count()))
    warmup, batches = (
        [*itertools.islice(planned, count)] for count in (settings.warmup_steps, settings.steps)
    )

    def rate(candidate: Any) -> float:
        """From an empty queue, so that no batch is made before the clock starts."""
        with closing(candidate):
            for part in (warmup or batches[:1], batches):
                world.wait_for_device()
                start, count = time.perf_counter(), sum(len(each[0]) for each in candidate(part))
                world.wait_for_device()
            return count / (time.perf_counter() - start)

    threads = config.machine.workers or default_workers()
    rates = {"torch": rate(TorchLoader(patches, PLAIN_WORKERS, world.device))}
    say(f"The plain loader alone, with {PLAIN_WORKERS} workers: {rates['torch']:.1f} patches/s")
    try:
        rates["dali"] = rate(dali(threads))
    except UnavailableError as error:
        say(f"DALI is not timed: {error}")
    else:
        say(
            f"DALI alone, with {threads} thread(s): {rates['dali']:.1f} patches/s, "
            f"{rates['dali'] / rates['torch']:.2f} times as many"
        )
    facts = {"loader": loader, "patches_per_second": rates, "dali_threads": threads}
    plain = TorchLoader(patches, 0, world.device)
    endless = (pair for epoch in itertools.count() for pair in plain(task.plan(epoch)))
    time_steps(task, endless, config, facts, settings, world, say)
