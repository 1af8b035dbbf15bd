"""Scores for predictions against labels, one of each for a breast."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kit.errors import InputError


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
