"""What Kaggle's image already has, as a `pip freeze` describes it."""

import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from kit.bundle.installer import PROTECTED
from kit.system.errors import InputError

Pins = dict[str, str]
"""Versions, by the package's normalised name."""

DESCRIPTIONS = {path.stem: path for path in sorted(Path(__file__).with_name("images").iterdir())}
OPENCV = "opencv-python-headless"
_PIN = re.compile(r"(?P<name>[A-Za-z0-9][\w.-]*)(\s*={1,3}\s*|[\s,;|]+)(?P<version>\d[\w.+!-]*)")
_ADDRESS = re.compile(r"(?P<name>[\w.-]+)\s*@\s*\S+?(/\w+-(?P<version>[^/-]+)-[^/]+\.whl\S*)?$")
_RANGE = re.compile(r"[\w.-]+\s*[<>~!=]")
_NO_PACKAGE = re.compile(r"$|[#\[-]|(warning|note|deprecation):|\w+\W+version\b", re.IGNORECASE)


def description_for(python: str) -> Path:
    """The kit's own, or for another Python the nearest that it has."""
    distance = {name: abs(Version(name).minor - Version(python).minor) for name in DESCRIPTIONS}
    return DESCRIPTIONS[min(distance, key=distance.__getitem__)]


def read_image(path: Path) -> Pins:
    """`pip list` serves too. A package whose version the file does not give counts as absent."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8 ({error})") from error
    pins: Pins = {}
    for number, raw in enumerate(lines, 1):
        line = unquote(raw).replace('"', "").strip(" \t\xa0,;|")
        if found := _PIN.match(line) or _ADDRESS.match(line):
            name, version = _name(found["name"]), _version(found["version"])
            if version and pins.setdefault(name, version) != version and name != OPENCV:
                raise InputError(f"{path}, line {number}: {name} is {pins[name]} and {version}")
            if not version and name in PROTECTED:
                raise InputError(f"{path}, line {number}: write {name}==<its version>")
        elif not _NO_PACKAGE.match(line) and (pins or _RANGE.match(line)):  # Else it is a title.
            raise InputError(f"{path}, line {number}: expected name==version, got {raw[:100]!r}")
    if not pins:
        raise InputError(f"{path} lists no packages; it must hold the output of pip freeze")
    return pins


def as_requirements(pins: Mapping[str, str]) -> list[str]:
    return [f"{name}=={version}" for name, version in pins.items()]


def _name(text: str) -> str:
    """OpenCV's four distributions are one package, cv2."""
    name = canonicalize_name(text)
    return OPENCV if re.fullmatch(r"opencv(-contrib)?-python(-headless)?", name) else name


def _version(text: str | None) -> str:
    """Without a local part such as +cu128."""
    try:
        return Version(text or "").public
    except InvalidVersion:
        return ""
