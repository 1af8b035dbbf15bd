"""What passes between the main process and its workers."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from kit.cases.case import Case
from kit.models.ensemble import Ensemble
from kit.preprocess.recipe import Recipe
from kit.results.outcome import Key
from kit.settings import LoadSettings, Settings
from kit.system.devices import Gpu

BATCH_FILES = 128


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
    batch_files: int = BATCH_FILES
    """The most that the GPU decodes at once."""
    place: str = ""
    """Its Dask worker, if it is on a cluster."""

    def smaller(self, *, for_models: bool) -> "tuple[Plan, str] | None":
        """One that needs less GPU memory, and how it differs.

        Unless the models alone do not fit, decoding gives way first: it needs no new compiling.
        """
        files = min(self.batch_files, self.settings.chunk_size) // 2
        size = self.settings.batch_size // 2 if isinstance(self.settings, Settings) else 0
        models_turn = for_models or files <= 2 * size
        if self.gpu and isinstance(self.settings, Settings) and size and models_turn:
            change = f"the batch size went down to {size}"
            return replace(self, settings=replace(self.settings, batch_size=size)), change
        if self.gpu and files and not for_models:
            return replace(self, batch_files=files), f"it decodes {files} file(s) at a time"
        return None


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

    goal: Literal["decode", "prepare", "score", "time"]
    """`time` runs each member alone, and reports its seconds as a stage with its name."""
    early_stop: bool = False
    folder: Path | None = None
    """Where prepared images are saved, if anywhere."""
    previews: frozenset[Key] = frozenset()
    careful: bool = False
    """One image at a time, each announced with Handling."""


@dataclass(frozen=True)
class Members:
    """How many members score from now on, the cheapest first. None is all of them."""

    count: int | None = None


@dataclass(frozen=True)
class Stop:
    pass


@dataclass(frozen=True)
class Alive:
    """Some work got done."""


@dataclass(frozen=True)
class Handling:
    """The one image that a worker is scoring or saving, and so its cause of death."""

    key: Key


@dataclass(frozen=True)
class WantChunk:
    """Answered with a Chunk, or with None when there are no more."""


@dataclass(frozen=True)
class Chunk:
    cases: list[Case]
    retry: bool = False
    """A worker died holding these, so they keep away from the GPU decoder."""


@dataclass(frozen=True)
class Done:
    stage_seconds: dict[str, float]
    notes: list[str]


@dataclass(frozen=True)
class Crashed:
    reason: str
    in_tensorrt: bool = False
    out_of_memory: bool = False


@dataclass(frozen=True)
class Gone:
    """The worker's machine is lost, so there is no replacement."""

    reason: str
