"""Writing a file so that a reader sees the old one or the whole new one."""

import uuid
from pathlib import Path

from kit.errors import InputError

STATE_FOLDER = ".kit-journal"
"""In an output folder, it holds the lock and the journals."""


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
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
