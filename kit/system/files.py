"""Writing files so that a reader sees the old ones or the whole new ones, and no input is lost."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from kit.system.errors import InputError, RunError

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


def write_together(files: Mapping[Path, bytes | Path]) -> None:
    """Replace all of these files or none, so that old and new never stand side by side.

    Each gets its bytes, or is a copy of another file. All are written under hidden names first.
    The old ones then step aside before any new one takes its place, so even a kill leaves files
    of one run only.
    """
    new = {path: path.with_name(f".{uuid.uuid4().hex}.partial") for path in files}
    old = {path: path.with_name(f".{uuid.uuid4().hex}.partial") for path in files if path.is_file()}
    renamed: list[tuple[Path, Path]] = []
    try:
        for path, content in files.items():
            if isinstance(content, Path):
                shutil.copyfile(content, new[path])
            else:
                new[path].write_bytes(content)
        for path in old:
            renamed.append((path, path.replace(old[path])))
        for path in new:
            renamed.append((new[path], new[path].replace(path)))
    except BaseException as error:
        for source, target in reversed(renamed):
            target.replace(source)
        _remove(new.values())
        if isinstance(error, OSError):
            raise RunError(f"cannot write {path}: {error.strerror}") from error
        raise
    _remove(old.values())


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()


def refuse_overwriting(inputs: Iterable[str | Path], outputs: Iterable[Path]) -> None:
    """Raise InputError if an output is one of the inputs, under whatever name or link."""
    existing = {identity: path for path in outputs if (identity := _identity(path))}
    if not existing:
        return
    for source in inputs:
        if output := existing.get(_identity(source) or ()):
            alias = "" if Path(source).absolute() == output.absolute() else f" ({source})"
            raise InputError(
                f"writing {output} would replace an input{alias}; choose another place for the "
                "output"
            )


def _identity(path: str | Path) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)  # noqa: PTH116  Tables give tens of thousands of paths, as text.
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def make_output_folder(folder: Path) -> None:
    """Create the folder and prove that it takes a file, so that no run fails at its last step."""
    probe = folder / f".{uuid.uuid4().hex}.partial"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        probe.touch()
        probe.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to the output folder {folder}: {error.strerror}") from error
