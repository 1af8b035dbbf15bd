"""Decoding on the CPU with pydicom, which takes every transfer syntax that the kit does."""

import functools
from typing import Any

from numpy.typing import NDArray
from pydicom.pixels.decoders.base import Decoder
from pydicom.uid import UID, RLELossless

from kit.decode.dicom import Dicom


def decode(dicom: Dicom) -> NDArray[Any]:
    syntax = dicom.dataset.file_meta.TransferSyntaxUID
    # In a compressed stream, values above Bits Stored are real. Elsewhere those bits are spare.
    keep_high_bits = syntax.is_compressed and syntax != RLELossless and not dicom.header.signed
    options: dict[str, Any] = {"correct_unused_bits": False} if keep_high_bits else {}
    pixels, _ = _decoder(syntax).as_array(dicom.dataset, index=0, raw=True, **options)
    return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)


@functools.cache
def _decoder(syntax: UID) -> Decoder:
    """A decoder of our own, so that pixels do not depend on which plugins are installed."""
    from kit.decode.backends import imagecodecs_plugin

    decoder = Decoder(syntax)
    if imagecodecs_plugin.is_available(syntax):
        decoder.add_plugin("imagecodecs", (imagecodecs_plugin.__name__, "decode_frame"))
    return decoder
