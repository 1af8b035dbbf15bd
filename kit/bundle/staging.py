"""Building beside the output folder and swapping, so that it never holds half a bundle."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from kit.bundle.installer import MANIFEST
from kit.bundle.manifest import read_manifest
from kit.bundle.submission import GENERATED
from kit.system.errors import InputError
from kit.system.files import make_output_folder


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """An empty folder, which takes the place of `out` if the block ends well."""
    out = out.resolve()
    if os.path.ismount(out) or Path.cwd().is_relative_to(out):
        raise InputError(f"--out {out} cannot be replaced as a whole; give a folder inside it")
    new, old, lock = (out.with_name(f".{out.name}.{part}") for part in ("new", "old", "lock"))
    make_output_folder(out.parent)
    try:
        turn = FileLock(lock).acquire(blocking=False)
    except Timeout:
        raise InputError(f"another build is writing {out}") from None
    with turn:
        _tidy(out, new, old)  # After a build that was killed.
        _users_files(out)
        new.mkdir()
        try:
            yield new
            for path in _users_files(out):
                shutil.copy2(path, new)
            if out.exists():
                out.rename(old)
            new.rename(out)
        finally:
            _tidy(out, new, old)


def _tidy(out: Path, new: Path, old: Path) -> None:
    if old.exists() and not out.exists():  # It stopped between the two renames.
        old.rename(out)
    for leftover in (new, old):
        shutil.rmtree(leftover, ignore_errors=True)


def _users_files(out: Path) -> list[Path]:
    """A README and hidden files carry over. Anything else that a swap would lose is refused."""
    if out.exists() and not out.is_dir():
        raise InputError(f"--out {out} is a file")
    ours = set[str]()
    if (out / MANIFEST).exists():
        try:
            ours = {*GENERATED, *(file["stored"] for file in read_manifest(out).files.values())}
        except InputError as error:
            raise InputError(f"{error}. Delete {out}, or give another --out") from None
    kept = []
    for path in (path for path in out.rglob("*") if not path.is_dir() or path.is_symlink()):
        name = path.relative_to(out).as_posix()
        if path.parent == out and (name == "README.md" or name.startswith(".")):
            kept.append(path)
        elif name not in ours and not {".ipynb_checkpoints", ".DS_Store"} & {*name.split("/")}:
            raise InputError(f"{path} is not part of a bundle; move it, or give another --out")
    return kept
