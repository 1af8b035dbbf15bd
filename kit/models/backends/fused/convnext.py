"""The blocks of ConvNeXt and ConvNeXt V2, whose large products are cuBLAS's."""

from math import ceil

import torch
from timm import layers
from timm.models import convnext
from torch import Tensor, nn

from kit.models.backends.fused import weights
from kit.models.backends.fused.background import Background
from kit.models.backends.fused.kernels import TILE_COLUMNS, FusedKernels
from kit.models.backends.fused.layer import Layer, is_absent, is_depthwise

_CHUNK, _LANE_CHANNELS = 32, 32


class LayerNorm(Layer):
    """timm's `LayerNorm2d`."""

    @staticmethod
    def takes(norm: nn.Module) -> bool:
        return type(norm) is layers.LayerNorm2d and _fits_a_warp(norm)

    def __init__(self, kernels: FusedKernels, norm: nn.Module, *, affine: bool = True) -> None:
        """Without `affine`, its scale and shift are left to the next layer."""
        super().__init__(kernels, len(norm.weight))
        self._lanes = 1 << (ceil(self.channels / _LANE_CHANNELS) - 1).bit_length()
        self._epsilon = norm.weight.new_tensor([norm.eps])
        self._affine = (norm.weight.clone(), norm.bias.clone()) if affine else (None, None)

    def __call__(self, inputs: Tensor, background: Background | None = None) -> Tensor:
        return self.into(torch.empty_like(inputs), inputs)

    def into(self, output: Tensor, inputs: Tensor) -> Tensor:
        pixels = inputs.numel() // self.channels
        source = inputs, pixels, self.channels // 8, self._lanes, self._epsilon, *self._affine
        self.kernels.launch("layer_norm", (ceil(pixels * self._lanes / 256),), 256, *source, output)
        return output


class ConvNeXtBlock(Layer):
    @staticmethod
    def takes(block: nn.Module) -> bool:
        if type(block) is not convnext.ConvNeXtBlock or not is_depthwise(block.conv_dw, (7, 1)):
            return False
        mlp, norm = block.mlp, block.norm
        if type(norm) not in (layers.LayerNorm, layers.LayerNorm2d, nn.LayerNorm):
            return False
        if type(mlp) not in (layers.Mlp, layers.GlobalResponseNormMlp):
            return False
        plain = all(type(each) in (nn.Linear, nn.Conv2d) for each in (mlp.fc1, mlp.fc2))
        plain = plain and is_absent(block, "shortcut") and is_absent(mlp, "norm")
        fits = _fits_a_warp(norm) and block.conv_dw.in_channels % _CHUNK == 0
        return plain and fits and type(mlp.act) in (layers.GELU, layers.GELUTanh, nn.GELU)

    def __init__(self, kernels: FusedKernels, block: nn.Module) -> None:
        super().__init__(kernels, block.conv_dw.in_channels, block.conv_dw)
        mlp, self._rows = block.mlp, kernels.tile_rows[7, 1]
        self._filters = weights.depthwise(weights.folded(block.conv_dw, None, silu=False))
        self._norm = LayerNorm(kernels, block.norm, affine=False)
        weight, bias = weights.linear(mlp.fc1, block.norm.bias)
        self._first = bias.half(), (weight * block.norm.weight.detach()).half().T

        response = getattr(mlp, "grn", None)  # V2 has this norm in place of `gamma`.
        self._response = response and (response.weight.detach().clone(), response.eps)
        weight, self._bias = weights.linear(mlp.fc2, response and response.bias)
        if block.gamma is not None:
            gamma = block.gamma.detach()
            weight, self._bias = weight * gamma[:, None], self._bias * gamma
        self._second = weight.half()

    def __call__(self, inputs: Tensor, background: Background | None = None) -> Tensor:
        images, height, width, channels = inputs.shape
        filtered, output = inputs.new_empty(inputs.shape), inputs.new_empty(inputs.shape)
        grid = channels // _CHUNK * ceil(width / TILE_COLUMNS), ceil(height / self._rows), images
        source, target = (inputs, height, width, channels // 8), (filtered, self._bias, output)
        self.kernels.launch("depthwise_7x7", grid, 128, *source, *self._filters, *target)
        rows = self._norm.into(filtered, filtered).view(-1, channels)
        # This GELU is cuBLASLt's, in the tanh form, which is within 0.0005 of the exact one.
        hidden = torch._addmm_activation(self._first[0], rows, self._first[1], use_gelu=True)
        if self._response:
            hidden = hidden.unflatten(0, (images, -1))
            second = self._weights_for(hidden, *self._response)
            output.view(images, -1, channels).baddbmm_(hidden, second.mT)
        else:
            output.view(-1, channels).addmm_(hidden, self._second.T)
        return output

    def _weights_for(self, hidden: Tensor, gain: Tensor, epsilon: float) -> Tensor:
        """The response norm scales each channel of an image, so it folds into the next weights."""
        norms = torch.linalg.vector_norm(hidden, dim=1, keepdim=True, dtype=torch.float32)
        scales = 1 + gain * norms / (norms.mean(2, keepdim=True) + epsilon)
        return (self._second * scales).half()


def _fits_a_warp(norm: nn.Module) -> bool:
    if norm.weight is None or norm.bias is None or norm.weight.ndim != 1:
        return False
    return len(norm.weight) % 8 == 0 and len(norm.weight) <= 32 * _LANE_CHANNELS
