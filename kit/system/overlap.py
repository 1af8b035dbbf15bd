"""Running the stages of a pipeline side by side, and timing them."""

import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


def ahead(items: Iterable[T], depth: int = 1) -> Iterator[T]:
    """Yield `items`, none of which may be None, while a thread makes up to `depth` more."""
    iterator, thread = iter(items), ThreadPoolExecutor(1)
    queue = deque(thread.submit(next, iterator, None) for _ in range(depth))
    try:
        while queue[0].result() is not None:
            queue.append(thread.submit(next, iterator, None))
            # No name is bound to the item, so its GPU memory goes when the consumer lets go.
            yield queue.popleft().result()  # type: ignore[misc]
    finally:
        thread.shutdown(wait=False, cancel_futures=True)


def begun_early(futures: Iterable[Future[T]], depth: int) -> Iterator[Future[T]]:
    """Yield each once `depth` later ones are begun. `futures` must submit them lazily."""
    queue: deque[Future[T]] = deque()
    for future in futures:
        queue.append(future)
        if len(queue) > depth:
            yield queue.popleft()
    while queue:
        yield queue.popleft()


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
