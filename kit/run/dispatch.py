"""One pass over some cases: handing out chunks, and carrying on when a worker dies.

What a dead worker held is tried again in a careful task: decoded in processes that hold one file
each, and scored one image at a time. A second death then points at one file.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kit.cases.case import Case
from kit.results.outcome import Key, Outcome
from kit.run.messages import Chunk, Crashed, Done, Gone, Ready, Task, WantChunk
from kit.run.seat import Seat
from kit.system.errors import KitError, RunError
from kit.system.overlap import Clock

MAX_RESTARTS = 5
UNEXPLAINED_DEATHS = 2  # After that, each replacement does without one more native library.
FORGIVEN_AFTER = 1000  # images; a long run may meet any number of deaths, if they are rare
OUT_OF_TIME = "not reached within the time budget"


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
    out_of_time: bool = False


class Dispatch:
    def __init__(
        self, task: Task, cases: Sequence[Case], progress: Callable[[list[Outcome]], object]
    ) -> None:
        self._task, self._cases, self._progress = task, cases, progress
        self._fresh, self._suspect = deque(cases), deque[Case]()
        self._deaths = 0.0
        self._set_aside_in_a_row = self._present = 0
        self._clock, self._start = Clock(), time.perf_counter()
        self.result = Pass()

    def keep_busy(self, seats: Sequence[Seat]) -> bool:
        """Give idle workers what there is to do. False once all is done."""
        self._present = len(seats)
        for seat in seats:
            if seat.ready and not seat.task and (self._suspect or self._fresh):
                seat.assign(replace(self._task, careful=bool(self._suspect)))
        return bool(self._fresh or self._suspect or any(seat.task for seat in seats))

    def handle(self, seat: Seat, message: Any) -> None:
        match message:
            case WantChunk():
                seat.send(self._next_chunk(seat))
            case list():
                self._record(seat, message)
            case Done():
                self._clock.add(message.stage_seconds)
                self.result.notes += message.notes
                seat.task = None
            case Ready():
                self.result.notes += message.notes
            case KitError() if seat.ready:
                raise message
            case KitError():
                self._retire(seat, message)
            case Gone():
                self.result.notes.append(message.reason)
                self._put_back(seat)
                seat.leave()
            case Crashed():
                self._recover(seat, message)
                if (deaths := max(round(self._deaths), self._set_aside_in_a_row)) > MAX_RESTARTS:
                    self._retire(seat, RunError(f"workers died {deaths} times ({message.reason})"))
                else:
                    seat.restart()

    def finish(self, seats: Sequence[Seat]) -> Pass:
        result = self.result
        reason = OUT_OF_TIME if result.out_of_time else f"not reached: {result.error}"
        for case in self._cases:
            if case.key not in result.outcomes:
                result.outcomes[case.key] = Outcome(case.key, "failed", reason)
        result.seconds = time.perf_counter() - self._start
        result.stage_seconds = self._clock.seconds
        result.images_by_worker = [seat.images for seat in seats]
        return result

    def _queue_of(self, seat: Seat) -> deque[Case]:
        return self._suspect if seat.task and seat.task.careful else self._fresh

    def _next_chunk(self, seat: Seat) -> Chunk | None:
        """A worker takes one when it has room for one."""
        waiting = self._queue_of(seat)
        cases = [waiting.popleft() for _ in range(min(len(waiting), seat.plan.settings.chunk_size))]
        seat.holding |= {case.key: case for case in cases}
        return Chunk(cases, retry=waiting is self._suspect) if cases else None

    def _record(self, seat: Seat, outcomes: list[Outcome]) -> None:
        for outcome in outcomes:
            del seat.holding[outcome.key]
            self.result.outcomes[outcome.key] = outcome
        seat.images += len(outcomes)
        if outcomes:
            self._deaths = max(0, self._deaths - len(outcomes) / FORGIVEN_AFTER)
            self._set_aside_in_a_row = 0
            self._progress(outcomes)

    def _put_back(self, seat: Seat) -> None:
        self._queue_of(seat).extendleft(reversed(seat.holding.values()))

    def _recover(self, seat: Seat, crash: Crashed) -> None:
        if notes := seat.adapt(crash):
            self.result.notes += notes
            self._put_back(seat)
            return
        self.result.notes.append(f"a worker died ({crash.reason}) and was replaced")
        culprit = seat.holding.get(seat.handling) if seat.handling else None
        # While a library may be to blame, no file is.
        doubted = seat.spare_runners() if culprit else ()
        if not culprit and round(self._deaths) >= UNEXPLAINED_DEATHS:
            doubted = seat.least_missed()
        if doubted:
            self.result.notes += seat.give_up(doubted, f"a worker died using it ({crash.reason})")
            self._put_back(seat)
            return
        if culprit:
            self._set_aside(seat, culprit, crash)
        else:
            self._deaths += 1
        self._suspect.extend(seat.holding.values())

    def _retire(self, seat: Seat, error: KitError) -> None:
        """One bad card or machine does not end a run that has others."""
        if self._present == 1:
            raise error
        self.result.notes.append(f"the run went on with one worker fewer: {error}")
        self._deaths = self._set_aside_in_a_row = 0
        seat.leave()

    def _set_aside(self, seat: Seat, case: Case, crash: Crashed) -> None:
        reason = f"set aside: two workers died holding it ({crash.reason})"
        self.result.outcomes[case.key] = outcome = Outcome(case.key, "failed", reason)
        del seat.holding[case.key]
        self._deaths = max(0, self._deaths - 1)  # The first death is now explained too.
        self._set_aside_in_a_row += 1
        self._progress([outcome])
