"""A member's timm network with its blocks fused."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from math import ceil
from typing import Any

import torch
from timm.models.convnext import ConvNeXt
from timm.models.efficientnet import EfficientNet
from torch import Tensor, nn

from kit.models.backends.fused.kernels import FusedKernels
from kit.models.backends.fused.network import Fusion, Method, replaced
from kit.models.member import Member
from kit.models.scorer import Scorer

_LEAST_SHARE = 0.75


def is_mostly_known(network: nn.Module) -> bool:
    """By its weights. What is left runs uncompiled, so it must be little."""
    known = {each for module in Fusion(network).modules for each in module.parameters()}
    total = sum(each.numel() for each in network.parameters())
    return bool(known) and sum(each.numel() for each in known) >= _LEAST_SHARE * total


class FusedScorer:
    """Scores as a float32 `Scorer` does, from copies of its weights. Pooling stays in float32."""

    def __init__(self, kernels: FusedKernels, scorer: Scorer, member: Member) -> None:
        self._scorer = own = deepcopy(scorer)
        fusion = Fusion(own)
        self._stand_ins: dict[Method, Callable[..., Any]] = dict(fusion.stand_ins(kernels))
        for block in fusion.blocks:
            block.to("meta")  # Only its stand-in is called.
        network = next(part for part in own.modules() if hasattr(part, "forward_features"))
        features = self._stand_ins.get((network, "forward_features"), network.forward_features)
        pool = member.pool if type(network) in (EfficientNet, ConvNeXt) else ""
        self._stand_ins[network, "forward_features"] = partial(_for_the_head, features, pool)
        if not (member.slots or member.standardize):
            mean, std = own.mean.flatten(), own.std.flatten()
            scaling = torch.stack([1 / (own.white * std), -mean / std], 1)
            self._stand_ins[own, "normalise"] = partial(_normalised, kernels, scaling)

    def __call__(self, images: Tensor, *columns: Tensor) -> Tensor:
        with replaced(self._stand_ins):
            return self._scorer(images, *columns)


def _normalised(kernels: FusedKernels, scaling: Tensor, images: Tensor) -> Tensor:
    channels, count = len(scaling), images.numel() * len(scaling)
    output = scaling.new_empty(ceil(count / 4) * 4)
    source = images.contiguous(), images.element_size(), channels, scaling
    kernels.launch("normalise", (ceil(count / 1024),), 256, *source, output, count)
    return output[:count].view(*images.shape, channels).permute(0, 3, 1, 2)


def _for_the_head(features: Callable[[Tensor], Tensor], pool: str, inputs: Tensor) -> Tensor:
    """Where the head begins with `pool`, doing that here saves a float32 copy of the maps."""
    with torch.autocast(inputs.device.type, torch.float16, cache_enabled=False):
        maps = features(inputs)
    if pool == "avg":
        return maps.mean((2, 3), keepdim=True, dtype=torch.float32)
    if pool == "max":
        maps = maps.amax((2, 3), keepdim=True)
    return maps.float()
