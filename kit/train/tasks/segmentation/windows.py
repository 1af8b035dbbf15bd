"""Running networks over a whole image, in overlapping windows."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from kit.system.errors import TRAIN_REMEDY, ImageError, InputError, require
from kit.train.learner import autocast, layout
from kit.train.settings import WindowSettings
from kit.train.tasks.segmentation.record import SegmentationRecord
from kit.train.tasks.segmentation.store import Moments
from kit.train.tasks.segmentation.volume import Array
from kit.train.world import World


class Predictor:
    """The mean over networks and flips, of probabilities or of regression's values."""

    def __init__(
        self,
        networks: Sequence[torch.nn.Module],
        record: SegmentationRecord,
        world: World,
        settings: WindowSettings = WindowSettings(),
        *,
        values_together: int = 2**23,
        most_on_gpu: int = 2**27,
    ) -> None:
        """2-D slices run together up to that many output values. More than `most_on_gpu` are
        added up on the host."""
        self._values_together, self._most_on_gpu = values_together, most_on_gpu
        config = self._config = record.config
        self._networks = [network.to(world.device) for network in networks]
        self._world, self._overlap, self._outputs = world, settings.overlap, record.outputs
        self._slide = require("monai.inferers", TRAIN_REMEDY).sliding_window_inference
        axes = [2 + axis for axis in config.axes(config.augment.flip)] if settings.tta else []
        if settings.tta and not axes:
            raise InputError(
                "tta mirrors along the axes of augment.flip, and this training has none"
            )
        self._flips = [f for n in range(len(axes) + 1) for f in itertools.combinations(axes, n)]

    def __call__(self, image: Array, scaling: Moments) -> Iterator[tuple[slice, torch.Tensor]]:
        """Runs of slices, each with its outputs by class, D, H and W."""
        config, world, flat = self._config, self._world, self._config.dims == 2
        per_slice = self._outputs * math.prod(image.shape[1:3])
        count = max(1, self._values_together // per_slice) if flat else len(image)
        home = world.device if count * per_slice <= self._most_on_gpu else torch.device("cpu")
        for part in (slice(start, start + count) for start in range(0, len(image), count)):
            values = torch.from_numpy(scaling.standardise(image[part])).to(home)
            outputs = self._slide(
                values.movedim(-1, 1) if flat else values.movedim(-1, 0)[None],
                roi_size=config.patches.size,
                sw_batch_size=max(1, config.train.batch_size // world.size),
                predictor=self._mean,
                overlap=self._overlap,
                mode="gaussian",
                sw_device=world.device,
                device=home,
            )
            if not outputs.isfinite().all():
                raise ImageError("an output is not finite; it may need machine.precision fp32")
            yield part, outputs.transpose(0, 1) if flat else outputs[0]

    def result(self, image: Array, scaling: Moments) -> Array:
        """By D, H, W and C: class numbers, or regression's values."""
        parts = [
            (outputs if self._config.regression else outputs.max(0, True).indices.short())
            .movedim(0, -1)
            .cpu()
            .numpy()
            for _, outputs in self(image, scaling)
        ]
        return np.concatenate(parts)

    @torch.no_grad()
    def _mean(self, windows: torch.Tensor) -> torch.Tensor:
        total = 0
        for network, flip in itertools.product(self._networks, self._flips):
            inputs = windows.flip(flip).contiguous(memory_format=layout(windows.ndim, self._world))
            with autocast(self._world, self._config.machine):
                outputs = network(inputs).float().flip(flip)
            total = total + (outputs if self._config.regression else outputs.softmax(1))
        return total / (len(self._networks) * len(self._flips))
