"""Opening an image file within the limits, and parsing DICOM however it was saved."""

import stat
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pydicom
from pydicom import uid
from pydicom.filereader import read_dataset, read_preamble

from kit.system.errors import ImageError, describe

MAX_FILE_BYTES = 2**30
HEAD_BYTES = 4096
_PARSED_LATER = 4096  # bytes; a longer value is not copied out of the file until it is used
_DEFLATED = uid.DeflatedExplicitVRLittleEndian
_NATIVE = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Whatever goes wrong in reading this file becomes an ImageError."""
    try:
        yield
    except ImageError:
        raise
    except FileNotFoundError as error:
        raise ImageError(f"missing file: {path} does not exist") from error
    except Exception as error:  # On damaged input, pydicom raises whatever it runs into.
        if isinstance(error, OSError) and error.strerror:
            raise ImageError(f"cannot read the file: {error.strerror}") from error
        raise ImageError(f"truncated or damaged file ({describe(error)})") from error


def size_of(path: Path) -> int:
    """Of a regular file. Reading a pipe or a device might never end."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ImageError(f"not a regular file: {path} is a folder, a pipe or a device")
    return status.st_size


def version_of(path: Path) -> tuple[int, int, int]:
    """What differs once the file has changed. Journals hold a hash of it."""
    status = path.stat()
    # Copying tools restore the modification time. None can restore the change time.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read_content(path: Path) -> bytes:
    if (size := size_of(path)) > MAX_FILE_BYTES:
        raise ImageError(f"the file has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}")
    if size == 0:
        raise ImageError("the file is empty")
    return path.read_bytes()


def is_dicom(head: bytes) -> bool:
    """By the DICM marker or, with no preamble, by a first element that a data set could have."""
    if head[128:132] == b"DICM":
        return True
    if len(head) <= 132:
        return False
    for order in "<>":
        group, element, length = struct.unpack_from(f"{order}HHI", head)
        explicit = head[4:6] in (b"UL", b"OB", b"UI", b"CS", b"DA", b"TM", b"SQ", b"LO", b"SH")
        if group in (0x0002, 0x0008) and element <= 0x0020 and (explicit or length <= 256):
            return True
    return False


def parse_dicom(file: BinaryIO, **options: Any) -> pydicom.FileDataset:
    """`options` are those of `pydicom.dcmread`. The result always names its transfer syntax."""
    head = file.read(HEAD_BYTES)
    if not is_dicom(head):
        raise ImageError("not a DICOM or PNG file")
    if _DEFLATED.encode() in head:
        _check_inflated_size(file)
    file.seek(0)
    dataset = pydicom.dcmread(file, force=True, defer_size=_PARSED_LATER, **options)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit, little_endian = map(bool, dataset.original_encoding)
        dataset.file_meta.TransferSyntaxUID = _NATIVE[implicit, little_endian]
    return dataset


def _check_inflated_size(file: BinaryIO) -> None:
    """pydicom inflates the whole data set at once, however large it turns out."""
    file.seek(0)
    read_preamble(file, force=True)
    meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if meta.get("TransferSyntaxUID") != _DEFLATED:
        return
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while not inflater.eof and (piece := file.read(2**14)):  # A piece inflates to 17 MB at most.
        size += len(inflater.decompress(piece))
        if size > MAX_FILE_BYTES:
            raise ImageError(f"the file inflates beyond the limit of {MAX_FILE_BYTES:,} bytes")
