"""Training one fold of any task, from its checkpoint if it has one."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import torch
from filelock import FileLock, Timeout
from safetensors.torch import save

from kit.system.errors import InputError, RunError
from kit.system.files import make_output_folder, write_atomically
from kit.train.config import Common
from kit.train.learner import Learner, seed_of
from kit.train.loop import Task, fit, read_checkpoint
from kit.train.run_folder import WEIGHTS
from kit.train.world import World

_log = logging.getLogger(__name__)
_LOCK_SECONDS = 15  # The loader's workers hold the lock for a moment after a run is killed.


def train_fold(task: Task, config: Common, fold: int, world: World) -> None:
    folder = config.fold_folder(fold)
    with ExitStack() as stack:

        def is_finished() -> bool:
            make_output_folder(folder)
            try:
                stack.enter_context(FileLock(folder / ".lock", timeout=_LOCK_SECONDS))
            except Timeout:
                raise InputError(f"another process is training {folder}") from None
            for leftover in folder.glob(".*.partial"):
                leftover.unlink()
            return (folder / task.last_file).exists()

        if world.from_first(is_finished):
            _log.info(f"{folder.name} is already finished.")
            return
        state = world.from_first(lambda: read_checkpoint(folder))
        torch.manual_seed(seed_of(config.train.seed, fold))
        # DDP gives the other processes the first one's weights.
        network = task.network(starting_weights=not (state or world.rank))
        train = replace(config.train, seed=seed_of(config.train.seed, fold))
        learner = Learner(network, train, config.machine, world, task.steps_per_epoch)
        if state:
            learner.restore(state)
            _log.info(f"{folder.name} carries on after step {learner.step:,} of {learner.total:,}.")
        fit(learner, task, config, world, folder)
        results = task.results(learner.result)
        if not world.rank:
            weights = {
                name: each.cpu().clone(memory_format=torch.contiguous_format)
                for name, each in learner.result.state_dict().items()
            }
            for name, content in ({WEIGHTS: save(weights)} | results).items():
                write_atomically(folder / name, content)


def announce(name: str, loader: str, config: Common, world: World) -> str:
    precision = config.machine.precision if world.on_gpu else "fp32"
    return f"Training {name} on {world.describe()}, in {precision}, with the {loader} loader."


def check_chosen(chosen: tuple[int, ...], folds: list[int]) -> None:
    if unknown := {*chosen} - {*folds}:
        raise InputError(f"there is no fold {min(unknown)}; the folds are {folds}")


@contextmanager
def explaining_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise RunError(
            "the GPU ran out of memory. Halve train.batch_size and double train.accumulate, "
            "or use more processes"
        ) from error
