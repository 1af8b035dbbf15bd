"""Images with their masks, read from any format and checked against each other."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from loky import cpu_count

from kit.decode.files import explained, size_of
from kit.decode.pool import attempt, decoding_pool
from kit.preprocess.recipe import Recipe
from kit.system.errors import ImageError, UnavailableError
from kit.train.tasks.segmentation import mammogram
from kit.train.tasks.segmentation.config import SegmentationConfig
from kit.train.tasks.segmentation.formats import read_volume
from kit.train.tasks.segmentation.listing import SourceFiles, kind_of
from kit.train.tasks.segmentation.tfrecord import read_record, record_spans
from kit.train.tasks.segmentation.volume import Array, Volume, shape_text

_PATIENCE = 300  # seconds for one DICOM
_SAME_PLACE = 0.01  # of a voxel


@dataclass(frozen=True, kw_only=True)
class Example:
    name: str
    group: str
    """Examples of one group stay in one fold."""
    image: Volume
    target: Array | None
    """Class numbers, or floats for regression; with axes D, H, W and C."""
    note: str


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Whatever is wrong with this file becomes an ImageError that names it."""
    try:
        with explained(path):
            size_of(path)
            yield
    except ImageError as error:
        if isinstance(error.__cause__, UnavailableError):
            raise error.__cause__ from None
        raise ImageError(f"{path}: {error}") from error


class ExampleReader:
    """DICOMs are decoded in child processes, which start when they are first needed."""

    def __init__(self, config: SegmentationConfig, *, targets: bool) -> None:
        self._config, self._targets = config, targets
        self._pool = decoding_pool(cpu_count(), ImageError, _PATIENCE)

    def close(self) -> None:
        self._pool.close()

    def __call__(self, source: SourceFiles) -> Iterator[Example]:
        for example in self.each(source):
            if isinstance(example, ImageError):
                raise example
            yield example

    def each(self, source: SourceFiles) -> Iterator[Example | ImageError]:
        """The file's examples, with an error that names the file in place of each bad one."""
        try:
            if kind_of(source.image) != "tfrecord":
                yield self._pair(source)
                return
            with naming(source.image):
                for number, span in enumerate(record_spans(source.image)):
                    try:
                        yield self._record(source, number, span)
                    except ImageError as error:
                        yield error
        except ImageError as error:
            yield error

    def _record(self, source: SourceFiles, number: int, span: tuple[int, int]) -> Example:
        path, axes = source.image, self._config.data.axes
        with naming(path):
            title, image, mask = read_record(path, number, span, axes, masks=self._targets)
            name = f"{source.name}/{title}"
            try:
                return self._example(name, name, _finite(image), mask)
            except ImageError as error:
                raise ImageError(f"{name}: {error}") from error

    def _pair(self, source: SourceFiles) -> Example:
        with naming(source.image):
            image = _finite(self._image(source.image))
        group = image.patient or source.name.partition("/")[0]
        with naming(source.mask or source.image):
            mask = read_volume(source.mask, self._config, mask=True) if source.mask else None
            return self._example(source.name, group, image, mask)

    def _image(self, path: Path) -> Volume:
        config = self._config
        if kind_of(path) != "dicom":
            return read_volume(path, config, mask=False)
        if config.regression:
            raise ImageError("regression does not take DICOMs")
        call = mammogram.prepare, path, Recipe(**config.recipe), config.data.mask_values[0]
        result: Volume | ImageError = self._pool.submit(attempt, *call).result()
        if isinstance(result, ImageError):
            raise result
        return result

    def _example(self, name: str, group: str, image: Volume, mask: Volume | None) -> Example:
        target, notes = None, [image.note]
        if mask:
            _check_fit(image, mask)
            if self._config.regression:
                target = _finite(mask).values.astype(np.float32)
            else:
                classes = _classes(mask.values, self._config.data.mask_values)
                target = image.follow(classes)
                if image.stored_shape and classes.any() and not target.any():
                    notes.append("the recipe's crop and size leave none of its mask")
        elif self._targets:
            target = np.zeros((*image.values.shape[:3], 1), _label_type(self._config.data.classes))
        note = "; ".join(filter(None, notes))
        return Example(name=name, group=group, image=image, target=target, note=note)


def _finite(volume: Volume) -> Volume:
    if volume.values.dtype.kind == "f":
        limit = np.finfo(np.float32).max
        if not -limit <= volume.values.min() <= volume.values.max() <= limit:
            raise ImageError("it has values that are NaN or infinite")
    return volume


def _check_fit(image: Volume, mask: Volume) -> None:
    wanted, found = image.stored_shape or image.values.shape[:3], mask.values.shape[:3]
    if wanted != found:
        raise ImageError(
            f"the mask's shape is {shape_text(found)}, but its image's is {shape_text(wanted)} "
            "(depth, height, width). If one axis holds channels, give data.axes; for masks of "
            "whole mammograms, give the DICOMs as data.images, with their recipe"
        )
    if (image.affine is None) != (mask.affine is None):
        raise ImageError("NIfTI has its own order of axes, so it pairs only with NIfTI")
    if image.affine is not None and mask.affine is not None:
        corners = np.vstack([np.diag([*found[::-1], 0])[:, :3], np.zeros(3)])
        gaps = (image.affine - mask.affine) @ np.c_[corners, np.ones(5)].T
        if np.abs(gaps).max() > _SAME_PLACE * np.linalg.norm(image.affine[:3, :3], axis=0).max():
            raise ImageError("the mask's affine puts it in another place than its image")


def _label_type(classes: tuple[object, ...]) -> type:
    return np.uint8 if len(classes) <= 256 else np.int16


def _classes(mask: Array, values: tuple[int, ...]) -> Array:
    if mask.shape[-1] > 1:
        raise ImageError(
            f"the mask has {mask.shape[-1]} channels, where one must hold the classes; "
            'if they are slices, set data.axes = "DHW"'
        )
    order = np.argsort(values)
    known = np.array(values)[order]
    result: Array = np.empty(mask.shape, _label_type(values))
    for plane, classes in zip(mask, result, strict=True):
        places = np.searchsorted(known, plane).clip(max=len(known) - 1)
        unknown = np.unique(plane[known[places] != plane])
        if unknown.size:
            listed = ", ".join(f"{value:g}" for value in unknown[:5])
            if len(unknown) > 5:
                listed += ", ..."
            raise ImageError(
                f"the mask has the unknown class value(s) {listed}; set data.classes, and "
                "data.values if they do not count from 0"
            )
        classes[...] = order[places]
    return result
