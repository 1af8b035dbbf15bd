"""Rescale, window, inversion and min-max, collapsed into one table over the stored values.

The arithmetic is float32 and its order is fixed. Trained models depend on both: float64, or an
equivalent formula, moves pixels by a grey level.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kit.decode.header import Header, Window, tag_name
from kit.errors import ImageError

Grey = NDArray[np.uint8]
Floats = NDArray[np.float32]


def grey_table(
    header: Header, low: int, high: int, occurring: Callable[[], NDArray[Any]]
) -> tuple[Grey, str]:
    """The grey level of each stored value from `low` to `high`, and a note if one is due.

    `occurring` lists the values that the image holds. It is called only in the rare case that
    rounding lifts an inner value beyond both ends, when min-max depends on whether it occurs.
    """

    def extremes(shown: Floats) -> tuple[np.float32, np.float32]:
        ends = shown[[0, -1]]
        if ends.min() > shown.min() or ends.max() < shown.max():
            ends = shown[occurring().astype(np.int64) - low]
        return ends.min(), ends.max()

    return _to_grey(np.arange(low, high + 1).astype(np.float32), header, extremes)


def grey_image(header: Header, pixels: NDArray[Any]) -> tuple[Grey, str]:
    """The same, pixel by pixel, for types too wide for a table."""
    return _to_grey(pixels.astype(np.float32), header, lambda shown: (shown.min(), shown.max()))


@np.errstate(over="ignore", divide="ignore", invalid="ignore")
def _to_grey(
    values: Floats, header: Header, extremes: Callable[[Floats], tuple[np.float32, np.float32]]
) -> tuple[Grey, str]:
    if header.has_modality_lut:
        raise ImageError(f"{tag_name('ModalityLUTSequence')} is not supported")
    if values.min() == values.max():
        raise ImageError(f"blank image: every pixel is {values.flat[0]:g}")
    shown = values * header.slope + header.intercept
    darkest, brightest = extremes(shown)
    if not np.isfinite(brightest - darkest):
        raise ImageError("the image has values that are not finite")
    if darkest == brightest:
        raise ImageError(f"blank image after {tag_name('RescaleSlope')} {header.slope:g}")

    note = ""
    if window := header.window:
        note = f"ignored a window that shows nothing ({window.center:g}/{window.width:g})"
        if math.isfinite(window.center) and window.width > 0:
            windowed = _apply_window(shown, window, float(2**header.bits_stored - 1))
            low, high = extremes(windowed)
            if low < high:
                shown, darkest, brightest, note = windowed, low, high, ""

    span = brightest - darkest
    lifted = brightest - shown if header.inverted else shown - darkest
    return (lifted / span * 255).clip(0, 255).astype(np.uint8), note


def _apply_window(values: Floats, window: Window, white: float) -> NDArray[Any]:
    """The VOI functions of DICOM PS3.3 C.11.2.1, onto 0..white."""
    if window.sigmoid:
        return white / (1 + np.exp(-4 * (values - window.center) / window.width))
    middle, span = window.center - 0.5, window.width - 1
    ramp = ((values - middle) / span + 0.5) * white
    ramp[values <= middle - span / 2] = 0
    ramp[values > middle + span / 2] = white
    return ramp
