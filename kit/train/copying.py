"""Putting copies of large files into a folder, all of them or none."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from kit.system.files import write_together


def copy_together(files: Mapping[Path, Path | bytes]) -> None:
    """Each gets those bytes, or the content of that other file, which is read in its turn."""
    write_together(_Contents(files))


class _Contents(Mapping[Path, bytes]):
    def __init__(self, files: Mapping[Path, Path | bytes]) -> None:
        self._files = files

    def __getitem__(self, path: Path) -> bytes:
        source = self._files[path]
        return source.read_bytes() if isinstance(source, Path) else source

    def __iter__(self) -> Iterator[Path]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)
