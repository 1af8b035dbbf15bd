"""`python -m kit.explore.benchmark`: how long the explorer takes to open, and to redraw."""

import argparse
import statistics
import time
from collections.abc import Iterator
from typing import Any

from kit.explore import ExploreSettings, open_explorer
from kit.settings.flags import add_flags, converted, exit_code
from kit.system.errors import InputError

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
    start = time.perf_counter()
    explorer = open_explorer(**settings)
    print(f"Opened in {time.perf_counter() - start:.2f} s. {explorer!r}")
    explorer.check()
    controls = {getattr(each, "description", ""): each for each in widgets_in(explorer)}
    explorer.show("Recipe")
    explorer.wait()
    if not any("Model input" in str(getattr(each, "value", "")) for each in widgets_in(explorer)):
        raise InputError("the table's first image cannot be shown, so no redraw is timed")
    print("Milliseconds from a change to its pictures, on the first image: median, most")

    def change(name: str, value: Any) -> float:
        start, controls[name].value = time.perf_counter(), value
        explorer.wait()
        return 1000 * (time.perf_counter() - start)

    def report(title: str, name: str, value: Any, earlier: Any) -> None:
        times = [change(name, each) for each in (value, earlier) * _REPEATS][::2]
        print(f"{title:<38}{statistics.median(times):6.0f}{max(times):6.0f}")

    for name, value, earlier in _CHANGES:
        report(f"{name} {value}", name, value, earlier)
    for name, value in (("crop", "none"), ("clahe", True), ("equalize", True)):
        change(name, value)
    report("window, with no crop, clahe, equalize", "window", "none", "tags")
    return 0


if __name__ == "__main__":
    raise SystemExit(exit_code("kit.explore.benchmark", main))
