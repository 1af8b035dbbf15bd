"""Reading files for the GPU.

Child processes parse them. In the worker, pydicom would hold the interpreter for about as long as
the GPU takes to decode, and the threads that feed the GPU would wait for it.
"""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kit.cases.case import Case
from kit.decode.encoded import Encoded, Outline
from kit.run.cpu_pool import Loaded
from kit.system.errors import ImageError
from kit.system.old_child import ChildPool

_MOST_CHILDREN = 4
_FILES_TO_A_CALL = 8


class Reader:
    def __init__(self, cores: int, patience: float, beat: Callable[[], object]) -> None:
        """A child that takes `patience` seconds is given up. `beat` is told of each answer."""
        size, self._beat = min(cores, _MOST_CHILDREN), beat
        self._children = ChildPool(size, tuple, lambda _: None, patience)
        self._threads = ThreadPoolExecutor(size)

    def start(self) -> None:
        """Start the children now, in the background, and not at the first call."""
        for _ in range(self._children.size):
            self._children.submit(_outlines, [])

    def __call__(self, cases: Sequence[Case]) -> list[Encoded | Loaded | None]:
        """For each case its stream, or why it fails, or None where the CPU has to try."""
        paths = [case.path for case in cases]
        size = min(_FILES_TO_A_CALL, math.ceil(len(paths) / self._children.size))
        groups = [paths[first : first + size] for first in range(0, len(paths), size)]
        answers = [self._children.submit(_outlines, group) for group in groups]
        filling = []
        for group, answer in zip(groups, answers, strict=True):
            filling.append(self._threads.map(_filled, answer.result() or [None] * len(group)))
            self._beat()
        return [file for files in filling for file in files]

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._children.close()


def _outlines(paths: Sequence[str]) -> list[Outline | Loaded | None]:
    found: list[Outline | Loaded | None] = []
    for path in paths:
        try:
            found.append(Outline.read(Path(path)))
        except ImageError as error:
            found.append(Loaded(error=str(error)))
    return found


def _filled(found: Outline | Loaded | None) -> Encoded | Loaded | None:
    return found.filled() if isinstance(found, Outline) else found
