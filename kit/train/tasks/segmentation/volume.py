"""An image or a mask in memory. Whatever its file, its axes are D, H, W and C."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kit.system.errors import ImageError

Array = NDArray[Any]
Empty = Callable[[tuple[int, ...], Any], Array]
"""What allocates an array, as `np.empty` does."""
AXES = "DHWC"
MAX_VALUES = 2**31


@dataclass(frozen=True, kw_only=True)
class Volume:
    values: Array
    suffix: str
    """Of the file that `write` makes."""
    write: Callable[[Path, Array], object]
    """Saves a result of the same D, H and W in this file's size and form."""
    stored_shape: tuple[int, ...] = ()
    """D, H and W in the file, where preprocessing has changed them."""
    follow: Callable[[Array], Array] = np.asarray
    """Does to a mask of that shape what preprocessing did to the image."""
    affine: Array | None = None
    patient: str = ""
    note: str = ""


def check_size(shape: Sequence[int]) -> None:
    """From the header, before anything is allocated."""
    if not 0 < math.prod(shape) <= MAX_VALUES:
        raise ImageError(f"its shape is {shape_text(shape)}; a file has 1 to {MAX_VALUES:,} values")


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def axes_for(shape: Sequence[int], named: str) -> str:
    """An array may lack the channels that `named` has, as masks do."""
    choices = (named, named.replace("C", "")) if named else ("HW", "DHW")
    for axes in choices:
        if len(axes) == len(shape):
            return axes
    raise ImageError(
        f"its shape is {shape_text(shape)}, "
        + (f"but data.axes is {named}" if named else 'so give data.axes, such as "CDHW" or "DHWC"')
    )


def from_axes(array: Array, axes: str) -> Array:
    if array.dtype.kind not in "biuf":
        raise ImageError(f"its values are of type {array.dtype}, and not real numbers")
    absent = "".join(letter for letter in AXES if letter not in axes)
    return np.einsum(f"{axes}{absent}->{AXES}", array.reshape(*array.shape, *[1] * len(absent)))


def result_axes(result: Array, axes: str) -> str:
    """The input's axes, with channels where the result has several, or is a float like it."""
    if result.shape[-1] > 1:
        return axes if "C" in axes else axes + "C"
    return axes if result.dtype.kind == "f" else axes.replace("C", "")


def to_axes(result: Array, axes: str) -> Array:
    axes = result_axes(result, axes)
    kept = "".join(letter for letter in AXES if letter in axes)
    single = tuple(at for at, letter in enumerate(AXES) if letter not in axes)
    return np.ascontiguousarray(np.einsum(f"{kept}->{axes}", result.squeeze(single)))
