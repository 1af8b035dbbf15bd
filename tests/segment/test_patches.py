"""Both loaders, on 2-D images, on slices of volumes and on volumes."""

import itertools
from collections import Counter
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from kit.system.errors import UnavailableError  # noqa: E402
from kit.train.loaders import (  # noqa: E402
    Feed,
    TorchLoader,
    open_loader,
)
from kit.train.tasks.segmentation import dali  # noqa: E402
from kit.train.tasks.segmentation.patches import (  # noqa: E402
    PADDING,
    Patches,
)
from kit.train.tasks.segmentation.plan import Planner  # noqa: E402
from kit.train.world import World  # noqa: E402
from tests.segment.conftest import needs_dali, save, stored, write_shapes  # noqa: E402

gpu = pytest.mark.gpu
DALI = [
    pytest.param(("dali", "cpu"), marks=needs_dali, id="dali"),
    pytest.param(("dali", "cuda:0"), marks=gpu, id="dali-gpu"),
]
LOADERS = [
    pytest.param(("torch", "cpu"), id="torch"),
    pytest.param(("torch", "cuda:0"), marks=gpu, id="torch-gpu"),
    *DALI,
]
# The shape of a file, and of a patch.
KINDS = {"2-D": ((1, 37, 29), [16, 24]), "slices": ((9, 37, 29), [16, 24])}
KINDS["3-D"] = ((21, 37, 29), [8, 16, 12])
GEOMETRY = {"turn": "DHW", "zoom": 0.6, "noise": 0, "brightness": 0, "contrast": 0}
STILL = GEOMETRY | {"turn": "", "flip": "", "zoom": 0}
CLASSES = 300


def load(record, loader, planned, rank=0):
    name, device, patches = loader[0], torch.device(loader[1]), Patches(record, rank)
    batches = [planned[at : at + 8] for at in range(0, len(planned), 8)]
    if name == "dali":
        source = dali.DaliPatches(patches, batches[0], 2, device)
    else:
        source = TorchLoader(patches, 2 * (device.type == "cuda"), device)
    with closing(source):
        pairs = [*source(batches)]
    assert all(part.device == device for pair in pairs for part in pair)
    return [torch.cat(parts).cpu().numpy() for parts in zip(*pairs, strict=True)]


def class_at(file, d, h, w):
    """Neighbours are far apart in number, so any blend of two is a wrong class."""
    return (file * 7 + d * 101 + h * 53 + w * 131) % CLASSES


def coordinates(shape, size, task="segmentation", **changes):
    """Four files, whose channels are each voxel's own place."""
    for file in range(4):
        places = np.indices(shape)
        save(f"images/{file}.npy", places.astype(np.uint8))
        save(f"masks/{file}.npy", class_at(file, *places))
    data = {"axes": "CDHW"} | ({"classes": CLASSES} if task == "segmentation" else {})
    return stored(task=task, data=data, patches={"size": size}, **changes)


def places_in(record, image):
    moments = record.volumes[0].image
    return np.moveaxis(image, 0, -1) * moments.spread + moments.mean


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("task", ["segmentation", "regression"])
def test_each_label_is_that_of_the_voxel_under_it(loader, kind, task):
    record = coordinates(*KINDS[kind], task, augment=GEOMETRY)
    planned, checked = Planner(record, 0)(0, 48), 0
    images, targets = load(record, loader, planned)
    assert images.shape == (48, 3, *KINDS[kind][1]) and targets.shape == (48, 1, *KINDS[kind][1])
    for patch, image, target in zip(planned, images, targets[:, 0], strict=True):
        voxels, labelled = places_in(record, image).round().astype(int), target >= 0
        wanted = class_at(patch.case.volume, *np.moveaxis(voxels, -1, 0))
        # In the outer half of a voxel at the edge, the image is blended with its padding.
        inner = labelled.copy()
        for axis, (origin, step) in enumerate(zip(patch.origin, patch.step, strict=True)):
            at, length = patch.axes[axis], KINDS[kind][0][axis - len(patch.axes)]
            edge = abs(origin + step * np.arange(target.shape[at]) - length / 2) > length / 2 - 0.49
            np.moveaxis(inner, at, 0)[edge] = False
        assert np.array_equal(target[inner], wanted[inner])
        checked += inner.sum()
    assert checked > 0.8 * targets.size
    assert len({patch.step[0] for patch in planned}) > 10


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize(
    ("changes", "ways", "mirrored"),
    [({}, 1, 0), ({"flip": "w"}, 2, 1), ({"turn": "hw"}, 4, 0), ({"turn": "dhw"}, 24, 0)],
)
def test_turns_are_rotations_and_flips_keep_to_their_axes(loader, changes, ways, mirrored):
    record = coordinates((6, 6, 6), [2, 2, 2], augment=STILL | changes)
    images, seen = load(record, loader, Planner(record, 0)(0, 320))[0], set()
    for places in (places_in(record, image).round() for image in images):
        seen.add(tuple(tuple(places[*unit] - places[0, 0, 0]) for unit in np.eye(3, dtype=int)))
    assert len(seen) == ways and sum(np.linalg.det(way) < 0 for way in seen) == mirrored
    assert ways == 24 or {way[0] for way in seen} == {(1, 0, 0)}


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("size", [[8, 16], [8, 8, 16]])
def test_a_small_volume_is_whole_and_padded(loader, size):
    record = coordinates((3, 5, 7), size, augment=STILL | {"flip": "DHW", "turn": "DHW"})
    images, targets = load(record, loader, Planner(record, 0)(0, 16))
    assert {(target != PADDING).sum() for target in targets} == {35 if len(size) == 2 else 105}
    assert not (images * (targets == PADDING)).any()


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize(("size", "share"), [([4, 4], 0.25), ([4, 4, 4], 0), ([4, 4, 4], 0.75)])
def test_the_share_of_patches_with_foreground(loader, size, share):
    """Each class is one voxel, which chance all but never finds and which a zoom could skip."""
    for file in range(6):
        mask = np.zeros((60, 90, 90), np.uint8)
        mask[0, 89, 3], mask[30, 40, 50] = np.array([1, 2]) * (file < 2)
        save(f"images/{file}.npy", mask)
        save(f"masks/{file}.npy", mask)
    record = stored(patches={"size": size, "foreground": share}, augment={"zoom": 1, "share": 1})
    found = load(record, loader, Planner(record, 0)(0, 96))[1].reshape(96, -1).max(1)
    assert (found > 0).mean() == share and {*found} == ({0, 1, 2} if share else {0})


@pytest.mark.parametrize("loader", LOADERS)
def test_noise_brightness_and_contrast(loader):
    changes = {"noise": 0.5, "brightness": 1, "contrast": 0.5, "share": 1}
    record = coordinates((20, 40, 40), [16, 32, 32], augment=STILL | changes)
    planned = Planner(record, 0)(0, 8)
    images, labels = load(record, loader, planned)
    plain, same = load(record, loader, [replace(p, gain=1, offset=0, noise=0) for p in planned])
    assert np.array_equal(labels, same)
    noises = []
    for patch, image, before in zip(planned, images, plain, strict=True):
        assert 0.5 <= patch.gain <= 1.5 and abs(patch.offset) <= 1 and 0 < patch.noise <= 0.5
        noises.append((image - patch.gain * before - patch.offset).ravel() / patch.noise)
    assert np.allclose(np.mean(noises, 1), 0, atol=0.03)
    assert np.allclose(np.cov(noises), np.eye(8), atol=0.03)


@pytest.mark.parametrize("loader", DALI)
@pytest.mark.parametrize("kind", KINDS)
def test_dali_repeats_itself_and_agrees_with_the_plain_loader(loader, kind):
    record = coordinates(*KINDS[kind], augment={"turn": "DHW", "zoom": 1})
    first, again, plain = (
        load(record, each, Planner(record, 0, 1, 2)(3, 64), rank=1)
        for each in (loader, loader, ("torch", "cpu"))
    )
    assert np.array_equal(first[0], again[0]) and np.abs(first[0] - plain[0]).max() < 1e-3
    assert np.array_equal(first[1], again[1]) and np.array_equal(first[1], plain[1])


def test_shards_are_disjoint_and_every_rank_has_its_own_seed():
    write_shapes(14)
    record = stored(patches={"foreground": 0})
    training = {case for case in record.cases if case.fold != 1}
    shards = []
    for epoch in range(2):
        plans = [Planner(record, 1, rank, 3)(epoch, 12) for rank in range(3)]
        counts = [Counter(patch.case for patch in plan) for plan in plans]
        assert all(not a.keys() & b.keys() for a, b in itertools.combinations(counts, 2))
        assert set().union(*counts) == training
        assert all(len({*count.values()}) == 1 for count in counts)
        assert len({patch.noise_start for plan in plans for patch in plan}) == 36
        shards.append(counts[0].keys())
    assert shards[0] != shards[1]
    assert Planner(record, 1, 2, 3)(1, 12) == plans[2]
    other = stored(patches={"foreground": 0}, train={"seed": 1})
    assert Planner(other, 1, 2, 3)(1, 12) != plans[2]
    first, eighth = (Planner(record, 1, rank, 9)(0, 4) for rank in (0, 7))
    assert first[0].case == eighth[0].case and first != eighth
    assert not np.array_equal(Patches(record, 0).noise, Patches(record, 1).noise)


@needs_dali
def test_a_pipeline_that_gives_other_patches_is_not_used(monkeypatch):
    write_shapes()
    record = stored(machine={"loader": "dali"})
    patches, world = Patches(record), World(torch.device("cpu"))
    operators = pytest.importorskip("nvidia.dali").fn
    warp, shift = operators.warp_affine, np.eye(2, 3, 2, "f4")

    def shifted(values, *, matrix, **options):
        return warp(values, matrix=matrix + shift, **options)

    monkeypatch.setattr(operators, "warp_affine", shifted)

    def build(threads):
        return dali.DaliPatches(patches, Planner(record, 0)(0, 4), threads, world.device)

    with pytest.raises(UnavailableError, match="differs from the plain loader's"):
        open_loader(Feed(patches, build), record.config.machine, world).__enter__()
