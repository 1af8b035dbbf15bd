"""Finding the images of a file, a folder or a pattern, and the mask of each."""

import glob
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from kit.child import Say
from kit.errors import InputError
from kit.train.samples import some
from kit.train.segment.config import Data

KINDS = {
    "tiff": (".tif", ".tiff"),
    "picture": (".png", ".jpg", ".jpeg"),
    "numpy": (".npy",),
    "nifti": (".nii", ".nii.gz"),
    "hdf5": (".h5", ".hdf5"),
    "tfrecord": (".tfrecord", ".tfrecords"),
    "dicom": (".dcm", ".dicom"),
}
_KIND_OF = {suffix: kind for kind, suffixes in KINDS.items() for suffix in suffixes}


@dataclass(frozen=True)
class Source:
    name: str
    """Its path below the folder, with no suffix; or what the pattern's stars matched."""
    image: Path
    mask: Path | None = None


def suffix_of(path: Path) -> str:
    """Empty for a file of another kind."""
    return next(filter(path.name.lower().endswith, _KIND_OF), "")


def kind_of(path: Path) -> str:
    return _KIND_OF[suffix_of(path)]


def find(place: str, apart_from: frozenset[Path] = frozenset()) -> list[Source]:
    """Sorted by name. Hidden files are left out, as are files and folders in `apart_from`."""
    root = Path(place)
    if root.is_file():
        found = [(root, _bare(root, root.parent))]
    elif root.is_dir():
        paths = (Path(at, n) for at, _, names in os.walk(root, followlinks=True) for n in names)
        found = [(path, _bare(path, root)) for path in paths]
    elif "*" in place:
        found = _matches(str(root))
    else:
        raise InputError(f"{place} does not exist")
    sources: dict[str, Source] = {}
    for path, name in sorted(found):
        hidden = any(part.startswith(".") for part in Path(name).parts)
        if suffix_of(path) and not hidden and apart_from.isdisjoint((path, *path.parents)):
            if twin := sources.get(name.casefold()):
                raise InputError(f"{twin.image} and {path} have the same name; rename one")
            sources[name.casefold()] = Source(name, path)
    if not sources:
        raise InputError(f"found no file of {place} that ends in {', '.join(_KIND_OF)}")
    return [sources[name] for name in sorted(sources)]


def _bare(path: Path, root: Path) -> str:
    name = path.relative_to(root).as_posix()
    return name[: len(name) - len(suffix_of(path))]


def _matches(pattern: str) -> list[tuple[Path, str]]:
    pieces, found = re.split(r"\*+", pattern), []
    for text in glob.glob("*".join(map(glob.escape, pieces))):  # noqa: PTH207
        if stars := re.fullmatch("([^/]*)".join(map(re.escape, pieces)), text):
            name = "/".join(filter(None, stars.groups())) or Path(text).name
            # A last star takes the suffix, which an image and its mask need not share.
            found.append((Path(text), _bare(Path(name), Path())))
    return found


def pairs(images: str, masks: str, data: Data, say: Say) -> list[Source]:
    """By name, whatever its letter case. With no `masks`, each file holds its own."""
    if not masks:
        return [_holding_both(source, data) for source in find(images)]
    labelled, every = find(masks), find(images)
    paths = frozenset(source.image for source in labelled)
    if paths.issuperset(source.image for source in every):
        if paths == {source.image for source in every}:
            return [_holding_both(source, data) for source in every]
        labelled = find(masks, frozenset(source.image for source in every))
    else:
        every = find(images, paths)
    if Path(images).is_file() and Path(masks).is_file():
        return [replace(every[0], mask=Path(masks))]
    by_name = {source.name.casefold(): source.image for source in labelled}
    found = [replace(source, mask=by_name.pop(source.name.casefold(), None)) for source in every]
    if by_name:
        raise InputError(
            f"{len(by_name):,} mask(s) have no image of their name in {images}: "
            f"{some([*map(str, by_name.values())])}. A pattern such as masks/*_mask.png pairs "
            "by what the star matches"
        )
    lone = [str(source.image) for source in found if not source.mask]
    if lone and data.unmasked == "error":
        raise InputError(
            f"{len(lone):,} image(s) have no mask in {masks}: {some(lone)}. "
            + 'Set data.unmasked to "skip", or to "empty" if they are all background'
            * bool(data.classes)
        )
    if lone:
        fate = "are left out" if data.unmasked == "skip" else "count as all background"
        say(f"Note: {len(lone):,} image(s) have no mask, and {fate}.")
    return [source for source in found if source.mask or data.unmasked == "empty"]


def _holding_both(source: Source, data: Data) -> Source:
    kind = kind_of(source.image)
    if kind != "tfrecord" and not (kind == "hdf5" and data.image_key != data.mask_key):
        raise InputError(
            f"{source.image} has no mask; name the masks apart from the images"
            + ", or the datasets with data.image_key and data.mask_key" * (kind == "hdf5")
        )
    return replace(source, mask=source.image)
