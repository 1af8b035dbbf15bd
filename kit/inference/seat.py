"""One worker's place in the crew, and what its replacement does without if it dies."""

import contextlib
from dataclasses import replace
from typing import Any

from kit.cases import Case
from kit.child import Child
from kit.decode.gpu import GPU_DECODERS
from kit.inference import worker
from kit.inference.messages import Crashed, Key, Plan, Ready, Trying
from kit.models.runners import TENSORRT_RUNNERS
from kit.settings import Settings


class Seat:
    """One worker, and the cases that it has been given but has not answered for."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.images = plan, 0
        self.holding: dict[Key, Case] = {}
        self._ready: Ready | None = None
        self._start()

    def _start(self) -> None:
        self._trying = ""
        visible = self.plan.gpu.selector if self.plan.gpu else ""
        self.child = Child(worker.serve, self.plan, env={"CUDA_VISIBLE_DEVICES": visible})

    def restart(self) -> None:
        self.holding = {}
        self.child.stop()
        self._start()

    def send(self, message: Any) -> None:
        with contextlib.suppress(OSError):  # If it has died, `receive` says so next.
            self.child.connection.send(message)

    def receive(self) -> Any:
        try:
            message = self.child.connection.recv()
        except (EOFError, OSError):
            return Crashed(self.child.stop(grace_seconds=5))
        if isinstance(message, Trying):
            self._trying = message.name
        elif isinstance(message, Ready):
            self._ready = message
        return message

    @property
    def suspects(self) -> list[tuple[str, ...]]:
        """The native libraries that `auto` chose and can do without, the least missed first."""
        return [names for names in (self._gpu_decoders(), self._tensorrt()) if names]

    def culprits(self, crash: Crashed) -> tuple[str, ...]:
        """What is known to have caused this death, if anything."""
        if self._trying:
            return (self._trying,)
        return self._tensorrt() if crash.in_tensorrt else ()

    def give_up(self, names: tuple[str, ...], reason: str) -> None:
        """From the next start on, these count as unavailable for this reason."""
        given_up = self.plan.given_up | dict.fromkeys(names, reason)
        self.plan = replace(self.plan, given_up=given_up)

    def _gpu_decoders(self) -> tuple[str, ...]:
        used = self._ready.decoder if self._ready else ""
        named = self.plan.settings.decoder != "auto"
        if named or used not in GPU_DECODERS or used in self.plan.given_up:
            return ()
        return GPU_DECODERS  # DALI decodes with nvImageCodec, so they go together.

    def _tensorrt(self) -> tuple[str, ...]:
        settings, ensemble = self.plan.settings, self.plan.ensemble
        if not (self._ready and ensemble and isinstance(settings, Settings)):
            return ()
        if settings.backend != "auto" or any(member.only_engine for member in ensemble.members):
            return ()
        used = set(self._ready.runners.values()) - self.plan.given_up.keys()
        return tuple(name for name in TENSORRT_RUNNERS if name in used)
