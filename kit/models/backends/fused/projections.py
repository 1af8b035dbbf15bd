"""The last convolution of an EfficientNet's block, with the residual."""

from math import ceil

from torch import Tensor

from kit.models.backends.fused import weights
from kit.models.backends.fused.kernels import FusedKernels

Shape = tuple[int, int, int]
"""The images, height and width of the output."""


class Projection:
    """In project.cu. `kind` names its input, and `source` has that kernel's first arguments."""

    def __init__(self, kernels: FusedKernels, folded: weights.Weights, kind: str) -> None:
        self._launch, self._outputs = kernels.launch, len(folded.bias)
        self._group = 32 if self._outputs <= 32 else 64
        self._kernel = f"project_{kind}_{self._group}"
        self._weights = weights.projection(folded, self._group, planar=kind == "gated")

    def __call__(self, shape: Shape, source: tuple[object, ...], residual: Tensor | None) -> Tensor:
        images, height, width = shape
        output = self._weights.weights.new_empty((*shape, self._outputs))
        grid = ceil(self._outputs / self._group) * ceil(height * width / 128), images
        target = residual, output, self._outputs // 8
        self._launch(self._kernel, grid, 128, *source, *self._weights, *target)
        return output


class WideProjection:
    """In cuBLAS. The gates go into the weights, which are smaller than the map."""

    def __init__(self, kernels: FusedKernels, folded: weights.Weights) -> None:
        self._each_octet = kernels.each_octet
        self._weights, self._bias = folded.weights.half(), folded.bias

    def __call__(
        self, shape: Shape, maps: Tensor, gates: Tensor, residual: Tensor | None
    ) -> Tensor:
        images, (outputs, inputs) = shape[0], self._weights.shape
        gated, output = maps.new_empty((images, outputs, inputs)), maps.new_empty((*shape, outputs))
        self._each_octet("gate_weights", gated, self._weights, gates)
        self._each_octet("start_sums", output, self._bias, residual)
        output.view(images, -1, outputs).baddbmm_(maps.view(images, -1, inputs), gated.mT)
        return output
