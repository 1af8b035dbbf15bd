"""Reading a DICOM file and checking it before any decoder sees it."""

import io
import os
from dataclasses import dataclass
from pathlib import Path

import pydicom
from pydicom import uid
from pydicom.encaps import generate_fragments, parse_basic_offsets
from pydicom.errors import InvalidDicomError

from kit.decode.codestream import JPEG_2000, JPEG_LOSSLESS, Codestream, inspect
from kit.decode.header import Header, read_header, tag_name
from kit.errors import ImageError, describe

MAX_FILE_BYTES = 2**30


@dataclass(frozen=True, kw_only=True)
class Dicom:
    path: Path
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
        dataset = pydicom.dcmread(path)
        if not any(f"{kind}PixelData" in dataset for kind in ("", "Float", "DoubleFloat")):
            raise ImageError(f"truncated, or not an image: no complete {tag_name('PixelData')}")
        header = read_header(dataset)
        return Dicom(path=path, dataset=dataset, header=header, stream=_stream(dataset, header))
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


def _stream(dataset: pydicom.Dataset, header: Header) -> Codestream | None:
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax in (uid.JPEG2000Lossless, uid.JPEG2000):
        codec = JPEG_2000
    elif syntax in uid.JPEGTransferSyntaxes:
        codec = JPEG_LOSSLESS
    else:
        return None
    stream = inspect(codec, _only_frame(dataset.PixelData))
    if stream and stream.shape != (header.rows, header.columns):
        raise ImageError(
            f"the {stream.codec} stream is {stream.shape[0]}x{stream.shape[1]}, "
            f"but the header says {header.rows}x{header.columns}"
        )
    return stream


def _only_frame(pixel_data: bytes) -> bytes:
    buffer = io.BytesIO(pixel_data)
    parse_basic_offsets(buffer)
    return b"".join(generate_fragments(buffer))
