"""Decoding on the CPU, with pydicom or dicomsdl."""

import functools
import os
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import Decoder
from pydicom.uid import UID, RLELossless

from kit.decode.codestream import END, JPEG_LOSSLESS
from kit.decode.dicom import Dicom, read_dicom
from kit.errors import ImageError, describe, require

CPU_DECODERS: Final = ("pydicom", "dicomsdl")


def read_pixels(path: str | os.PathLike[str]) -> NDArray[Any]:
    """The stored values of a DICOM file: no rescale, window or inversion is applied."""
    return decode(read_dicom(path))[0]


def decode(dicom: Dicom, decoder: str = "pydicom") -> tuple[NDArray[Any], str]:
    """The stored values, and the decoder that gave them.

    dicomsdl gets plain lossless streams only. On others it can give wrong values or end the
    process, so they go to pydicom.
    """
    if decoder == "dicomsdl" and not dicom.plain:
        decoder = "pydicom"
    try:
        pixels = _dicomsdl(dicom) if decoder == "dicomsdl" else _pydicom(dicom)
    except Exception as error:
        raise ImageError(f"{decoder} cannot decode it ({describe(error)})") from error
    if _ends_early(dicom, pixels):
        raise ImageError("truncated JPEG Lossless stream: it ends before its last row")
    return pixels, decoder


def _dicomsdl(dicom: Dicom) -> NDArray[Any]:
    return require("dicomsdl").open_memory(dicom.content).pixelData(storedvalue=True)


def _pydicom(dicom: Dicom) -> NDArray[Any]:
    syntax = dicom.dataset.file_meta.TransferSyntaxUID
    # In a compressed stream, values above Bits Stored are real. Elsewhere those bits are spare.
    keep_high_bits = syntax.is_compressed and syntax != RLELossless and not dicom.header.signed
    options: dict[str, Any] = {"correct_unused_bits": False} if keep_high_bits else {}
    pixels, _ = _pydicom_decoder(syntax).as_array(dicom.dataset, index=0, raw=True, **options)
    return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)


@functools.cache
def _pydicom_decoder(syntax: UID) -> Decoder:
    """A decoder of our own, so that pixels do not depend on which plugins are installed."""
    from kit.decode import imagecodecs_plugin

    if not imagecodecs_plugin.is_available(syntax):
        return get_decoder(syntax)
    decoder = Decoder(syntax)
    decoder.add_plugin("imagecodecs", (imagecodecs_plugin.__name__, "decode_frame"))
    return decoder


def _ends_early(dicom: Dicom, pixels: NDArray[Any]) -> bool:
    """Whether a JPEG Lossless scan was cut short and then given an end marker.

    Where counting bits does not clear the stream, it is tried again with more data behind it:
    only a decoder that ran out will read that data.
    """
    stream = dicom.stream
    if stream is None or stream.codec != JPEG_LOSSLESS:
        return False
    if stream.scan and stream.scan.adds_up(stream.scan.row_bits(pixels)):
        return False
    jpeg_decode, data = require("imagecodecs").jpeg8_decode, stream.widened().tobytes()
    filler = np.random.default_rng(0).integers(0, 255, 8 * pixels.shape[1], np.uint8).tobytes()
    try:
        return not np.array_equal(jpeg_decode(data), jpeg_decode(data[:-2] + filler + END))
    except RuntimeError:
        return True
