"""The keys of CONFIG.toml for segmentation and regression."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from kit.preprocess.recipe import Recipe
from kit.results.training_files import beside
from kit.settings.fields import option
from kit.system.errors import InputError
from kit.train.config import Config, DataSection, Schedule, Section
from kit.train.config_file import refuse_keys

VOLUMES = "volumes"
"""A folder in the run's."""
MAX_PATCH_VOXELS = 2**25
MAX_MASK_VALUE = 2**16 - 1
_SMALLEST_MAP = 4  # voxels a side, below which an axis is not halved
_CLASSES_ONLY = ("data.classes", "data.values", "data.unmasked", "patches.foreground")
# These would break the relation between an input and a target that is a measurement.
_REGRESSION: dict[str, dict[str, Any]] = {
    "data": {"normalise": "dataset"},
    "patches": {"foreground": 0},
    "augment": dict.fromkeys(("zoom", "noise", "brightness", "contrast"), 0),
}


def _check_letters(name: str, text: str, allowed: str) -> None:
    if {*text} - {*allowed} or len({*text}) < len(text):
        raise InputError(f"{name} takes letters of {allowed}, each once, got {text!r}")


@dataclass(frozen=True, kw_only=True)
class VolumeData(DataSection):
    images: str
    masks: str = ""
    test: str = ""
    image_key: str = ""
    mask_key: str = ""
    axes: str = ""
    classes: tuple[str, ...] = ()
    values: tuple[int, ...] = ()
    unmasked: Literal["error", "skip", "empty"] = "error"
    normalise: Literal["file", "dataset"] = "file"

    def __post_init__(self) -> None:
        super().__post_init__()
        axes = self.axes.strip().upper()
        object.__setattr__(self, "axes", axes)
        _check_letters("axes", axes, "DHWC")
        if axes and not {*"HW"} <= {*axes}:
            raise InputError(f"axes must have H and W, got {axes!r}")
        if len({name.casefold() for name in self.classes}) < len(self.classes):
            raise InputError("classes has a name twice")
        if self.values and not len({*self.values}) == len(self.values) == len(self.classes):
            raise InputError("values must have a different number for each of the classes")
        if not all(0 <= value <= MAX_MASK_VALUE for value in self.values):
            raise InputError(f"values must be from 0 to {MAX_MASK_VALUE}, got {[*self.values]}")

    @property
    def mask_values(self) -> tuple[int, ...]:
        """What stands for each class in a mask."""
        return self.values or tuple(range(len(self.classes)))


@dataclass(frozen=True, kw_only=True)
class UNetModel(Section):
    filters: tuple[int, ...] = (32, 64, 128, 256)
    norm: Literal["instance", "batch"] = "instance"
    dropout: float = option(0.0, "", low=0, high=0.99)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (3 <= len(self.filters) <= 8 and all(1 <= n <= 4096 for n in self.filters)):
            raise InputError(f"filters takes 3 to 8 numbers of 1 to 4096, got {[*self.filters]}")


@dataclass(frozen=True, kw_only=True)
class PatchSection(Section):
    size: tuple[int, ...] = (256, 256)
    foreground: float = option(0.33, "", low=0, high=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        size = [*self.size]
        if len(size) not in (2, 3) or min(size) < 2:
            raise InputError(f"size takes 2 numbers, or 3 for 3-D, each at least 2; got {size}")
        if math.prod(size) > MAX_PATCH_VOXELS:
            raise InputError(f"size {size} is over the limit of {MAX_PATCH_VOXELS:,} voxels")


@dataclass(frozen=True, kw_only=True)
class PatchSchedule(Schedule):
    steps_per_epoch: int = option(100, "", low=1, high=100_000)


@dataclass(frozen=True, kw_only=True)
class PatchAugment(Section):
    flip: str = "DHW"
    turn: str = "HW"
    zoom: float = option(0.25, "", low=0, high=1)
    noise: float = option(0.1, "", low=0, high=10)
    brightness: float = option(0.2, "", low=0, high=10)
    contrast: float = option(0.25, "", low=0, high=0.9)
    share: float = option(0.5, "", low=0, high=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("flip", "turn"):
            letters = getattr(self, name).strip().upper()
            object.__setattr__(self, name, letters)
            _check_letters(name, letters, "DHW")
        if len(self.turn) == 1:
            raise InputError(f'turn needs two or three axes, or "" for none; got {self.turn!r}')


@dataclass(frozen=True, kw_only=True)
class SegmentationConfig(Config):
    data: VolumeData
    task: Literal["segmentation", "regression"] = "segmentation"
    model: UNetModel = field(default_factory=UNetModel)
    patches: PatchSection = field(default_factory=PatchSection)
    train: PatchSchedule = field(default_factory=PatchSchedule)
    augment: PatchAugment = field(default_factory=PatchAugment)

    @property
    def regression(self) -> bool:
        return self.task == "regression"

    @property
    def dims(self) -> int:
        return len(self.patches.size)

    @property
    def halvings(self) -> list[int]:
        """How often the network halves each axis of a patch."""
        levels = len(self.model.filters) - 1
        fitting = [(side // _SMALLEST_MAP).bit_length() - 1 for side in self.patches.size]
        return [min(levels, max(0, count)) for count in fitting]

    def axes(self, letters: str) -> list[int]:
        """The positions of those letters among a patch's axes."""
        return [at for at, letter in enumerate("DHW"[-self.dims :]) if letter in letters]

    def checked(self, given: dict[str, Any], path: Path) -> Self:
        if self.regression:
            refuse_keys(_CLASSES_ONLY, given, "segmentation", path)
        self._check(path)
        data = replace(
            self.data,
            images=beside(path, self.data.images),
            masks=beside(path, self.data.masks),
            test=beside(path, self.data.test),
        )
        config = replace(self, data=data)
        if self.regression:
            for name, defaults in _REGRESSION.items():
                unset = {k: v for k, v in defaults.items() if k not in given.get(name, {})}
                section = replace(getattr(config, name), **unset)
                config = replace(config, **{name: section})
        return config

    def _check(self, path: Path) -> None:
        if not self.regression and len(self.data.classes) < 2:
            raise InputError(
                f"{path}: segmentation needs data.classes: a count of at least 2 or a list of "
                "names, with the background first"
            )
        if not self.data.images:
            raise InputError(f"{path}: data.images is empty")
        if Recipe(**self.recipe).crop == "boxes":
            raise InputError(
                f"{path}: segmentation cannot crop by boxes; choose another recipe.crop"
            )
        for side, count in zip(self.patches.size, self.halvings, strict=True):
            if side % 2**count:
                raise InputError(
                    f"{path}: the network halves a side of {side} {count} time(s), so patches.size "
                    f"needs a multiple of {2**count} there, such as {side - side % 2**count}"
                )
