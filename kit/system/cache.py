"""The user's cache, which keeps what is slow to make. A run goes on without it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs
from filelock import FileLock

_WAIT_SECONDS = 600


def cache_path(name: str) -> Path:
    return platformdirs.user_cache_path("mammo-kit") / name


@contextmanager
def making_once(path: Path) -> Iterator[None]:
    """Workers take turns at a cached file, so that two like cards make it once.

    One goes ahead without its turn if the cache cannot be written, or the other seems to hang.
    """
    with ExitStack() as turn:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            turn.enter_context(FileLock(path.with_suffix(".lock"), timeout=_WAIT_SECONDS))
        yield
