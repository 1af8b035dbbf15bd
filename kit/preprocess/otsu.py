"""Finding the breast as the largest component after Otsu's threshold, on a grid of cells."""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

CELLS = 512  # along the longer side, at most


def cell_size(height: int, width: int) -> int:
    return math.ceil(max(height, width) / CELLS)


def cell_means(cell_sums: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    """The cells at the bottom and on the right may be cut short."""
    size = cell_size(height, width)
    sides = [np.minimum(size, side - np.arange(0, side, size)) for side in (height, width)]
    return cell_sums / np.outer(*sides)


def largest_component(cell_sums: NDArray[Any], height: int, width: int) -> tuple[int, ...]:
    """Its top, bottom, left and right in pixels; the whole image if nothing stands out."""
    size, tissue = cell_size(height, width), tissue_cells(cell_sums, height, width)
    if not tissue.any():
        return 0, height, 0, width
    left, top, columns, rows = (cells * size for cells in cv2.boundingRect(tissue.view(np.uint8)))
    return top, min(height, top + rows), left, min(width, left + columns)


def tissue_cells(cell_sums: NDArray[Any], height: int, width: int) -> NDArray[np.bool_]:
    """Which cells belong to the largest component. None does, if nothing stands out."""
    # On plain grey levels, Otsu divides dense tissue from fat and the crop cuts off the skin.
    # The square root moves that division to between tissue and air.
    levels = np.sqrt(cell_means(cell_sums, height, width) * 255).astype(np.uint8)
    _, mask = cv2.threshold(levels, 0, 1, cv2.THRESH_BINARY | cv2.THRESH_OTSU)
    _, numbers, components, _ = cv2.connectedComponentsWithStats(mask, connectivity=8)
    areas = components[1:, cv2.CC_STAT_AREA]
    return numbers == 1 + (areas.argmax() if len(areas) else 0)
