"""Decoding and preprocessing on the CPU, in child processes that hold one file each.

A native decoder that crashes on a file therefore costs that file alone.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import cv2

from kit.cases.case import Case
from kit.decode.cpu import decode
from kit.decode.dicom import read_image
from kit.decode.pool import decoding_pool
from kit.preprocess.cpu import preprocess
from kit.preprocess.recipe import Recipe
from kit.system.errors import ImageError, describe
from kit.system.overlap import Clock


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

    def __init__(self, size: int, decoder: str, patience: float | None = None) -> None:
        """`patience` is the seconds that a file may take."""
        self.decoder = decoder
        self._pool = decoding_pool(size, lambda reason: Loaded(error=reason), patience)

    def submit(self, case: Case, recipes: Sequence[Recipe]) -> Future[Loaded]:
        """With no recipe, the file is only decoded."""
        return self._pool.submit(_load, case, self.decoder, recipes)

    def close(self) -> None:
        self._pool.close()


def _load(case: Case, decoder: str, recipes: Sequence[Recipe]) -> Loaded:
    clock, used, inputs = Clock(), "", {}
    try:
        with clock("read"):
            file = read_image(case.path)
        with clock("decode"):
            pixels, used = decode(file, decoder)
        for recipe in recipes:
            with clock("preprocess"):
                inputs[recipe] = preprocess(pixels, file.header, recipe, case.hints)
    except (ImageError, MemoryError, cv2.error) as error:
        return Loaded(decoder=used, error=describe(error), stage_seconds=clock.seconds)
    return Loaded.of(inputs, decoder=used, stage_seconds=clock.seconds)
