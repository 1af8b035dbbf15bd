"""Which patches an epoch takes, and how each is changed. The loaders only apply this."""

import itertools
import math
from dataclasses import dataclass
from random import Random

import numpy as np

from kit.train.tasks.segmentation.record import SegmentationRecord, VolumeCase
from kit.train.tasks.segmentation.store import mapped
from kit.train.tasks.segmentation.volume import Array

NOISE_STARTS = 2**18
_STEP_UNITS = 63  # Odd, so that no sample falls midway between two voxels.


@dataclass(frozen=True, slots=True)
class Patch:
    """Along its case's axis `a`, sample `i` is at `origin[a] + i * step[a]`.

    Voxel n reaches from n to n + 1. The samples along `a` become the patch's axis `axes[a]`.
    A 2-D patch has the axes H and W alone, and `plane` is its slice.
    """

    case: VolumeCase
    plane: int
    origin: tuple[float, ...]
    step: tuple[float, ...]
    """Negative for a flip."""
    axes: tuple[int, ...]
    gain: float
    offset: float
    noise: float
    noise_start: int


class Planner:
    def __init__(
        self, record: SegmentationRecord, fold: int, rank: int = 0, ranks: int = 1
    ) -> None:
        """`rank` is the global one, over all machines."""
        self._record, self._fold, self._rank, self._ranks = record, fold, rank, ranks
        config = self._config = record.config
        self._flips = config.axes(config.augment.flip)
        self._turns = [*itertools.combinations(config.axes(config.augment.turn), 2)]
        self._cases = [case for case in record.cases if case.fold != fold]
        self._points = {case: self._foreground(case) for case in self._cases}

    def _foreground(self, case: VolumeCase) -> list[Array]:
        """For each class in the case, some of its voxels."""
        volume = self._record.volumes[case.volume]
        if not (volume.classes and self._config.patches.foreground):
            return []
        points = mapped(self._record.folder, volume.key, "points")
        points = points[(points[:, 1] >= case.start) & (points[:, 1] < case.stop)]
        return [points[points[:, 0] == number, 1:] for number in np.unique(points[:, 0])]

    def shard(self, epoch: int) -> list[VolumeCase]:
        """This rank's cases, dealt anew each epoch. Only with too few do ranks share."""
        cases = [*self._cases]
        Random(f"{self._config.train.seed} {self._fold} {epoch}").shuffle(cases)
        cases.sort(key=lambda case: not self._points[case])  # So that every rank gets foreground.
        return cases[self._rank % len(cases) :: self._ranks]

    def __call__(self, epoch: int, count: int) -> list[Patch]:
        """The share that is put on foreground is exact, to within one patch."""
        random = Random(f"{self._config.train.seed} {self._fold} {epoch} {self._rank}")
        shard = self.shard(epoch)
        marked = [case for case in shard if self._points[case]]
        forced = int(self._config.patches.foreground * count + random.random()) if marked else 0
        patches = []
        for cases, number in ((marked, forced), (shard, count - forced)):
            for case in itertools.islice(itertools.cycle(random.sample(cases, len(cases))), number):
                patches.append(self._patch(case, random, on_foreground=cases is marked))
        random.shuffle(patches)
        return patches

    def _patch(self, case: VolumeCase, random: Random, *, on_foreground: bool) -> Patch:
        augment, size, dims = self._config.augment, self._config.patches.size, self._config.dims
        shape = [case.stop - case.start, *self._record.volumes[case.volume].shape[1:]]
        if on_foreground:
            points = random.choice(self._points[case])
            voxel = points[random.randrange(len(points))].tolist()
            voxel[0] -= case.start
        else:
            voxel = [*map(random.randrange, shape)]

        def up_to(limit: float) -> float:
            value = random.uniform(-limit, limit)  # Always drawn, so later draws keep their place.
            return value if random.random() < augment.share else 0.0

        axes, signs = [*range(dims)], [1] * dims
        for first, second in self._turns:
            for _ in range(random.randrange(4)):
                axes[first], axes[second] = axes[second], axes[first]
                signs[first], signs[second] = -signs[second], signs[first]
        for axis in self._flips:
            signs[axis] *= random.choice((-1, 1))
        step = round(_STEP_UNITS * (1 + augment.zoom) ** up_to(1)) / _STEP_UNITS
        origin = []
        for at, length, axis, sign in zip(voxel[-dims:], shape[-dims:], axes, signs, strict=True):
            before = _samples_before(at, length, size[axis], step, random)
            origin.append(at + 0.5 + step * (-before if sign > 0 else size[axis] - 1 - before))
        return Patch(
            case=case,
            plane=voxel[0],
            origin=tuple(origin),
            step=tuple(sign * step for sign in signs),
            axes=tuple(axes),
            gain=1 + up_to(augment.contrast),
            offset=up_to(augment.brightness),
            noise=abs(up_to(augment.noise)),
            noise_start=random.randrange(NOISE_STARTS),
        )


def _samples_before(voxel: int, length: int, count: int, step: float, random: Random) -> int:
    """One sample is at the voxel's centre, so no zoom can miss it.

    The samples stay inside the volume, or else cover all of it.
    """
    most = math.floor(voxel / step)
    least = count - 1 - math.floor((length - 1 - voxel) / step)
    low, high = (min(count - 1, max(0, each)) for each in sorted((least, most)))
    return random.randint(low, high)
