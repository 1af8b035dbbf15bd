"""A pydicom decoding plugin on imagecodecs: faster than pylibjpeg, and free of its GPL."""

import imagecodecs
from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner

CODECS = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, "jpeg8"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "jpeg2k"),
}


def is_available(syntax: str) -> bool:
    return syntax in CODECS


def decode_frame(source: bytes, runner: DecodeRunner) -> bytearray:
    pixels = getattr(imagecodecs, f"{CODECS[runner.transfer_syntax]}_decode")(source)
    if pixels.shape != (runner.rows, runner.columns):
        raise ValueError(f"the stream's shape is {pixels.shape}, unlike the header's")
    if pixels.itemsize > runner.pixel_dtype.itemsize:
        raise ValueError(f"the stream has more bits than the {runner.bits_allocated} allocated")
    return bytearray(pixels.astype(runner.pixel_dtype, copy=False).data)
