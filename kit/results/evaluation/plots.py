"""The report's pictures, each with a panel for images and one for breasts. Classes are pooled."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve, roc_curve

from kit.results import metrics
from kit.results.evaluation.levels import Level
from kit.results.pictures import as_png

GRID = np.linspace(0, 1, 100)
_MAIN, _FAINT = "#1f4e8c", {"color": "#999999", "linestyle": ":", "linewidth": 1}


def fold_curves(level: Level) -> dict[int, tuple[NDArray[np.float64], float]]:
    """Sensitivity on the grid of false positive rates, and the AUC, for folds with both classes."""
    curves = {}
    for fold in np.unique(level.folds).tolist():
        labels, scores = (
            each[level.folds == fold].ravel() for each in (level.labels, level.scores)
        )
        if labels.any() and not labels.all():
            false, true, _ = roc_curve(labels, scores)
            curves[fold] = np.interp(GRID, false, true), metrics.roc_auc(labels, scores)
    return curves


def _roc(axes: Any, level: Level) -> None:
    curves = fold_curves(level)
    if len(curves) > 1:
        for fold, (curve, auc) in curves.items():
            label = f"fold {fold}: {auc:.3f}"
            axes.plot([0, *GRID], [0, *curve], linewidth=1, alpha=0.6, label=label)
    if curves:
        mean, auc = (np.mean(each, 0) for each in zip(*curves.values(), strict=True))
        label = f"{'mean of folds' if len(curves) > 1 else 'AUC'}: {auc:.3f}"
        axes.plot([0, *GRID], [0, *mean], color="black", linewidth=2, label=label)
    axes.plot([0, 1], [0, 1], **_FAINT, label="chance")
    axes.set(xlabel="1 - specificity", ylabel="sensitivity")


def _precision_recall(axes: Any, level: Level) -> None:
    labels, scores = level.labels.ravel(), level.scores.ravel()
    if labels.any():
        precision, recall, _ = precision_recall_curve(labels, scores)
        label = f"PR AUC: {metrics.pr_auc(labels, scores):.3f}"
        axes.step(recall, precision, where="post", color=_MAIN, label=label)
    axes.axhline(labels.mean(), **_FAINT, label="share of positives")
    axes.set(xlabel="recall", ylabel="precision")


def _pf1(axes: Any, level: Level) -> None:
    labels, scores = level.labels.ravel(), level.scores.ravel()
    best = metrics.best_threshold(labels, scores)
    cuts = np.sort([*np.linspace(0, 1, 201), best]).astype(np.float32)
    axes.plot(cuts, [metrics.probabilistic_f1(labels, scores > cut) for cut in cuts], color=_MAIN)
    axes.axvline(best, color="#b3261e", linewidth=1, label=f"best, tuned on these: {best:.3g}")
    axes.axhline(metrics.probabilistic_f1(labels, scores), **_FAINT, label="no threshold")
    axes.set(xlabel="threshold", ylabel="pF1")


def _calibration(axes: Any, level: Level) -> None:
    labels, scores = level.labels.ravel().astype(int), level.scores.ravel()
    shares, means = calibration_curve(labels, scores, n_bins=10, pos_label=1)
    counts = np.bincount(np.searchsorted(np.linspace(0, 1, 11)[1:-1], scores))
    axes.plot(means, shares, "o-", color=_MAIN, label="ten bins, with their counts")
    for mean, share, count in zip(means, shares, counts[counts > 0], strict=False):
        axes.annotate(f"{count:,}", (mean, share), (3, 5), textcoords="offset points", fontsize=7)
    axes.plot([0, 1], [0, 1], **_FAINT, label="calibrated")
    axes.set(xlabel="mean score", ylabel="share of positives")


PLOTS: dict[str, tuple[str, Callable[[Any, Level], None]]] = {
    "roc.png": ("ROC", _roc),
    "precision_recall.png": ("Precision and recall", _precision_recall),
    "pf1.png": ("pF1 against threshold", _pf1),
    "calibration.png": ("Calibration", _calibration),
}


def draw(name: str, levels: list[Level]) -> bytes:
    title, plot = PLOTS[name]
    figure = Figure((4.4 * len(levels), 4), layout="constrained")
    for axes, level in zip(figure.subplots(1, len(levels), squeeze=False)[0], levels, strict=True):
        plot(axes, level)
        pooled = ", classes pooled" if level.labels.shape[1] > 1 else ""
        axes.set_title(f"{title}: {len(level.samples):,} {level.name}{pooled}", fontsize=10)
        axes.set(xlim=(-0.03, 1.05), ylim=(-0.03, 1.07))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(fontsize=8, frameon=False)
    return as_png(figure)
