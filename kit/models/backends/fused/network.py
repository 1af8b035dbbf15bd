"""Finding the blocks that the kernels know in any module, and standing in for their methods."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from timm.models.convnext import ConvNeXt, ConvNeXtStage
from timm.models.efficientnet import EfficientNet
from torch import nn

from kit.models.backends.fused.chain import Chain
from kit.models.backends.fused.convnext import ConvNeXtBlock, LayerNorm
from kit.models.backends.fused.convolutions import Convolution, Patches, Stem
from kit.models.backends.fused.efficientnet import ConvolutionBlock, EdgeBlock, InvertedBlock
from kit.models.backends.fused.kernels import FusedKernels

_BLOCKS = (InvertedBlock, EdgeBlock, ConvolutionBlock, ConvNeXtBlock)
# These are fused only in a row with blocks. The first two take a convolution and its norm.
_PAIRS, _SINGLES = (Stem, Convolution), (Stem, Patches, LayerNorm)
# The methods that only call these parts in turn.
_ROWS: dict[type, tuple[str, tuple[str, ...]]] = {
    EfficientNet: ("forward_features", ("conv_stem", "bn1", "blocks", "conv_head", "bn2")),
    ConvNeXt: ("forward_features", ("stem", "stages", "norm_pre")),
    ConvNeXtStage: ("forward", ("downsample", "blocks")),
}

Method = tuple[nn.Module, str]


class Step(NamedTuple):
    layer: Any
    """The class that takes the modules, or None to leave one to PyTorch."""
    modules: tuple[nn.Module, ...]


class Fusion:
    """What can be fused in a module. A block, its stage and its network are each a method that the
    module may call, so each gets a stand-in, and they share their layers.
    """

    def __init__(self, module: nn.Module) -> None:
        self._rows: dict[Method, list[Step]] = {}
        for part in _uncompiled(module):
            name, row = _row_of(part) or ("forward", None)
            steps = _steps(row) if row else [_step_of(part)]
            if name not in vars(part) and any(step.layer in _BLOCKS for step in steps):
                self._rows[part, name] = steps
        steps = [step for row in self._rows.values() for step in row]
        self._fused = dict.fromkeys(step for step in steps if step.layer)

    @property
    def blocks(self) -> list[nn.Module]:
        return [step.modules[0] for step in self._fused if step.layer in _BLOCKS]

    @property
    def modules(self) -> list[nn.Module]:
        """All that the stand-ins hold copies of."""
        return [part for step in self._fused for each in step.modules for part in each.modules()]

    def stand_ins(self, kernels: FusedKernels) -> dict[Method, Chain]:
        with torch.no_grad():
            layers = {step: step.layer(kernels, *step.modules) for step in self._fused}
        return {
            method: Chain([layers.get(step, step.modules[0]) for step in steps])
            for method, steps in self._rows.items()
        }


@contextmanager
def replaced(stand_ins: Mapping[Method, Callable[..., Any]]) -> Iterator[None]:
    """The modules keep their classes, parts and weights, and are as they were afterwards."""
    for (module, name), stand_in in stand_ins.items():
        vars(module)[name] = stand_in
    try:
        yield
    finally:
        for module, name in stand_ins:
            del vars(module)[name]


def _row_of(module: nn.Module) -> tuple[str, list[nn.Module]] | None:
    """A method that only calls some parts in turn, and those parts."""
    if type(module) is nn.Sequential:
        return "forward", list(module)
    if type(module) in _ROWS:
        name, parts = _ROWS[type(module)]
        return name, [getattr(module, part) for part in parts]
    return None


def _flattened(modules: list[nn.Module]) -> Iterator[nn.Module]:
    for module in modules:
        name, row = _row_of(module) or ("", [])
        if is_intercepted(module) or _is_compiled(module):
            yield module
        elif name == "forward":
            yield from _flattened(row)
        elif type(module) is not nn.Identity:
            yield module


def _steps(modules: list[nn.Module]) -> list[Step]:
    rest, steps = list(_flattened(modules)), []
    while rest:
        pair = tuple(rest[:2])
        layer = _layer_for(pair, _PAIRS) if len(pair) == 2 else None
        steps.append(Step(layer, pair) if layer else _step_of(rest[0]))
        del rest[: len(steps[-1].modules)]
    return steps


def _step_of(module: nn.Module) -> Step:
    return Step(_layer_for((module,), _BLOCKS + _SINGLES), (module,))


def _layer_for(modules: tuple[nn.Module, ...], layers: tuple[Any, ...]) -> Any:
    layer = next((each for each in layers if each.takes(*modules)), None)
    parts = (part for module in modules for part in module.modules())
    if layer and not any(is_intercepted(part) or _is_compiled(part) for part in parts):
        return layer
    return None


def is_intercepted(module: nn.Module) -> bool:
    """A stand-in would pass over a hook or a replaced method."""
    return bool(module._forward_hooks or module._forward_pre_hooks) or "forward" in vars(module)


def _uncompiled(module: nn.Module) -> Iterator[nn.Module]:
    """It and its parts. What its owner has compiled would be compiled again with stand-ins."""
    if not _is_compiled(module):
        yield module
        for child in module.children():
            yield from _uncompiled(child)


def _is_compiled(module: nn.Module) -> bool:
    return bool(module._compiled_call_impl) or hasattr(module, "_orig_mod")
