"""Writing a file so that a reader sees the old one or the whole new one."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kit.errors import InputError

STATE_FOLDER = ".kit-journal"
"""In an output folder, it holds the lock and the journals."""


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path, ".partial") as partial:
        partial.write_bytes(content)


@contextmanager
def replacing(path: Path, suffix: str = "") -> Iterator[Path]:
    """A hidden file to write, which then becomes `path`. By default it has the same suffixes."""
    partial = path.with_name(f".{uuid.uuid4().hex}{suffix or ''.join(path.suffixes[-2:])}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def make_output_folder(folder: Path) -> None:
    """Create the folder and prove that it takes a file, so that no run fails at its last step."""
    probe = folder / f".{uuid.uuid4().hex}.partial"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        probe.touch()
        probe.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to the output folder {folder}: {error.strerror}") from error
