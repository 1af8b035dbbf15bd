"""What the kit tells its user: progress through `logging`, and results on standard output.

Modules log to `logging.getLogger(__name__)`. Those lines go to standard error, unless the program
has a console handler of its own. A stream that is closed or full never stops the work.
"""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

from tqdm import tqdm

LOGGER = logging.getLogger("kit")
_SECONDS_BETWEEN_LINES = 15


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        streams = [getattr(handler, "stream", None) for handler in logging.root.handlers]
        if not any(stream in (sys.stdout, sys.stderr) for stream in streams if stream):
            _write_line("stderr", self.format(record))


LOGGER.addHandler(_StandardError())
if LOGGER.level == logging.NOTSET:
    LOGGER.setLevel(logging.INFO)


@contextmanager
def silenced(quiet: bool = True) -> Iterator[None]:
    """Carries out the `quiet` of a public function: nothing inside it is logged or shown."""
    if not quiet or LOGGER.level >= logging.ERROR:
        yield
        return
    level = LOGGER.level
    LOGGER.setLevel(logging.ERROR)
    try:
        yield
    finally:
        LOGGER.setLevel(level)


def show(text: str) -> None:
    """Print a command's result, such as its summary, on standard output."""
    if LOGGER.isEnabledFor(logging.WARNING):
        _write_line("stdout", text)


def show_error(text: str) -> None:
    _write_line("stderr", text)


def _write_line(name: str, text: str) -> None:
    try:
        if stream := getattr(sys, name):
            tqdm.write(text, file=stream)  # It keeps a progress bar below the line.
            stream.flush()
    except (OSError, ValueError):
        mend_streams()


def mend_streams() -> None:
    """Send a standard stream that is closed or full to the null device.

    Python flushes both when it starts a child process and when it exits, and would fail there.
    """
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None or getattr(stream, "closed", False):
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115  It stays open.
            continue
        try:
            stream.flush()
        except OSError:
            with suppress(OSError), open(os.devnull, "w") as null:  # noqa: PTH123
                os.dup2(null.fileno(), stream.fileno())
                stream.flush()


class Progress:
    """A context manager that counts work: a bar on a terminal, and elsewhere an occasional line."""

    def __init__(self, total: int, unit: str, *, done: int = 0) -> None:
        self._total, self._unit = total, unit
        self._done = self._done_at_start = done
        self._start = self._last_line = time.monotonic()
        self._bar = None
        mend_streams()
        if sys.stderr.isatty() and LOGGER.isEnabledFor(logging.INFO):
            self._bar = tqdm(total=total, initial=done, unit=unit, ncols=88)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, count: int = 1) -> None:
        self._done += count
        now = time.monotonic()
        if self._bar is not None:
            self._bar.update(count)
        elif now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = now
            rate = (self._done - self._done_at_start) / (now - self._start)
            LOGGER.info(f"{self._done:,} of {self._total:,} {self._unit}s, {rate:,.1f} a second")
