"""The figures of one case, and their means over cases."""

import math
import warnings
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import torch

from kit.train.tasks.segmentation.config import SegmentationConfig
from kit.train.tasks.segmentation.losses import soft_dice
from kit.train.tasks.segmentation.volume import Array

CLASS = "dice of "
_LEAST = 1e-30  # probability, so that its logarithm is finite


def measure(
    outputs: Iterable[tuple[slice, torch.Tensor]], target: Array, config: SegmentationConfig
) -> dict[str, float]:
    """A class in neither the mask nor the prediction has no Dice, and no part in the loss."""
    parts = (
        (values.flatten(1), torch.tensor(target[part], device=values.device).flatten(0, 2).T)
        for part, values in outputs
    )
    if config.regression:
        error = sum((values - truth).abs().double().sum().item() for values, truth in parts)
        return {"l1": error / target.size}
    sums = torch.stack([_sums(chances, labels[0].long()) for chances, labels in parts])
    entropy, overlap, squares, sizes, called, right = sums.sum(0)
    present = sizes + called > 0
    dice = (2 * right / (sizes + called)).tolist()
    return {
        "cross_entropy": entropy.sum().item() / target.size,
        "dice_loss": 1 - soft_dice(overlap, squares, sizes)[present].mean().item(),
        **{CLASS + name: value for name, value in zip(config.data.classes, dice, strict=True)},
    }


def _sums(chances: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    def by_class(classes: torch.Tensor, weights: torch.Tensor | None = None) -> torch.Tensor:
        return torch.bincount(classes, weights, len(chances)).double()

    of_truth, called = chances.gather(0, labels[None])[0].double(), chances.max(0).indices
    rows = [by_class(labels, -of_truth.clamp(_LEAST).log()), by_class(labels, of_truth)]
    rows += [chances.square().sum(1).double(), by_class(labels), by_class(called)]
    return torch.stack([*rows, by_class(labels[called == labels])]).cpu()


def means(cases: Sequence[dict[str, float]] | pd.DataFrame) -> dict[str, float]:
    """Each figure over the cases that have it; then Dice over the classes that have one."""
    figures = pd.DataFrame(cases).mean().to_dict()
    if not (dice := [value for name, value in figures.items() if name.startswith(CLASS)]):
        return figures
    with warnings.catch_warnings(action="ignore"):  # Of a mean over no class.
        both = {"dice": float(np.nanmean(dice)), "foreground_dice": float(np.nanmean(dice[1:]))}
    return both | figures


def for_log(figures: dict[str, float]) -> dict[str, float]:
    loss = figures.get("l1", figures.get("cross_entropy", 0) + figures.get("dice_loss", math.nan))
    return {"loss": loss} | {n: figures[n] for n in ("dice", "foreground_dice") if n in figures}
