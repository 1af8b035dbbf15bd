"""Test-time augmentation."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from kit.models.examples import all_images, each_image
from kit.models.scores import Fetch, QueuedRunner, Runner, mean_of
from kit.system.errors import require

Tta = Literal["none", "flip", "vflip", "both"]
Augment = Callable[[Runner], Runner]
# The step down the rows and along the columns of each mirror image.
_MIRRORS = {
    "none": (),
    "flip": ((1, -1),),
    "vflip": ((-1, 1),),
    "both": ((1, -1), (-1, 1), (-1, -1)),
}


def with_tta(run: Runner, tta: Tta, targets: Sequence[int] = (0,)) -> Runner:
    """Scores each example as the mean over it and its mirror images."""

    def mirrored(examples: Sequence[Any], down: int, across: int) -> list[Any]:
        copies = [each_image(lambda x: x[::down, ::across].copy(), each) for each in examples]
        if not all(isinstance(image, np.ndarray) for image in all_images(examples)):
            require("cupy").cuda.get_current_stream().synchronize()  # Runners have their own.
        return copies

    def averaged(examples: Sequence[Any]) -> NDArray[np.float32]:
        others = [run(mirrored(examples, *steps)) for steps in _MIRRORS[tta]]
        return mean_of([run(examples), *others], list(targets))

    def queued(runner: QueuedRunner, examples: Sequence[Any]) -> Fetch:
        copies = [mirrored(examples, *steps) for steps in _MIRRORS[tta]]
        fetches = [runner.queue(each) for each in (examples, *copies)]
        return lambda: mean_of([fetch() for fetch in fetches], list(targets))

    if not _MIRRORS[tta]:
        return run
    return QueuedRunner(partial(queued, run)) if isinstance(run, QueuedRunner) else averaged
