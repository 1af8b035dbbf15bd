"""One worker's place in the crew, and what its replacement does differently if it dies."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from kit.cases.case import Case
from kit.decode.gpu import GPU_DECODERS
from kit.models.runners import TENSORRT_RUNNERS, TORCH_FUSED
from kit.results.outcome import Key
from kit.run.link import Launch
from kit.run.messages import Crashed, Handling, Plan, Ready, Task, Trying
from kit.settings import Settings

START_PATIENCE = 6  # times the hang timeout: compiling and building engines are slow and silent


class Seat:
    """One worker, and the cases that it has been given but has not answered for."""

    def __init__(self, plan: Plan, launch: Launch, post: Callable[[Any], object]) -> None:
        """`post` gets each message as (seat, the number of its start, message)."""
        self.plan, self._launch, self._post = plan, launch, post
        self.images = self.starts = 0
        self.gone = False
        self.history: list[Ready] = []
        self._start()

    def _start(self) -> None:
        self.ready, self._trying, self._heard = False, "", time.monotonic()
        self.task: Task | None = None
        self.holding: dict[Key, Case] = {}
        self.handling: Key | None = None
        self.starts += 1
        self.link = self._launch(self.plan, partial(self._deliver, self.starts))

    def _deliver(self, start: int, message: Any) -> None:
        self._heard = time.monotonic()
        self._post((self, start, message))

    def restart(self) -> None:
        self.link.stop()
        self._start()

    def leave(self) -> None:
        self.gone, self.task, self.holding = True, None, {}
        self.link.stop()

    def send(self, message: Any) -> None:
        self.link.send(message)

    def assign(self, task: Task) -> None:
        self.task, self._heard = task, time.monotonic()
        self.send(task)

    def take_note(self, message: Any) -> None:
        if isinstance(message, Trying):
            self._trying = message.name
        elif isinstance(message, Ready):
            self.ready = True
            self.history.append(message)
        elif isinstance(message, Handling):
            self.handling = message.key

    def hang(self) -> Crashed | None:
        """Its death, if it should have been heard from by now."""
        patience = self.plan.settings.hang_timeout * (1 if self.ready else START_PATIENCE)
        idle = self.ready and not self.task
        if idle or time.monotonic() - self._heard < patience:
            return None
        return Crashed(f"it hung for {patience:g} s")

    def adapt(self, crash: Crashed) -> list[str]:
        """If the cause of this death is known, avoid it from the next start on, and say how."""
        for_models = not self.ready and self._trying not in GPU_DECODERS
        if crash.out_of_memory and (smaller := self.plan.smaller(for_models=for_models)):
            self.plan, change = smaller
            return [f"the GPU ran out of memory, so {change}"]
        if self._trying:
            return self.give_up((self._trying,), f"it ended a worker ({crash.reason})")
        culprits = self._tensorrt() if crash.in_tensorrt else ()
        if crash.out_of_memory:
            culprits = culprits or self._gpu_decoders()
        return self.give_up(culprits, f"a worker died using it ({crash.reason})")

    def give_up(self, names: tuple[str, ...], reason: str) -> list[str]:
        """From the next start on, these count as unavailable. Returns a note for each."""
        self.plan = replace(self.plan, given_up=self.plan.given_up | dict.fromkeys(names, reason))
        return [f"not using {name}: {reason}" for name in names]

    def least_missed(self) -> tuple[str, ...]:
        """Of the native libraries that `auto` chose and can do without."""
        return self._in_use(TORCH_FUSED) or self._gpu_decoders() or self._tensorrt()

    def spare_runners(self) -> tuple[str, ...]:
        """The next runners to doubt, of those that others can replace."""
        return self._in_use(TORCH_FUSED) or self._tensorrt()

    def _gpu_decoders(self) -> tuple[str, ...]:
        used = self.history[-1].decoder if self.history else ""
        named = self.plan.settings.decoder != "auto"
        if named or used not in GPU_DECODERS or used in self.plan.given_up:
            return ()
        return GPU_DECODERS  # DALI decodes with nvImageCodec, so they go together.

    def _tensorrt(self) -> tuple[str, ...]:
        """Its runners, if they are in use and others can take their place."""
        settings, ensemble = self.plan.settings, self.plan.ensemble
        if not (ensemble and isinstance(settings, Settings)):
            return ()
        if settings.backend != "auto" or any(member.only_engine for member in ensemble.members):
            return ()
        return self._in_use(*TENSORRT_RUNNERS)

    def _in_use(self, *runners: str) -> tuple[str, ...]:
        used = self.history[-1].runners.values() if self.history else ()
        return tuple(name for name in runners if name in used and name not in self.plan.given_up)
