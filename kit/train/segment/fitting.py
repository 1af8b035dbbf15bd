"""Training a segmentation's folds, in this process and any that torchrun has started."""

import logging

from filelock import FileLock

from kit.cases.samples import some
from kit.system.errors import TRAIN_REMEDY, require
from kit.system.files import make_output_folder
from kit.system.log import silenced
from kit.train.fold import announce, check_chosen, explaining_memory, train_fold
from kit.train.learner import share_of_batch
from kit.train.loaders import choose_loader
from kit.train.segment.benchmark import time_patches
from kit.train.segment.config import Config
from kit.train.segment.dali import DaliPatches
from kit.train.segment.listing import pairs
from kit.train.segment.patches import Patches
from kit.train.segment.plan import Planner
from kit.train.segment.record import Record, claim, divide
from kit.train.segment.store import prune, store
from kit.train.segment.task import Segmentation
from kit.train.settings import TrainSettings
from kit.train.world import join_world

_log = logging.getLogger(__name__)


def train_folds(config: Config, settings: TrainSettings) -> Record | None:
    """Returns the record in the first process alone, and not for a benchmark."""
    require("monai", TRAIN_REMEDY)
    with join_world(config.machine.device) as world, explaining_memory(), silenced(world.rank > 0):
        share = share_of_batch(config.train.batch_size, world)
        record = world.from_first(lambda: set_up(config, settings))
        folds, patches = settings.folds or record.folds, Patches(record, world.rank)

        def dali(threads: int) -> DaliPatches:
            probe = Planner(record, folds[0], world.rank, world.size)(0, share)
            return DaliPatches(patches, probe, threads, world.device)

        with choose_loader(patches, dali, config.machine, world) as (loader, name):
            _log.info(announce(f"a {config.dims}-D U-Net", name, config, world))
            for fold in folds:
                task = Segmentation(record, fold, loader, world)
                if settings.benchmark:
                    time_patches(task, patches, dali, name, config, settings, world)
                    return None
                train_fold(task, config, fold, world)
        return None if world.rank else record


def set_up(config: Config, settings: TrainSettings) -> Record:
    data = config.data
    check_chosen(settings.folds, [*range(data.folds)])
    sources = pairs(data.images, data.masks, config)
    make_output_folder(config.folder)
    with FileLock(config.folder / ".lock"):  # Folds that start side by side read only once.
        volumes = store(sources, config)
        record = Record(config, volumes, divide(volumes, config))
        if not settings.benchmark:
            claim(record)
            prune(config.folder, volumes)
    if notes := [f"{volume.name}: {volume.note}" for volume in volumes if volume.note]:
        _log.warning(f"WARNING: {some(notes)}")
    found = {number for volume in volumes for number in volume.classes}
    if absent := [name for at, name in enumerate(data.classes) if at and at not in found]:
        _log.warning(f"WARNING: no mask has the class(es) {some(absent)}")
    _log.info(
        f"{len(record.cases):,} cases of {record.channels} channel(s), in {data.folds} folds."
    )
    return record
