"""Reading a DICOM file and checking it before any decoder sees it."""

import io
import os
import struct
from dataclasses import dataclass
from pathlib import Path

import pydicom
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.encaps import parse_basic_offsets, parse_fragments
from pydicom.errors import InvalidDicomError

from kit.decode.codestream import JPEG_2000, JPEG_LOSSLESS, Codestream, inspect
from kit.decode.header import Header, read_header, tag_name
from kit.errors import ImageError, describe

MAX_FILE_BYTES = 2**30
_PARSED_LATER = 4096  # bytes; a longer value is not copied out of the file until it is used


@dataclass(frozen=True, kw_only=True)
class Dicom:
    path: Path
    content: bytes
    dataset: pydicom.Dataset
    header: Header
    stream: Codestream | None
    """Present for JPEG 2000 and JPEG Lossless."""

    @property
    def plain(self) -> bool:
        """Whether every decoder can be trusted with it, and not pydicom alone."""
        if self.stream is None or not self.stream.plain or self.header.signed:
            return False
        return self.dataset.get("BitsAllocated") == (8 if self.stream.precision <= 8 else 16)


def read_dicom(path: str | os.PathLike[str]) -> Dicom:
    """Parse a file without decoding it. Whatever is wrong with it is an ImageError."""
    path = Path(path)
    try:
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise ImageError(f"the file has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}")
        if size == 0:
            raise ImageError("the file is empty")
        content = path.read_bytes()
        dataset = pydicom.dcmread(io.BytesIO(content), defer_size=_PARSED_LATER)
        if not any(f"{kind}PixelData" in dataset for kind in ("", "Float", "DoubleFloat")):
            raise ImageError(f"truncated, or not an image: no complete {tag_name('PixelData')}")
        header = read_header(dataset)
        stream = _stream(content, dataset, header)
        return Dicom(path=path, content=content, dataset=dataset, header=header, stream=stream)
    except ImageError:
        raise
    except FileNotFoundError as error:
        raise ImageError(f"missing file: {path} does not exist") from error
    except InvalidDicomError as error:
        raise ImageError("not a DICOM file: it has no DICM marker") from error
    except Exception as error:  # On damaged input, pydicom raises whatever it runs into.
        if isinstance(error, OSError) and error.strerror:
            raise ImageError(f"cannot read the file: {error.strerror}") from error
        raise ImageError(f"truncated or damaged DICOM file ({describe(error)})") from error


def _stream(content: bytes, dataset: pydicom.Dataset, header: Header) -> Codestream | None:
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax in (uid.JPEG2000Lossless, uid.JPEG2000):
        codec = JPEG_2000
    elif syntax in uid.JPEGTransferSyntaxes:
        codec = JPEG_LOSSLESS
    else:
        return None
    stream = inspect(codec, _only_frame(content, dataset))
    if stream and stream.shape != (header.rows, header.columns):
        raise ImageError(
            f"the {stream.codec} stream is {stream.shape[0]}x{stream.shape[1]}, "
            f"but the header says {header.rows}x{header.columns}"
        )
    return stream


def _only_frame(content: bytes, dataset: pydicom.Dataset) -> memoryview:
    """A view of the file where it can be: a copy holds the GIL, and so stalls the GPU's threads."""
    element = dataset.get_item("PixelData", keep_deferred=True)
    if not isinstance(element, RawDataElement):
        raise ImageError(f"a compressed file must have its stream in {tag_name('PixelData')}")
    buffer = io.BytesIO(content[: element.value_tell + element.length])
    buffer.seek(element.value_tell)
    parse_basic_offsets(buffer)
    fragments = []
    for item in parse_fragments(buffer)[1]:
        (length,) = struct.unpack_from("<I", content, item + 4)
        fragments.append(memoryview(content)[item + 8 : item + 8 + length])
    return fragments[0] if len(fragments) == 1 else memoryview(b"".join(fragments))
