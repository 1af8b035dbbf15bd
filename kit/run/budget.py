"""Keeping to a time budget: how many members the rest of the images can afford."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence

from kit.cases.case import Case

_WINDOW = 0.05  # of the time left: how long the rate is measured before each decision
_BATCHES = 4  # the fewest in a window, because outcomes come in bursts
_AIM = 0.95  # of the time left


def deadline_for(started: float, budget: float, rows: int) -> float:
    """When scoring must end, so that workers can stop and the results be written in time."""
    reserve = 3 + rows / 2000 + min(budget / 100, 120)
    return started + budget - reserve if budget else math.inf


def breasts_first(cases: Sequence[Case]) -> list[Case]:
    """One image of every breast, then a second. If time runs out, few breasts have none."""
    seen, turns = Counter[str](), []
    for case in cases:
        turns.append(seen[case.prediction_id])
        seen[case.prediction_id] += 1
    return [case for _, case in sorted(zip(turns, cases, strict=True), key=lambda pair: pair[0])]


class Pace:
    """Scales the number of members by the rate that was measured over the rate that is needed.

    Decoding costs the same for any number of members, so a step falls short and never overshoots.
    The next window corrects it, upwards too.
    """

    def __init__(
        self, images: int, members: int, deadline: float, now: Callable[[], float] = time.monotonic
    ) -> None:
        self._left, self._most, self._deadline, self._now = images, members, deadline, now
        self.members = members
        self._since: float | None = None
        self._images = self._batches = 0

    def record(self, images: int) -> bool:
        """Count a batch of outcomes. Returns whether `members` has changed."""
        if self._deadline == math.inf:
            return False
        now, before = self._now(), self.members
        self._left -= images
        if self._since is None:  # The first batch pays for filling the pipeline.
            self._since = now
            return False
        self._images, self._batches = self._images + images, self._batches + 1
        elapsed, time_left = now - self._since, self._deadline - now
        if self._left and self._batches >= _BATCHES and elapsed > max(0, _WINDOW * time_left):
            affordable = self._images / elapsed * _AIM * time_left / self._left
            self.members = min(self._most, max(1, math.floor(self.members * affordable)))
            self._since, self._images, self._batches = now, 0, 0
        return self.members != before
