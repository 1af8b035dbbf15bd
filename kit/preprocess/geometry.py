"""Flip, crop and padding, decided from integer sums of the grey image's columns and rows.

It takes two steps, because rows are measured only across the columns that hold the breast.
Roundings, and the clipping of the crop at the top alone, are what trained models expect.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kit.errors import ImageError
from kit.preprocess.recipe import Recipe

COLUMN_THRESHOLD = 0.05  # of the profile's peak
ROW_THRESHOLD = 0.10
MAX_CANVAS_PIXELS = 2**30

Sums = NDArray[Any]
"""Shape (2, lines): for each line, the sum of its grey levels and the sum of their squares."""


@dataclass(frozen=True)
class Side:
    """Which way the breast faces, and how far it reaches from the chest wall."""

    flip: bool
    reach: int

    def columns(self, width: int) -> slice:
        """The breast's columns in the image as stored."""
        return slice(width - self.reach, width) if self.flip else slice(0, self.reach)


@dataclass(frozen=True, kw_only=True)
class Placement:
    """After the flip, keep `[top:bottom, :right]` and add black above, below and to the right."""

    flip: bool
    top: int
    bottom: int
    right: int
    pad_rows: int
    """Added above, and again below."""
    pad_right: int

    @property
    def canvas(self) -> tuple[int, int]:
        """Height and width before resizing."""
        return self.bottom - self.top + 2 * self.pad_rows, self.right + self.pad_right


def find_side(column_sums: Sums, height: int, recipe: Recipe) -> Side:
    totals = column_sums[0].astype(np.int64)
    width = len(totals)
    edge = max(1, int(width * 0.10))
    flip = bool(totals[-edge:].sum() > totals[:edge].sum())
    if recipe.crop == "none":
        return Side(flip, width)
    strength = profile(column_sums[:, ::-1] if flip else column_sums, height)
    peak = int(strength[: max(1, int(width * 0.75))].argmax())
    faint = np.flatnonzero(strength[peak:] < strength.max() * COLUMN_THRESHOLD)
    reach = peak + int(faint[0]) if len(faint) else width - 1
    # Nothing near the chest wall: keep the full width rather than nothing.
    return Side(flip, reach or width)


def place(side: Side, row_sums: Sums, width: int, recipe: Recipe) -> Placement:
    """`row_sums` are taken across `side.columns(width)`."""
    height, aspect = row_sums.shape[1], recipe.height / recipe.width
    top, bottom, right = 0, height, width
    if recipe.crop == "profile":
        top, bottom = _breast_rows(profile(row_sums, side.reach))
        right = side.reach
        # Grow the crop towards the target's shape with real pixels before padding with black.
        rows, columns = _shortfall(bottom - top, right, aspect)
        right = min(width, right + columns)
        top, bottom = max(0, top - rows), min(height, bottom + rows + max(0, rows - top))
    rows, columns = _shortfall(bottom - top, right, aspect)
    placement = Placement(
        flip=side.flip, top=top, bottom=bottom, right=right, pad_rows=rows, pad_right=columns
    )
    if placement.canvas[0] * placement.canvas[1] > MAX_CANVAS_PIXELS:
        raise ImageError(
            f"padding it to the recipe's shape needs over {MAX_CANVAS_PIXELS:,} pixels"
        )
    return placement


def profile(sums: Sums, length: int) -> NDArray[np.float64]:
    """Smoothed brightness times smoothed deviation, for lines of `length` pixels."""
    totals, squares = sums.astype(np.int64)
    deviations = np.sqrt((length * squares - totals * totals) / length**2)
    size = max(1, int(len(totals) * 0.01))
    box = np.full(size, 1 / size)
    return np.convolve(totals, box, "same") * np.convolve(deviations, box, "same")


def _breast_rows(strength: NDArray[np.float64]) -> tuple[int, int]:
    """The nearest faint rows on each side of the strongest row of the middle half."""
    height = len(strength)
    first = int(height * 0.25)
    peak = first + int(strength[first : max(first + 1, int(height * 0.75))].argmax())
    faint = np.flatnonzero(strength < strength.max() * ROW_THRESHOLD)
    above, below = faint[faint < peak], faint[faint >= peak]
    top, bottom = int(above[-1]) if len(above) else 0, int(below[0]) if len(below) else height
    return (top, bottom) if top < bottom else (0, height)


def _shortfall(height: int, width: int, aspect: float) -> tuple[int, int]:
    """The rows to add on each side, or the columns to add, to reach height / width = aspect."""
    if height / width > aspect:
        return 0, int(height / aspect - width)
    return int(0.5 * (width * aspect - height)), 0
