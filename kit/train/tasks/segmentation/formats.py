"""TIFF, PNG, JPEG, NumPy, NIfTI and HDF5: reading a file, and writing a result in its form."""

import io
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np

from kit.system.errors import TRAIN_REMEDY, ImageError, require
from kit.train.tasks.segmentation.config import SegmentationConfig
from kit.train.tasks.segmentation.listing import kind_of, suffix_of
from kit.train.tasks.segmentation.volume import (
    Array,
    Volume,
    axes_for,
    check_size,
    from_axes,
    result_axes,
    to_axes,
)

_TIFF_AXES = {"Y": "H", "X": "W", "S": "C", "C": "C"}  # Any other runs through the stack.
_ONE_TIFF = threading.Lock()
_ONE_NPY: dict[int, threading.Lock] = {}  # By process: a forked loader must not inherit it held.


def read_volume(path: Path, config: SegmentationConfig, *, mask: bool) -> Volume:
    kind, data = kind_of(path), config.data
    if kind == "tiff":
        return _tiff(path, data.axes)
    if kind == "picture":
        return _picture(path, config, labels=mask and not config.regression)
    if kind == "nifti":
        return _nifti(path)
    if kind == "hdf5":
        return _hdf5(path, "mask_key" if mask else "image_key", config)
    if kind != "numpy":
        raise ImageError(f"a mask cannot be a {suffix_of(path)} file; save it as PNG or TIFF")
    array = map_npy(path)
    check_size(array.shape)
    return numpy_volume(array, axes_for(array.shape, data.axes))


def map_npy(path: Path) -> Array:
    """NumPy reads the header with `ast`, which Python 3.11 cannot run in two threads at once."""
    with _ONE_NPY.setdefault(os.getpid(), threading.Lock()):
        return np.asarray(np.load(path, mmap_mode="r"))


def write_npy(path: Path, array: Array) -> None:
    """np.save does not notice a full disk when it writes the last of an array's bytes."""
    array = np.ascontiguousarray(array)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(array.data)


def numpy_volume(array: Array, axes: str) -> Volume:
    return Volume(
        values=from_axes(array, axes),
        suffix=".npy",
        write=lambda path, result: write_npy(path, to_axes(result, axes)),
    )


@contextmanager
def _refusing_damage(logger: logging.Logger) -> Iterator[None]:
    """tifffile only logs a broken chain of pages, and returns those before the break."""

    def refuse(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            raise ImageError(f"truncated or damaged file ({record.getMessage()})")
        return True

    with _ONE_TIFF:  # A logger's filters must not change while another thread runs them.
        logger.addFilter(refuse)
        try:
            yield
        finally:
            logger.removeFilter(refuse)


def _tiff(path: Path, named: str) -> Volume:
    tifffile = require("tifffile", TRAIN_REMEDY)
    with _refusing_damage(tifffile.logger()), tifffile.TiffFile(path) as file:
        first, *others = series = file.series  # Pages that were appended are a series each.
        if any((each.shape, each.dtype) != (first.shape, first.dtype) for each in others):
            raise ImageError("its pages differ in size or type")
        shape, axes = first.shape, "".join(_TIFF_AXES.get(letter, "D") for letter in first.axes)
        if others:
            shape, axes = (len(series), *shape), f"D{axes}"
        check_size(shape)
        named_fits = len(shape) in (len(named), len(named.replace("C", "")))
        if len({*axes}) < len(axes) or (named and named_fits):
            axes = axes_for(shape, named)
        array = np.stack([each.asarray() for each in series]) if others else first.asarray()
    return Volume(values=from_axes(array, axes), suffix=".tif", write=partial(_write_tiff, axes))


def _write_tiff(axes: str, path: Path, result: Array) -> None:
    """One page for each slice and channel."""
    axes = "".join(letter for letter in "DCHW" if letter in result_axes(result, axes))
    require("tifffile", TRAIN_REMEDY).imwrite(
        path,
        to_axes(result, axes),
        compression="adobe_deflate",
        photometric="minisblack",
        metadata={"axes": axes.translate(str.maketrans("DHW", "ZYX"))},
    )


def _picture(path: Path, config: SegmentationConfig, *, labels: bool) -> Volume:
    with require("PIL.Image", TRAIN_REMEDY).open(path, formats=("PNG", "JPEG")) as file:
        if file.mode == "P":
            colours = np.reshape(file.getpalette() or (), (-1, 3))
            grey = (colours == colours[:, :1]).all()
            # In a mask, a palette of colours only shows the classes, which are its indices.
            array = np.asarray(
                file if labels and not grey else file.convert("L" if grey else "RGB")
            )
        elif file.format == "PNG" and file.mode in ("RGB", "RGBA"):  # Pillow cuts 16 bits to 8.
            array = imagecodecs.png_decode(path.read_bytes())
        else:
            array = np.asarray(file)
    values = from_axes(array, "HWC"[: array.ndim])
    values = values[..., : 3 if values.shape[-1] > 2 else 1]  # Without its alpha.
    if labels and (values == values[..., :1]).all():
        values = values[..., :1]
    if config.regression:
        return Volume(values=values, suffix=".tif", write=partial(_write_tiff, "HW"))
    return Volume(values=values, suffix=".png", write=write_png)


def write_png(path: Path, mask: Array) -> None:
    path.write_bytes(imagecodecs.png_encode(to_axes(mask, "HW")))


def _nifti(path: Path) -> Volume:
    """Turned to RAS, so that D runs upwards however the file is stored."""
    nibabel = require("nibabel", TRAIN_REMEDY)
    file, turning = nibabel.load(path), nibabel.orientations
    check_size(file.shape)
    if not 2 <= file.ndim <= 4:
        raise ImageError(f"it has {file.ndim} axes; NIfTI takes x, y, z and channels")
    shape = (*file.shape, 1, 1)[:4]
    there = turning.io_orientation(file.affine)
    there = there if file.ndim > 2 else turning.axcodes2ornt("RAS")
    back = turning.ornt_transform(turning.axcodes2ornt("RAS"), there)

    def write(target: Path, result: Array) -> None:
        stored = turning.apply_orientation(to_axes(result, "WHD"), back)
        stored = stored.squeeze(2) if file.ndim == 2 and stored.ndim == 3 else stored
        image = type(file)(stored, file.affine, dtype=stored.dtype)
        image.header.set_zooms((*file.header.get_zooms()[:3], 1, 1)[: stored.ndim])
        image.header.set_xyzt_units(file.header.get_xyzt_units()[0])
        image.set_qform(*file.get_qform(coded=True), update_affine=False)
        image.set_sform(*file.get_sform(coded=True))
        image.to_filename(target)

    array = turning.apply_orientation(np.asanyarray(file.dataobj).reshape(shape), there)
    affine = file.affine @ turning.inv_ornt_aff(there, shape)
    return Volume(
        values=from_axes(array, "WHDC"), suffix=suffix_of(path), write=write, affine=affine
    )


def _hdf5(path: Path, setting: str, config: SegmentationConfig) -> Volume:
    h5py, names = require("h5py", TRAIN_REMEDY), list[str]()
    with h5py.File(path, "r") as file:
        file.visititems(lambda n, item: names.append(n) if isinstance(item, h5py.Dataset) else None)
        key = getattr(config.data, setting).strip("/") or (names[0] if len(names) == 1 else "")
        if key not in names:
            raise ImageError(f"data.{setting} must name one of its datasets: {', '.join(names)}")
        dataset: Any = file[key]
        check_size(dataset.shape)
        axes = axes_for(dataset.shape, config.data.axes)
        values = from_axes(dataset[...], axes)

    def write(target: Path, result: Array) -> None:
        content = io.BytesIO()  # On a full disk, HDF5 can neither write its file nor close it.
        with h5py.File(content, "w") as output:
            name = config.data.mask_key or "prediction"
            output.create_dataset(name, data=to_axes(result, axes), compression="gzip")
        target.write_bytes(content.getvalue())

    return Volume(values=values, suffix=suffix_of(path), write=write)
