"""`kit train --benchmark` on patches: how fast each loader is alone."""

import itertools
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from kit.benchmark.harness import show_measurement, time_calls
from kit.system.errors import UnavailableError
from kit.system.log import show
from kit.train.config import MachineSection
from kit.train.loaders import Feed, TorchLoader, default_workers
from kit.train.settings import TrainSettings
from kit.train.tasks.segmentation.plan import Patch
from kit.train.world import World

PLAIN_WORKERS = 4


def time_loaders(
    feed: Feed,
    planned: Iterator[list[Patch]],
    machine: MachineSection,
    settings: TrainSettings,
    world: World,
) -> dict[str, Any]:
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

    threads = machine.workers or default_workers()
    plain = TorchLoader(feed.source, PLAIN_WORKERS, world.device)
    rates = {"torch": rate(plain)}
    title = f"The plain loader alone, with {plain.workers} workers: "
    show_measurement(title, f"{rates['torch']:.1f} patches/s")
    try:
        rates["dali"] = rate(feed.open_dali(threads))
    except UnavailableError as error:
        show(f"DALI is not timed: {error}")
    else:
        show_measurement(
            f"DALI alone, with {threads} thread(s): ",
            f"{rates['dali']:.1f} patches/s",
            f"{rates['dali'] / rates['torch']:.2f} times as many",
        )
    return {"patches_per_second": rates, "dali_threads": threads}
