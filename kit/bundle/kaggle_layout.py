"""A folder that looks like /kaggle after the bundle has been uploaded and attached."""

import re
import shutil
import stat
from collections.abc import Sequence
from pathlib import Path

from kit.bundle.manifest import ARCHIVE
from kit.bundle.submission import DATASET_METADATA, KERNEL_METADATA
from kit.cases.case import Case
from kit.system.errors import RunError

MAX_TOP_LEVEL = 50
_WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def upload(folder: Path, mount: Path) -> None:
    """Copy as `kaggle datasets create --dir-mode zip` and the server between them do."""
    entries = [p for p in folder.iterdir() if p.name not in (DATASET_METADATA, KERNEL_METADATA)]
    if len(entries) > MAX_TOP_LEVEL:
        raise RunError(f"{folder} has {len(entries)} top-level files; Kaggle takes {MAX_TOP_LEVEL}")
    files = [path for entry in entries for path in [entry, *entry.rglob("*")] if path.is_file()]
    for path in files:
        target = mount / re.sub(r"[^A-Za-z0-9._/ -]", "", path.relative_to(folder).as_posix())
        target.parent.mkdir(parents=True, exist_ok=True)
        if ARCHIVE.search(path.name):
            shutil.unpack_archive(path, target.with_suffix(""))
        else:
            shutil.copyfile(path, target)


def copy_competition(data: Path, cases: Sequence[Case], mount: Path) -> None:
    mount.mkdir(parents=True)
    shutil.copyfile(data / "test.csv", mount / "test.csv")
    for case in (case for case in cases if Path(case.path).is_file()):
        target = mount / Path(case.path).relative_to(data.absolute())
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(case.path, target)


def make_read_only(folder: Path) -> None:
    for path in [folder, *folder.rglob("*")]:
        path.chmod(path.stat().st_mode & ~_WRITABLE)


def snapshot(folder: Path) -> dict[Path, int]:
    """Modes do not stop root, so a rehearsal also compares this before and after."""
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
