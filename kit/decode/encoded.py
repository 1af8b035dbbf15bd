"""A file as the GPU decoders take it, and a way to pass one between processes cheaply."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kit.decode.codestream import Bytes
from kit.decode.dicom import Dicom, ImageFile, read_image
from kit.decode.files import explained, version_of
from kit.decode.header import Header
from kit.decode.scan import Scan


@dataclass(frozen=True, kw_only=True)
class Encoded:
    """A plain lossless file, ready for the GPU."""

    path: Path
    header: Header
    kind: str
    data: Bytes
    precision: int
    offset: int
    scan: Scan | None

    @classmethod
    def of(cls, dicom: ImageFile) -> "Encoded":
        assert isinstance(dicom, Dicom) and dicom.stream
        stream, header = dicom.stream, dicom.header
        return cls(
            path=dicom.path,
            header=header,
            kind=f"{stream.precision}-bit {stream.codec} with {header.bits_stored} bits stored",
            data=stream.widened(),
            precision=stream.precision,
            offset=stream.offset,
            scan=stream.scan,
        )


@dataclass(frozen=True)
class Outline:
    """An `Encoded` less the end of its data, which is `length` bytes of the file from `start`.

    Reading those again is quicker than a pipe, and needs no interpreter.
    """

    file: Encoded
    start: int
    length: int
    version: tuple[int, ...]

    @classmethod
    def read(cls, path: Path) -> "Outline | None":
        """None unless the file is plain. Whatever is wrong with it is an ImageError."""
        with explained(path):
            version = version_of(path)
        if not (dicom := read_image(path)).plain:
            return None
        assert isinstance(dicom, Dicom) and dicom.stream
        body = dicom.stream.body
        if body.obj is not dicom.content:  # It was joined from fragments.
            return cls(Encoded.of(dicom), 0, 0, version)
        headed = replace(dicom, stream=replace(dicom.stream, body=body[:0]))
        return cls(Encoded.of(headed), _address(body) - _address(dicom.content), len(body), version)

    def filled(self) -> Encoded | None:
        """None if the file is no longer the one that was outlined."""
        known = len(self.file.data)
        data = np.empty(known + self.length, np.uint8)
        data[:known] = self.file.data
        try:
            with self.file.path.open("rb") as source:
                source.seek(self.start)
                whole = source.readinto(data[known:].data) == self.length
            same = version_of(self.file.path) == self.version
        except OSError:
            return None
        return replace(self.file, data=data) if whole and same else None


def _address(content: bytes | memoryview) -> int:
    return np.frombuffer(content, np.uint8).ctypes.data
