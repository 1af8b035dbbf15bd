"""Training a classification's folds, in this process and any that torchrun has started."""

import logging
from dataclasses import replace

from filelock import FileLock

from kit.system.files import make_output_folder
from kit.system.log import silenced
from kit.train.benchmark import time_steps
from kit.train.classification import Classification
from kit.train.config import Config
from kit.train.dataset import load_dataset
from kit.train.fold import announce, check_chosen, explaining_memory, train_fold
from kit.train.images import Images
from kit.train.learner import share_of_batch
from kit.train.loaders import open_loader
from kit.train.networks import completed
from kit.train.record import Record, claim
from kit.train.settings import TrainSettings
from kit.train.world import join_world

_log = logging.getLogger(__name__)


def train_folds(config: Config, settings: TrainSettings) -> Record | None:
    """Returns the record in the first process alone, and not for a benchmark."""
    with join_world(config.machine.device) as world, explaining_memory(), silenced(world.rank > 0):
        share = share_of_batch(config.train.batch_size, world)
        record, images = world.from_first(lambda: _set_up(config, settings))
        with open_loader(images, share, config.machine, world) as (loader, name):
            _log.info(announce(record.config.model.network, name, config, world))
            for fold in settings.folds or record.folds:
                task = Classification(record, fold, loader, world)
                if settings.benchmark:
                    plain = task.plain_batches(images)
                    time_steps(task, plain, record.config, {"loader": name}, settings, world)
                    return None
                train_fold(task, record.config, fold, world)
        return None if world.rank else record


def _set_up(config: Config, settings: TrainSettings) -> tuple[Record, Images]:
    config = replace(config, model=completed(config))
    make_output_folder(config.folder)
    with FileLock(config.folder / ".lock"):  # Folds that start side by side prepare only once.
        data = load_dataset(config)
        record = Record(config, data.recipe, data.classes, data.samples)
        check_chosen(settings.folds, record.folds)
        if not settings.benchmark:
            claim(record)
    patients, prepared = len({s.patient for s in data.samples}), config.task == "mammography"
    positive = f", {sum(bool(s.labels) for s in data.samples):,} of them positive," * prepared
    _log.info(
        f"{len(data.samples):,} images{positive} from {patients:,} patients, "
        f"in {len(record.folds)} folds."
    )
    return record, Images(data.files, data.recipe.height, data.recipe.width, prepared)
