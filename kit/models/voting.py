"""The vote, with exact early stopping."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kit.models.ensemble import Member

Runner = Callable[[Sequence[Any]], NDArray[np.float32]]
"""From uint8 images, NumPy or CuPy, to one score for each."""


@dataclass(frozen=True)
class Voter:
    member: Member
    run: Runner
    batch_size: int = 1
    """The runner takes any number of images, but wastes least on a multiple of this."""


@dataclass
class Ballot:
    """One image on its way through the members."""

    key: Any
    image: Any
    scores: dict[str, float] = field(default_factory=dict)
    yes: int = 0
    positive: bool = False
    failure: str = ""


class Election:
    """Passes images from voter to voter, in the order given.

    With `early_stop`, an image leaves once the remaining votes cannot change its result. The
    few that go on wait for company from later calls, so that late voters get full batches too.
    """

    def __init__(self, voters: Sequence[Voter], min_votes: int, *, early_stop: bool) -> None:
        self._voters, self._min_votes, self._early_stop = voters, min_votes, early_stop
        self._waiting: list[list[Ballot]] = [[] for _ in voters]

    def add(self, ballots: Iterable[Ballot]) -> list[Ballot]:
        """Take in more images, and return those that are now decided, in no fixed order."""
        self._waiting[0].extend(ballots)
        return self._advance(flush=False)

    def finish(self) -> list[Ballot]:
        return self._advance(flush=True)

    def _advance(self, *, flush: bool) -> list[Ballot]:
        decided = []
        for position, (voter, queue) in enumerate(zip(self._voters, self._waiting, strict=True)):
            count = len(queue) if flush else len(queue) - len(queue) % voter.batch_size
            if not count:
                continue
            ballots, queue[:] = queue[:count], queue[count:]
            scores = voter.run([ballot.image for ballot in ballots])
            remaining = len(self._voters) - position - 1
            for ballot, score in zip(ballots, scores, strict=True):
                self._record(ballot, voter.member, np.float32(score))
                settled = ballot.positive or ballot.yes + remaining < self._min_votes
                if ballot.failure or not remaining or (settled and self._early_stop):
                    decided.append(ballot)
                else:
                    self._waiting[position + 1].append(ballot)
        return decided

    def _record(self, ballot: Ballot, member: Member, score: np.float32) -> None:
        ballot.scores[member.name] = float(score)
        if not np.isfinite(score):
            ballot.failure = f"{member.name} gave a non-finite score ({score})"
        elif not -1e-5 <= score <= 1 + 1e-5:  # Fast sigmoids overshoot by a rounding error.
            ballot.failure = f"{member.name} gave {score}, not a probability; is a sigmoid missing?"
        else:
            # In float32, so that a score of 0.3 is not above a threshold of 0.3.
            ballot.yes += bool(score > np.float32(member.threshold))
        ballot.positive = not ballot.failure and ballot.yes >= self._min_votes
