"""Test-time augmentation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kit.models.scores import Runner, is_probability
from kit.system.errors import require


def with_flip(run: Runner) -> Runner:
    """Scores each image as the mean over it and its left-right mirror image."""

    def both(images: Sequence[Any]) -> NDArray[np.float32]:
        mirrored = [image[:, ::-1].copy() for image in images]
        if not all(isinstance(image, np.ndarray) for image in images):
            require("cupy").cuda.get_current_stream().synchronize()  # Runners have their own.
        first, second = run(images), run(mirrored)
        # A score that is no probability must fail its row, and not vanish in the mean.
        mean = np.where(is_probability(second), (first + second) / 2, second)
        return np.where(is_probability(first), mean, first)

    return both
