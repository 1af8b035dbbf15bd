"""A segmentation's cases and folds, and the file in its folder that records them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from kit.cases.samples import Sample
from kit.preprocess.recipe import Recipe
from kit.results.training_files import SEGMENTATION, WEIGHTS
from kit.system.errors import InputError
from kit.train.config import section_keys
from kit.train.folds import with_folds
from kit.train.record import Record
from kit.train.tasks.segmentation.config import SegmentationConfig
from kit.train.tasks.segmentation.store import Moments, Stored, mapped, prune
from kit.train.tasks.segmentation.volume import Array


@dataclass(frozen=True)
class VolumeCase:
    """What is held out and scored as one: a volume, or some slices of the only volume."""

    name: str
    volume: int
    start: int
    stop: int
    fold: int


@dataclass(frozen=True)
class SegmentationRecord(Record):
    file_name = SEGMENTATION
    config_type = SegmentationConfig
    last_file = WEIGHTS

    config: SegmentationConfig
    volumes: list[Stored]
    cases: list[VolumeCase]

    @classmethod
    def from_json(cls, config: SegmentationConfig, content: dict[str, Any]) -> Self:
        volumes = [Stored.from_json(row) for row in content["volumes"]]
        return cls(config, volumes, [VolumeCase(**row) for row in content["cases"]])

    @property
    def folds(self) -> list[int]:
        return sorted({case.fold for case in self.cases})

    def defining_keys(self) -> dict[str, Any]:
        config = self.config
        names = ("model", "patches", "train", "augment")
        sections = {name: getattr(config, name) for name in names}
        return section_keys(sections | {"recipe": Recipe(**config.recipe)}) | {
            "task": config.task,
            "data.classes": len(config.data.classes),
            "data.normalise": config.data.normalise,
            "its images, masks or folds": [
                (self.volumes[case.volume].digest, case.start, case.stop, case.fold)
                for case in self.cases
            ],
        }

    def updated(self, config: SegmentationConfig) -> Self:
        """How files are found and read, and the machine, may have changed since."""
        keys = {key: getattr(config.data, key) for key in ("test", "image_key", "mask_key", "axes")}
        data = replace(self.config.data, **keys)
        return replace(self, config=replace(self.config, data=data, machine=config.machine))

    def claim_folder(self) -> None:
        super().claim_folder()
        prune(self.folder, self.volumes)

    @property
    def channels(self) -> int:
        return len(self.volumes[0].image.mean)

    @property
    def outputs(self) -> int:
        return len(self.config.data.classes or self.volumes[0].target.mean)

    @cached_property
    def pooled(self) -> dict[str, Moments]:
        """Of the image and the target, over all volumes."""
        sizes = [math.prod(volume.shape) for volume in self.volumes]
        return {
            part: Moments.pooled([getattr(volume, part) for volume in self.volumes], sizes)
            for part in ("image", "target")
        }

    def scaling(self, own: Callable[[], Moments]) -> Moments:
        """What an image is standardised by. `own` gives its file's moments."""
        return self.pooled["image"] if self.config.data.normalise == "dataset" else own()

    def arrays(self, case: VolumeCase) -> tuple[Array, Array, Moments]:
        """Its image as stored, its target, and what to standardise the image by."""
        volume, part = self.volumes[case.volume], slice(case.start, case.stop)
        image, target = (mapped(self.folder, volume.key, n)[part] for n in ("image", "target"))
        return image, target, self.scaling(lambda: volume.image)


def divide(volumes: list[Stored], config: SegmentationConfig) -> list[VolumeCase]:
    _check_alike(volumes, config)
    first, folds = volumes[0], config.data.folds
    if len(volumes) == 1:
        return _adjacent(first, folds, slices=config.dims == 2)
    if (groups := len({volume.group for volume in volumes})) < folds:
        raise InputError(
            f"{folds} folds need {folds} files, but there are {groups}, where those of one "
            "sub-folder or patient count as one; lower data.folds"
        )
    samples = [Sample(patient=v.group, image=v.name, labels=tuple(v.classes)) for v in volumes]
    dealt = with_folds(samples, folds, config.data.fold_seed)
    return [VolumeCase(v.name, at, 0, v.shape[0], dealt[at].fold) for at, v in enumerate(volumes)]


def _check_alike(volumes: list[Stored], config: SegmentationConfig) -> None:
    first = volumes[0]
    for volume in volumes:
        for part in ("image", "target"):
            ours, theirs = (len(getattr(each, part).mean) for each in (volume, first))
            if ours != theirs:
                raise InputError(
                    f"the {part} of {volume.name} has {ours} channel(s), "
                    f"but that of {first.name} has {theirs}"
                )
    if config.dims == 3 and all(volume.shape[0] == 1 for volume in volumes):
        raise InputError("the images are 2-D, so give patches.size two numbers")
    if not (config.regression or any(volume.classes for volume in volumes)):
        raise InputError(
            f"every mask is all {config.data.classes[0]}, so there is nothing to learn"
        )


def _adjacent(volume: Stored, folds: int, *, slices: bool) -> list[VolumeCase]:
    """Neighbouring slices are nearly alike, so a fold holds out one run of them."""
    if (depth := volume.shape[0]) < folds:
        raise InputError(f"{folds} folds need {folds} slices, but {volume.name} has {depth}")
    cases = []
    for fold in range(folds):
        start, stop = fold * depth // folds, (fold + 1) * depth // folds
        if slices:
            cases += [
                VolumeCase(f"{volume.name}[{n}]", 0, n, n + 1, fold) for n in range(start, stop)
            ]
        else:
            cases.append(VolumeCase(f"{volume.name}[{start}:{stop}]", 0, start, stop, fold))
    return cases
