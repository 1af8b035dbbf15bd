"""Convolutions that stand alone: a stem in the kit's kernel, and others in cuBLAS or cuDNN."""

from math import ceil

import torch
from timm.layers import pad_same
from torch import Tensor, nn

from kit.models.backends.fused import weights
from kit.models.backends.fused.background import Background
from kit.models.backends.fused.kernels import FusedKernels
from kit.models.backends.fused.layer import Layer, is_batch_norm, is_dense
from kit.models.backends.fused.window import POINT, Window


class Stem(Layer):
    """Unlike other layers it takes float32, as FP16 would lose the digits of a 16-bit image."""

    @staticmethod
    def takes(conv: nn.Module, norm: nn.Module | None = None) -> bool:
        window = Window.of(conv)
        if not (window and conv.in_channels < 8 and conv.groups == 1) or conv.out_channels % 8:
            return False
        if norm is None:
            return window == Window(4, 4, 0)
        return (window.size, window.stride) == (3, 2) and is_batch_norm(norm)

    def __init__(self, kernels: FusedKernels, conv: nn.Module, norm: nn.Module | None = None):
        super().__init__(kernels, conv.in_channels, conv)
        self._taps = weights.stem(weights.folded(conv, norm, silu=norm is not None))

    def __call__(self, inputs: Tensor, background: Background | None = None) -> Tensor:
        window, octets = self.window, self._taps.shape[1] // 8
        height, width = window.output(inputs)
        output = inputs.new_empty((len(inputs), height, width, 8 * octets), dtype=torch.float16)
        grid = ceil(ceil(width / 4) * octets / 128), height, len(inputs)
        source, name = (inputs, *inputs.shape[1:]), f"stem_{window.size}x{window.size}"
        target = output, width, octets
        self.kernels.launch(name, grid, 128, *source, *window.pads(inputs), self._taps, *target)
        return output


class Patches(Layer):
    """A convolution that sees each pixel once, as between a ConvNeXt's stages, is one product."""

    @staticmethod
    def takes(conv: nn.Module) -> bool:
        window = Window.of(conv)
        return bool(window and window.takes_patches and window.size > 1 and is_dense(conv))

    def __init__(self, kernels: FusedKernels, conv: nn.Module) -> None:
        super().__init__(kernels, conv.in_channels, conv)
        weight, bias = weights.folded(conv, None, silu=False)
        self._weight, self._bias = weight.permute(0, 2, 3, 1).flatten(1).half(), bias.half()

    def __call__(self, inputs: Tensor, background: Background | None = None) -> Tensor:
        size, (height, width) = self.window.size, self.window.output(inputs)
        whole = inputs[:, : height * size, : width * size].flatten(2)
        patches = whole.unflatten(2, (width, -1)).unflatten(1, (height, size)).transpose(2, 3)
        # Copying is quicker in wider elements.
        rows = patches.view(torch.complex128).flatten(3).view(torch.float16)
        return nn.functional.linear(rows, self._weight, self._bias)


class Convolution(Layer):
    """With its batch norm and SiLU."""

    @staticmethod
    def takes(conv: nn.Module, norm: nn.Module) -> bool:
        return is_dense(conv) and is_batch_norm(norm)

    def __init__(self, kernels: FusedKernels, conv: nn.Module, norm: nn.Module) -> None:
        super().__init__(kernels, conv.in_channels, conv)
        weight, self.bias = weights.folded(conv, norm)
        self._weight = weight.half().contiguous(memory_format=torch.channels_last)

    def __call__(self, inputs: Tensor, background: Background | None = None) -> Tensor:
        return self.activated(self.sums(inputs), None)

    def sums(self, inputs: Tensor) -> Tensor:
        """Without the bias and SiLU, which neither library can add in passing."""
        window, maps = self.window, inputs.permute(0, 3, 1, 2)
        if window == POINT:
            return nn.functional.linear(inputs, self._weight.flatten(1))
        if window.padding is None:
            maps = pad_same(maps, (window.size,) * 2, (window.stride,) * 2)
        sums = nn.functional.conv2d(maps, self._weight, None, window.stride, window.padding or 0)
        return sums.permute(0, 2, 3, 1).contiguous()

    def activated(self, sums: Tensor, residual: Tensor | None) -> Tensor:
        return self.kernels.each_octet("activate", sums, self.bias, residual)
