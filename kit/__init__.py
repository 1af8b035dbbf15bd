"""From mammography DICOMs to predictions. For research, not diagnosis."""

from kit import metrics
from kit.api import infer, prepare
from kit.decode.cpu import read_pixels
from kit.errors import KitError
from kit.preprocess.cpu import prepare_image
from kit.preprocess.recipe import Recipe
from kit.settings import PrepareSettings, Settings

__all__ = [
    "KitError",
    "PrepareSettings",
    "Recipe",
    "Settings",
    "infer",
    "metrics",
    "prepare",
    "prepare_image",
    "read_pixels",
]
