"""From tomosynthesis to model inputs: `python -m kit.benchmark.volumes DATA`.

It builds a volume whose slices are the mammograms of DATA, in turn, at a scanner's size and depth.
"""

import argparse
import itertools
import statistics
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from loky import cpu_count

from kit.benchmark.harness import show_measurement, time_calls
from kit.benchmark.memory import MemoryWatch
from kit.cases.rules import TOMOSYNTHESIS
from kit.decode.codestream import JPEG_2000
from kit.decode.cpu import decode
from kit.decode.dicom import read_image
from kit.decode.synthetic import encode_frame, encode_volume
from kit.pipeline import decode_images, prepare_images, read_cases
from kit.preprocess.recipe import Recipe
from kit.settings import Decoder, LoadSettings
from kit.settings.flags import exit_code
from kit.stages.decoding import ImageDecoder
from kit.stages.machine import choose_threads
from kit.system.devices import visible_gpus
from kit.system.errors import RunError
from kit.system.log import show

SHAPE, BITS = (2457, 1890), 10
_SOURCES = 8


def build_volume(paths: Sequence[str], frames: int) -> bytes:
    slices = [encode_frame(_as_slice(path), JPEG_2000, BITS) for path in paths[:_SOURCES]]
    in_turn = list(itertools.islice(itertools.cycle(slices), frames))
    return encode_volume(in_turn, SHAPE, JPEG_2000, BITS, "L")


def _as_slice(path: str) -> np.ndarray:
    file = read_image(path)
    pixels = cv2.resize(decode(file)[0].astype(np.float32), SHAPE[::-1])
    shares = (pixels - pixels.min()) / np.ptp(pixels)
    return (1 - shares if file.header.black_is_high else shares) * (2**BITS - 1)


def time_views(path: Path, name: Decoder, views: int, repeats: int) -> None:
    """One view alone, and then several in a row, with the decoder open as in a run."""
    settings = LoadSettings(decoder=name)
    on_gpu, threads = name != "pydicom", choose_threads(settings, cpu_count())

    def prepare(count: int) -> None:
        cases = pd.DataFrame({"path": [path] * count, "image_id": range(count)})
        images = decode_images(cases, kinds=[TOMOSYNTHESIS], decoder=decoder)
        for batch in prepare_images(images, Recipe()):
            if len(batch.good) < len(batch.images):
                raise RunError(f"the volume failed: {batch.failed['reason'].iloc[0]}")

    with (
        MemoryWatch(watch_gpus=on_gpu) as memory,
        closing(ImageDecoder(settings, on_gpu=on_gpu, threads=threads)) as decoder,
    ):
        # Only several views start every child process, so they are the warm-up.
        (together,) = time_calls(lambda: prepare(views), repeats=1, warmup=1).warm
        alone = time_calls(lambda: prepare(1), repeats=repeats).warm
        peaks = memory.take_peaks()
    parts = [f"{statistics.median(alone):.3f} s alone", f"{together / views:.3f} s in a row"]
    parts += [f"{key.removesuffix('_gb')} {gb:.2f} GB" for key, gb in peaks.items() if gb]
    show_measurement(f"{decoder.name}, {threads} thread(s)", *parts)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="mammograms to make the slices of")
    parser.add_argument("--frames", type=int, default=60)
    parser.add_argument("--views", type=int, default=8, help="how many are timed in a row")
    parser.add_argument("--repeats", type=int, default=3, help="of one view alone")
    given = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory(prefix="kit-volumes-") as folder:
        path = Path(folder, "volume.dcm")
        size = path.write_bytes(build_volume(read_cases(given.data)["path"].tolist(), given.frames))
        show(f"A view of {given.frames} frames of {SHAPE[0]}x{SHAPE[1]}, in {size / 1e6:.0f} MB:")
        if visible_gpus():
            time_views(path, "auto", given.views, given.repeats)
        time_views(path, "pydicom", given.views, given.repeats)
    return 0


if __name__ == "__main__":
    sys.exit(exit_code("volumes", main))
