"""Timing the runners that are ready for a member, once for each kind of member and card."""

import gc
import hashlib
import json
import sys
import time
import timeit
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from kit.models.backends.fused import NothingToFuseError
from kit.models.ensemble import Ensemble
from kit.models.member import Member
from kit.models.opener import TORCH_FUSED, TORCH_GPU, RunnerOpener
from kit.models.probe import probe_example
from kit.settings import Settings
from kit.system.cache import cache_path, making_once
from kit.system.devices import Attempt, visible_gpus
from kit.system.errors import KitError
from kit.system.files import write_atomically
from kit.system.version import VERSION

FORMAT = 1
_REPEATS = 3

Times = dict[str, float]
"""Milliseconds for an example, by runner."""


class RunnerClock:
    def __init__(
        self, ensemble: Ensemble, settings: Settings, threads: int, attempt: Attempt
    ) -> None:
        self._ensemble, self._settings = ensemble, settings
        self._threads, self._attempt = threads, attempt
        self._times: dict[Path, Times] = {}
        self._members: dict[Path, list[str]] = {}

    @property
    def notes(self) -> list[str]:
        notes = []
        for path, times in self._times.items():
            if len(times) > 1:
                listed = ", ".join(f"{name} {times[name]:.3g} ms" for name in _ranked(times))
                names = ", ".join(self._members[path])
                notes.append(f"auto takes the fastest runner for {names}: {listed}")
        return notes

    def fastest(self, member: Member, runners: Sequence[str]) -> list[str]:
        """Those that work, fastest first. Empty if there are not two to choose between."""
        if set(runners) <= {TORCH_FUSED, TORCH_GPU} or len(runners) < 2:
            return []
        path = self._file(member, runners)
        if path not in self._times:
            self._times[path] = self._remembered(path, member, runners)
        self._members.setdefault(path, []).append(member.name)
        return _ranked(self._times[path]) if len(self._times[path]) > 1 else []

    def _file(self, member: Member, runners: Sequence[str]) -> Path:
        """Folds of one network share it. A file's size stands in for a network with no name."""
        folder, recipe = self._ensemble.folder, self._ensemble.recipe_of(member)
        sizes = [(folder / name).stat().st_size // 1024 for name in member.files.values()]
        card = [gpu.name for gpu in visible_gpus()[:1]]
        facts: list[object] = [VERSION, card, runners, member.network]
        facts += [sizes, member.slots, recipe.height, recipe.width, recipe.depth]
        facts += [self._settings.batch_size, self._settings.precision]
        name = hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]
        return cache_path("runners") / f"{name}.json"

    def _remembered(self, path: Path, member: Member, runners: Sequence[str]) -> Times:
        """Without a cache that can be read and written, each start times them again."""
        with making_once(path):  # So like cards choose alike.
            with suppress(OSError, ValueError, LookupError, TypeError):
                kept = json.loads(path.read_bytes())
                if kept["format"] == FORMAT:
                    known = kept["milliseconds"]
                    return {name: float(known[name]) for name in runners if name in known}
            times, all_worked = self._time_each(member, runners)
            if all_worked:
                with suppress(OSError):
                    content = {"format": FORMAT, "milliseconds": times}
                    write_atomically(path, json.dumps(content).encode())
            return times

    def _time_each(self, member: Member, runners: Sequence[str]) -> tuple[Times, bool]:
        times, all_worked = Times(), True
        for runner in runners:
            if runner == TORCH_GPU and TORCH_FUSED in times:
                continue
            if runner == runners[-1] and not times:
                break
            try:
                times[runner] = self._time(member, runner)
            except NothingToFuseError:
                pass
            except KitError:  # If it is the one to take, opening it will give the reason.
                all_worked = False
            _free_gpu_memory()
        return times, all_worked

    def _time(self, member: Member, runner: str) -> float:
        """It has an opener of its own, so that a runner that loses leaves nothing on the GPU."""
        opener = RunnerOpener(self._ensemble, self._settings, self._threads)
        example = probe_example(self._ensemble.recipe_of(member), member)
        with self._attempt(runner), opener.open(runner, member) as (run, size):
            timer = timeit.Timer(lambda: run([example] * size), timer=time.perf_counter)
            return 1000 * min(timer.repeat(_REPEATS, number=1)) / size


def _ranked(times: Times) -> list[str]:
    return sorted(times, key=times.__getitem__)


def _free_gpu_memory() -> None:
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()
