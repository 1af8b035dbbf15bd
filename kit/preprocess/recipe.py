"""Everything that changes a pixel."""

from dataclasses import dataclass
from typing import Literal

from kit.fields import normalise, option

JPEG_QUALITY = 95
CLAHE_CLIP = 2.0
CLAHE_TILES = 32

Crop = Literal["profile", "none"]
ImageFormat = Literal["jpg", "png"]


@dataclass(frozen=True)
class Recipe:
    """How a DICOM becomes a model input. It is stored with prepared images and with models."""

    height: int = option(1680, "height of the model input", low=32, high=8192)
    width: int = option(960, "width of the model input", low=32, high=8192)
    crop: Crop = option("profile", "crop to the breast by row and column profiles, or not")
    clahe: bool = option(False, "apply CLAHE (clip limit 2, 32x32 tiles)")
    equalize: bool = option(False, "equalise the histogram")
    image_format: ImageFormat = option("jpg", "jpg adds a JPEG-95 round trip; png is lossless")

    def __post_init__(self) -> None:
        normalise(self)
