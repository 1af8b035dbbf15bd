"""A segmentation's cases and folds, and the file in its folder that records them."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from kit.cases.samples import Sample
from kit.preprocess.recipe import Recipe
from kit.system.errors import InputError
from kit.train.folds import with_folds
from kit.train.run_folder import CLASSIFICATION, SEGMENTATION, WEIGHTS, claim_run, dotted, read_run
from kit.train.segment.config import Config, read_config
from kit.train.segment.store import Moments, Stored, mapped
from kit.train.segment.volume import Array
from kit.train.toml_file import PATCH_TASKS, read_content

FORMAT = 1


@dataclass(frozen=True)
class Case:
    """What is held out and scored as one: a volume, or some slices of the only volume."""

    name: str
    volume: int
    start: int
    stop: int
    fold: int


@dataclass(frozen=True)
class Record:
    config: Config
    volumes: list[Stored]
    cases: list[Case]

    @property
    def folder(self) -> Path:
        return self.config.folder

    @property
    def folds(self) -> list[int]:
        return sorted({case.fold for case in self.cases})

    def weights(self, fold: int) -> Path:
        return self.config.fold_folder(fold) / WEIGHTS

    @property
    def finished(self) -> list[int]:
        return [fold for fold in self.folds if self.weights(fold).exists()]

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

    def arrays(self, case: Case) -> tuple[Array, Array, Moments]:
        """Its image as stored, its target, and what to standardise the image by."""
        volume, part = self.volumes[case.volume], slice(case.start, case.stop)
        image, target = (mapped(self.folder, volume.key, n)[part] for n in ("image", "target"))
        return image, target, self.scaling(lambda: volume.image)


def divide(volumes: list[Stored], config: Config) -> list[Case]:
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
    return [Case(v.name, at, 0, v.shape[0], dealt[at].fold) for at, v in enumerate(volumes)]


def _check_alike(volumes: list[Stored], config: Config) -> None:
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


def _adjacent(volume: Stored, folds: int, *, slices: bool) -> list[Case]:
    """Neighbouring slices are nearly alike, so a fold holds out one run of them."""
    if (depth := volume.shape[0]) < folds:
        raise InputError(f"{folds} folds need {folds} slices, but {volume.name} has {depth}")
    cases = []
    for fold in range(folds):
        start, stop = fold * depth // folds, (fold + 1) * depth // folds
        if slices:
            cases += [Case(f"{volume.name}[{n}]", 0, n, n + 1, fold) for n in range(start, stop)]
        else:
            cases.append(Case(f"{volume.name}[{start}:{stop}]", 0, start, stop, fold))
    return cases


def claim(record: Record) -> None:
    claim_run(
        record.folder / SEGMENTATION,
        {"format": FORMAT, **asdict(record)},
        _defining(record),
        lambda: _defining(read_record(record.folder)),
    )


def _defining(record: Record) -> dict[str, Any]:
    """What decides the weights. Paths do not, so a run may move to another machine."""
    config = record.config
    sections = {name: getattr(config, name) for name in ("model", "patches", "train", "augment")}
    return dotted(sections | {"recipe": Recipe(**config.recipe)}) | {
        "task": config.task,
        "data.classes": len(config.data.classes),
        "data.normalise": config.data.normalise,
        "its images, masks or folds": [
            (record.volumes[case.volume].digest, case.start, case.stop, case.fold)
            for case in record.cases
        ],
    }


def read_record(folder: Path) -> Record:
    config, content = read_run(folder / SEGMENTATION, Config, FORMAT)
    return Record(
        config,
        [*map(Stored.from_json, content["volumes"])],
        [Case(**row) for row in content["cases"]],
    )


def is_segmentation(source: str) -> bool:
    """Of a training's TOML file or folder. Regression counts too."""
    if (path := Path(source).expanduser()).is_dir() or path.suffix.lower() == ".csv":
        return (path / SEGMENTATION).exists()
    return read_content(path)["task"] in PATCH_TASKS


def open_training(source: str) -> Record:
    """From its TOML file or its folder. At least one fold is finished."""
    path = Path(source).expanduser()
    config = None if path.is_dir() else read_config(path)
    folder = config.folder if config else path
    record = read_record(folder) if (folder / SEGMENTATION).exists() else None
    if (folder / CLASSIFICATION).exists():
        raise InputError(f"{folder} is a classification, and this needs a segmentation")
    if not (record and record.finished):
        raise InputError(
            f"{folder} has no finished fold, so no checkpoint to use; run kit train, "
            "or name the run's folder"
        )
    if not config:
        return record
    # How files are found and read, and the machine, may have changed since.
    reading = {key: getattr(config.data, key) for key in ("test", "image_key", "mask_key", "axes")}
    data = replace(record.config.data, **reading)
    return replace(record, config=replace(record.config, data=data, machine=config.machine))
