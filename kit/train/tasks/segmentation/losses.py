"""The losses, over the voxels that are not padding."""

import torch
from torch.nn import functional

from kit.train.tasks.segmentation.patches import PADDING

_SMOOTHING = 1e-6


def soft_dice(overlap: torch.Tensor, squares: torch.Tensor, sizes: torch.Tensor) -> torch.Tensor:
    """For each class, from its sums of p * y, of p * p and of y."""
    return (2 * overlap + _SMOOTHING) / (squares + sizes + _SMOOTHING)


def cross_entropy_and_dice(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Dice is over the whole batch, as a single patch often lacks a class."""
    logs, labels = logits.log_softmax(1), labels.long()
    classes = torch.arange(logs.shape[1], device=logs.device).view(-1, *[1] * (logs.ndim - 2))
    chances, truth = logs.exp() * (labels != PADDING), labels == classes
    others = [0, *range(2, logs.ndim)]
    dice = soft_dice((chances * truth).sum(others), chances.square().sum(others), truth.sum(others))
    return functional.nll_loss(logs, labels[:, 0], ignore_index=PADDING) + 1 - dice.mean()


def l1(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    known = ~targets.isnan()
    return ((outputs - targets.nan_to_num()).abs() * known).sum() / known.sum()
