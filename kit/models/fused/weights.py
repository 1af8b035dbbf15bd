"""Weights with batch norm folded in, in the orders in which the kernels read them."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.nn.utils import fuse_conv_bn_weights


class Pointwise(NamedTuple):
    weights: Tensor
    bias: Tensor


def _folded(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    statistics = norm.running_mean, norm.running_var, norm.eps
    weight, bias = fuse_conv_bn_weights(conv.weight, None, *statistics, norm.weight, norm.bias)
    return weight.detach(), bias.detach()


def _table(weight: Tensor, bias: Tensor) -> Tensor:
    """A column for each output channel, with its bias last."""
    return torch.cat([weight.flatten(1).T, bias[None]]).detach().contiguous()


def stem(conv: nn.Conv2d, norm: nn.BatchNorm2d, mean: Tensor, std: Tensor) -> Tensor:
    """Every input channel is the same image, so they and their normalisation fold in too."""
    weight, bias = _folded(conv, norm)
    slopes, offsets = (weight / (255 * std)).sum(1), (weight * -mean / std).sum(1)
    return _table(torch.stack([slopes, offsets], 1), bias)


def depthwise(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> Tensor:
    return _table(*_folded(conv, norm))


def dense(conv: nn.Conv2d) -> Tensor:
    return _table(conv.weight, conv.bias)


def pointwise(conv: nn.Conv2d, norm: nn.BatchNorm2d, group: int) -> Pointwise:
    """For `Pointwise` in common.cu, which makes `group` channels from 32 at a step."""
    weight, bias = _folded(conv, norm)
    outputs, inputs = -conv.out_channels % group, -conv.in_channels % 32
    padded = pad(weight.flatten(1), (0, inputs, 0, outputs))
    # Outputs are (group, lane's quarter, pair, half of the pair) and inputs (step, octet, 8).
    split = padded.view(-1, 4, group // 8, 2, padded.shape[1] // 32, 4, 8)
    return Pointwise(
        split.permute(0, 4, 2, 1, 3, 5, 6).half().contiguous(), pad(bias, (0, outputs))
    )
