"""The worker processes, seen from the main one: starting them, hearing them and ending them."""

import contextlib
import math
import queue
import time
from collections.abc import Callable, Sequence
from typing import Any, Self

from kit.cases.case import Case
from kit.results.outcome import Outcome
from kit.run.cluster import Cluster
from kit.run.dispatch import Dispatch, Pass
from kit.run.link import Launch, LocalLink
from kit.run.messages import Crashed, Gone, Members, Plan, Ready, Task
from kit.run.seat import Seat
from kit.system.errors import KitError, RunError
from kit.system.old_child import Progress, Say

_TICK = 0.25  # seconds


class OutOfTimeError(Exception):
    pass


class Crew:
    """A context manager. On entry, every worker has its decoder and its models loaded."""

    def __init__(
        self, where: Sequence[Plan] | Cluster, say: Say = str, deadline: float = math.inf
    ) -> None:
        """`say` gets what workers report while they start. At `deadline`, all waiting ends."""
        self._where, self._say, self._deadline = where, say, deadline
        self._seats: list[Seat] = []
        self._inbox: queue.SimpleQueue[tuple[Seat, int, Any]] = queue.SimpleQueue()
        self._members, self._manned = Members(), time.monotonic()
        self.notes: list[str] = []
        self.startup_seconds = 0.0

    @property
    def workers(self) -> list[Ready]:
        """As each first started."""
        return [seat.history[0] for seat in self._seats if seat.history]

    @property
    def _present(self) -> list[Seat]:
        return [seat for seat in self._seats if not seat.gone]

    def __enter__(self) -> Self:
        start = time.perf_counter()
        try:
            for plan in () if isinstance(self._where, Cluster) else self._where:
                self._add(plan, LocalLink)
            with contextlib.suppress(OutOfTimeError):
                while not (self._present and all(seat.ready for seat in self._present)):
                    self._while_starting(*self._next_message())
        except BaseException:
            self._stop(orderly=False)
            raise
        self.startup_seconds = time.perf_counter() - start
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._stop(orderly=not kind)

    def _stop(self, *, orderly: bool) -> None:
        for seat in self._present:
            grace = min(10, max(0, self._deadline - time.monotonic()))
            seat.link.stop(grace if orderly and seat.ready and not seat.task else 0)

    def _add(self, plan: Plan, launch: Launch) -> None:
        self._seats.append(Seat(plan, launch, self._inbox.put))

    def _while_starting(self, seat: Seat, message: Any) -> None:
        match message:
            case KitError():
                raise message
            case Crashed() if notes := seat.adapt(message):
                self.notes += notes * message.out_of_memory  # Ready tells of the others.
                seat.restart()
            case Crashed() if seat.starts == 1 or seat.ready:
                self.notes.append(f"a worker died ({message.reason}) and was replaced")
                seat.restart()
            case Crashed():
                raise RunError(f"a worker died while starting ({message.reason})")
            case Gone():
                self.notes.append(message.reason)
                self._say(message.reason)
                seat.leave()
            case Progress():
                self._say(message.text)

    def use_members(self, count: int) -> None:
        """From their next batch on, the workers score with this many members."""
        self._members = Members(count)
        for seat in self._present:
            seat.send(self._members)

    def run(
        self, task: Task, cases: Sequence[Case], progress: Callable[[list[Outcome]], object] = len
    ) -> Pass:
        """`progress` gets every outcome that is final. A KitError from it ends the pass."""
        dispatch = Dispatch(task, cases, progress)
        for seat in self._seats:
            seat.images = 0
        try:
            while dispatch.keep_busy(self._present):
                dispatch.handle(*self._next_message())
        except OutOfTimeError:
            dispatch.result.out_of_time = True
        except KitError as error:
            dispatch.result.error = str(error)
        return dispatch.finish([seat for seat in self._seats if seat.history])

    def _next_message(self) -> tuple[Seat, Any]:
        while (left := self._deadline - time.monotonic()) > 0:
            if isinstance(self._where, Cluster):
                self._take_newcomers(self._where)
            for seat in self._present if self._inbox.empty() else ():
                if hang := seat.hang():
                    return seat, hang
            with contextlib.suppress(queue.Empty):
                seat, start, message = self._inbox.get(timeout=min(left, _TICK))
                if start == seat.starts and not seat.gone:
                    seat.take_note(message)
                    if isinstance(message, Ready):
                        seat.send(self._members)
                    return seat, message
        raise OutOfTimeError

    def _take_newcomers(self, cluster: Cluster) -> None:
        for newcomer in cluster.newcomers():
            if not isinstance(newcomer, KitError):
                self._add(*newcomer)
            elif self.startup_seconds:
                self.notes.append(f"not using {newcomer}")
            else:
                raise newcomer
        if self._present:
            self._manned = time.monotonic()
        elif time.monotonic() - self._manned > cluster.patience:
            raise RunError(f"the cluster has had no worker for {cluster.patience:g} s")
