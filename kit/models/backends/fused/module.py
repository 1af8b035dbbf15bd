"""A user's own module, with the blocks that the kernels know fused for the length of a call."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from kit.models.backends.fused.chain import Chain
from kit.models.backends.fused.kernels import FusedKernels
from kit.models.backends.fused.network import Fusion, Method, is_intercepted, replaced
from kit.models.backends.fused.replay import Replayed


def has_known_blocks(module: nn.Module) -> bool:
    """One with weights of 16 bits is left as it is, as nothing could check the kernels on it."""
    kinds = {each.dtype for each in module.parameters() if each.is_floating_point()}
    return kinds == {torch.float32} and bool(Fusion(module).blocks)


class FusedModule:
    """Its owner may go on training it or add hooks, so the copies follow any such change."""

    def __init__(self, kernels: FusedKernels, module: nn.Module) -> None:
        self._kernels, self._module = kernels, module
        self._parts: list[tuple[nn.Module, bool]] = []
        self._copied: list[nn.Module] = []
        self._norms = torch.empty(0)
        self._stand_ins: dict[Method, Callable[..., Any]] = {}

    def __call__(self, *inputs: Tensor) -> Any:
        parts = [(part, is_intercepted(part)) for part in self._module.modules()]
        if parts != self._parts or not torch.equal(_norms(self._copied), self._norms):
            fusion = Fusion(self._module)
            chains = fusion.stand_ins(self._kernels).items()
            self._stand_ins = {method: _when_plain(method, chain) for method, chain in chains}
            self._parts, self._copied, self._norms = parts, fusion.modules, _norms(fusion.modules)
        with replaced(self._stand_ins):
            return self._module(*inputs)


def _norms(modules: list[nn.Module]) -> Tensor:
    """PyTorch's own count of changes misses those that are made through `.data`."""
    tensors = [t for each in modules for t in (*each._parameters.values(), *each._buffers.values())]
    floats = [each for each in tensors if each is not None and each.is_floating_point()]
    return torch.stack(torch._foreach_norm(floats)) if floats else torch.empty(0)


def _when_plain(method: Method, chain: Chain) -> Callable[..., Any]:
    """A module that turns on gradients or training, or turns off autocast, gets what it asks."""
    parts, original = list(method[0].modules()), getattr(*method)
    replayed = Replayed(chain) if chain.is_backbone else chain

    def stand_in(x: Tensor) -> Any:
        in_half = torch.is_autocast_enabled(x.device.type)
        plain = in_half and not (torch.is_grad_enabled() or any(part.training for part in parts))
        if not plain:
            return original(x)
        return replayed(x) if x.is_cuda else chain(x)

    return stand_in
