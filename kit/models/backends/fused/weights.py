"""Weights with batch norm folded in, in the orders in which the kernels read them.

Those of a layer that ends in SiLU are halved, which saves the kernels a product for each value.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.nn.utils import fuse_conv_bn_weights


class Layer(NamedTuple):
    weights: Tensor
    bias: Tensor


def _folded(conv: nn.Conv2d, norm: nn.BatchNorm2d, *, silu: bool = True) -> Layer:
    statistics = norm.running_mean, norm.running_var, norm.eps
    folded = fuse_conv_bn_weights(conv.weight, None, *statistics, norm.weight, norm.bias)
    divisor = 2 if silu else 1
    return Layer(*(each.detach() / divisor for each in folded))


def stem(conv: nn.Conv2d, norm: nn.BatchNorm2d, mean: Tensor, std: Tensor) -> Tensor:
    """Every input channel is the same image, so they and their normalisation fold in too."""
    weight, bias = _folded(conv, norm)
    slopes, offsets = (weight / (255 * std)).sum(1), (weight * -mean / std).sum(1)
    inside = bias + offsets.sum((1, 2))
    return torch.cat([slopes.flatten(1).T, offsets.flatten(1).T, inside[None]]).contiguous()


def depthwise(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> Layer:
    """A diagonal matrix for each tap of each eight channels."""
    weight, bias = _folded(conv, norm)
    taps = _rounded_to_their_sum(weight.flatten(1))
    return Layer(taps.view(-1, 8, taps.shape[1]).mT.diag_embed().contiguous(), bias)


def _rounded_to_their_sum(taps: Tensor) -> Tensor:
    """FP16, with each row's rounding errors put on its smallest tap.

    Feature maps are smooth, so a filter's sum counts most, and its taps may nearly cancel.
    """
    rounded = taps.half().float()
    lost = (taps - rounded).sum(1, keepdim=True)
    return rounded.scatter_add(1, taps.abs().argmin(1, keepdim=True), lost).half()


def squeeze(conv: nn.Conv2d) -> Layer:
    return Layer(conv.weight.detach().flatten(1).contiguous() / 2, conv.bias.detach() / 2)


def excite(conv: nn.Conv2d) -> Layer:
    table = torch.cat([conv.weight.flatten(1).T, conv.bias[None]]).detach()
    return Layer(table[:-1], table[-1])


def widening(conv: nn.Conv2d, norm: nn.BatchNorm2d, group: int) -> Layer:
    """For `widen` in common.cu, which makes `group` channels from 32 at a step."""
    weight, bias = _folded(conv, norm)
    padded = pad(weight.flatten(1), (0, -conv.in_channels % 32))
    # Outputs are (group, tile, lane / 4, half of a pair).
    # Inputs are (step, lane % 4, instruction, pair, half of a pair).
    split = padded.view(-1, group // 16, 8, 2, padded.shape[1] // 32, 4, 2, 2, 2)
    return Layer(split.permute(0, 4, 6, 1, 2, 5, 7, 3, 8).half().contiguous(), bias)


def projection(conv: nn.Conv2d, norm: nn.BatchNorm2d, group: int) -> Layer:
    """For project.cu, which makes `group` channels from 32 at a step."""
    weight, bias = _folded(conv, norm, silu=False)
    outputs, inputs = -conv.out_channels % group, -conv.in_channels % 32
    padded = pad(weight.flatten(1), (0, inputs, 0, outputs))
    # Outputs are (group, 32 channels, octet, pair, half of a pair).
    # Inputs are (step, plane, lane % 4, half of a pair).
    split = padded.view(-1, group // 32, 4, 4, 2, padded.shape[1] // 32, 4, 4, 2)
    return Layer(
        split.permute(0, 5, 1, 3, 2, 4, 7, 6, 8).half().contiguous(),
        pad(bias, (0, outputs)).view(-1, 4, 4, 2).transpose(1, 2).contiguous(),
    )
