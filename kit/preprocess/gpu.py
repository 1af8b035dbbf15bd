"""Preprocessing on the GPU. Only sums by row, column or cell ever reach the host."""

import functools
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kit.cases.case import Hints
from kit.decode.gpu import DevicePixels
from kit.preprocess.geometry import CellSums, Placement, Question, RowSums, decide
from kit.preprocess.intensity import grey_table
from kit.preprocess.recipe import CLAHE_CLIP, CLAHE_TILES, JPEG_QUALITY, Recipe
from kit.system.errors import GPU_REMEDY, ImageError, UnavailableError, describe, require
from kit.system.kernels import Kernels

_STRIP, _LANES = 64, 32  # rows for one thread of column_sums; threads for one row of row_sums
_AREA, _BOX, _ENLARGE, _BILINEAR = range(4)
_TAPS_WORDS = 5

# ITU-T T.81, table K.1.
_LUMINANCE = [
    [16, 11, 10, 16, 24, 40, 51, 61],
    [12, 12, 14, 19, 26, 58, 60, 55],
    [14, 13, 16, 24, 40, 57, 69, 56],
    [14, 17, 22, 29, 51, 87, 80, 62],
    [18, 22, 37, 56, 68, 109, 103, 77],
    [24, 35, 55, 64, 81, 104, 113, 92],
    [49, 64, 78, 87, 103, 121, 120, 101],
    [72, 92, 95, 98, 112, 100, 103, 99],
]


@dataclass(frozen=True)
class DeviceInput:
    image: Any
    """A uint8 CuPy array, complete and safe to read from any stream."""
    placement: Placement
    note: str


@dataclass(frozen=True)
class _Grey:
    """A grey image that exists only as stored values and a table."""

    pixels: DevicePixels
    table: Any
    note: str

    @property
    def arguments(self) -> tuple[Any, ...]:
        return self.pixels.values, *self.pixels.values.shape, self.table, self.pixels.low


class GpuPreprocessor:
    def __init__(self) -> None:
        self._cupy = cupy = require("cupy", GPU_REMEDY)
        quanta = ((np.array(_LUMINANCE) * (200 - 2 * JPEG_QUALITY) + 50) // 100).clip(1, 255)
        try:
            self._launch = Kernels(cupy, "kit.preprocess").launch
            # High priority: these kernels are short, and the host waits for them.
            self._stream = cupy.cuda.Stream(non_blocking=True, priority=-1)
            with self._stream:
                self._quanta = cupy.asarray(quanta.astype(np.int32))
        except Exception as error:
            raise UnavailableError(f"CuPy cannot build the kernels ({describe(error)})") from error

    def __call__(
        self, batch: Sequence[tuple[DevicePixels, Hints]], recipe: Recipe
    ) -> list[DeviceInput | ImageError]:
        """Each step is queued for the whole batch, so the host waits three times at most."""
        results: dict[int, DeviceInput | ImageError] = {}
        greys, deciding = {}, [decide(pixels.header, recipe, hints) for pixels, hints in batch]
        answers: dict[int, Any] = dict.fromkeys(range(len(batch)))
        with self._stream:
            while answers:
                queued = {}
                for index, answer in answers.items():
                    try:
                        if index not in greys:
                            greys[index] = self._grey(batch[index][0], recipe)
                        queued[index] = self._measure(greys[index], deciding[index].send(answer))
                    except StopIteration as decided:
                        results[index] = self._apply(greys[index], decided.value, recipe)
                    except ImageError as error:
                        results[index] = error
                answers = {index: self._cupy.asnumpy(sums) for index, sums in queued.items()}
            self._stream.synchronize()
        return [results[index] for index in range(len(batch))]

    def cell_sums(self, pixels: DevicePixels, recipe: Recipe, size: int) -> NDArray[Any]:
        """Of the grey image, as the recipe windows it."""
        with self._stream:
            return self._cupy.asnumpy(self._measure(self._grey(pixels, recipe), CellSums(size)))

    def upload(self, image: NDArray[Any]) -> Any:
        """A model input that the CPU made, complete and safe to read from any stream."""
        with self._stream:
            return self._cupy.asarray(image, blocking=True)

    def _grey(self, pixels: DevicePixels, recipe: Recipe) -> _Grey:
        def occurring() -> NDArray[Any]:
            present = self._cupy.zeros(pixels.high + 1, bool)
            for strip in range(0, len(pixels.values), 1024):  # Indexing makes wide copies.
                present[pixels.values[strip : strip + 1024].astype(np.int32)] = True
            return np.flatnonzero(self._cupy.asnumpy(present))

        table, note = grey_table(pixels.header, recipe, pixels.low, pixels.high, occurring)
        return _Grey(pixels, self._cupy.asarray(table), note)

    def _measure(self, grey: _Grey, question: Question) -> Any:
        height, width = shape = grey.pixels.values.shape
        if isinstance(question, RowSums):
            sums, span = self._cupy.zeros((2, height), np.uint32), (question.start, question.stop)
            self._launch("row_sums", height * _LANES, *grey.arguments, _LANES, *span, sums)
        elif isinstance(question, CellSums):
            sums = self._cupy.empty([math.ceil(side / question.size) for side in shape], np.uint32)
            self._launch("cell_sums", sums.size, *grey.arguments, question.size, sums)
        else:
            sums = self._cupy.zeros((2, width), np.uint32)
            threads = width * math.ceil(height / _STRIP)
            self._launch("column_sums", threads, *grey.arguments, _STRIP, sums)
        return sums

    def _apply(self, grey: _Grey, placement: Placement, recipe: Recipe) -> DeviceInput:
        canvas, frame, pixels = placement.canvas, placement.frame, grey.pixels
        mode = _resize_mode(canvas, frame.shape, recipe)
        taps = self._cupy.empty((sum(frame.shape), _TAPS_WORDS), np.int32)
        self._launch("resize_taps", len(taps), mode, *canvas, *frame.shape, taps)
        image = self._cupy.empty((recipe.height, recipe.width), np.uint8)
        source = pixels.values, pixels.header.columns, grey.table, pixels.low
        crop = *placement.crop, placement.flip, placement.pad_rows
        target = frame.top, frame.left, *frame.shape, recipe.width, image
        self._launch("resize", image.size, mode, *source, *crop, taps, *target)
        note = "; ".join(filter(None, (grey.note, *placement.notes)))
        return DeviceInput(self._finish(image, recipe), placement, note)

    def _finish(self, image: Any, recipe: Recipe) -> Any:
        if recipe.clahe:
            self._clahe(image)
        if recipe.equalize:
            table = self._cupy.empty(256, np.uint8)
            counts = self._histograms(image, 1, *image.shape)
            self._launch("equalize_table", 256, counts, image.size, table)
            self._launch("apply_table", image.size, image, table)
        if recipe.image_format == "jpg":
            blocks = math.ceil(recipe.height / 8) * math.ceil(recipe.width / 8)
            self._launch("jpeg_round_trip", blocks, image, *image.shape, self._quanta)
        return image

    def _clahe(self, image: Any) -> None:
        # If either side does not divide into tiles, OpenCV pads both.
        overhang = any(side % CLAHE_TILES for side in image.shape)
        tile = [side // CLAHE_TILES + int(overhang) for side in image.shape]
        counts, area = self._histograms(image, CLAHE_TILES, *tile), math.prod(tile)
        tables = self._cupy.empty(counts.shape, np.uint8)
        limit = max(1, int(CLAHE_CLIP * area / 256))
        self._launch("clahe_tables", CLAHE_TILES**2, counts, area, limit, tables)
        self._launch("clahe_blend", image.size, image, image.shape[1], CLAHE_TILES, *tile, tables)

    def _histograms(self, image: Any, tiles: int, tile_height: int, tile_width: int) -> Any:
        counts = self._cupy.zeros((tiles, tiles, 256), np.uint32)
        arguments = image, *image.shape, tiles, tile_height, tile_width, counts
        self._launch("tile_histograms", tiles**2 * tile_height * tile_width, *arguments)
        return counts


def shared_preprocessor() -> GpuPreprocessor:
    """One serves the whole process, as CuPy keeps free memory apart for each stream."""
    return _preprocessor_for(require("cupy", GPU_REMEDY))


@functools.cache
def _preprocessor_for(cupy: Any) -> GpuPreprocessor:
    return GpuPreprocessor()


def _resize_mode(source: tuple[int, int], target: tuple[int, int], recipe: Recipe) -> int:
    """Which of its algorithms OpenCV would take."""
    scales = [1 / (after / before) for before, after in zip(source, target, strict=True)]
    whole = all(abs(scale - round(scale)) < sys.float_info.epsilon for scale in scales)
    if recipe.resize == "bilinear":
        return _BOX if scales == [2, 2] else _BILINEAR
    if min(scales) < 1:
        return _ENLARGE
    return _BOX if whole else _AREA
