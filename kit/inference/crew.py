"""The worker processes, seen from the main one: starting them and handing out chunks."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from typing import Self

import loky

from kit.cases import Case
from kit.child import Progress, Say
from kit.decode.gpu import GPU_DECODERS
from kit.devices import visible_gpus
from kit.errors import InputError, KitError, RunError, UnavailableError
from kit.inference.messages import Chunk, Crashed, Done, Key, Outcome, Plan, Ready, Task, WantChunk
from kit.inference.seat import Seat
from kit.inference.stages import Clock
from kit.models.ensemble import Ensemble
from kit.preprocess.recipe import Recipe
from kit.settings import LoadSettings

MAX_RESTARTS = 5
UNEXPLAINED_DEATHS = 2  # After that, each replacement does without one more native library.
_MAX_DEFAULT_THREADS = 32


def plan_workers(settings: LoadSettings, recipe: Recipe, ensemble: Ensemble | None) -> list[Plan]:
    """`recipe` serves where there is no ensemble."""
    if settings.device == "cpu" and settings.decoder in GPU_DECODERS:
        raise InputError(f"decoder {settings.decoder} runs on the GPU, but device is cpu")
    gpus = [] if settings.device == "cpu" else visible_gpus()
    if not gpus and (settings.device == "gpu" or settings.decoder in GPU_DECODERS):
        asked = "device gpu" if settings.device == "gpu" else f"decoder {settings.decoder}"
        raise UnavailableError(f"{asked} needs an NVIDIA GPU, and none is visible; see kit doctor")
    count = settings.workers or len(gpus) or 1
    threads = settings.threads or min(max(1, loky.cpu_count() // count), _MAX_DEFAULT_THREADS)
    return [
        Plan(
            settings=settings,
            recipes=ensemble.recipes if ensemble else (recipe,),
            ensemble=ensemble,
            gpu=gpus[index % len(gpus)] if gpus else None,
            threads=threads,
        )
        for index in range(count)
    ]


@dataclass
class Pass:
    """The result of one task. It has an outcome for every case, whatever happened."""

    outcomes: dict[Key, Outcome] = field(default_factory=dict)
    seconds: float = 0.0
    stage_seconds: dict[str, float] = field(default_factory=dict)
    images_by_worker: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    error: str = ""
    """Why it stopped before the end."""


def _with_news(seats: Sequence[Seat]) -> list[Seat]:
    readable = wait([seat.child.connection for seat in seats])
    return [seat for seat in seats if seat.child.connection in readable]


def _to_give_up(seat: Seat, crash: Crashed, restarts: int) -> tuple[str, ...]:
    suspects = seat.suspects if restarts >= UNEXPLAINED_DEATHS else []
    return seat.culprits(crash) or next(iter(suspects), ())


class Crew:
    """A context manager. On entry, every worker has its decoder and its models loaded."""

    def __init__(self, plans: Sequence[Plan], say: Say = str) -> None:
        """`say` gets what workers report while they start."""
        self._plans, self._say = plans, say
        self._seats: list[Seat] = []
        self.workers: list[Ready] = []
        self.startup_seconds = 0.0

    def __enter__(self) -> Self:
        start = time.perf_counter()
        try:
            self._seats.extend(Seat(plan) for plan in self._plans)
            ready: dict[Seat, Ready] = {}
            while starting := [seat for seat in self._seats if seat not in ready]:
                for seat in _with_news(starting):
                    match message := seat.receive():
                        case KitError():
                            raise message
                        case Crashed() if culprits := seat.culprits(message):
                            seat.give_up(culprits, f"it ended a worker ({message.reason})")
                            seat.restart()
                        case Crashed():
                            raise RunError(f"a worker died while starting ({message.reason})")
                        case Progress():
                            self._say(message.text)
                        case Ready():
                            ready[seat] = message
            self.workers = [ready[seat] for seat in self._seats]
        except BaseException:
            self._stop(grace_seconds=0)
            raise
        self.startup_seconds = time.perf_counter() - start
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._stop(grace_seconds=0 if kind else 10)

    def _stop(self, grace_seconds: float) -> None:
        for seat in self._seats:
            seat.send(None)
        for seat in self._seats:
            seat.child.stop(grace_seconds)

    def run(
        self, task: Task, cases: Sequence[Case], progress: Callable[[int], object] = int
    ) -> Pass:
        """Each worker takes a chunk when it has room for one. A worker that dies is replaced."""
        result, clock, start = Pass(), Clock(), time.perf_counter()
        queue = deque(self._chunks(cases))
        retried: set[Key] = set()
        restarts = 0
        busy = list(self._seats)
        for seat in busy:
            seat.images = 0
            seat.send(task)
        while busy and not result.error:
            for seat in _with_news(busy):
                match message := seat.receive():
                    case WantChunk() if queue:
                        seat.holding |= {case.key: case for case in queue[0].cases}
                        seat.send(queue.popleft())
                    case WantChunk():
                        seat.send(None)
                    case list():
                        for outcome in message:
                            del seat.holding[outcome.key]
                            result.outcomes[outcome.key] = outcome
                        seat.images += len(message)
                        progress(len(message))
                    case Done():
                        clock.add(message.stage_seconds)
                        result.notes += message.notes
                        busy.remove(seat)
                    case Ready():
                        result.notes += message.notes
                        seat.send(task)
                    case KitError():
                        result.error = str(message)
                    case Crashed() if culprits := _to_give_up(seat, message, restarts):
                        seat.give_up(culprits, f"a worker died using it ({message.reason})")
                        queue.extendleft(self._replace(seat, message, set(), result))
                    case Crashed() if restarts == MAX_RESTARTS:
                        result.error = f"workers died {restarts + 1} times ({message.reason})"
                    case Crashed():
                        restarts += 1
                        # While a library may be to blame, no file is.
                        blamed = set[Key]() if seat.suspects else retried
                        queue.extendleft(self._replace(seat, message, blamed, result))
        reason = f"not reached: {result.error}"
        for case in cases:
            result.outcomes.setdefault(case.key, Outcome(case.key, "failed", reason))
        result.seconds, result.stage_seconds = time.perf_counter() - start, clock.seconds
        result.images_by_worker = [seat.images for seat in self._seats]
        return result

    def _replace(self, seat: Seat, crash: Crashed, retried: set[Key], result: Pass) -> list[Chunk]:
        """Start a new worker. What the old one held is tried again, unless it is in `retried`."""
        result.notes.append(f"a worker died ({crash.reason}) and was replaced")
        for key in seat.holding.keys() & retried:
            reason = f"two workers died while holding it ({crash.reason})"
            result.outcomes[key] = Outcome(key, "failed", reason)
        again = [case for key, case in seat.holding.items() if key not in retried]
        retried |= seat.holding.keys()
        seat.restart()
        return self._chunks(again, retry=True)

    def _chunks(self, cases: Sequence[Case], *, retry: bool = False) -> list[Chunk]:
        size = self._plans[0].settings.chunk_size
        return [Chunk(list(cases[at : at + size]), retry) for at in range(0, len(cases), size)]
