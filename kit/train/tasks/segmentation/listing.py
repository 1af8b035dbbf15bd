"""Finding the images of a file, a folder or a pattern, and the mask of each."""

import glob
import logging
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from kit.cases.listing import walk
from kit.cases.samples import some
from kit.system.errors import InputError
from kit.train.record import PREDICTIONS
from kit.train.tasks.segmentation.config import VOLUMES, SegmentationConfig, VolumeData

_log = logging.getLogger(__name__)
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
class SourceFiles:
    name: str
    """Its path with no suffix, below the folder or the pattern's last folder with no star."""
    match: str
    """What pairs it: its name, or what the pattern's stars matched, in lower case."""
    image: Path
    mask: Path | None = None


def suffix_of(path: Path) -> str:
    """Empty for a file of another kind."""
    return next(filter(path.name.lower().endswith, _KIND_OF), "")


def kind_of(path: Path) -> str:
    return _KIND_OF[suffix_of(path)]


def absolute(place: str | Path) -> Path:
    return Path(os.path.abspath(Path(place).expanduser()))  # noqa: PTH100


def find(place: str, apart_from: Iterable[Path] = ()) -> list[SourceFiles]:
    """Sorted by name. Hidden files are left out, as are files and folders in `apart_from`."""
    root, skipped = absolute(place), {*map(absolute, apart_from)}
    if root.is_file():
        found = [_source(root, root.parent)]
    elif root.is_dir():
        files = walk([root], None)
        if locked := next((file.path for file in files if file.named), None):
            raise InputError(f"cannot list the folder {locked}")
        found = [_source(file.path, root) for file in files]
    elif "*" in place:
        found = _matches(str(root))
    else:
        raise InputError(f"{place} does not exist")
    sources: dict[str, SourceFiles] = {}
    for source in found:
        path, hidden = source.image, any(part.startswith(".") for part in Path(source.name).parts)
        if suffix_of(path) and not hidden and skipped.isdisjoint((path, *path.parents)):
            if twin := sources.get(source.match):
                raise InputError(f"{twin.image} and {path} have the same name; rename one")
            sources[source.match] = source
    if not sources:
        raise InputError(f"found no file of {place} that ends in {', '.join(_KIND_OF)}")
    return sorted(sources.values(), key=lambda source: source.name.casefold())


def _source(path: Path, root: Path, match: str = "") -> SourceFiles:
    name = _bare(path.relative_to(root))
    return SourceFiles(name, (match or name).casefold(), path)


def _bare(path: Path) -> str:
    name = path.as_posix()
    return name[: len(name) - len(suffix_of(path))]


def _matches(pattern: str) -> list[SourceFiles]:
    pieces, found = re.split(r"\*+", pattern), []
    for text in glob.glob("*".join(map(glob.escape, pieces))):  # noqa: PTH207
        if stars := re.fullmatch("([^/]*)".join(map(re.escape, pieces)), text):
            name = "/".join(filter(None, stars.groups())) or Path(text).name
            # A last star takes the suffix, which an image and its mask need not share.
            found.append(_source(Path(text), Path(f"{pieces[0]}*").parent, _bare(Path(name))))
    return found


def _apart(images: str, masks: str, config: SegmentationConfig) -> list[list[SourceFiles]]:
    """Where one listing takes in the other, as *.png does *_mask.png, it loses those files."""
    own = [config.folder / VOLUMES, config.folder / PREDICTIONS]
    every = find(images, own)
    listings = [every, find(masks, own) if masks else every]
    paths = [{source.image for source in listing} for listing in listings]
    return [
        [source for source in listing if not (other < ours and source.image in other)]
        for listing, ours, other in zip(listings, paths, paths[::-1], strict=True)
    ]


def pairs(images: str, masks: str, config: SegmentationConfig) -> list[SourceFiles]:
    """By name, whatever its letter case. With no `masks`, each file holds its own."""
    data, (every, labelled) = config.data, _apart(images, masks, config)
    if every == labelled:
        return [_holding_both(source, data) for source in every]
    if absolute(images).is_file() and absolute(masks).is_file():
        return [replace(every[0], mask=labelled[0].image)]
    by_name = {source.match: source.image for source in labelled}
    found = [replace(source, mask=by_name.pop(source.match, None)) for source in every]
    if by_name:
        raise InputError(
            f"{len(by_name):,} mask(s) have no image of their name in {images}: "
            f"{some([*map(str, by_name.values())])}. A pattern such as masks/*_mask.png pairs "
            "by what the star matches"
        )
    lone = [str(source.image) for source in found if not source.mask]
    if lone and data.unmasked == "error":
        text = f"{len(lone):,} image(s) have no mask in {masks}: {some(lone)}."
        if data.classes:
            text += ' Set data.unmasked to "skip", or to "empty" if they are all background'
        raise InputError(text)
    if lone:
        fate = "are left out" if data.unmasked == "skip" else "count as all background"
        _log.warning(f"Note: {len(lone):,} image(s) have no mask, and {fate}.")
    return [source for source in found if source.mask or data.unmasked == "empty"]


def _holding_both(source: SourceFiles, data: VolumeData) -> SourceFiles:
    kind = kind_of(source.image)
    if kind != "tfrecord" and not (kind == "hdf5" and data.image_key != data.mask_key):
        text = f"{source.image} has no mask; name the masks apart from the images"
        if kind == "hdf5":
            text += ", or the datasets with data.image_key and data.mask_key"
        raise InputError(text)
    return replace(source, mask=source.image)
