"""`kit train --benchmark`: the loop's speed and its waits, beside a plain PyTorch loop."""

import itertools
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

import torch

from kit.system.files import write_atomically
from kit.system.old_child import Say
from kit.train.config import Common
from kit.train.learner import Batch, Learner, make_optimizer
from kit.train.loop import Task
from kit.train.settings import TrainSettings
from kit.train.world import World

FORMAT = 1
FILE_NAME = "benchmark.json"
Step = Callable[[Iterator[Batch]], object]


def time_steps(
    task: Task,
    plain: Iterator[Batch],
    config: Common,
    facts: dict[str, Any],
    settings: TrainSettings,
    world: World,
    say: Say,
) -> None:
    """`plain` feeds the plain loop, and `facts` go into the file."""
    count = settings.warmup_steps + settings.steps
    per_step = config.train.batch_size * config.train.accumulate
    network = task.network(starting_weights=False)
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
            step = _plain_step(task, config, world)
            figures["plain"] = _measure(step, plain, config.train.batch_size, settings, world)
        except torch.OutOfMemoryError:
            say("The plain FP32 loop does not fit the GPU at this batch size.")
        else:
            ratio = figures["kit"]["images_per_second"] / figures["plain"]["images_per_second"]
            say(f"{_line('Plain FP32', figures['plain'])}\nThis loop is {ratio:.2f} times as fast.")
    if not world.rank:
        content = {"format": FORMAT, "device": world.describe()} | facts | figures
        content |= {"settings": asdict(settings), "config": asdict(config)}
        write_atomically(config.folder / FILE_NAME, json.dumps(content, indent=2).encode())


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


def _plain_step(task: Task, config: Common, world: World) -> Step:
    """FP32, with none of the loop's options."""
    network = task.network(starting_weights=False).to(world.device)
    optimizer = make_optimizer(network, config.train)

    def step(source: Iterator[Batch]) -> None:
        inputs, wanted = next(source)
        task.loss(network(inputs), wanted).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def _line(title: str, figures: dict[str, Any]) -> str:
    return (
        f"{title:<11}{figures['images_per_second']:8.1f} images/s, waiting for data "
        f"{figures['waiting_share']:.1%} of the time and at most "
        f"{figures['worst_waiting_share']:.1%} of a step"
    ) + (f", GPU {figures['gpu_gb']:.1f} GB" if figures["gpu_gb"] else "")
