"""`kit train --benchmark`: the loop's speed and its waits, beside a plain PyTorch loop."""

import itertools
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

import torch
from torch.utils.data import DataLoader, Subset

from kit.atomic import write_atomically
from kit.child import Say
from kit.train.classification import Classification
from kit.train.images import Images
from kit.train.learner import Batch, Learner, make_optimizer
from kit.train.networks import build_network, input_channels
from kit.train.record import Record
from kit.train.settings import TrainSettings
from kit.train.world import World

FORMAT = 1
FILE_NAME = "benchmark.json"
Step = Callable[[Iterator[Batch]], object]


def time_steps(
    record: Record,
    task: Classification,
    images: Images,
    loader: str,
    settings: TrainSettings,
    world: World,
    say: Say,
) -> None:
    config, count = record.config, settings.warmup_steps + settings.steps
    per_step = config.train.batch_size * config.train.accumulate
    network = build_network(record, starting_weights=False)
    learner = Learner(
        network, config.train, config.machine, world, max(count, task.steps_per_epoch)
    )
    batches = itertools.chain.from_iterable(task.batches(epoch, 0) for epoch in itertools.count())
    figures = {
        "kit": _measure(
            lambda b: learner.take_step(b, task.loss), batches, per_step, settings, world
        )
    }
    say(_line("This loop", figures["kit"]))
    learner = network = None  # type: ignore[assignment]
    if world.size == 1:
        try:
            plain = _plain_loop(record, task, images, world)
            figures["plain"] = _measure(*plain, config.train.batch_size, settings, world)
        except torch.OutOfMemoryError:
            say("The plain FP32 loop does not fit the GPU at this batch size.")
        else:
            ratio = figures["kit"]["images_per_second"] / figures["plain"]["images_per_second"]
            say(f"{_line('Plain FP32', figures['plain'])}\nThis loop is {ratio:.2f} times as fast.")
    if not world.rank:
        facts = {"format": FORMAT, "device": world.describe(), "loader": loader}
        content = facts | figures | {"settings": asdict(settings), "config": asdict(config)}
        write_atomically(record.folder / FILE_NAME, json.dumps(content, indent=2).encode())


def _measure(
    step: Step, batches: Iterator[Batch], images: int, settings: TrainSettings, world: World
) -> dict[str, Any]:
    """A wait runs from an idle device until the batch is on it, augmented and normalised."""
    waits: list[float] = []

    def timed() -> Iterator[Batch]:
        while True:
            world.wait_for_device()
            start = time.perf_counter()
            batch = next(batches)
            world.wait_for_device()
            waits[-1] += time.perf_counter() - start
            yield batch

    source, times = timed(), []
    if world.on_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    for _ in range(settings.warmup_steps + settings.steps):
        waits.append(0)
        start = time.perf_counter()
        step(source)
        world.wait_for_device()
        times.append(time.perf_counter() - start)
    warm = slice(settings.warmup_steps, None)
    return {
        "images_per_second": images * settings.steps / sum(times[warm]),
        "waiting_share": sum(waits[warm]) / sum(times[warm]),
        "worst_waiting_share": max(w / t for w, t in zip(waits[warm], times[warm], strict=True)),
        "warmup_seconds": sum(times) - sum(times[warm]),
        "gpu_gb": torch.cuda.max_memory_allocated() / 1e9 if world.on_gpu else None,
    }


def _plain_loop(
    record: Record, task: Classification, images: Images, world: World
) -> tuple[Step, Iterator[Batch]]:
    """FP32 and a default DataLoader. It is spared the augmentation."""
    train, channels = record.config.train, input_channels(record.config)
    network = build_network(record, starting_weights=False).to(world.device)
    optimizer = make_optimizer(network, train)
    numbers = list(
        itertools.islice(
            itertools.cycle(task.training.tolist()), task.steps_per_epoch * train.batch_size
        )
    )
    loader = DataLoader(Subset(images, numbers), train.batch_size, shuffle=True)
    targets = torch.rand(train.batch_size, len(record.classes), device=world.device).round()

    def batches() -> Iterator[Batch]:
        while True:
            for batch in loader:
                values = batch.to(world.device).float() / (255 if images.prepared else 1)
                yield values.expand(-1, channels, -1, -1), targets

    def step(source: Iterator[Batch]) -> None:
        inputs, wanted = next(source)
        task.loss(network(inputs), wanted).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step, batches()


def _line(title: str, figures: dict[str, Any]) -> str:
    return (
        f"{title:<11}{figures['images_per_second']:8.1f} images/s, waiting for data "
        f"{figures['waiting_share']:.1%} of the time and at most "
        f"{figures['worst_waiting_share']:.1%} of a step"
    ) + (f", GPU {figures['gpu_gb']:.1f} GB" if figures["gpu_gb"] else "")
