"""A pydicom decoding plugin on imagecodecs: faster than pylibjpeg, and free of its GPL."""

import struct

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner

CODECS = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, "jpeg8"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "jpeg2k"),
}


def is_available(syntax: str) -> bool:
    return syntax in CODECS or syntax == uid.RLELossless


def decode_frame(source: bytes, runner: DecodeRunner) -> bytearray:
    if runner.transfer_syntax == uid.RLELossless:
        return _decode_rle(source, runner)
    pixels = getattr(imagecodecs, f"{CODECS[runner.transfer_syntax]}_decode")(source)
    if pixels.shape != (runner.rows, runner.columns):
        raise ValueError(f"the stream's shape is {pixels.shape}, unlike the header's")
    if pixels.itemsize > runner.pixel_dtype.itemsize:
        raise ValueError(f"the stream has more bits than the {runner.bits_allocated} allocated")
    return bytearray(pixels.astype(runner.pixel_dtype, copy=False).data)


def _decode_rle(source: bytes, runner: DecodeRunner) -> bytearray:
    """DICOM PS3.5 G. Each segment is one byte of every pixel, and gets no more room than that."""
    count, *starts = struct.unpack_from("<16I", source)
    if count != runner.bits_allocated / 8:
        raise ValueError(f"it has {count} RLE segments for {runner.bits_allocated} bits")
    size, planes = runner.rows * runner.columns, []
    for start, stop in zip(starts[:count], [*starts[1:count], len(source)], strict=True):
        plane = imagecodecs.packbits_decode(source[start:stop], out=size + 1)  # 1 may be padding.
        if len(plane) < size:
            raise ValueError("an RLE segment is truncated")
        planes.append(np.frombuffer(plane, np.uint8, size))
    return bytearray(np.stack(planes[::-1], axis=1).data)
