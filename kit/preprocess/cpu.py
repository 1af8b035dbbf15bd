"""Preprocessing on the CPU, with OpenCV."""

import os
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from kit.decode.cpu import decode
from kit.decode.dicom import read_dicom
from kit.decode.header import Header
from kit.preprocess.geometry import Placement, Side, Sums, find_side, place
from kit.preprocess.intensity import grey_image, grey_table
from kit.preprocess.recipe import CLAHE_CLIP, CLAHE_TILES, JPEG_QUALITY, Recipe

Image = NDArray[Any]
_STRIP = 64  # rows squared at a time, to stay in the cache


def prepare_image(path: str | os.PathLike[str], recipe: Recipe | None = None) -> Image:
    """The uint8 model input for a DICOM file, height by width."""
    dicom = read_dicom(path)
    return preprocess(decode(dicom)[0], dicom.header, recipe or Recipe())[0]


def preprocess(pixels: Image, header: Header, recipe: Recipe) -> tuple[Image, str]:
    """The model input for stored values, and a note if anything in the header was ignored."""
    grey, note = to_grey(pixels, header)
    canvas = apply_placement(grey, find_placement(grey, recipe))
    image = cv2.resize(canvas, (recipe.width, recipe.height), interpolation=cv2.INTER_AREA)
    if recipe.clahe:
        image = cv2.createCLAHE(CLAHE_CLIP, (CLAHE_TILES, CLAHE_TILES)).apply(image)
    if recipe.equalize:
        image = cv2.equalizeHist(image)
    if recipe.image_format == "jpg":
        image = jpeg_round_trip(image)
    return image, note


def to_grey(pixels: Image, header: Header) -> tuple[Image, str]:
    if pixels.dtype.kind == "f" or pixels.itemsize > 2:
        return grey_image(header, pixels)
    low, high = (int(value) for value in cv2.minMaxLoc(pixels)[:2])
    levels, note = grey_table(header, low, high, lambda: np.unique(pixels))
    table = np.zeros(256**pixels.itemsize, np.uint8)
    table[np.arange(low, high + 1)] = levels  # Negative values wrap, as they do in the view.
    return cv2.LUT(pixels.view(f"u{pixels.itemsize}"), table), note


def find_placement(grey: Image, recipe: Recipe) -> Placement:
    height, width = grey.shape
    column_sums = [
        cv2.reduce(grey, 0, operation, dtype=cv2.CV_32S).ravel()
        for operation in (cv2.REDUCE_SUM, cv2.REDUCE_SUM2)
    ]
    side = find_side(np.stack(column_sums), height, recipe)
    return place(side, _row_sums(grey[:, side.columns(width)]), width, recipe)


def _row_sums(grey: Image) -> Sums:
    # OpenCV's REDUCE_SUM2 is several times slower along rows than this.
    squares = [
        np.square(grey[row : row + _STRIP], dtype=np.uint16).sum(axis=1, dtype=np.uint32)
        for row in range(0, len(grey), _STRIP)
    ]
    totals = cv2.reduce(grey, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel()
    return np.stack([totals, np.concatenate(squares)])


def apply_placement(grey: Image, placement: Placement) -> Image:
    columns = Side(placement.flip, placement.right).columns(grey.shape[1])
    crop = grey[placement.top : placement.bottom, columns]
    if placement.flip:
        crop = cv2.flip(crop, 1)
    rows, right = placement.pad_rows, placement.pad_right
    return cv2.copyMakeBorder(crop, rows, rows, 0, right, cv2.BORDER_CONSTANT, value=0)


def encode_image(image: Image, image_format: str) -> bytes:
    options = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY] if image_format == "jpg" else []
    return cv2.imencode(f".{image_format}", image, options)[1].tobytes()


def jpeg_round_trip(image: Image) -> Image:
    encoded = np.frombuffer(encode_image(image, "jpg"), np.uint8)
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE))
