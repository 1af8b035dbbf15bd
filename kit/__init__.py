"""From mammography DICOMs to predictions. For research, not diagnosis."""

import sys

from kit.decode.cpu import read_pixels
from kit.explore import ExploreSettings, open_explorer
from kit.models.backends.tensorrt.ahead import EngineSettings
from kit.models.pack.folder import pack
from kit.models.pack.settings import PackSettings
from kit.models.rules import RuleChanges
from kit.preprocess.cpu import prepare_image
from kit.preprocess.recipe import Recipe
from kit.results import metrics
from kit.results.rescoring import RescoreSettings, rescore
from kit.run.api import infer, prepare
from kit.run.engines import build_engines
from kit.settings import PrepareSettings, Settings, flags
from kit.system import errors
from kit.system.errors import KitError

# Released programs import these modules by their earlier names.
sys.modules.update({"kit.errors": errors, "kit.flags": flags, "kit.metrics": metrics})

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
