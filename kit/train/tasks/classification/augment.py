"""Flips, small affine changes and intensity: drawn on the CPU, applied on the device."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from kit.train.tasks.classification.config import ImageAugment


def draw_changes(
    augment: ImageAugment, count: int, aspect: float, random: np.random.Generator
) -> NDArray[np.float32]:
    """For each image, a 2x3 matrix, a gain and a gamma. `aspect` is the height over the width."""
    turn, zoom, right, down, gain, gamma, mirror, invert = random.uniform(-1, 1, (8, count))
    angle, scale = np.radians(augment.rotate * turn), 1 / (1 + augment.zoom * zoom)
    cos, sin = scale * np.cos(angle), scale * np.sin(angle)
    x = np.where(augment.flip_horizontal & (mirror < 0), -1, 1)
    y = np.where(augment.flip_vertical & (invert < 0), -1, 1)
    # Both axes run from -1 to 1, so without the aspect a rotation would shear.
    first = x * cos, -y * sin * aspect, 2 * augment.shift * right
    second = x * sin / aspect, y * cos, 2 * augment.shift * down
    intensity = 1 + augment.brightness * gain, 1 + augment.contrast * gamma
    return np.stack([*first, *second, *intensity], 1).astype(np.float32)


def apply_changes(images: torch.Tensor, changes: torch.Tensor) -> torch.Tensor:
    """To a batch of values from 0 to 1. Black stays black, as the background is at inference."""
    height, width = images.shape[-2:]
    xs, ys = ((torch.arange(n, device=images.device) * 2 + 1) / n - 1 for n in (width, height))
    by_x, by_y, offset = changes[:, :6].view(-1, 1, 1, 2, 3).unbind(-1)
    grid = (xs[:, None] * by_x + offset) + ys[:, None, None] * by_y  # affine_grid would use TF32.
    moved = functional.grid_sample(images, grid, align_corners=False)
    gain, gamma = changes[:, 6:, None, None, None].unbind(1)
    return moved.clamp_(min=0).pow_(gamma).mul_(gain).clamp_(max=1)
