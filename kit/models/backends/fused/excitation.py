"""Squeeze and excitation: from a block's sums over its map to a gate for each channel."""

from math import ceil

import torch
from timm.layers import Sigmoid
from timm.models._efficientnet_blocks import SqueezeExcite
from torch import Tensor, nn

from kit.models.backends.fused import weights
from kit.models.backends.fused.kernels import FusedKernels


class Excitation:
    @staticmethod
    def takes(module: nn.Module) -> bool:
        if type(module) is not SqueezeExcite:
            return False
        return type(module.act1) is nn.SiLU and type(module.gate) in (nn.Sigmoid, Sigmoid)

    def __init__(self, kernels: FusedKernels, module: nn.Module, channels: int) -> None:
        """`channels` counts any that the block was padded with."""
        self._kernels, self._channels = kernels, channels
        self._squeeze = weights.squeeze(module.conv_reduce, channels)
        self._excite = weights.excite(module.conv_expand, channels)
        self._zeroed: dict[tuple[int, object], Tensor] = {}

    def totals(self, images: int) -> Tensor:
        """Zeros for the block to add its sums to.

        `gates` zeroes and keeps them for the next call, so one that is interrupted leaves no sums.
        """
        kept = self._zeroed.pop((images, self._kernels.current_stream()), None)
        if kept is None:
            return self._excite.bias.new_zeros((images, self._channels), dtype=torch.int64)
        return kept

    def gates(self, totals: Tensor, pixels: int) -> Tensor:
        (images, channels), units = totals.shape, len(self._squeeze.bias)
        launch = self._kernels.launch
        hidden = totals.new_empty((images, units), dtype=torch.float32)
        gates = totals.new_empty((images, channels), dtype=torch.float16)
        launch("squeeze", (units, images), 256, totals, pixels, channels, *self._squeeze, hidden)
        grid, sizes = (ceil(channels / 64), images), (channels // 2, units)
        launch("excite", grid, 256, hidden, *sizes, *self._excite, gates, totals)
        self._zeroed[images, self._kernels.current_stream()] = totals
        return gates
