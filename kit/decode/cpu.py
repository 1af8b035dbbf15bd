"""Decoding on the CPU, with pydicom or dicomsdl."""

import os
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray
from pydicom.uid import JPEGTransferSyntaxes

from kit.decode.backends import dicomsdl, pydicom
from kit.decode.codestream import END
from kit.decode.dicom import Dicom, ImageFile, read_image
from kit.decode.png import Png, decode_png
from kit.system.errors import ImageError, describe, require

CPU_DECODERS: Final = ("pydicom", "dicomsdl")
_MOST_UNUSED = 1024  # bytes


def read_pixels(path: str | os.PathLike[str]) -> NDArray[Any]:
    """The stored values of a DICOM or PNG file: no rescale, window or inversion is applied."""
    return decode(read_image(path))[0]


def decode(file: ImageFile, decoder: str = "pydicom") -> tuple[NDArray[Any], str]:
    """The stored values, and the decoder that gave them. What dicomsdl declines goes to pydicom."""
    if isinstance(file, Png):
        return decode_png(file), "png"
    if decoder == "dicomsdl" and not dicomsdl.can_decode(file):
        decoder = "pydicom"
    try:
        pixels = dicomsdl.decode(file) if decoder == "dicomsdl" else pydicom.decode(file)
    except Exception as error:
        raise ImageError(f"{decoder} cannot decode it ({describe(error)})") from error
    _check_scan(file, pixels)
    return pixels, decoder


def _check_scan(dicom: Dicom, pixels: NDArray[Any]) -> None:
    """A JPEG decoder reports success on a scan that is too short for its image, or too long."""
    data, scan = dicom.frame, dicom.stream and dicom.stream.scan
    if data is None or dicom.dataset.file_meta.TransferSyntaxUID not in JPEGTransferSyntaxes:
        return
    if scan and scan.adds_up(row_bits := scan.row_bits(pixels)):
        return
    unused = scan.surplus(row_bits) if scan and dicom.plain else 0
    if unused > _MOST_UNUSED and len({*data[-unused:-32]}) > 2:  # Padding repeats itself.
        raise ImageError(f"damaged JPEG stream: its pixels leave {unused:,} of its bytes unused")
    if _ends_early(bytes(data), pixels.shape[1]):
        raise ImageError("truncated JPEG stream: it ends before its last row")


def _ends_early(data: bytes, columns: int) -> bool:
    """It is tried again with more data behind it: only a decoder that ran out will read that."""
    jpeg_decode = require("imagecodecs").jpeg8_decode
    noise = np.random.default_rng(0).integers(0, 255, 8 * columns, np.uint8).tobytes()
    # The cut may be where a restart marker was due.
    filler = noise + b"".join(bytes((0xFF, marker)) + noise for marker in range(0xD0, 0xD8))
    try:
        longer = jpeg_decode(data[: data.rindex(END)] + filler + END)
        return not np.array_equal(jpeg_decode(data), longer)
    except RuntimeError:
        return True
