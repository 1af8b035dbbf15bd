"""Checking JPEG frames of every kind, and restating lossless ones as 16-bit streams for the GPU.

DALI stretches a stream of under 16 bits to the full range, and nvJPEG before 13.0.2 can return
zeros for one. In both lossless codecs the stated precision only sets a constant, half the range,
that is added to every sample. So a stream relabelled as 16-bit decodes to the stored values plus
a known offset, and neither fault is met.
"""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kit.decode.header import check_size
from kit.decode.scan import Scan, code_lengths
from kit.system.errors import ImageError

CODECS = JPEG_2000, JPEG_LOSSLESS = "JPEG 2000", "JPEG Lossless"
Bytes = NDArray[np.uint8]
END = b"\xff\xd9"
_SOC_SIZ = b"\xff\x4f\xff\x51"
_COD, _COC, _SOT = 0x52, 0x53, 0x90
_SOF3, _DHT, _SOS, _DRI = 0xC3, 0xC4, 0xDA, 0xDD
_FRAME_HEADERS = {*range(0xC0, 0xD0), 0xF7} - {_DHT, 0xC8, 0xCC}  # 0xF7 is JPEG-LS.


@dataclass(frozen=True, kw_only=True)
class Codestream:
    codec: str
    shape: tuple[int, int]
    precision: int
    plain: bool
    """Unsigned, lossless and in a form that the GPU decoders take."""
    head: bytes
    """The main header, rewritten to say 16 bits."""
    body: memoryview
    scan: Scan | None = None
    """Present for plain JPEG Lossless."""

    @property
    def offset(self) -> int:
        """What the widened stream adds to every stored value."""
        return 2**15 - 2 ** (self.precision - 1)

    def widened(self) -> Bytes:
        """An array, because NumPy copies without holding the GIL."""
        return np.concatenate([np.frombuffer(part, np.uint8) for part in (self.head, self.body)])


def inspect(codec: str, frame: bytes | memoryview) -> Codestream | None:
    """Check a frame's structure. None if it is a whole JPEG, but not a lossless one."""
    try:
        return (_inspect_jpeg_2000 if codec == JPEG_2000 else _inspect_jpeg)(memoryview(frame))
    except (struct.error, IndexError) as error:
        raise ImageError("truncated or damaged stream: a marker segment is incomplete") from error


def jpeg_shape(frame: memoryview) -> tuple[int, int]:
    """The rows and columns that a whole JPEG or JPEG-LS frame states."""
    stream = _up_to_end_marker(frame, "JPEG")
    headers = [span for marker, span in _segments(stream, _SOS) if marker in _FRAME_HEADERS]
    if len(headers) != 1:
        raise ImageError(f"damaged JPEG stream: it has {len(headers)} frame headers")
    rows, columns, components = struct.unpack_from(">HHB", stream[headers[0]], 5)
    _check_components(components)
    return rows, columns


def _inspect_jpeg_2000(frame: memoryview) -> Codestream:
    stream, has_palette = _unbox(frame)
    stream = _up_to_end_marker(stream, JPEG_2000)
    segments = dict(_segments(stream, _SOT))
    if stream[:4] != _SOC_SIZ or not {_COD, _SOT} <= segments.keys():
        raise ImageError("damaged JPEG 2000 stream: its main header is incomplete")
    right, bottom, left, top = struct.unpack_from(">4I", stream, 8)
    components, depth, step_x, step_y = struct.unpack_from(">H3B", stream, 40)
    _check_components(components)
    check_size(bottom - top, right - left, "the JPEG 2000 stream is")
    position, tiles = segments[_SOT].start, set()
    while position < len(stream) - len(END):
        marker, tile, length = struct.unpack_from(">H2xHI", stream, position)
        tiles.add(tile)
        if marker != 0xFF00 | _SOT or position + length > len(stream) - len(END):
            raise ImageError("truncated or damaged JPEG 2000 stream: a tile is incomplete")
        position += length or len(stream)  # 0 means "up to the end marker"
    width, height, x, y = struct.unpack_from(">4I", stream, 24)
    across, down = math.ceil((right - x) / (width or 1)), math.ceil((bottom - y) / (height or 1))
    if len(tiles) != across * down:
        raise ImageError("truncated or damaged JPEG 2000 stream: a tile is missing")
    reversible = stream[segments[_COD]][13] == 1 and _COC not in segments
    return Codestream(
        codec=JPEG_2000,
        shape=(bottom - top, right - left),
        precision=(depth & 0x7F) + 1,
        plain=reversible and depth < 16 and step_x == step_y == 1 and not has_palette,
        head=bytes(stream[:42]) + b"\x0f",
        body=stream[43:],
    )


def _inspect_jpeg(frame: memoryview) -> Codestream | None:
    stream = _up_to_end_marker(frame, "JPEG")
    found = list(_segments(stream, _SOS))
    segments = dict(found)
    if stream[:2] != b"\xff\xd8" or _SOS not in segments:
        raise ImageError("damaged JPEG stream: its header is incomplete")
    if _SOF3 not in segments:
        return None
    frame_header, scan = bytearray(stream[segments[_SOF3]]), stream[segments[_SOS]]
    precision, rows, columns, components = struct.unpack_from(">BHHB", frame_header, 4)
    _check_components(components)
    predictor, point_transform = scan[-3], scan[-1] & 0xF
    frame_header[4] = 16
    # Old nvJPEG needs the frame header before the Huffman tables.
    tables = [stream[span] for marker, span in found if marker in (_DHT, _DRI)]
    restart = struct.unpack_from(">H", stream[segments[_DRI]], 4)[0] if _DRI in segments else 0
    interval, within_row = divmod(restart, max(1, columns))
    plain = predictor == 1 and point_transform == 0 and 2 <= precision <= 16 and not within_row
    lengths = code_lengths((stream[span] for kind, span in found if kind == _DHT), scan[-4] >> 4)
    data = stream[segments[_SOS].stop : -len(END)]
    return Codestream(
        codec=JPEG_LOSSLESS,
        shape=(rows, columns),
        precision=precision,
        plain=plain,
        head=b"".join((stream[:2], frame_header, *tables)),
        body=stream[segments[_SOS].start :],
        scan=Scan.of(lengths, interval or rows, precision, data) if plain else None,
    )


def _check_components(components: int) -> None:
    if components != 1:
        raise ImageError(f"not a grayscale image: its stream has {components} components")


def _up_to_end_marker(stream: memoryview, codec: str) -> memoryview:
    """The stream without the few bytes of padding that may follow its end marker."""
    tail = bytes(stream[-32:])
    if END not in tail:
        raise ImageError(f"truncated {codec} stream: it has no end marker")
    return stream[: len(stream) - len(tail) + tail.rindex(END) + len(END)]


def _segments(stream: memoryview, last: int) -> Iterator[tuple[int, slice]]:
    """Each marker after the opening one, with the span of its segment, up to `last`."""
    position = 2
    while position + 4 <= len(stream) and stream[position] == 0xFF:
        marker, length = struct.unpack_from(">BH", stream, position + 1)
        if marker == 0xFF:  # a fill byte
            position += 1
            continue
        yield marker, slice(position, position + 2 + length)
        if marker == last:
            return
        position += 2 + length


def _unbox(frame: memoryview) -> tuple[memoryview, bool]:
    """The codestream, out of its JP2 box if it has one, and whether the box adds a palette."""
    if frame[:4] == _SOC_SIZ:
        return frame, False
    position = 0
    while position + 16 <= len(frame):
        length, kind, long_length = struct.unpack_from(">I4sQ", frame, position)
        start, length = (position + 16, long_length) if length == 1 else (position + 8, length)
        if kind == b"jp2c":
            stream = frame[start : position + length if length else None]
            return stream, b"pclr" in bytes(frame[:start])
        if length < 8:
            break
        position += length
    raise ImageError("damaged JPEG 2000 frame: it holds no codestream")
