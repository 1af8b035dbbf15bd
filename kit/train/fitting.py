"""Training the folds of a config, in this process and any others that torchrun has started."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np
import torch
from filelock import FileLock, Timeout
from safetensors.torch import save

from kit.atomic import make_output_folder, write_atomically
from kit.child import Say, printer
from kit.errors import InputError, RunError
from kit.train.benchmark import time_steps
from kit.train.classification import Classification, share_of_batch
from kit.train.config import Config
from kit.train.dataset import load_dataset
from kit.train.images import Images
from kit.train.learner import Learner, seed_of
from kit.train.loaders import Loader, open_loader
from kit.train.loop import fit, read_checkpoint
from kit.train.networks import build_network, completed
from kit.train.record import SCORES, WEIGHTS, Record, claim
from kit.train.settings import TrainSettings
from kit.train.world import World, join_world

_LOCK_SECONDS = 15  # The loader's workers hold the lock for a moment after a run is killed.


def train_folds(config: Config, settings: TrainSettings, *, quiet: bool) -> Record | None:
    """Returns the record in the first process alone, and not for a benchmark."""
    with join_world(config.machine.device) as world, _explaining_memory():
        quiet = quiet or world.rank > 0
        say, share = printer(quiet=quiet), share_of_batch(config.train.batch_size, world)
        record, images = world.from_first(lambda: _set_up(config, settings, say, quiet))
        folds = settings.folds or record.folds
        with open_loader(images, share, config.machine, world, say) as (loader, name):
            precision = config.machine.precision if world.on_gpu else "fp32"
            say(
                f"Training {record.config.model.network} on {world.describe()}, "
                f"in {precision}, with the {name} loader."
            )
            if settings.benchmark:
                task = Classification(record, folds[0], loader, world)
                time_steps(record, task, images, name, settings, world, say)
                return None
            for fold in folds:
                _train_fold(record, fold, loader, world, quiet)
        return None if world.rank else record


def _set_up(
    config: Config, settings: TrainSettings, say: Say, quiet: bool
) -> tuple[Record, Images]:
    config = replace(config, model=completed(config))
    make_output_folder(config.folder)
    with FileLock(config.folder / ".lock"):  # Folds that start side by side prepare only once.
        data = load_dataset(config, say, quiet=quiet)
        record = Record(config, data.recipe, data.classes, data.samples)
        if unknown := {*settings.folds} - {*record.folds}:
            raise InputError(f"there is no fold {min(unknown)}; the folds are {record.folds}")
        if not settings.benchmark:
            claim(record)
    patients, prepared = len({s.patient for s in data.samples}), config.task == "mammography"
    positive = f", {sum(bool(s.labels) for s in data.samples):,} of them positive," * prepared
    say(
        f"{len(data.samples):,} images{positive} from {patients:,} patients, "
        f"in {len(record.folds)} folds."
    )
    return record, Images(data.files, data.recipe.height, data.recipe.width, prepared)


def _train_fold(record: Record, fold: int, loader: Loader, world: World, quiet: bool) -> None:
    config, folder, say = record.config, record.fold_folder(fold), printer(quiet=quiet)
    with ExitStack() as stack:

        def is_finished() -> bool:
            make_output_folder(folder)
            try:
                stack.enter_context(FileLock(folder / ".lock", timeout=_LOCK_SECONDS))
            except Timeout:
                raise InputError(f"another process is training {folder}") from None
            for leftover in folder.glob(".*.partial"):
                leftover.unlink()
            return (folder / SCORES).exists()

        if world.from_first(is_finished):
            say(f"{folder.name} is already finished.")
            return
        state = world.from_first(lambda: read_checkpoint(folder))
        torch.manual_seed(seed_of(config.train.seed, fold))
        # DDP gives the other processes the first one's weights.
        network = build_network(record, starting_weights=not (state or world.rank))
        task = Classification(record, fold, loader, world)
        train = replace(config.train, seed=seed_of(config.train.seed, fold))
        learner = Learner(network, train, config.machine, world, task.steps_per_epoch)
        if state:
            learner.restore(state)
            say(f"{folder.name} carries on after step {learner.step:,} of {learner.total:,}.")
        fit(learner, task, config, world, folder, quiet)
        if task.scores is None:  # It was stopped after its last checkpoint.
            task.validate(learner.result)
        if not world.rank:
            weights = {
                name: each.cpu().contiguous() for name, each in learner.result.state_dict().items()
            }
            write_atomically(
                folder / WEIGHTS, save({n: each.clone() for n, each in weights.items()})
            )
            np.save(content := io.BytesIO(), np.asarray(task.scores))
            write_atomically(folder / SCORES, content.getvalue())


@contextmanager
def _explaining_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise RunError(
            "the GPU ran out of memory. Halve train.batch_size and double train.accumulate, "
            "or use more processes"
        ) from error
