"""`python -m kit.explore.benchmark`: how long the explorer takes to open, and to redraw."""

import argparse
import statistics
from collections.abc import Iterator
from typing import Any

from kit.benchmark.harness import Stopwatch, show_measurement, time_calls
from kit.explore import ExploreSettings, open_explorer
from kit.settings.flags import add_flags, converted, exit_code
from kit.system.errors import InputError
from kit.system.log import show

_REPEATS = 10
# A control, and the two values that it goes back and forth between.
_CHANGES = (
    ("height", 2048, 1680),
    ("crop", "otsu", "profile"),
    ("crop", "none", "profile"),
    ("clahe", True, False),
    ("equalize", True, False),
    ("image_format", "png", "jpg"),
    ("flip", "none", "edges"),
    ("window", "none", "tags"),
    ("window_index", 1, 0),
    ("pad", "center", "side"),
    ("resize", "bilinear", "area"),
    ("Try another window", True, False),
)


def widgets_in(widget: Any) -> Iterator[Any]:
    yield widget
    for child in getattr(widget, "children", ()):
        yield from widgets_in(child)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_flags(parser, ExploreSettings)
    settings = converted(ExploreSettings, vars(parser.parse_args()))
    with Stopwatch() as watch:
        explorer = open_explorer(**settings)
    show(f"Opened in {watch.seconds:.2f} s. {explorer!r}")
    explorer.check()
    controls = {getattr(each, "description", ""): each for each in widgets_in(explorer)}
    explorer.show("Recipe")
    explorer.wait()
    if not any("Model input" in str(getattr(each, "value", "")) for each in widgets_in(explorer)):
        raise InputError("the table's first image cannot be shown, so no redraw is timed")
    show("Milliseconds from a change to its pictures, on the first image: median, most")

    def change(name: str, value: Any) -> None:
        controls[name].value = value
        explorer.wait()

    def report(title: str, name: str, value: Any, earlier: Any) -> None:
        times = time_calls(
            lambda: change(name, value), repeats=_REPEATS, undo=lambda: change(name, earlier)
        )
        median, most = 1000 * statistics.median(times.warm), 1000 * max(times.warm)
        show_measurement(title, f"{median:6.0f}{most:6.0f}", width=38)

    for name, value, earlier in _CHANGES:
        report(f"{name} {value}", name, value, earlier)
    for name, value in (("crop", "none"), ("clahe", True), ("equalize", True)):
        change(name, value)
    report("window, with no crop, clahe, equalize", "window", "none", "tags")
    return 0


if __name__ == "__main__":
    raise SystemExit(exit_code("kit.explore.benchmark", main))
