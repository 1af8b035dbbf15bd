"""Running fused layers and PyTorch's modules in a row, in the place of a module's method."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from kit.models.backends.fused.background import Background
from kit.models.backends.fused.convolutions import Stem
from kit.models.backends.fused.layer import Layer


class Chain:
    """It takes and gives what the method does under autocast.

    The background is followed from a stem, and only as far as the next module of PyTorch's.
    """

    def __init__(self, steps: Sequence[Layer | nn.Module]) -> None:
        self._runs: list[list[Layer] | nn.Module] = []
        for step in steps:
            if not isinstance(step, Layer):
                self._runs.append(step)
            elif self._runs and isinstance(self._runs[-1], list):
                self._runs[-1].append(step)
            else:
                self._runs.append([step])

    @property
    def is_backbone(self) -> bool:
        """Whether it begins with a stem, and leaves no step to PyTorch."""
        first, *others = self._runs
        return not others and isinstance(first, list) and isinstance(first[0], Stem)

    def __call__(self, x: Tensor) -> Tensor:
        """timm calls it `x`, and a caller may too."""
        for run in self._runs:
            x = _through(run, x) if isinstance(run, list) else run(x)
        return x


def _through(layers: list[Layer], inputs: Tensor) -> Tensor:
    first, background = layers[0], None
    dtype = torch.float32 if isinstance(first, Stem) else torch.float16
    if inputs.ndim != 4:
        raise RuntimeError(f"expected a batch of maps, but got the shape {tuple(inputs.shape)}")
    maps = inputs.permute(0, 2, 3, 1).to(dtype).contiguous()
    if maps.storage_offset() % 8:  # The kernels load 16 bytes at a time.
        maps = maps.clone()
    # In EfficientNetV2, the first block that could skip comes too late to repay the search.
    if isinstance(first, Stem) and any(layer.skips_background for layer in layers[1:2]):
        background = Background.of(first.kernels, maps)
    for layer in layers:
        if maps.shape[3] != layer.channels:
            raise RuntimeError(f"expected {layer.channels} channels, but got {maps.shape[3]}")
        background = background and background.after(layer.window, maps)
        maps = layer(maps, background)
    return maps.permute(0, 3, 1, 2)
