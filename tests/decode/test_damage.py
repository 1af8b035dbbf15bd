"""Valid files of every format, cut and damaged at random, in a process with little memory."""

import os
import random
import resource

import numpy as np
import psutil
import pytest

import kit
from kit.system.child import Child
from kit.system.errors import ImageError
from tests.builders import SMALL, with_frame
from tests.decode.formats import every_format

FORMATS = every_format()
RECIPE = kit.Recipe(**SMALL, image_format="png")
ROUNDS = int(os.environ.get("KIT_DAMAGE_ROUNDS", "25"))
ROOM = 2**30


def cap_memory():
    limit = psutil.Process().memory_info().vms + ROOM
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("damage") / "image"
    child = Child({"OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"})
    child.call(cap_memory)

    def call(content):
        path.write_bytes(content)
        try:
            return child.call(kit.prepare_image, path, RECIPE, patience=60)
        except ImageError as error:
            assert "MemoryError" not in str(error)
            return None

    yield call
    child.stop()


def damaged(content, chance):
    changed = bytearray(content)
    for _ in range(chance.choice((1, 1, 3, 20))):
        # Headers are a small part of a file, but they hold every length and size.
        at = chance.randrange(chance.choice((min(700, len(changed)), len(changed))))
        size = chance.choice((1, 1, 2, 4, 50))
        new = chance.choice((chance.randbytes(size), b"\xff" * size, bytes(size), b""))
        changed[at : at + size] = new
    return bytes(changed)


@pytest.mark.parametrize("name", FORMATS)
def test_damage_never_crashes_or_hangs_and_a_cut_never_gives_wrong_pixels(load, name):
    content, chance = FORMATS[name][0], random.Random(name)
    right = load(content)
    has_frame = b"\xfe\xff\x00\xe0" in content and not name.startswith("no-preamble")
    for _ in range(ROUNDS):
        load(damaged(content, chance))
        cuts = [content[: chance.randrange(len(content))]]
        if has_frame:
            end = chance.choice((b"", b"\xff\xd9"))
            cuts.append(with_frame(content, lambda f, end=end: f[: chance.randrange(len(f))] + end))
        for cut in cuts:
            image = load(cut)
            assert image is None or np.array_equal(image, right)
    np.testing.assert_array_equal(load(content), right)
