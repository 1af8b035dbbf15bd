"""Copies of weights with batch norm folded in, in the orders in which the kernels read them.

Those of a layer that ends in SiLU are halved, which saves the kernels a product for each value.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.nn.utils import fuse_conv_bn_weights


class Weights(NamedTuple):
    weights: Tensor
    bias: Tensor


def folded(conv: nn.Module, norm: nn.Module | None, *, silu: bool = True) -> Weights:
    weight, bias = conv.weight, conv.bias
    if norm is not None:
        statistics = norm.running_mean, norm.running_var, norm.eps
        weight, bias = fuse_conv_bn_weights(weight, bias, *statistics, norm.weight, norm.bias)
    elif bias is None:
        bias = weight.new_zeros(len(weight))
    divisor = 2 if silu else 1
    return Weights(weight.detach().contiguous() / divisor, bias.detach() / divisor)


def linear(layer: nn.Module, shift: Tensor | None) -> Weights:
    """Of a linear layer or a 1x1 convolution, with any shift of its input folded in."""
    weight, bias = folded(layer, None, silu=False)
    weight = weight.flatten(1)
    return Weights(weight, bias if shift is None else bias + (weight * shift.detach()).sum(1))


def padded(layer: Weights, multiple: int) -> Weights:
    """With more outputs, which are zero."""
    more = -len(layer.bias) % multiple
    return Weights(pad(layer.weights, (0, 0, 0, 0, 0, 0, 0, more)), pad(layer.bias, (0, more)))


def widened(layer: Weights, inputs: int) -> Weights:
    """A 1x1 convolution, with more inputs that count for nothing."""
    weight = layer.weights.flatten(1)
    return Weights(pad(weight, (0, inputs - weight.shape[1])), layer.bias)


def stem(layer: Weights) -> Tensor:
    return torch.cat([layer.weights.flatten(1).T, layer.bias[None]]).contiguous()


def depthwise(layer: Weights) -> Weights:
    """A diagonal matrix for each tap of each eight channels."""
    taps = _rounded_to_their_sum(layer.weights.flatten(1))
    return Weights(taps.view(-1, 8, taps.shape[1]).mT.diag_embed().contiguous(), layer.bias)


def _rounded_to_their_sum(taps: Tensor) -> Tensor:
    """FP16, with each row's rounding errors put on its smallest tap.

    Feature maps are smooth, so a filter's sum counts most, and its taps may nearly cancel.
    """
    rounded = taps.half().float()
    lost = (taps - rounded).sum(1, keepdim=True)
    return rounded.scatter_add(1, taps.abs().argmin(1, keepdim=True), lost).half()


def squeeze(conv: nn.Module, channels: int) -> Weights:
    return widened(folded(conv, None), channels)


def excite(conv: nn.Module, channels: int) -> Weights:
    weight, bias = padded(folded(conv, None, silu=False), channels)
    return Weights(weight.flatten(1).T.contiguous(), bias)


def widening(layer: Weights, group: int) -> Weights:
    """For `widen` in tile.cu, which makes `group` channels from 32 at a step."""
    weight = pad(layer.weights.flatten(1), (0, -layer.weights.shape[1] % 32))
    # Outputs are (group, tile, lane / 4, half of a pair).
    # Inputs are (step, lane % 4, instruction, pair, half of a pair).
    split = weight.view(-1, group // 16, 8, 2, weight.shape[1] // 32, 4, 2, 2, 2)
    return Weights(split.permute(0, 4, 6, 1, 2, 5, 7, 3, 8).half().contiguous(), layer.bias)


def projection(layer: Weights, group: int, *, planar: bool) -> Weights:
    """For project.cu, which makes `group` channels from 32 at a step."""
    outputs, inputs = -len(layer.bias) % group, -layer.weights.shape[1] % 32
    weight = pad(layer.weights.flatten(1), (0, inputs, 0, outputs))
    # Outputs are (group, 32 channels, octet, pair, half of a pair).
    # Inputs are (step, octet, pair, half of a pair). A lane reads one pair of each plane, or else
    # each pair of one octet.
    split = weight.view(-1, group // 32, 4, 4, 2, weight.shape[1] // 32, 4, 4, 2)
    by_lane = (7, 6) if planar else (6, 7)
    return Weights(
        split.permute(0, 5, 1, 3, 2, 4, *by_lane, 8).half().contiguous(),
        pad(layer.bias, (0, outputs)).view(-1, 4, 4, 2).transpose(1, 2).contiguous(),
    )
