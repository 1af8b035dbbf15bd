"""Following an image's background through the layers, so that blocks can skip it."""

from dataclasses import dataclass, replace
from math import ceil
from typing import NamedTuple, Self

import torch
from torch import Tensor

from kit.models.backends.fused.kernels import TILE_COLUMNS, FusedKernels
from kit.models.backends.fused.window import Window

_CELL = 8


class Reach(NamedTuple):
    """Along one axis, value n of a map depends on `size` pixels from `start + n * step`."""

    step: int = 1
    start: int = 0
    size: int = 1

    def after(self, size: int, stride: int, pad: int) -> "Reach":
        start = self.start - pad * self.step
        return Reach(self.step * stride, start, self.size + (size - 1) * self.step)


@dataclass(frozen=True)
class Background:
    """Of a batch of images, as one of its feature maps sees it. Only the GPU knows where it is."""

    kernels: FusedKernels
    counts: Tensor
    shape: tuple[int, int]
    reaches: tuple[Reach, ...] = (Reach(), Reach())

    @classmethod
    def of(cls, kernels: FusedKernels, images: Tensor) -> Self:
        """`images` are float32, of shape (images, height, width, channels)."""
        count, height, width, channels = images.shape
        rows, columns = ceil(height / _CELL), ceil(width / _CELL)
        marks = images.new_zeros((count, columns + 1, rows + 1), dtype=torch.int32)
        grid = ceil(width * channels / 256), rows, count
        kernels.launch("mark_cells", grid, 256, images, height, width, channels, marks)
        # PyTorch sums along the last axis ten times as fast as along another.
        counts = marks.cumsum(2, dtype=torch.int32).mT.contiguous().cumsum(2, dtype=torch.int32)
        return cls(kernels, counts, (height, width))

    def after(self, window: Window, inputs: Tensor) -> Self:
        pairs = zip(self.reaches, window.pads(inputs), strict=True)
        reaches = (reach.after(window.size, window.stride, pad) for reach, pad in pairs)
        return replace(self, reaches=tuple(reaches))

    def plan(self, tile_rows: int, height: int, width: int) -> Tensor:
        """A `TilePlan` for each tile of a map of this size. See `plan_tiles`."""
        images, (rows, columns) = len(self.counts), self.reaches
        down, across = ceil(height / tile_rows), ceil(width / TILE_COLUMNS)
        tiles = *rows.after(tile_rows, tile_rows, 0), *columns.after(TILE_COLUMNS, TILE_COLUMNS, 0)
        kinds = self.counts.new_zeros((images, down + across + 1, 2))
        plans = self.counts.new_empty((images, down, across, 4))
        arguments = self.counts, *self.shape, *tiles, down, across, tile_rows, kinds, plans
        self.kernels.launch("plan_tiles", (images,), 1024, *arguments)
        return plans
