"""The loop that every task shares: epochs, validation, logs and checkpoints."""

import io
import logging
import time
from pathlib import Path
from typing import Any

import torch

from kit.results.training_files import CHECKPOINT
from kit.system.errors import InputError, RunError, describe
from kit.system.files import write_atomically
from kit.system.log import Progress
from kit.train.config import Config
from kit.train.learner import Learner
from kit.train.log import Log
from kit.train.task import Fold
from kit.train.world import World

_log = logging.getLogger(__name__)
FORMAT = 1
_LOG_EVERY = 10  # steps. Reading a loss makes the host wait for the device.


def fit(learner: Learner, fold: Fold, config: Config, world: World, folder: Path) -> None:
    """Take the steps that the learner has left. Only the first process writes."""
    log = None if world.rank else Log(folder, learner.step)
    per_epoch = fold.steps_per_epoch
    saved = time.monotonic()

    def save() -> None:
        nonlocal saved
        if log:
            _write_checkpoint(learner, folder)
            saved = time.monotonic()

    for epoch in range(learner.step // per_epoch, config.train.epochs):
        first, last_step = learner.step % per_epoch, (epoch + 1) * per_epoch
        batches, losses = fold.batches(epoch, first), []
        start = since = time.monotonic()
        with Progress(per_epoch, "step", done=first) as progress:
            while learner.step < last_step:
                losses.append(learner.take_step(batches, fold.loss))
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
        held_out = fold.validate(learner.result)
        if log:
            log.write("validation", learner.step, epoch + 1, held_out)
        save()
        listed = ", ".join(f"{name} {value:.3f}" for name, value in held_out.items())
        _log.info(
            f"{folder.name} epoch {epoch + 1}/{config.train.epochs} in "
            f"{time.monotonic() - start:,.0f} s, loss {figures['loss']:.4f}; held out: {listed}"
        )


def _training_figures(
    losses: list[torch.Tensor], since: float, learner: Learner, config: Config, world: World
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
    content = io.BytesIO()  # On a full disk, torch.save itself would raise a RuntimeError.
    torch.save({"format": FORMAT, **learner.state()}, content)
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
