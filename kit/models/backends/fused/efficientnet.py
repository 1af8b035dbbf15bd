"""The blocks of EfficientNet and EfficientNetV2."""

from math import ceil

from timm.models import _efficientnet_blocks as blocks
from torch import Tensor, nn

from kit.models.backends.fused import weights
from kit.models.backends.fused.background import Background
from kit.models.backends.fused.convolutions import Convolution
from kit.models.backends.fused.excitation import Excitation
from kit.models.backends.fused.kernels import TILE_COLUMNS, FusedKernels
from kit.models.backends.fused.layer import Layer, is_absent, is_batch_norm, is_dense, is_depthwise
from kit.models.backends.fused.projections import Projection, WideProjection
from kit.models.backends.fused.window import POINT

_EXPANDED_CHUNK, _SEPARABLE_CHUNKS = 48, (48, 40, 32, 24, 16)
_MOST_NARROW = 64
"""A block of more channels expands and projects in cuBLAS."""


class InvertedBlock(Layer):
    """timm's `InvertedResidual`, or its `DepthwiseSeparableConv`, which has no expansion."""

    @staticmethod
    def takes(block: nn.Module) -> bool:
        if type(block) is blocks.InvertedResidual:
            fits = is_depthwise(block.conv_dw, (3, 1), (3, 2), (5, 1), (5, 2))
            fits = fits and is_dense(block.conv_pw, POINT) and is_batch_norm(block.bn2)
            last, last_norm = block.conv_pwl, block.bn3
        elif type(block) is blocks.DepthwiseSeparableConv:
            fits = is_depthwise(block.conv_dw, (3, 1)) and bool(_separable_chunk(block))
            last, last_norm = block.conv_pw, block.bn2
        else:
            return False
        fits = fits and is_batch_norm(block.bn1) and is_absent(block, "conv_s2d", "aa")
        return fits and Excitation.takes(block.se) and _is_projection(last, last_norm)

    def __init__(self, kernels: FusedKernels, block: nn.Module) -> None:
        super().__init__(kernels, block.conv_pw.in_channels, block.conv_dw)
        size, stride, self._skip = self.window.size, self.window.stride, block.has_skip
        self._rows, self._wide = kernels.tile_rows[size, stride], None
        self._expansion: tuple[Tensor | None, ...] = None, None
        if type(block) is blocks.InvertedResidual:
            self._chunk, norm, last = _EXPANDED_CHUNK, block.bn2, (block.conv_pwl, block.bn3)
            expansion = weights.padded(weights.folded(block.conv_pw, block.bn1), self._chunk)
            if self.channels > _MOST_NARROW:
                source, self._wide = "wide", expansion.weights.flatten(1).half()
                self._expansion = None, expansion.bias
            else:
                source = f"narrow_{ceil(self.channels / 32) * 32}"
                self._expansion = weights.widening(expansion, self._chunk)
            self._kernel = f"{source}_{size}x{size}_by_{stride}"
        else:
            self._chunk, norm, last = _separable_chunk(block), block.bn1, (block.conv_pw, block.bn2)
            self._kernel = f"separable_{self._chunk}"
        filters = weights.padded(weights.folded(block.conv_dw, norm), self._chunk)
        self._filters, self._width = weights.depthwise(filters), len(filters.bias)
        self._excitation = Excitation(kernels, block.se, self._width)
        folded = weights.widened(weights.folded(*last, silu=False), self._width)
        self.skips_background = self._wide is None
        self._projection = (
            Projection(kernels, folded, "gated")
            if self._wide is None
            else WideProjection(kernels, folded)
        )

    def __call__(self, inputs: Tensor, background: Background | None = None) -> Tensor:
        images, (height, width) = len(inputs), self.window.output(inputs)
        totals, plans = self._excitation.totals(images), None
        if background and self.skips_background:
            plans = background.plan(self._rows, height, width)
        filtered = self._depthwise(inputs, totals, plans)
        gates = self._excitation.gates(totals, height * width)
        shape, residual = (images, height, width), inputs if self._skip else None
        if isinstance(self._projection, WideProjection):
            return self._projection(shape, filtered, gates, residual)
        source = filtered, height, width, self._width // 8, gates, plans, self._rows
        return self._projection(shape, source, residual)

    def _depthwise(self, inputs: Tensor, totals: Tensor, plans: Tensor | None) -> Tensor:
        images, (height, width) = len(inputs), self.window.output(inputs)
        pixels, chunks = height * width, self._width // self._chunk
        if self._wide is None:
            pixels = ceil(pixels / 32) * 32  # Planes have spare ones.
        else:
            inputs = nn.functional.linear(inputs, self._wide)
        filtered = inputs.new_empty(images * pixels * self._width)
        grid = chunks * ceil(width / TILE_COLUMNS), images, ceil(height / self._rows)
        source = inputs, *inputs.shape[1:3], inputs.shape[3] // 8, *self.window.pads(inputs)
        target = filtered, height, width, chunks, totals, plans
        arguments = *source, *self._expansion, *self._filters, *target
        self.kernels.launch(self._kernel, grid, 4 * self._chunk, *arguments)
        return filtered


class EdgeBlock(Layer):
    """timm's `EdgeResidual`, which expands with a full 3x3 convolution."""

    @staticmethod
    def takes(block: nn.Module) -> bool:
        if type(block) is not blocks.EdgeResidual or not is_absent(block, "aa", "se"):
            return False
        expands = Convolution.takes(block.conv_exp, block.bn1)
        return expands and _is_projection(block.conv_pwl, block.bn2)

    def __init__(self, kernels: FusedKernels, block: nn.Module) -> None:
        super().__init__(kernels, block.conv_exp.in_channels, block.conv_exp)
        self._expansion = Convolution(kernels, block.conv_exp, block.bn1)
        self._skip = block.has_skip
        projection = weights.folded(block.conv_pwl, block.bn2, silu=False)
        self._projection = Projection(kernels, projection, "activated")

    def __call__(self, inputs: Tensor, background: Background | None = None) -> Tensor:
        sums = self._expansion.sums(inputs)
        images, height, width, channels = sums.shape
        source = sums, height * width, channels // 8, self._expansion.bias
        return self._projection((images, height, width), source, inputs if self._skip else None)


class ConvolutionBlock(Convolution):
    """timm's `ConvBnAct`, which may have a residual."""

    @staticmethod
    def takes(block: nn.Module) -> bool:  # type: ignore[override]
        plain = type(block) is blocks.ConvBnAct and is_absent(block, "aa")
        return plain and Convolution.takes(block.conv, block.bn1)

    def __init__(self, kernels: FusedKernels, block: nn.Module) -> None:
        super().__init__(kernels, block.conv, block.bn1)
        self._skip = block.has_skip

    def __call__(self, inputs: Tensor, background: Background | None = None) -> Tensor:
        return self.activated(self.sums(inputs), inputs if self._skip else None)


def _separable_chunk(block: nn.Module) -> int:
    """0 if no kernel divides its channels."""
    return next((size for size in _SEPARABLE_CHUNKS if block.conv_dw.in_channels % size == 0), 0)


def _is_projection(conv: nn.Module, norm: nn.Module) -> bool:
    return is_dense(conv, POINT) and is_batch_norm(norm, nn.Identity)
