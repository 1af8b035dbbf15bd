"""The loop that every task shares: epochs, validation, logs and checkpoints."""

import io
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import torch

from kit.system.errors import InputError, RunError, describe
from kit.system.files import write_atomically
from kit.system.log import Progress
from kit.train.config import Common
from kit.train.learner import Batch, Learner
from kit.train.log import Log
from kit.train.run_folder import CHECKPOINT
from kit.train.world import World

_log = logging.getLogger(__name__)
FORMAT = 1
_LOG_EVERY = 10  # steps. Reading a loss makes the host wait for the device.


class Task(Protocol):
    steps_per_epoch: int
    last_file: str
    """A fold is finished once it has written this."""

    def network(self, *, starting_weights: bool) -> torch.nn.Module: ...

    def batches(self, epoch: int, first_step: int) -> Iterator[Batch]:
        """This process's share of the rest of an epoch, the same whenever it is asked for."""

    def loss(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor: ...

    def validate(self, network: torch.nn.Module) -> dict[str, float]:
        """Every process calls it, and gets the figures of the whole held-out fold."""

    def results(self, network: torch.nn.Module) -> dict[str, bytes]:
        """Files to write after the weights. Every process calls it."""


def fit(learner: Learner, task: Task, config: Common, world: World, folder: Path) -> None:
    """Take the steps that the learner has left. Only the first process writes."""
    log = None if world.rank else Log(folder, learner.step)
    per_epoch = task.steps_per_epoch
    saved = time.monotonic()

    def save() -> None:
        nonlocal saved
        if log:
            _write_checkpoint(learner, folder)
            saved = time.monotonic()

    for epoch in range(learner.step // per_epoch, config.train.epochs):
        first, last_step = learner.step % per_epoch, (epoch + 1) * per_epoch
        batches, losses = task.batches(epoch, first), []
        start = since = time.monotonic()
        with Progress(per_epoch, "step", done=first) as progress:
            while learner.step < last_step:
                losses.append(learner.take_step(batches, task.loss))
                progress.advance()
                epoch_ends = learner.step == last_step
                if epoch_ends or learner.step % _LOG_EVERY == 0:
                    figures = _training_figures(losses, since, learner, config, world)
                    if log:
                        log.write("train", learner.step, learner.step / per_epoch, figures)
                    losses, since = [], time.monotonic()
                due = time.monotonic() - saved >= 60 * config.machine.checkpoint_minutes
                if due and not epoch_ends:
                    save()
        _check(learner, folder)
        held_out = task.validate(learner.result)
        if log:
            log.write("validation", learner.step, epoch + 1, held_out)
        save()
        listed = ", ".join(f"{name} {value:.3f}" for name, value in held_out.items())
        _log.info(
            f"{folder.name} epoch {epoch + 1}/{config.train.epochs} in "
            f"{time.monotonic() - start:,.0f} s, loss {figures['loss']:.4f}; held out: {listed}"
        )


def _training_figures(
    losses: list[torch.Tensor], since: float, learner: Learner, config: Common, world: World
) -> dict[str, float]:
    """Of the steps that began at `since`, over all processes."""
    loss = sum(world.gather(torch.stack(losses).mean().item())) / world.size
    images = len(losses) * config.train.batch_size * config.train.accumulate
    return {
        "loss": loss,
        "learning_rate": learner.learning_rate,
        "images_per_second": images / (time.monotonic() - since),
    }


def _check(learner: Learner, folder: Path) -> None:
    if not learner.is_finite():
        raise RunError(
            f"{folder.name} has diverged by step {learner.step}; lower train.learning_rate, set "
            "train.clip or try machine.precision fp32. No checkpoint holds those weights"
        )


def _write_checkpoint(learner: Learner, folder: Path) -> None:
    _check(learner, folder)
    torch.save({"format": FORMAT, **learner.state()}, content := io.BytesIO())
    write_atomically(folder / CHECKPOINT, content.getvalue())


def read_checkpoint(folder: Path) -> dict[str, Any] | None:
    if not (path := folder / CHECKPOINT).exists():
        return None
    try:
        state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise InputError(
            f"cannot read {path} ({describe(error)}); delete it to train that fold from the start"
        ) from error
    if state.get("format") != FORMAT:
        raise InputError(f"{path}: this release reads format {FORMAT} only")
    return state
