"""Getting each member an engine that can be trusted: given, prebuilt, cached or built now."""

import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from kit.models.backends.tensorrt import store
from kit.models.backends.tensorrt.builder import Build, build_engine
from kit.models.backends.tensorrt.kernel_cache import KernelCache
from kit.models.backends.tensorrt.library import (
    RTX,
    TensorRtError,
    TensorRtLibrary,
    choose,
    installed,
    load_library,
)
from kit.models.backends.tensorrt.runner import TensorRtGpu
from kit.models.backends.tensorrt.trial import TRIAL_RECIPE, write_trial
from kit.models.member import PLAIN, Member
from kit.models.probe import check_runner, probe_example
from kit.models.scores import Runner, is_probability
from kit.preprocess.recipe import Recipe
from kit.settings import Settings
from kit.system.cache import making_once
from kit.system.devices import visible_gpus
from kit.system.errors import InputError, KitError, UnavailableError, describe
from kit.system.files import write_atomically

_log = logging.getLogger(__name__)


class EngineProvider:
    """Loads nothing until it is asked for an engine."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        self.notes: list[str] = []
        self._folder, self._settings = folder, settings
        self._prebuilt = Path(settings.engine_dir or folder / store.FOLDER).expanduser()
        if settings.engine_dir and not self._prebuilt.is_dir():
            raise InputError(f"engine_dir {self._prebuilt} is not a folder")
        self._build = Build(
            library=choose(settings.backend),
            precision=settings.precision,
            batch_size=settings.batch_size,
        )

    @property
    def library(self) -> TensorRtLibrary:
        return load_library(self._build.library)

    @cached_property
    def _gpu(self) -> TensorRtGpu:
        kernels = None
        if self.library.name == RTX and (gpus := visible_gpus()):
            kernels = KernelCache(self.library, store.kernels_file(RTX, gpus[0].name), self._keep)
        return TensorRtGpu(self.library, self._settings.batch_size, kernels)

    @contextmanager
    def open(
        self, member: Member, recipe: Recipe, reference: Callable[[], Any]
    ) -> Iterator[tuple[Runner, int]]:
        """`reference` gives the score that the probe image must get."""
        with ExitStack() as stack:
            with _as_unavailable():
                engine, path = self._find(member, recipe)
                opened = self._gpu.open(engine, path, recipe, member, probed=not member.only_engine)
                run, size = stack.enter_context(opened)
                if not member.only_engine:
                    check_runner(run, size, recipe, reference(), member)
                else:
                    score = np.ravel(run([probe_example(recipe, member)]))[0]
                    if not (member.outputs or is_probability(score)):
                        raise InputError(f"{path} scores {score:.4g}, which is not a probability")
                    self.notes.append(f"{member.name} is unchecked: it has only an engine")
            yield run, size

    def has_engine(self, member: Member, recipe: Recipe) -> bool:
        """Whether one is given, prebuilt or cached. It may still fail to load."""
        if member.engine or not installed():
            return bool(member.engine)
        try:
            with _as_unavailable():
                key = self._key(member, recipe)
        except KitError:  # Opening it gives the reason, if it comes to that.
            return False
        prebuilt = any(not reason for _, reason in store.prebuilt(self._prebuilt, member, key))
        return prebuilt or (store.cache_folder() / key.file_name()).exists()

    def _key(self, member: Member, recipe: Recipe) -> store.EngineKey:
        return store.engine_key(member, self._folder, recipe, self._build, visible_gpus()[0].name)

    def verify(
        self, content: bytes, name: str, recipe: Recipe, expected: Any, member: Member = PLAIN
    ) -> None:
        """Raise UnavailableError unless this engine runs here and reproduces the probe score."""
        with _as_unavailable():
            engine = self._gpu.load(content, name)
            with self._gpu.open(engine, Path(name), recipe, member) as (run, size):
                check_runner(run, size, recipe, expected, member)

    @cached_property
    def refusal(self) -> str:
        """Why a tiny engine cannot be built and run here, which no larger one need then try."""
        try:
            with _as_unavailable(), tempfile.TemporaryDirectory(prefix="kit-trial-") as scratch:
                self._gpu  # noqa: B018  Without CuPy or a runtime, a build would be wasted.
                member, expected = write_trial(Path(scratch))
                content = build_engine(member, Path(scratch), TRIAL_RECIPE, self._build)
                self.verify(content, "a trial engine", TRIAL_RECIPE, expected)
        except KitError as error:
            return str(error)
        return ""

    def _find(self, member: Member, recipe: Recipe) -> tuple[Any, Path]:
        gpu, reasons = self._gpu, list[str]()

        def load(path: Path) -> Any:
            try:
                return gpu.load(path.read_bytes(), path.name)
            except TensorRtError as error:
                reasons.append(str(error))
                return None

        if member.engine and (engine := load(self._folder / member.engine)) is not None:
            return engine, self._folder / member.engine
        if member.only_engine:
            raise UnavailableError(
                f"{reasons[0]}. An engine needs the kind of GPU and the TensorRT version that "
                "built it; give the member its onnx, and it is rebuilt"
            )
        key = self._key(member, recipe)
        for path, reason in store.prebuilt(self._prebuilt, member, key):
            if reason:
                reasons.append(reason)
            elif (engine := load(path)) is not None:
                return engine, path
        path = store.cache_folder() / key.file_name()
        with making_once(path):  # A cache that cannot be written is reported by `_keep`.
            if not path.exists() or (engine := load(path)) is None:
                content = self._built(member, recipe)
                engine = gpu.load(content, "the engine that it has just built")
                self._keep(path, content)
        if reasons:
            self.notes.append(f"the engine of {member.name} was rebuilt: {reasons[0]}")
        return engine, path

    def _built(self, member: Member, recipe: Recipe) -> bytes:
        if self.refusal:
            raise UnavailableError(self.refusal)
        _log.info(f"Building an engine for {member.name}. Later runs take it from the cache.")
        start = time.monotonic()
        content = build_engine(member, self._folder, recipe, self._build)
        _log.info(f"  {member.name}: built in {time.monotonic() - start:.0f} s")
        return content

    def _keep(self, path: Path, content: bytes) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)
        except OSError as error:
            what = "an engine" if path.suffix == ".engine" else "compiled kernels"
            if (note := f"cannot keep {what} in {path.parent}: {error.strerror}") not in self.notes:
                self.notes.append(note)


@contextmanager
def _as_unavailable() -> Iterator[None]:
    """Before a run, whatever TensorRT or CUDA raises is a reason to take the next runner."""
    try:
        yield
    except KitError:
        raise
    except TensorRtError as error:
        raise UnavailableError(str(error)) from error
    except Exception as error:
        raise UnavailableError(describe(error)) from error
