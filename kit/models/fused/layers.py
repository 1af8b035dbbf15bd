"""The layers of an EfficientNet as kernel launches.

A feature map is a contiguous FP16 tensor of shape (images, height, width, channels). Nothing here
waits for the GPU, so all of it can be captured as a CUDA graph.
"""

from math import ceil

import torch
from timm.layers import Conv2dSame, get_same_padding
from torch import Tensor, nn

from kit.models.fused import weights
from kit.models.fused.launch import Launcher

_EXPANDED_CHUNK = 48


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
        self, launch: Launcher, conv: nn.Conv2d, norm: nn.BatchNorm2d, mean: Tensor, std: Tensor
    ) -> None:
        self._launch, self._conv, self._taps = launch, conv, weights.stem(conv, norm, mean, std)

    def __call__(self, images: Tensor) -> Tensor:
        height, width, *padding = _geometry(self._conv, images)
        octets = self._conv.out_channels // 8
        output = images.new_empty((len(images), height, width, 8 * octets), dtype=torch.float16)
        grid = ceil(ceil(width / 4) * octets / 128), height, len(images)
        source = images, *images.shape[1:], *padding
        self._launch("stem", grid, 128, *source, self._taps, output, width, octets)
        return output


class Projection:
    """A 1x1 convolution: a block's, after its gates, or the head's, with SiLU."""

    def __init__(
        self, launch: Launcher, conv: nn.Conv2d, norm: nn.BatchNorm2d, *, head: bool = False
    ) -> None:
        self._launch, self._channels = launch, conv.out_channels
        self._group = 32 if self._channels <= 32 else 64
        self._kernel = f"{'head' if head else 'project'}_{self._group}"
        self._weights = weights.pointwise(conv, norm, self._group)

    def __call__(
        self, inputs: Tensor, gates: Tensor | None = None, residual: Tensor | None = None
    ) -> Tensor:
        images, height, width, channels = inputs.shape
        output = inputs.new_empty((images, height, width, self._channels))
        grid = ceil(self._channels / self._group) * ceil(height * width / 128), images
        source = inputs, height * width, channels // 8, gates
        target = residual, output, self._channels // 8
        self._launch(self._kernel, grid, 128, *source, *self._weights, *target)
        return output


class Block:
    """timm's `InvertedResidual`, or its `DepthwiseSeparableConv`, which has no expansion."""

    def __init__(self, launch: Launcher, block: nn.Module) -> None:
        self._launch, self._conv, self._skip = launch, block.conv_dw, block.has_skip
        self._expansion: tuple[Tensor | None, ...] = None, None
        if hasattr(block, "conv_pwl"):
            size, stride = self._conv.kernel_size[0], self._conv.stride[0]
            self._kernel, self._chunk = f"expand_{size}x{size}_by_{stride}", _EXPANDED_CHUNK
            self._expansion = weights.pointwise(block.conv_pw, block.bn1, self._chunk)
            norm, projection = block.bn2, (block.conv_pwl, block.bn3)
        else:
            self._chunk = self._conv.out_channels
            self._kernel = f"separable_{self._chunk}"
            norm, projection = block.bn1, (block.conv_pw, block.bn2)
        self._filters = weights.depthwise(self._conv, norm)
        self._reduce, self._restore = map(
            weights.dense, (block.se.conv_reduce, block.se.conv_expand)
        )
        self._project = Projection(launch, *projection)

    def __call__(self, inputs: Tensor) -> Tensor:
        convolved, totals = self._depthwise(inputs)
        images, height, width, channels = convolved.shape
        gates = inputs.new_empty((images, channels))
        sizes = height * width, channels, self._reduce.shape[1]
        self._launch("excite", (images,), 1024, totals, *sizes, self._reduce, self._restore, gates)
        return self._project(convolved, gates, inputs if self._skip else None)

    def _depthwise(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        height, width, *padding = _geometry(self._conv, inputs)
        images, channels, stride = len(inputs), self._conv.out_channels, self._conv.stride[0]
        output = inputs.new_empty((images, height, width, channels))
        totals = inputs.new_zeros((images, channels), dtype=torch.int64)
        chunks = channels // self._chunk
        rows, columns = (8 if self._launch.turing else 16) // stride, 16 // stride  # As in `Tile`.
        grid = chunks * ceil(width / columns), ceil(height / rows), images
        source = inputs, *inputs.shape[1:3], inputs.shape[3] // 8, *padding, *self._expansion
        target = output, height, width, chunks, totals
        self._launch(self._kernel, grid, 4 * self._chunk, *source, self._filters, *target)
        return output, totals
