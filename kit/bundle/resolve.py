"""Choosing versions and files for Kaggle's platform, given what its image already has."""

import tempfile
import tomllib
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from packaging import tags
from packaging.utils import parse_wheel_filename

from kit.bundle.image import Pins, as_requirements
from kit.bundle.installer import PROTECTED
from kit.bundle.uv import Uv
from kit.system.errors import RunError

GLIBC = 35
"""The minor version in Kaggle's older image. Its wheels serve the newer one too."""
_IN_IMAGE = "+image"


@dataclass(frozen=True)
class Release:
    """One file of a package: its best wheel, or else its source."""

    name: str
    version: str
    url: str
    sha256: str

    @property
    def file_name(self) -> str:
        return PurePosixPath(unquote(urlsplit(self.url).path)).name


def resolve(
    uv: Uv, requirements: Sequence[str], image: Pins, python: str, binary: Iterable[str] = ()
) -> tuple[Pins, Pins]:
    """What must be bundled, and what is taken from the image. `binary` must come as wheels.

    The image's packages enter as empty wheels with a mark in their version. The resolver then
    neither needs them on an index nor follows their dependencies, which the image has too.
    """
    marked = {name: version + _IN_IMAGE for name, version in image.items()}
    fixed = {name: version for name, version in marked.items() if name in PROTECTED}
    with tempfile.TemporaryDirectory(prefix="kit-image-") as scratch:
        for name, version in marked.items():
            _write_empty_wheel(Path(scratch), name, version)
        constraints = Path(scratch, "fixed.txt")
        constraints.write_text("\n".join(as_requirements(fixed)))
        options = [*_target(python), "--find-links", scratch, "--constraints", constraints.as_uri()]
        options += [f"--only-binary={name}" for name in binary]
        try:
            text = uv.compile(requirements, *options, preferred=as_requirements(marked))
        except RunError as error:
            raise RunError(
                f"cannot resolve the packages for Python {python} on Kaggle, where a version with "
                f"{_IN_IMAGE} is the image's and cannot be replaced:\n{error}"
            ) from error
    chosen = dict(line.split("==") for line in text.split())
    return (
        {name: version for name, version in chosen.items() if version != marked.get(name)},
        {name: image[name] for name, version in chosen.items() if version == marked.get(name)},
    )


def locate(uv: Uv, pins: Pins, python: str, *options: str) -> list[Release]:
    wanted = as_requirements(pins)
    lock = uv.compile(wanted, *_target(python), "--no-deps", *options, name="pylock.toml")
    rank = {tag: place for place, tag in enumerate(_supported_tags(python))}

    def place(release: Release) -> int:
        if not release.file_name.endswith(".whl"):
            return len(rank)
        return min(
            rank.get(tag, len(rank) + 1) for tag in parse_wheel_filename(release.file_name)[3]
        )

    releases = []
    for package in tomllib.loads(lock).get("packages", []):
        files = [*package.get("wheels", []), *filter(None, [package.get("sdist")])]
        choices = [
            Release(
                package["name"],
                package["version"],
                file.get("url") or Path(file["path"]).absolute().as_uri(),
                file.get("hashes", {}).get("sha256", ""),
            )
            for file in files
        ]
        releases.append(min(choices, key=place))
    return releases


def _target(python: str) -> list[str]:
    return ["--python-version", python, "--python-platform", f"x86_64-manylinux_2_{GLIBC}"]


def _supported_tags(python: str) -> list[tags.Tag]:
    """Best first."""
    version, cp = tuple(map(int, python.split("."))), "cp" + python.replace(".", "")
    names = [*(f"_2_{minor}" for minor in range(GLIBC, 4, -1)), "2014", "2010", "1"]
    platforms = [*(f"manylinux{name}_x86_64" for name in names), "linux_x86_64"]
    return [
        *tags.cpython_tags(version, [cp], platforms),
        *tags.compatible_tags(version, cp, platforms),
    ]


def _write_empty_wheel(folder: Path, name: str, version: str) -> None:
    stem = f"{name.replace('-', '_')}-{version}"
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        wheel.writestr(f"{stem}.dist-info/METADATA", metadata)
