"""Decoding on the CPU in child processes, so that a file which crashes a decoder fails alone."""

from collections.abc import Callable
from typing import Any

from kit.system.child_pool import ChildPool
from kit.system.errors import ImageError, describe


def decoding_pool(
    size: int, failed: Callable[[str], Any] = ImageError, patience: float | None = None
) -> ChildPool:
    """`failed` makes a file's result from the reason that it has none."""

    def died(ending: str) -> Any:
        return failed(f"set aside: two processes died or hung decoding it ({ending})")

    return ChildPool(size, died=died, patience=patience)


def attempt(reader: Callable[..., Any], *arguments: Any) -> Any:
    """The reader's result, or an ImageError in its place."""
    try:
        return reader(*arguments)
    except Exception as error:
        return ImageError(describe(error))
