"""Decoding and preprocessing on the CPU, in child processes that hold one file each.

A native decoder that crashes on a file therefore costs that file alone.
"""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

import cv2

from kit.decode.cpu import decode
from kit.decode.dicom import read_dicom
from kit.errors import ImageError, describe
from kit.inference.child import Child
from kit.inference.stages import Clock
from kit.preprocess.cpu import preprocess
from kit.preprocess.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class Loaded:
    """A model input, or the reason that there is none."""

    image: Any = None
    decoder: str = ""
    note: str = ""
    error: str = ""
    stage_seconds: dict[str, float] = field(default_factory=dict)


class CpuPool:
    """Children start when first needed, so a run that stays on the GPU has none."""

    def __init__(self, size: int, decoder: str) -> None:
        self.decoder = decoder
        self._threads = ThreadPoolExecutor(size)
        self._children: dict[int, Child] = {}

    def submit(self, path: str, recipe: Recipe | None) -> Future[Loaded]:
        """With no recipe, the file is only decoded."""
        return self._threads.submit(self._ask_child, path, recipe)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        for child in self._children.values():
            child.stop()

    def _ask_child(self, path: str, recipe: Recipe | None) -> Loaded:
        thread = threading.get_ident()
        if thread not in self._children:
            self._children[thread] = Child(_serve, env={"OPENBLAS_NUM_THREADS": "1"})
        connection = self._children[thread].connection
        try:
            connection.send((path, self.decoder, recipe))
            return connection.recv()
        except (EOFError, OSError):
            ending = self._children.pop(thread).stop(grace_seconds=5)
            return Loaded(error=f"the process decoding it died ({ending})")


def _serve(connection: Connection) -> None:
    cv2.setNumThreads(1)
    while True:
        connection.send(_load(*connection.recv()))


def _load(path: str, decoder: str, recipe: Recipe | None) -> Loaded:
    clock, used, image, note = Clock(), "", None, ""
    try:
        with clock("read"):
            dicom = read_dicom(path)
        with clock("decode"):
            pixels, used = decode(dicom, decoder)
        if recipe:
            with clock("preprocess"):
                image, note = preprocess(pixels, dicom.header, recipe)
    except (ImageError, MemoryError, cv2.error) as error:
        return Loaded(decoder=used, error=describe(error), stage_seconds=clock.seconds)
    return Loaded(image=image, decoder=used, note=note, stage_seconds=clock.seconds)
