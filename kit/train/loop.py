"""The loop that every task shares: epochs, validation, logs and checkpoints."""

import io
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Protocol

import torch
from tqdm import tqdm

from kit.system.errors import InputError, RunError, describe
from kit.system.files import write_atomically
from kit.system.old_child import printer
from kit.train.config import Common
from kit.train.learner import Batch, Learner
from kit.train.log import Log
from kit.train.run_folder import CHECKPOINT
from kit.train.world import World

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


def fit(
    learner: Learner, task: Task, config: Common, world: World, folder: Path, quiet: bool
) -> None:
    """Take the steps that the learner has left. Only the first process writes or prints."""
    say, per_epoch = printer(quiet=quiet), task.steps_per_epoch
    with ExitStack() as stack:
        log = None if world.rank else stack.enter_context(closing(Log(folder, learner.step, say)))
        saved = time.monotonic()

        def save() -> None:
            nonlocal saved
            if log:
                log.flush()
                _write_checkpoint(learner, folder)
                saved = time.monotonic()

        for epoch in range(learner.step // per_epoch, config.train.epochs):
            first, title = (
                learner.step % per_epoch,
                f"{folder.name} epoch {epoch + 1}/{config.train.epochs}",
            )
            batches, losses, since = task.batches(epoch, first), [], time.monotonic()
            # Plain text on stdout, because a widget does not move under papermill.
            style: dict[str, Any] = {
                "file": sys.stdout,
                "mininterval": 1,
                "ncols": 100,
                "disable": quiet,
            }
            with tqdm(desc=title, total=per_epoch, initial=first, unit="step", **style) as bar:
                for left in reversed(range(per_epoch - first)):
                    losses.append(learner.take_step(batches, task.loss))
                    bar.update()
                    if not left or learner.step % _LOG_EVERY == 0:
                        loss = sum(world.gather(torch.stack(losses).mean().item())) / world.size
                        images = len(losses) * config.train.batch_size * config.train.accumulate
                        figures = {"loss": loss, "learning_rate": learner.learning_rate}
                        figures["images_per_second"] = images / (time.monotonic() - since)
                        if log:
                            log.write("train", learner.step, learner.step / per_epoch, figures)
                        bar.set_postfix_str(f"loss {loss:.4f}", refresh=False)
                        losses, since = [], time.monotonic()
                    if left and time.monotonic() - saved >= 60 * config.machine.checkpoint_minutes:
                        save()
                _check(learner, folder)
                figures = task.validate(learner.result)
                held_out = ", ".join(f"{name} {value:.3f}" for name, value in figures.items())
                bar.bar_format = f"{title} in {{elapsed}}{{postfix}}; held out: {held_out}"
            if log:
                log.write("validation", learner.step, epoch + 1, figures)
            save()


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
