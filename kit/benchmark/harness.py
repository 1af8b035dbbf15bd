"""What every benchmark does: time after a warm-up, show a line for each figure, write a file."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from kit.system.files import make_output_folder, write_atomically
from kit.system.log import show

Action = Callable[[], object]


class Stopwatch:
    """Times a `with` block. `wait` returns once a device has done the work that it was given."""

    def __init__(self, wait: Action | None = None) -> None:
        self._wait = wait
        self.seconds = 0.0

    def __enter__(self) -> Self:
        self._start = self._now()
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds = self.so_far()

    def so_far(self) -> float:
        return self._now() - self._start

    def _now(self) -> float:
        if self._wait:
            self._wait()
        return time.perf_counter()


@dataclass(frozen=True)
class Timings:
    """The seconds that each call took."""

    warmup: list[float]
    warm: list[float]


def time_calls(
    work: Action,
    *,
    repeats: int,
    warmup: int = 0,
    wait: Action | None = None,
    undo: Action | None = None,
) -> Timings:
    """Call `work` `warmup` times, then `repeats` times. `undo` follows each call, untimed."""
    seconds = []
    for _ in range(warmup + repeats):
        with Stopwatch(wait) as watch:
            work()
        seconds.append(watch.seconds)
        if undo:
            undo()
    return Timings(warmup=seconds[:warmup], warm=seconds[warmup:])


def show_measurement(title: str, *parts: str, width: int = 26) -> None:
    """One line: the title in a column of `width`, and then the parts, with commas between."""
    show(f"{title:<{width}}{', '.join(parts)}")


def write_figures(path: Path, figures: Mapping[str, Any], *, version: int) -> dict[str, Any]:
    """Write them as JSON, after the number of the file's format. Returns what was written."""
    content = {"format": version, **figures}
    make_output_folder(path.parent)
    write_atomically(path, json.dumps(content, indent=2).encode())
    return content
