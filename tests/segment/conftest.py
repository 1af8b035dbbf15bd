import importlib.util
import struct
import sys
from pathlib import Path

import numpy as np
import pytest

from kit import train
from kit.demo.shapes import shapes
from kit.train.opening import read_config
from kit.train.tasks.segmentation.listing import pairs
from kit.train.tasks.segmentation.record import SegmentationRecord, divide
from kit.train.tasks.segmentation.store import store
from tests.train.conftest import write_config

CONFIG = {
    "data": {"images": "images", "masks": "masks", "classes": 3, "folds": 2},
    "model": {"filters": [4, 4, 8]},
    "patches": {"size": [16, 16]},
    "train": {"epochs": 2, "steps_per_epoch": 3, "batch_size": 4},
    "machine": {"device": "cpu"},
    "export": {"onnx": False, "resamples": 0},
}
sys.path.append(str(Path(sys.prefix, "dali")))  # Where make test puts it. An installed one wins.
HAS_DALI = importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali")
needs_dali = pytest.mark.skipif(not HAS_DALI, reason="DALI is not installed")


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    if not importlib.util.find_spec("monai"):
        pytest.skip("the train extra is not installed")
    monkeypatch.chdir(tmp_path)


def config(name="run", task="segmentation", **changes):
    """Writes <name>.toml in the working directory."""
    base = CONFIG
    if task == "regression":
        base = base | {"data": {k: v for k, v in base["data"].items() if k != "classes"}}
    return str(write_config(Path(f"{name}.toml"), base, task=task, **changes))


def stored(**changes):
    """The record of a training that has read its data, and needs no PyTorch."""
    read = read_config(Path(config(**changes)))
    volumes = store(pairs(read.data.images, read.data.masks, read), read)
    return SegmentationRecord(read, volumes, divide(volumes, read))


def save(name, array):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array)


def write_shapes(count=4):
    for number in range(count):
        for folder, array in zip(("images", "masks"), shapes(number), strict=True):
            save(f"{folder}/{number}.npy", array[4:16:2, ::2, 4:44:2])


def fit(path, **flags):
    return train.train(train.TrainSettings(config=path, **flags), quiet=True).folder


def write_tfrecord(path, records):
    """Each record is a dict of arrays and bytes, as a tf.train.Example. Checksums are real."""
    from tensorboard.summary.writer.record_writer import RecordWriter

    def varint(number):
        return (
            bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)
        )

    def field(number, content):
        return varint(number << 3 | 2) + varint(len(content)) + content

    def feature(value):
        if isinstance(value, bytes):
            return field(1, field(1, value))
        if isinstance(value, tuple):
            return field(3, field(1, b"".join(map(varint, value))))
        return field(2, field(1, struct.pack(f"<{value.size}f", *value.ravel())))

    with Path(path).open("wb") as file:
        for record in records:
            entries = (field(1, k.encode()) + field(2, feature(v)) for k, v in record.items())
            RecordWriter(file).write(field(1, b"".join(field(1, entry) for entry in entries)))
