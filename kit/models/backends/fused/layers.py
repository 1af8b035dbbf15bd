"""The layers of an EfficientNet as kernel launches.

A map between layers is a contiguous FP16 tensor of shape (images, height, width, channels). Nothing
here waits for the GPU, so all of it can be captured as a CUDA graph.
"""

from math import ceil

import torch
from timm.layers import Conv2dSame, get_same_padding
from torch import Tensor, nn

from kit.models.backends.fused import weights
from kit.models.backends.fused.kernels import FusedKernels

_EXPANDED_CHUNK, _TILE_COLUMNS = 48, 16


def _geometry(conv: nn.Conv2d, inputs: Tensor) -> tuple[int, int, int, int]:
    """The output's height and width, and the padding above and to the left."""
    size, stride = conv.kernel_size[0], conv.stride[0]
    height, width = inputs.shape[1:3]
    top = left = size // 2
    if isinstance(conv, Conv2dSame):  # TensorFlow's padding is uneven, and depends on the input.
        top, left = (get_same_padding(side, size, stride, 1) // 2 for side in (height, width))
    return ceil(height / stride), ceil(width / stride), top, left


class Stem:
    """From uint8 images of shape (images, height, width)."""

    def __init__(
        self,
        kernels: FusedKernels,
        conv: nn.Conv2d,
        norm: nn.BatchNorm2d,
        mean: Tensor,
        std: Tensor,
    ) -> None:
        self._launch, self._conv = kernels.launch_grid, conv
        self._taps = weights.stem(conv, norm, mean, std)

    def __call__(self, images: Tensor) -> Tensor:
        height, width, *padding = _geometry(self._conv, images)
        octets = self._conv.out_channels // 8
        output = images.new_empty((len(images), height, width, 8 * octets), dtype=torch.float16)
        grid = ceil(ceil(width / 4) * octets / 128), height, len(images)
        source = images, *images.shape[1:], *padding
        self._launch("stem", grid, 128, *source, self._taps, output, width, octets)
        return output


class Head:
    """The last convolution, with its SiLU."""

    def __init__(self, kernels: FusedKernels, conv: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
        self._launch, self._channels = kernels.launch_grid, conv.out_channels
        self._weights = weights.widening(conv, norm, 64)

    def __call__(self, inputs: Tensor) -> Tensor:
        images, height, width, channels = inputs.shape
        output = inputs.new_empty((images, height, width, self._channels))
        groups, source = self._channels // 64, (inputs, height * width, channels // 8)
        grid = groups * ceil(height * width / 128), images
        self._launch("head", grid, 128, *source, *self._weights, output, groups)
        return output


class Block:
    """timm's `InvertedResidual`, or its `DepthwiseSeparableConv`, which has no expansion."""

    def __init__(self, kernels: FusedKernels, block: nn.Module) -> None:
        self._launch, self._conv, self._skip = kernels.launch_grid, block.conv_dw, block.has_skip
        size, stride = self._conv.kernel_size[0], self._conv.stride[0]
        self._channels, self._rows = self._conv.out_channels, kernels.tile_rows[size, stride]
        self._expansion: tuple[Tensor | None, ...] = None, None
        if hasattr(block, "conv_pwl"):
            self._kernel, self._chunk = f"expand_{size}x{size}_by_{stride}", _EXPANDED_CHUNK
            self._expansion = weights.widening(block.conv_pw, block.bn1, self._chunk)
            norm, last, last_norm = block.bn2, block.conv_pwl, block.bn3
        else:
            self._kernel, self._chunk = f"separable_{self._channels}", self._channels
            norm, last, last_norm = block.bn1, block.conv_pw, block.bn2
        self._filters = weights.depthwise(self._conv, norm)
        self._squeeze = weights.squeeze(block.se.conv_reduce)
        self._excite = weights.excite(block.se.conv_expand)
        self._outputs, self._group = last.out_channels, 32 if last.out_channels <= 32 else 64
        self._projection = weights.projection(last, last_norm, self._group)
        # For each size of batch. Every call leaves them zeroed, and the first is never captured.
        self._totals: dict[int, Tensor] = {}

    def __call__(self, inputs: Tensor) -> Tensor:
        images, (height, width, *_) = len(inputs), _geometry(self._conv, inputs)
        if images not in self._totals:
            self._totals[images] = inputs.new_zeros((images, self._channels), dtype=torch.int64)
        planes = self._depthwise(inputs, self._totals[images])
        gates = self._gates(self._totals[images], height * width)
        output = inputs.new_empty((images, height, width, self._outputs))
        grid = ceil(self._outputs / self._group) * ceil(height * width / 128), images
        source = planes, height * width, self._channels // 8, gates
        target = inputs if self._skip else None, output, self._outputs // 8
        self._launch(f"project_{self._group}", grid, 128, *source, *self._projection, *target)
        return output

    def _depthwise(self, inputs: Tensor, totals: Tensor) -> Tensor:
        height, width, *padding = _geometry(self._conv, inputs)
        images, chunks = len(inputs), self._channels // self._chunk
        planes = inputs.new_empty((images, self._channels // 8, ceil(height * width / 32) * 32, 8))
        grid = chunks * ceil(width / _TILE_COLUMNS), images, ceil(height / self._rows)
        source = inputs, *inputs.shape[1:3], inputs.shape[3] // 8, *padding, *self._expansion
        target = planes, height, width, chunks, totals
        self._launch(self._kernel, grid, 4 * self._chunk, *source, *self._filters, *target)
        return planes

    def _gates(self, totals: Tensor, pixels: int) -> Tensor:
        (images, channels), units = totals.shape, len(self._squeeze.bias)
        hidden = totals.new_empty((images, units), dtype=torch.float32)
        gates = totals.new_empty((images, channels), dtype=torch.float16)
        source = totals, pixels, channels
        self._launch("squeeze", (units, images), 256, *source, *self._squeeze, hidden)
        grid, sizes = (ceil(channels / 64), images), (channels // 2, units)
        self._launch("excite", grid, 256, hidden, *sizes, *self._excite, gates, totals)
        return gates
