"""From mammography DICOMs to predictions. For research, not diagnosis."""

from kit import metrics
from kit.api import build_engines, infer, prepare
from kit.decode.cpu import read_pixels
from kit.errors import KitError
from kit.explore import ExploreSettings, open_explorer
from kit.inference.rescoring import RescoreSettings, rescore
from kit.models.pack.folder import pack
from kit.models.pack.settings import PackSettings
from kit.models.rules import RuleChanges
from kit.models.tensorrt.ahead import EngineSettings
from kit.preprocess.cpu import prepare_image
from kit.preprocess.recipe import Recipe
from kit.settings import PrepareSettings, Settings

__all__ = [
    "EngineSettings",
    "ExploreSettings",
    "KitError",
    "PackSettings",
    "PrepareSettings",
    "Recipe",
    "RescoreSettings",
    "RuleChanges",
    "Settings",
    "build_engines",
    "infer",
    "metrics",
    "open_explorer",
    "pack",
    "prepare",
    "prepare_image",
    "read_pixels",
    "rescore",
]
