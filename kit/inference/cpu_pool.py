"""Decoding and preprocessing on the CPU, in child processes that hold one file each.

A native decoder that crashes on a file therefore costs that file alone.
"""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

import cv2

from kit.cases import Case
from kit.child import Child
from kit.decode.cpu import decode
from kit.decode.dicom import read_dicom
from kit.errors import ImageError, describe
from kit.inference.stages import Clock
from kit.preprocess.cpu import preprocess
from kit.preprocess.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class Loaded:
    """A file's model input for each recipe, or the reason that it has none."""

    images: dict[Recipe, Any] = field(default_factory=dict)
    decoder: str = ""
    note: str = ""
    error: str = ""
    stage_seconds: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, inputs: Mapping[Recipe, tuple[Any, str]], **facts: Any) -> "Loaded":
        """From an image and a note for each recipe."""
        notes = dict.fromkeys(part for _, note in inputs.values() for part in note.split("; "))
        images = {recipe: image for recipe, (image, _) in inputs.items()}
        return cls(images=images, note="; ".join(filter(None, notes)), **facts)


class CpuPool:
    """Children start when first needed, so a run that stays on the GPU has none."""

    def __init__(self, size: int, decoder: str) -> None:
        self.decoder = decoder
        self._threads = ThreadPoolExecutor(size)
        self._children: dict[int, Child] = {}

    def submit(self, case: Case, recipes: Sequence[Recipe]) -> Future[Loaded]:
        """With no recipe, the file is only decoded."""
        return self._threads.submit(self._ask_child, case, recipes)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        for child in self._children.values():
            child.stop()

    def _ask_child(self, case: Case, recipes: Sequence[Recipe]) -> Loaded:
        thread = threading.get_ident()
        if thread not in self._children:
            self._children[thread] = Child(_serve, env={"OPENBLAS_NUM_THREADS": "1"})
        connection = self._children[thread].connection
        try:
            connection.send((case, self.decoder, recipes))
            return connection.recv()
        except (EOFError, OSError):
            ending = self._children.pop(thread).stop(grace_seconds=5)
            return Loaded(error=f"the process decoding it died ({ending})")


def _serve(connection: Connection) -> None:
    cv2.setNumThreads(1)
    while True:
        connection.send(_load(*connection.recv()))


def _load(case: Case, decoder: str, recipes: Sequence[Recipe]) -> Loaded:
    clock, used, inputs = Clock(), "", {}
    try:
        with clock("read"):
            dicom = read_dicom(case.path)
        with clock("decode"):
            pixels, used = decode(dicom, decoder)
        for recipe in recipes:
            with clock("preprocess"):
                inputs[recipe] = preprocess(pixels, dicom.header, recipe, case.hints)
    except (ImageError, MemoryError, cv2.error) as error:
        return Loaded(decoder=used, error=describe(error), stage_seconds=clock.seconds)
    return Loaded.of(inputs, decoder=used, stage_seconds=clock.seconds)
