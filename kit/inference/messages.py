"""What passes between the main process and its workers."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from kit.cases import Case
from kit.devices import Gpu
from kit.models.ensemble import Ensemble
from kit.preprocess.recipe import Recipe
from kit.settings import LoadSettings

Key = tuple[str, str]
Status = Literal["scored", "prepared", "skipped", "failed"]


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What a worker sets up, once."""

    settings: LoadSettings
    recipes: tuple[Recipe, ...]
    ensemble: Ensemble | None
    gpu: Gpu | None
    threads: int
    given_up: dict[str, str] = field(default_factory=dict)
    """The decoders and runners that earlier workers died of, each with what happened."""


@dataclass(frozen=True)
class Trying:
    """The decoder or runner that a worker is opening, and so its cause of death. Empty for none."""

    name: str


@dataclass(frozen=True, kw_only=True)
class Ready:
    """What a worker ended up with."""

    device: str
    threads: int
    decoder: str
    preprocessing: str
    runners: dict[str, str]
    notes: list[str]


@dataclass(frozen=True)
class Task:
    """One pass over some cases."""

    goal: Literal["decode", "prepare", "score"]
    early_stop: bool = False
    folder: Path | None = None
    """Where prepared images are saved, if anywhere."""
    previews: frozenset[Key] = frozenset()


@dataclass(frozen=True)
class WantChunk:
    """Answered with a Chunk, or with None when there are no more."""


@dataclass(frozen=True)
class Chunk:
    cases: list[Case]
    retry: bool = False
    """A worker died holding these, so they keep away from the GPU decoder."""


@dataclass(frozen=True)
class Outcome:
    key: Key
    status: Status
    reason: str = ""
    """Why it failed or was skipped. Otherwise empty, or a note about the image."""
    decoder: str = ""
    scores: dict[str, float] = field(default_factory=dict)
    preview: NDArray[np.uint8] | None = None


@dataclass(frozen=True)
class Done:
    stage_seconds: dict[str, float]
    notes: list[str]


@dataclass(frozen=True)
class Crashed:
    reason: str
    in_tensorrt: bool = False
