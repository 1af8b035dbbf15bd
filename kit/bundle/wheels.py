"""Getting a real wheel for every package, through a cache that outlives the bundle."""

import hashlib
import logging
import math
import shutil
import tarfile
import tempfile
import tomllib
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pooch

from kit.bundle.image import Pins
from kit.bundle.resolve import Release, locate, resolve
from kit.bundle.uv import Uv, without_passwords
from kit.system.cache import cache_path
from kit.system.errors import RunError, describe
from kit.system.log import Progress

_log = logging.getLogger(__name__)

_MEGABYTE = 10**6


def cache_folder() -> Path:
    return cache_path("wheels")


def gather(
    uv: Uv, requirements: Sequence[str], image: Pins, python: str
) -> tuple[list[Path], Pins]:
    """The wheels, and the packages of the image that they rely on."""
    binary: list[str] = []
    while True:
        _log.info(f"Resolving for Python {python} on Linux x86-64, CUDA 12")
        pins, relies_on = resolve(uv, requirements, image, python, binary)
        releases, wheels = locate(uv, pins, python), []
        # Sources first: one that is refused should not wait for gigabytes of other downloads.
        for release in sorted(releases, key=lambda release: release.file_name.endswith(".whl")):
            if not (wheel := _wheel_of(uv, release, python)):
                _log.info(f"  {release.name} {release.version} has no wheel; trying other versions")
                binary.append(release.name)
                break
            wheels.append(wheel)
        else:
            return wheels, relies_on


def build_wheel(uv: Uv, source: Path, folder: Path) -> Path:
    uv.run("build", "--wheel", "--no-python-downloads", "--out-dir", folder, source)
    (wheel,) = folder.glob("*.whl")
    return wheel


def _wheel_of(uv: Uv, release: Release, python: str) -> Path | None:
    path = _download(uv, release)
    if path.suffix == ".whl":
        return path
    if index := _stub_index(path):
        return _download(uv, _behind_stub(release, index, python))
    if not (built := next(path.parent.glob("*-none-any.whl"), None)):
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            try:
                wheel = build_wheel(uv, path, Path(scratch))
            except RunError as error:
                _log.info(
                    f"  cannot build {release.file_name}: {str(error).splitlines()[-1].strip()}"
                )
                return None
            if wheel.name.endswith("-none-any.whl"):  # Anything else fits this machine alone.
                built = wheel.replace(path.with_name(wheel.name))
    return built


def _stub_index(source: Path) -> str:
    """The index from which this source would download the real wheel, if it is NVIDIA's stub."""
    if not tarfile.is_tarfile(source):
        return ""
    with tarfile.open(source) as archive:
        for entry in archive:
            if entry.name.split("/")[1:] != ["pyproject.toml"]:
                continue
            if file := archive.extractfile(entry):
                project = tomllib.loads(file.read().decode())
                return str(project.get("tool", {}).get("wheel_stub", {}).get("index_url", ""))
    return ""


def _behind_stub(stub: Release, index: str, python: str) -> Release:
    try:
        return locate(Uv(index), {stub.name: stub.version}, python, "--only-binary=:all:")[0]
    except RunError as error:
        raise RunError(
            f"{stub.name} {stub.version} is a stub, which would download its real wheel when it is "
            f"installed, and {index} did not give that wheel. Build where that index can be "
            "reached, give --extra-index-url with a mirror of it, or choose --runtime "
            f"tensorrt-rtx or torch, with --decoder cupy if the stub is DALI's.\n{error}"
        ) from error


def _download(uv: Uv, release: Release) -> Path:
    """A cached file is used again if it still has the index's hash. With no hash, it never is."""
    name, fetched = release.file_name, False
    folder = cache_folder() / (release.sha256 or hashlib.sha256(release.url.encode()).hexdigest())
    if not release.sha256:
        shutil.rmtree(folder, ignore_errors=True)

    def fetch(url: str, output: str, owner: Any) -> None:
        nonlocal fetched
        fetched = True
        if url.startswith("file:"):
            shutil.copyfile(url2pathname(urlsplit(url).path), output)
            return
        options = {"chunk_size": _MEGABYTE, "timeout": 180, "auth": uv.login_for(url)}
        with closing(_DownloadProgress()) as progress:
            pooch.HTTPDownloader(progressbar=progress, **options)(url, output, owner)

    known = {name: f"sha256:{release.sha256}" if release.sha256 else None}
    cache = pooch.create(folder, "", registry=known, urls={name: release.url}, retry_if_failed=2)
    pooch.get_logger().setLevel("ERROR")
    try:
        path = Path(cache.fetch(name, downloader=fetch))
    except (OSError, ValueError) as error:
        raise RunError(without_passwords(f"cannot download {name}: {describe(error)}")) from error
    megabytes = path.stat().st_size / _MEGABYTE
    _log.info(f"  {name}: {megabytes:.1f} MB, {'downloaded' if fetched else 'cached'}")
    return path


class _DownloadProgress:
    """`Progress` in the form that pooch takes. It sets `total`, then calls for each megabyte."""

    def __init__(self) -> None:
        self.total = 0
        self._stack = ExitStack()
        self._progress: Progress | None = None

    def update(self, _bytes: int) -> None:
        if self.total <= _MEGABYTE:
            return
        if self._progress is None:
            megabytes = math.ceil(self.total / _MEGABYTE)
            self._progress = self._stack.enter_context(Progress(megabytes, "megabyte"))
        self._progress.advance()

    def reset(self) -> None:
        """pooch ends by counting the whole file again, which this ignores."""
        self.total = 0

    def close(self) -> None:
        self._stack.close()
