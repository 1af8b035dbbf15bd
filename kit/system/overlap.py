"""Running the stages of a pipeline side by side, and timing them."""

import math
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


class _Makers:
    """The threads of `ahead`, in which a user's step between two stages runs too."""

    def __init__(self) -> None:
        self._lock, self._busy = threading.RLock(), 0

    def make(self, iterator: Iterator[T]) -> T | None:
        with self._lock:
            self._busy += 1
        try:
            return next(iterator, None)
        finally:
            with self._lock:
                self._busy -= 1

    @contextmanager
    def held(self) -> Iterator[bool]:
        """None begins an item meanwhile. Gives whether all are idle, and does not wait for that."""
        with self._lock:
            yield not self._busy


MAKERS = _Makers()


def ahead(items: Iterable[T], depth: Callable[[T], int] = lambda _: 1) -> Generator[T, None, None]:
    """Yield `items`, none of which may be None, while a thread makes more.

    `depth` says from the latest item how many to make ahead. An error in making one is raised here,
    with its traceback. Closing this ends the thread.
    """
    iterator, thread = iter(items), ThreadPoolExecutor(1)
    queue: deque[Future[Any]] = deque([thread.submit(MAKERS.make, iterator)])
    try:
        while queue[0].result() is not None:
            missing = depth(queue[0].result()) + 1 - len(queue)
            queue.extend(thread.submit(MAKERS.make, iterator) for _ in range(missing))
            # No name is bound to the item, so its GPU memory goes when the consumer lets go.
            yield queue.popleft().result()
    finally:
        thread.shutdown(cancel_futures=True)
        queue.clear()


def split_evenly(sizes: Sequence[int], most: int) -> Iterator[slice]:
    """Runs of about equal size, none above `most` unless it is a single item."""
    share = sum(sizes) / max(1, math.ceil(sum(sizes) / most))
    first = total = 0
    for index, size in enumerate(sizes):
        if total and size and (total >= share or total + size > most):
            yield slice(first, index)
            first, total = index, 0
        total += size
    yield slice(first, len(sizes))


def begun_early(futures: Iterable[Future[T]], depth: int) -> Iterator[Future[T]]:
    """Yield each once `depth` later ones are begun. `futures` must submit them lazily."""
    queue: deque[Future[T]] = deque()
    for future in futures:
        queue.append(future)
        if len(queue) > depth:
            yield queue.popleft()
    while queue:
        yield queue.popleft()


class _QuickHandover:
    """While any is entered, threads hand the interpreter to each other sooner.

    The GPU's stages make many short native calls. At Python's default of 5 ms, a stage that wants
    the interpreter back waits longer than its call took.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._usual = threading.RLock(), 0, 0.0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._usual = sys.getswitchinterval()
                sys.setswitchinterval(0.0002)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                sys.setswitchinterval(self._usual)


QUICK_HANDOVER = _QuickHandover()


class Clock:
    """Busy seconds for each stage, summed over threads."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._lock = threading.Lock()

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.add({stage: time.perf_counter() - start})

    def add(self, seconds: Mapping[str, float]) -> None:
        with self._lock:
            for stage, value in seconds.items():
                self.seconds[stage] = self.seconds.get(stage, 0.0) + value

    def take(self) -> dict[str, float]:
        with self._lock:
            seconds, self.seconds = self.seconds, {}
        return seconds


BUSY = Clock()
"""What the stages of this process have spent. A run reports it."""
