"""Whether decoded pixels account for every byte of a JPEG Lossless scan.

The format has no checksum and no stated length. Given a scan that was cut short and then closed,
every decoder makes up the missing pixels and reports success. But each pixel's cost in bits
follows from its difference to its neighbour, so the right image adds up to the scan's length,
and a made-up one needs more.
"""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

_SPARE_BYTES = 8  # Some encoders flush a whole word.
_CATEGORY = np.frexp(np.abs(np.arange(2**16).astype(np.int16).astype(np.int32)))[1].astype(int)


@dataclass(frozen=True, kw_only=True)
class Scan:
    """One scan with predictor 1."""

    costs: NDArray[np.uint8]
    """The bits that each difference takes, modulo 2^16."""
    interval: int
    """Rows from one restart marker to the next."""
    start: int
    """The prediction for the first pixel of an interval."""
    size: int
    """Bytes of coded data and restart markers, less one for each 0xFF among them."""

    @classmethod
    def of(
        cls, code_lengths: NDArray[Any], interval: int, precision: int, data: memoryview
    ) -> "Scan":
        extra_bits = np.arange(17) % 16  # Category 16 has a single value.
        return cls(
            costs=(code_lengths + extra_bits).astype(np.uint8).take(_CATEGORY),
            interval=interval,
            start=2 ** (precision - 1),
            size=len(data) - int(np.count_nonzero(np.frombuffer(data, np.uint8) == 0xFF)),
        )

    def row_bits(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """The bits that each row takes. `survey.cu` does the same on the GPU."""
        pixels = pixels.astype(np.uint16, copy=False)
        differences = np.empty(pixels.shape, np.uint16)
        np.subtract(pixels[:, 1:], pixels[:, :-1], out=differences[:, 1:])
        differences[1:, 0] = np.diff(pixels[:, 0])
        differences[:: self.interval, 0] = pixels[:: self.interval, 0] - np.uint16(self.start)
        bits = cv2.LUT(differences, self.costs)
        return cv2.reduce(bits, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel()

    def adds_up(self, row_bits: NDArray[Any]) -> bool:
        return 0 <= self.surplus(row_bits) <= _SPARE_BYTES

    def surplus(self, row_bits: NDArray[Any]) -> int:
        """The bytes that the pixels leave unused. Negative if they need more than there are."""
        firsts = np.arange(0, len(row_bits), self.interval)
        bits = np.add.reduceat(row_bits.astype(np.int64), firsts)
        needed = ((bits + 7) // 8).sum() + len(firsts) - 1
        return int(self.size - needed)


def code_lengths(segments: Iterable[memoryview], table: int) -> NDArray[Any]:
    """The length of each category's code in Huffman table `table`, from whole DHT segments."""
    lengths = np.zeros(17, np.int64)
    for segment in segments:
        position = 4
        while position < len(segment):
            name, *counts = struct.unpack_from("17B", segment, position)
            categories = struct.unpack_from(f"{sum(counts)}B", segment, position + 17)
            if name == table:
                lengths[list(categories)] = np.repeat(np.arange(1, 17), counts)
            position += 17 + len(categories)
    return lengths
