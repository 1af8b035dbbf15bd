"""Cutting planned patches out of the stored volumes, and the plain way to finish them."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from kit.train.tasks.segmentation.plan import NOISE_STARTS, Patch
from kit.train.tasks.segmentation.record import SegmentationRecord
from kit.train.tasks.segmentation.volume import Array, Empty

PADDING = -1
"""The class of voxels outside the volume, which no loss counts. A float target has NaN there."""


@dataclass(frozen=True)
class Cut:
    """The voxels that a patch touches, with the channels last."""

    image: Array
    target: Array
    origin: list[float]
    """The patch's, within this."""


class Patches:
    """`patches[patch]` is its image and its target, with the channels first."""

    def __init__(self, record: SegmentationRecord, rank: int = 0) -> None:
        self._record, self.size = record, record.config.patches.size
        self.shape = (*self.size, record.channels)
        self.padding = math.nan if record.config.regression else PADDING
        self.target_type = np.float32 if record.config.regression else np.int16
        # A patch takes its noise from a planned place in this, so that it is the same in both
        # loaders, and after a restart.
        count = math.prod(self.shape) + NOISE_STARTS if record.config.augment.noise else 0
        random = np.random.default_rng([record.config.train.seed, rank])
        self.noise = random.standard_normal(count, np.float32)

    def cut(self, patch: Patch, empty: Empty = np.empty) -> Cut:
        image, target, scaling = self._record.arrays(patch.case)
        if len(self.size) == 2:
            image, target = image[patch.plane], target[patch.plane]
        box = []
        for origin, step, axis in zip(patch.origin, patch.step, patch.axes, strict=True):
            low, high = sorted((origin, origin + step * (self.size[axis] - 1)))
            box.append(slice(max(0, math.floor(low - 0.5)), math.ceil(high + 0.5)))
        wanted = empty(target[*box].shape, self.target_type)
        wanted[:] = target[*box]
        return Cut(
            scaling.standardise(image[*box], empty),
            wanted,
            [origin - part.start for origin, part in zip(patch.origin, box, strict=True)],
        )

    def __getitem__(self, patch: Patch) -> tuple[torch.Tensor, torch.Tensor]:
        cut = self.cut(patch)
        image, target = cut.image, cut.target
        for at, (origin, step) in enumerate(zip(cut.origin, patch.step, strict=True)):
            places = origin + step * np.arange(self.size[patch.axes[at]])
            target = _take(target, np.floor(places), at, self.padding)
            below = np.floor(places - 0.5)
            low = _take(image, below, at, 0)
            if abs(step) != 1:
                share = (places - 0.5 - below).reshape(-1, *[1] * (image.ndim - 1 - at))
                low = low + (_take(image, below + 1, at, 0) - low) * share.astype(np.float32)
            image = low
        order = (*np.argsort(patch.axes), len(self.size))
        image = np.multiply(image.transpose(order), patch.gain, order="C")
        image += patch.offset
        if patch.noise:
            image += patch.noise * self.noise[patch.noise_start :][: image.size].reshape(self.shape)
        pair = image, np.array(target.transpose(order), order="C")
        return torch.from_numpy(pair[0]).movedim(-1, 0), torch.from_numpy(pair[1]).movedim(-1, 0)


def _take(values: Array, places: Array, axis: int, outside: float) -> Array:
    """Those voxels along one axis: a view, where they are all inside and next to each other."""
    numbers, before = places.astype(int), (slice(None),) * axis
    absent = (numbers < 0) | (numbers >= values.shape[axis])
    if not absent.any() and (np.abs(np.diff(numbers)) == 1).all():
        run = values[*before, numbers.min() : numbers.max() + 1]
        return run if numbers[0] < numbers[-1] else np.flip(run, axis)
    taken = values.take(numbers, axis, mode="clip")
    taken[*before, absent] = outside
    return taken
