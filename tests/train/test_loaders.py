import os
from pathlib import Path

import cv2
import numpy as np
import pytest

pytest.importorskip("timm")

import torch

from kit.system.errors import ImageError
from kit.train.config import MachineSection
from kit.train.loaders import open_loader
from kit.train.tasks.classification.augment import apply_changes, draw_changes
from kit.train.tasks.classification.config import ImageAugment
from kit.train.tasks.classification.dali import image_feed
from kit.train.tasks.classification.images import Images
from kit.train.world import World, choose_device
from tests.builders import breast

STILL = dict.fromkeys(("flip_horizontal", "flip_vertical"), False)
STILL |= dict.fromkeys(("rotate", "zoom", "shift", "brightness", "contrast"), 0)
ON_GPU = [pytest.param((name, "gpu"), marks=pytest.mark.gpu) for name in ("torch", "dali")]


@pytest.fixture(params=[("torch", "cpu"), *ON_GPU], ids="-".join)
def load(request):
    name, device = request.param

    def run(images, *rounds):
        machine, world = MachineSection(loader=name, workers=1), World(choose_device(device))
        with open_loader(image_feed(images, 3, world.device), machine, world) as (loader, _):
            return [batch.cpu().numpy() for batches in rounds for batch in loader(batches)]

    return run


def write(path, pixels):
    cv2.imwrite(str(path), pixels)
    return path


@pytest.mark.parametrize(("suffix", "tolerance"), [("png", 0), ("jpg", 2)])
def test_prepared_images_come_in_the_order_asked(load, tmp_path, suffix, tolerance):
    files = [
        (write(tmp_path / f"{n}.{suffix}", breast(n, (48, 32), 8).astype("u1")),) for n in range(5)
    ]
    rounds = [[4, 0, 4], [1, 2, 3]] * 4, [[2], [3, 1]]
    batches = load(Images(files, 48, 32, prepared=True), *rounds)
    for batch, numbers in zip(batches, rounds[0] + rounds[1], strict=True):
        expected = np.stack([cv2.imread(str(files[n][0]), 0)[None] for n in numbers])
        assert batch.dtype == np.uint8 and np.abs(batch.astype(int) - expected).max() <= tolerance


def test_channels_of_any_depth_and_size_share_one_scale(load, tmp_path):
    ramp = np.tile(np.linspace(0, 1, 32), (32, 1))
    forms = [
        (ramp * 255).round().astype("u1"),
        (ramp * 65535).round().astype("u2"),
        np.kron(ramp * 65535, np.ones((2, 2))).round().astype("u2"),
        np.dstack([(ramp * 255).round().astype("u1")] * 3),
        np.full((32, 32), 257, "u2"),
    ]
    files = [tuple(write(tmp_path / f"{n}.png", form) for n, form in enumerate(forms))]
    (batch,) = load(Images(files, 32, 32, prepared=False), [[0, 0]])
    assert batch.shape == (2, 5, 32, 32) and np.abs(batch[:, :4] - ramp).max() < 0.01
    np.testing.assert_allclose(batch[:, 4], 1 / 255, rtol=1e-5)


def test_real_channels(load, real_data):
    colours = ("red", "green", "blue", "yellow")
    files = [tuple(real_data / "hpa" / "train" / f"89_B5_1_{colour}.png" for colour in colours)]
    expected = np.stack([cv2.imread(os.fspath(path), 0) for path in files[0]]) / 255
    np.testing.assert_allclose(
        load(Images(files, 512, 512, False), [[0]])[0][0], expected, atol=1e-6
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:700]), "truncated"),
        (lambda path: path.write_bytes(b"junk" * 99 + b"\xff\xd9"), "cannot be decoded"),
        (lambda path: write(path, np.zeros((40, 32), "u1")), "not the recipe's"),
        (lambda path: write(path, np.full((48, 32, 3), (0, 9, 200), "u1")), "in colour"),
        (Path.unlink, "cannot read"),
    ],
)
def test_a_bad_file_is_named_and_never_swapped(load, tmp_path, damage, message):
    files = [(write(tmp_path / f"{n}.jpg", breast(n, (48, 32), 8).astype("u1")),) for n in range(4)]
    damage(files[3][0])
    with pytest.raises(ImageError, match=message) as caught:
        load(Images(files, 48, 32, prepared=True), [[0, 3]])
    assert "3.jpg" in str(caught.value) and "Traceback" not in str(caught.value)


def augmented(image, count=64, **keys):
    aspect, images = image.shape[0] / image.shape[1], torch.tensor(image).expand(count, 1, -1, -1)
    changes = draw_changes(ImageAugment(**STILL | keys), count, aspect, np.random.default_rng(0))
    return apply_changes(images, torch.from_numpy(changes))[:, 0].numpy()


def test_flips_move_pixels_and_nothing_else():
    image = np.random.default_rng(0).random((48, 32), np.float32)
    np.testing.assert_allclose(augmented(image, 1)[0], image, atol=1e-5)
    forms = [image, image[::-1], image[:, ::-1], image[::-1, ::-1]]
    results = augmented(image, flip_horizontal=True, flip_vertical=True)
    found = [
        [np.allclose(result, form, atol=1e-5) for form in forms].index(True) for result in results
    ]
    assert {*found} == {0, 1, 2, 3}


def test_a_circle_stays_one_in_a_tall_image_and_black_stays_black():
    y, x = np.indices((120, 60))
    distance = np.hypot(y - 59.5, x - 29.5)
    results = augmented((distance < 20) * np.float32(0.5), rotate=90, brightness=0.3, contrast=0.3)
    assert results[:, distance > 22].max() == 0 and results[:, distance < 18].min() > 0.25
    assert np.ptp(results[:, 60, 30]) > 0.2
