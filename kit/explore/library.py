"""Reading files in child processes, so that none can crash the notebook, with a bounded cache.

The children and the cache belong to the process: running a cell again adds neither.
"""

import atexit
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, wait
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from cachetools import LRUCache
from loky import cpu_count

from kit.cases.case import Case
from kit.decode.pool import attempt, decoding_pool
from kit.system.child_pool import ChildPool
from kit.system.errors import ImageError
from kit.system.overlap import begun_early

T = TypeVar("T")
_MOST_CHILDREN = 4
_LOCK = threading.Lock()


class AbsentError(ImageError):
    """The table has the row, but there is no file."""


@cache
def _pool() -> ChildPool:
    pool = decoding_pool(min(_MOST_CHILDREN, cpu_count()), ImageError)
    atexit.register(pool.close)
    return pool


@cache
def _cache(megabytes: int) -> LRUCache[Hashable, Any]:
    return LRUCache(megabytes * 10**6, getsizeof=lambda kept: kept.nbytes)


class Library:
    def __init__(self, cache_mb: int, checkpoint: Callable[[], None]) -> None:
        """`checkpoint` is called while waiting, and may raise to end the wait."""
        self.cache, self._checkpoint = _cache(cache_mb), checkpoint
        self._begun: dict[Hashable, Future[Any]] = {}

    def read(
        self, reader: Callable[..., T], cases: Iterable[Case], *arguments: Hashable
    ) -> Iterator[T | ImageError]:
        """`reader(case, *arguments)` for each, in order. A new call drops the last's queue."""
        for future in [*self._begun.values()]:
            future.cancel()
        begun = (self._begin(reader, case, arguments) for case in cases)
        yield from map(self._result, begun_early(begun, _pool().size))

    def _begin(self, reader: Any, case: Case, arguments: tuple[Hashable, ...]) -> Future[Any]:
        try:
            file = Path(case.path).stat()
        except FileNotFoundError:
            return _finished(AbsentError(f"This image is absent: there is no file {case.path}"))
        except OSError as error:
            return _finished(ImageError(f"cannot read the file: {error.strerror}"))
        key = reader, case, arguments, file.st_size, file.st_mtime_ns
        with _LOCK:
            if key in self.cache:
                return _finished(self.cache[key])
            if future := self._begun.get(key):
                return future
            future = self._begun[key] = _pool().submit(attempt, reader, case, *arguments)
        future.add_done_callback(partial(self._keep, key))
        return future

    def _keep(self, key: Hashable, future: Future[Any]) -> None:
        with _LOCK:
            del self._begun[key]
            if future.cancelled() or future.exception():
                return
            result = future.result()
            if not isinstance(result, ImageError) and result.nbytes <= self.cache.maxsize:
                self.cache[key] = result

    def _result(self, future: Future[T]) -> T:
        self._checkpoint()
        while not wait([future], timeout=0.02).done:
            self._checkpoint()
        return future.result()


def _finished(result: Any) -> Future[Any]:
    future = Future[Any]()
    future.set_result(result)
    return future
