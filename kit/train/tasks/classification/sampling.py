"""Which samples an epoch takes. It depends on the seed alone, not on processes or loaders."""

import numpy as np
from numpy.typing import NDArray

from kit.train.tasks.classification.config import ImageSchedule


def draw_order(
    labels: NDArray[np.bool_], count: int, train: ImageSchedule, random: np.random.Generator
) -> NDArray[np.int64]:
    """`count` rows of `labels`. Each comes as often as its share asks, to within one."""
    shares = _shares(labels, train) if train.balance == "sampler" else np.ones(len(labels))
    shuffled = random.permutation(len(labels))
    ends = np.cumsum(shares[shuffled])
    evenly = (np.arange(count) + random.random()) * (ends[-1] / count)
    return random.permutation(shuffled[np.searchsorted(ends, evenly).clip(max=len(labels) - 1)])


def _shares(labels: NDArray[np.bool_], train: ImageSchedule) -> NDArray[np.float64]:
    sizes, negative = labels.sum(0).clip(1), ~labels.any(1)
    rarest = (labels / sizes).max(1)
    if labels.shape[1] > 1:
        return rarest
    of_negatives = (1 - train.positive_share) / max(1, negative.sum())
    return np.where(negative, of_negatives, train.positive_share * rarest)


def positive_weights(labels: NDArray[np.bool_]) -> NDArray[np.float32]:
    """For each class, its negatives over its positives."""
    return ((~labels).sum(0).clip(1) / labels.sum(0).clip(1)).astype(np.float32)
