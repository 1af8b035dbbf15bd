"""Figures for predictions against labels, one of each for a breast or an image."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kit.system.errors import InputError


def probabilistic_f1(labels: ArrayLike, predictions: ArrayLike) -> float:
    """The competition's pF1, with predictions clipped to 0..1. It is 0 if nothing is predicted."""
    truth, scores = _checked(labels, predictions)
    scores = scores.clip(0, 1)
    total = scores.sum() + truth.sum()
    return float(2 * (scores @ truth) / total) if total else 0.0


def roc_auc(labels: ArrayLike, predictions: ArrayLike) -> float:
    """The area under the ROC curve. Both classes must be present."""
    from sklearn.metrics import roc_auc_score

    truth, scores = _checked(labels, predictions)
    if len(np.unique(truth)) < 2:
        raise InputError("ROC AUC needs both positive and negative labels")
    return float(roc_auc_score(truth, scores))


def pr_auc(labels: ArrayLike, predictions: ArrayLike) -> float:
    """The area under the precision-recall curve, in steps: the average precision."""
    from sklearn.metrics import average_precision_score

    truth, scores = _checked(labels, predictions)
    if not truth.any():
        raise InputError("PR AUC needs a positive label")
    return float(average_precision_score(truth, scores))


def sensitivity(labels: ArrayLike, decisions: ArrayLike) -> float:
    """The share of the positives whose decision is 1."""
    return _recall(labels, decisions, 1)


def specificity(labels: ArrayLike, decisions: ArrayLike) -> float:
    """The share of the negatives whose decision is 0."""
    return _recall(labels, decisions, 0)


def macro_f1(labels: ArrayLike, decisions: ArrayLike) -> float:
    """The mean F1 of the columns. One with no positive label and no positive decision counts 0."""
    from sklearn.metrics import f1_score

    truth, decided = np.asarray(labels), np.asarray(decisions)
    if truth.ndim != 2 or truth.shape != decided.shape:
        raise InputError(f"expected two tables of one shape, got {truth.shape} and {decided.shape}")
    _check_decisions(_checked(truth.ravel(), decided.ravel())[1])
    average = "macro" if truth.shape[1] > 1 else "binary"
    return float(
        f1_score(truth.astype(bool), decided.astype(bool), average=average, zero_division=0)
    )


def best_threshold(labels: ArrayLike, predictions: ArrayLike) -> float:
    """Deciding 1 above it gives the highest F1. It lies midway between two scores, or is 0.5."""
    from sklearn.metrics import precision_recall_curve

    truth, scores = _checked(labels, predictions)
    if not truth.any():
        return 0.5
    precision, recall, cuts = precision_recall_curve(truth, scores)
    best = int(np.argmax((precision * recall / (precision + recall).clip(1e-300))[:-1]))
    lowest_kept, highest_left = np.float32(cuts[best]), np.float32(cuts[best - 1] if best else 0)
    middle = (lowest_kept + highest_left) / 2
    return float(middle if middle < lowest_kept else highest_left)  # Rules compare in float32.


def _recall(labels: ArrayLike, decisions: ArrayLike, kind: int) -> float:
    from sklearn.metrics import recall_score

    truth, decided = _checked(labels, decisions)
    _check_decisions(decided)
    if kind not in truth:
        raise InputError(f"no label is {kind}, so the share of them cannot be given")
    return float(recall_score(truth, decided, pos_label=kind))


def _check_decisions(decided: NDArray[np.float64]) -> None:
    if not np.isin(decided, (0, 1)).all():
        raise InputError("decisions must be 0 or 1; compare the scores with a threshold first")


def _checked(
    labels: ArrayLike, predictions: ArrayLike
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    try:
        truth, scores = np.asarray(labels, np.float64), np.asarray(predictions, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"labels and predictions must be numbers: {error}") from error
    if truth.ndim != 1 or truth.shape != scores.shape:
        raise InputError(
            "labels and predictions must be flat and of one length, "
            f"got shapes {truth.shape} and {scores.shape}"
        )
    if not np.isin(truth, (0, 1)).all():
        raise InputError(f"labels must be 0 or 1, got {truth[~np.isin(truth, (0, 1))][0]}")
    if not np.isfinite(scores).all():
        raise InputError(f"predictions must be finite, got {scores[~np.isfinite(scores)][0]}")
    return truth, scores
