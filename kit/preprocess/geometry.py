"""Flip, crop and padding, decided from integer sums of the grey image.

`decide` never sees a pixel. It asks for the sums that its recipe needs, one set at a time, so the
CPU can answer at once and the GPU can answer for a whole batch in step.
"""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, NamedTuple

from kit.cases.case import SIDES, Hints
from kit.decode.header import Header
from kit.preprocess import otsu, profile
from kit.preprocess.recipe import Recipe
from kit.system.errors import ImageError

MAX_CANVAS_PIXELS = 2**30
FRACTIONS_UP_TO = 2  # No breast ends within two pixels of the corner.
_OVERHANG = 0.05  # of a side; detectors overshoot by less


@dataclass(frozen=True)
class ColumnSums:
    """Answered with `profile.Sums`."""


@dataclass(frozen=True)
class RowSums:
    """Answered with `profile.Sums`, taken across these columns of the image as stored."""

    start: int
    stop: int


@dataclass(frozen=True)
class CellSums:
    """Answered with the sum of each square cell. Those at the bottom and right may be cut."""

    size: int


Question = ColumnSums | RowSums | CellSums


class Box(NamedTuple):
    top: int
    bottom: int
    left: int
    right: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def holds(self, rows: Any, columns: Any) -> Any:
        """Whether each place lies inside. The arrays broadcast."""
        down = (rows >= self.top) & (rows < self.bottom)
        return down & (columns >= self.left) & (columns < self.right)


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Cut out `crop`, mirror it if `flip`, add black, and resize that canvas into `frame`."""

    crop: Box
    """In the image as stored."""
    flip: bool
    pad_rows: int
    """Added above, and again below."""
    pad_right: int
    frame: Box
    """In the model input, which is black around it."""
    notes: tuple[str, ...]

    @property
    def canvas(self) -> tuple[int, int]:
        """Height and width before resizing."""
        height, width = self.crop.shape
        return height + 2 * self.pad_rows, width + self.pad_right

    def in_input(self, row: Any, column: Any) -> tuple[Any, Any]:
        """Where a place in the stored image lands. Pixel n reaches from n to n + 1."""
        down = row - self.crop.top + self.pad_rows
        across = self.crop.right - column if self.flip else column - self.crop.left
        (height, width), (rows, columns) = self.frame.shape, self.canvas
        return self.frame.top + down * height / rows, self.frame.left + across * width / columns


def side_of(*spellings: str) -> str:
    """L or R, from the first that says either. Empty if none does."""
    return next((SIDES[text] for text in spellings if text in SIDES), "")


def decide(header: Header, recipe: Recipe, hints: Hints) -> Generator[Question, Any, Placement]:
    height, width, notes = header.rows, header.columns, []
    flip: bool | None = False if recipe.flip == "none" else None
    if recipe.flip == "laterality":
        if side := side_of(hints.laterality, header.laterality):
            flip = side == "R"
        else:
            notes.append("neither the table nor the file says L or R, so flipped by edge sums")
    if flip is None or recipe.crop == "profile":
        column_sums = yield ColumnSums()
        wall_right = profile.wall_is_right(column_sums)
        flip = wall_right if flip is None else flip

    if recipe.crop == "none":
        crop = Box(0, height, 0, width)
    elif recipe.crop == "profile":
        reach = profile.breast_reach(column_sums[:, ::-1] if wall_right else column_sums, height)
        row_sums = yield RowSums(*_from_wall(reach, width, wall_right))
        top, bottom = profile.breast_rows(row_sums, reach)
        if recipe.pad == "side":
            # Grow towards the target's shape with real pixels before padding with black. The
            # clipping at the top alone is what trained models expect.
            rows, columns = _shortfall((bottom - top, reach), recipe)
            reach = min(width, reach + columns)
            top, bottom = max(0, top - rows), min(height, bottom + rows + max(0, rows - top))
        crop = Box(top, bottom, *_from_wall(reach, width, wall_right))
    elif recipe.crop == "boxes" and hints.box:
        crop = _given_box(hints.box, height, width)
    else:
        if recipe.crop == "boxes":
            notes.append("it has no box, so cropped by Otsu")
        cell_sums = yield CellSums(otsu.cell_size(height, width))
        crop = Box(*otsu.largest_component(cell_sums, height, width))
    return _fit(crop, flip, recipe, tuple(notes))


def _from_wall(reach: int, width: int, wall_right: bool) -> tuple[int, int]:
    return (width - reach, width) if wall_right else (0, reach)


def _given_box(box: tuple[float, ...], height: int, width: int) -> Box:
    sides = (width, height) * 2
    units = (1, 1, 1, 1) if max(box) <= FRACTIONS_UP_TO else sides
    shares = [value / unit for value, unit in zip(box, units, strict=True)]
    left, top, right, bottom = (
        min(side, max(0, round(share * side))) for share, side in zip(shares, sides, strict=True)
    )
    if left >= right or top >= bottom or min(shares) < -_OVERHANG or max(shares) > 1 + _OVERHANG:
        corners = ", ".join(f"{value:g}" for value in box)
        raise ImageError(f"its box ({corners}) does not fit {height} rows and {width} columns")
    return Box(top, bottom, left, right)


def _fit(crop: Box, flip: bool, recipe: Recipe, notes: tuple[str, ...]) -> Placement:
    rows, columns = _shortfall(crop.shape, recipe) if recipe.pad == "side" else (0, 0)
    height, width = recipe.height, recipe.width
    if recipe.pad == "center":
        height = max(1, min(recipe.height, crop.shape[0] * recipe.width // crop.shape[1]))
        width = max(1, min(recipe.width, crop.shape[1] * recipe.height // crop.shape[0]))
    top, left = (recipe.height - height) // 2, (recipe.width - width) // 2
    frame = Box(top, top + height, left, left + width)
    placement = Placement(
        crop=crop, flip=flip, pad_rows=rows, pad_right=columns, frame=frame, notes=notes
    )
    if placement.canvas[0] * placement.canvas[1] > MAX_CANVAS_PIXELS:
        raise ImageError(
            f"padding it to the recipe's shape needs over {MAX_CANVAS_PIXELS:,} pixels"
        )
    return placement


def _shortfall(shape: tuple[int, int], recipe: Recipe) -> tuple[int, int]:
    """The rows to add on each side, or the columns to add, to reach the recipe's shape."""
    (height, width), aspect = shape, recipe.height / recipe.width
    if height / width > aspect:
        return 0, int(height / aspect - width)
    return int(0.5 * (width * aspect - height)), 0
