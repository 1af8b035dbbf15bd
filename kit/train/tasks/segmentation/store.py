"""The run's copy of the data: each volume is read and checked once, and kept as plain arrays."""

import functools
import hashlib
import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from loky import cpu_count

from kit.cases.samples import some
from kit.system.errors import ImageError, InputError, RunError
from kit.system.files import make_output_folder, replacing, write_atomically
from kit.system.log import Progress
from kit.train.tasks.segmentation.config import VOLUMES, SegmentationConfig
from kit.train.tasks.segmentation.examples import Example, ExampleReader, naming
from kit.train.tasks.segmentation.formats import map_npy, write_npy
from kit.train.tasks.segmentation.listing import SourceFiles
from kit.train.tasks.segmentation.volume import Array, Empty

FORMAT = 1
_POINTS, _POINTS_A_SLICE = 1000, 16  # kept for each class of a volume, to put patches on
_OWN_FILE = re.compile(r"[0-9a-f]{24}\.|\.[0-9a-f]{32}\.")  # a copy, or one that a kill cut short
_MOST_THREADS = 4  # Each holds a volume.


@dataclass(frozen=True)
class Moments:
    """For each channel."""

    mean: list[float]
    std: list[float]

    @classmethod
    def of(cls, values: Array) -> "Moments":
        planes = (plane.reshape(-1, plane.shape[-1]).T.astype(float, order="C") for plane in values)
        parts = [cls(plane.mean(1).tolist(), plane.std(1).tolist()) for plane in planes]
        return cls.pooled(parts, [1] * len(parts))

    @classmethod
    def pooled(cls, parts: list["Moments"], sizes: list[int]) -> "Moments":
        means, stds = np.array([part.mean for part in parts]), np.array([p.std for p in parts])
        mean = np.average(means, 0, sizes)
        variance = np.average(stds**2 + (means - mean) ** 2, 0, sizes)
        return cls(mean.tolist(), np.sqrt(variance).tolist())

    @property
    def spread(self) -> list[float]:
        """What to divide by: 1 for a constant channel."""
        return [s if s > 1e-7 * abs(m) else 1 for m, s in zip(self.mean, self.std, strict=True)]

    def standardise(self, values: Array, empty: Empty = np.empty) -> Array:
        """A new array of float32, with a mean of 0 and a standard deviation of 1."""
        # Whole rows at a time: NumPy is several times slower along a short last axis.
        mean, spread = (np.tile(each, values.shape[-2]) for each in (self.mean, self.spread))
        rows = values.reshape(*values.shape[:-2], -1)
        result = empty(rows.shape, np.float32)
        np.subtract(rows, mean.astype(np.float32), out=result, dtype=np.float32)
        return np.divide(result, spread.astype(np.float32), out=result).reshape(values.shape)


@dataclass(frozen=True, kw_only=True)
class Stored:
    name: str
    group: str
    key: str
    """Its files start with this."""
    shape: list[int]
    image: Moments
    target: Moments
    classes: list[int]
    """Those in its mask, without the background."""
    digest: str
    note: str

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> "Stored":
        moments: dict[str, Any] = {part: Moments(**row[part]) for part in ("image", "target")}
        return cls(**row | moments)


@functools.lru_cache(192)  # Each keeps a file open.
def mapped(folder: Path, key: str, part: str) -> Array:
    """`part` is image, target or points: rows of a class and its voxel's D, H and W."""
    try:
        return map_npy(folder / VOLUMES / f"{key}.{part}.npy")
    except (OSError, ValueError, EOFError) as error:
        raise RunError(
            f"cannot read the run's copy of the data ({error}); delete {folder / VOLUMES} and run "
            "kit train again, which restores it"
        ) from error


def store(sources: list[SourceFiles], config: SegmentationConfig) -> list[Stored]:
    """Only files that are new or changed are read."""
    folder = config.folder / VOLUMES
    make_output_folder(folder)

    def keep(source: SourceFiles) -> list[Stored] | ImageError:
        try:
            key = _key(source, config)
            index = folder / f"{key}.json"
            if not index.exists():
                rows = [_keep(e, folder, f"{key}.{n}", config) for n, e in enumerate(read(source))]
                write_atomically(index, json.dumps([*map(asdict, rows)]).encode())
        except ImageError as error:
            return error
        except OSError as error:
            raise RunError(f"cannot write to {folder}: {error.strerror or error}") from error
        return [*map(Stored.from_json, json.loads(index.read_bytes()))]

    with closing(ExampleReader(config, targets=True)) as read:
        threads = ThreadPoolExecutor(min(_MOST_THREADS, cpu_count()))
        results = []
        try:
            with Progress(len(sources), "file") as progress:
                for result in threads.map(keep, sources):
                    results.append(result)
                    progress.advance()
        finally:
            threads.shutdown(cancel_futures=True)
    if errors := [str(result) for result in results if isinstance(result, ImageError)]:
        raise InputError(f"{len(errors):,} file(s) cannot be used. {some(errors, 3)}")
    return [volume for result in results if isinstance(result, list) for volume in result]


def prune(folder: Path, volumes: list[Stored]) -> None:
    """Drop the copies of files that have since changed or gone."""
    wanted = {volume.key.partition(".")[0] for volume in volumes}
    for path in (folder / VOLUMES).iterdir():
        if _OWN_FILE.match(path.name) and path.name.partition(".")[0] not in wanted:
            path.unlink()


def _key(source: SourceFiles, config: SegmentationConfig) -> str:
    data = config.data
    facts: list[Any] = [FORMAT, source.name, config.task, config.recipe, data.mask_values]
    facts += [data.axes, data.image_key, data.mask_key]
    for path in filter(None, (source.image, source.mask)):
        with naming(path):
            status = path.stat()
        facts += [str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:24]


def _keep(example: Example, folder: Path, key: str, config: SegmentationConfig) -> Stored:
    assert example.target is not None
    image, digest = example.image.values, hashlib.sha256()
    points = np.empty((0, 4), np.int32) if config.regression else _points(example.target[..., 0])
    for part, values in {"image": image, "target": example.target, "points": points}.items():
        wide = values.dtype.kind == "f" or values.itemsize > 4
        array = np.ascontiguousarray(values, np.float32 if wide else values.dtype.newbyteorder("="))
        digest.update(array.data)
        with replacing(folder / f"{key}.{part}.npy") as partial:
            write_npy(partial, array)
    return Stored(
        name=example.name,
        group=example.group,
        key=key,
        shape=[*image.shape[:3]],
        image=Moments.of(image),
        target=Moments.of(example.target) if config.regression else Moments([], []),
        classes=np.unique(points[:, 0]).tolist(),
        digest=digest.hexdigest()[:24],
        note=example.note,
    )


def _points(labels: Array) -> Array:
    random, rows = np.random.default_rng(0), [np.empty((0, 4), np.int32)]
    for number in np.unique(labels[labels > 0]):
        places = np.flatnonzero(labels == number)
        count = min(len(places), _POINTS + _POINTS_A_SLICE * len(labels))
        voxels = np.unravel_index(random.choice(places, count, replace=False), labels.shape)
        rows.append(np.stack([np.full(count, number), *voxels], 1).astype(np.int32))
    return np.concatenate(rows)
