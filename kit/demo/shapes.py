"""The segmentation demo: noisy volumes with balls and rods, and a config that learns them."""

import io
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kit.demo.training import start_demo
from kit.system.files import make_output_folder

_SHAPE = (20, 48, 48)
_TEXT = """\
task = "segmentation"
demo = true
output_dir = "."

[data]
images = "data/images"
masks = "data/masks"
test = "data/test"
classes = ["background", "ball", "rod"]
folds = 2

[model]
filters = [8, 16, 32]

[patches]
size = [16, 24, 24]
foreground = 0.7

[train]
epochs = 4
steps_per_epoch = 30
batch_size = 2
learning_rate = 0.01
"""


def write_segmentation_demo(folder: Path) -> Path:
    """Returns the config's path. A demo that is already there is kept, with any edits."""
    return start_demo(folder, "shapes", _TEXT, _write_data)


def _write_data(data: Path) -> None:
    for number in range(10):
        image, mask = shapes(number)
        files = {"images": image, "masks": mask} if number < 8 else {"test": image}
        for name, values in files.items():
            make_output_folder(data / name)
            content = io.BytesIO()  # Given a path, np.save can overlook a full disk.
            np.save(content, values)
            (data / name / f"shapes{number}.npy").write_bytes(content.getvalue())


def shapes(seed: int) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """An image and its mask. Balls are brighter than the background, and rods darker."""
    random, mask = np.random.default_rng(seed), np.zeros(_SHAPE, np.uint8)
    places = np.moveaxis(np.indices(_SHAPE), 0, -1)
    for number in (2, 2, 1, 1, 1):
        offsets = places - random.uniform(0.2, 0.8, 3) * _SHAPE
        if number == 2:
            along = random.normal(size=3) * (0.3, 1, 1)
            offsets = np.cross(offsets, along / np.linalg.norm(along))
        mask[np.linalg.norm(offsets, axis=-1) < random.uniform(4, 6) / number] = number
    ramp = places @ random.uniform(-0.4, 0.4, 3)
    image = np.choose(mask, (120, 165, 75)) + ramp + random.normal(0, 22, _SHAPE)
    return image.clip(0, 255).astype(np.uint8), mask
