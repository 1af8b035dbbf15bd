"""One fold of a segmentation or regression: its batches, its loss and its held-out figures."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch

from kit.system.errors import ImageError, RunError
from kit.train.learner import Batch, layout, share_of_batch
from kit.train.loaders import Feed, Loader, TorchLoader
from kit.train.settings import TrainSettings
from kit.train.tasks.segmentation import figures, losses
from kit.train.tasks.segmentation.benchmark import time_loaders
from kit.train.tasks.segmentation.network import UNet
from kit.train.tasks.segmentation.plan import Patch, Planner
from kit.train.tasks.segmentation.record import SegmentationRecord
from kit.train.tasks.segmentation.windows import Predictor
from kit.train.world import World


class SegmentationFold:
    def __init__(self, record: SegmentationRecord, fold: int, loader: Loader, world: World) -> None:
        self._record, self._loader, self._world = record, loader, world
        self._planner = Planner(record, fold, world.rank, world.size)
        self._held_out = [case for case in record.cases if case.fold == fold]
        self.steps_per_epoch = record.config.train.steps_per_epoch

    def network(self, *, starting_weights: bool) -> torch.nn.Module:
        return UNet(self._record)

    def plan(self, epoch: int) -> list[list[Patch]]:
        """This process's batches."""
        train = self._record.config.train
        size = share_of_batch(train.batch_size, self._world)
        patches = self._planner(epoch, train.steps_per_epoch * train.accumulate * size)
        return [patches[at : at + size] for at in range(0, len(patches), size)]

    def batches(self, epoch: int, first_step: int) -> Iterator[Batch]:
        rest = self.plan(epoch)[first_step * self._record.config.train.accumulate :]
        for images, targets in self._loader(rest):
            yield images.contiguous(memory_format=layout(images.ndim, self._world)), targets

    def loss(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        loss = losses.l1 if self._record.config.regression else losses.cross_entropy_and_dice
        return loss(outputs, targets)

    def validate(self, network: torch.nn.Module) -> dict[str, float]:
        record, world = self._record, self._world
        predict, rows = Predictor([network], record, world), []
        for case in self._held_out[world.rank :: world.size]:
            image, target, scaling = record.arrays(case)
            try:
                rows.append(figures.measure(predict(image, scaling), target, record.config))
            except ImageError as error:
                raise RunError(f"{case.name}: {error}") from error
        return figures.for_log(figures.means([row for part in world.gather(rows) for row in part]))

    def results(self, network: torch.nn.Module) -> dict[str, bytes]:
        return {}

    def benchmark(
        self, feed: Feed, settings: TrainSettings
    ) -> tuple[Iterator[Batch], dict[str, Any]]:
        planned = itertools.chain.from_iterable(map(self.plan, itertools.count()))
        facts = time_loaders(feed, planned, self._record.config.machine, settings, self._world)
        plain = TorchLoader(feed.source, 0, self._world.device)
        return (pair for epoch in itertools.count() for pair in plain(self.plan(epoch))), facts
