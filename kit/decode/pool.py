from collections.abc import Callable
from typing import Any

import cv2

from kit.system.errors import ImageError, describe
from kit.system.old_child import ChildPool


def decoding_pool(
    size: int, failed: Callable[[str], Any], patience: float | None = None
) -> ChildPool:
    """`failed` makes a file's result from the reason that it has none."""

    def died(ending: str) -> Any:
        return failed(f"set aside: two processes died or hung decoding it ({ending})")

    return ChildPool(size, _one_thread, died, patience)


def attempt(reader: Callable[..., Any], *arguments: Any) -> Any:
    """The reader's result, or an ImageError in its place."""
    try:
        return reader(*arguments)
    except Exception as error:
        return ImageError(describe(error))


def _one_thread() -> None:
    cv2.setNumThreads(1)
