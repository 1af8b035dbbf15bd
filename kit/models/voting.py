"""Passing images through the members, with exact early stopping for a vote."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kit.models.member import Member
from kit.models.rules import above
from kit.preprocess.recipe import Recipe

Runner = Callable[[Sequence[Any]], NDArray[np.float32]]
"""From uint8 images, NumPy or CuPy, to one score for each."""


@dataclass(frozen=True)
class Voter:
    member: Member
    recipe: Recipe
    run: Runner
    batch_size: int = 1
    """The runner takes any number of images, but wastes least on a multiple of this."""


@dataclass
class Ballot:
    """One file on its way through the members."""

    key: Any
    images: Mapping[Recipe, Any]
    scores: dict[str, float] = field(default_factory=dict)
    yes: int = 0
    failure: str = ""


class Election:
    """Passes images from voter to voter, in the order given.

    With `stop_at`, an image leaves once it has that many votes or can no longer get them. The
    few that go on wait for company from later calls, so that late voters get full batches too.
    """

    def __init__(self, voters: Sequence[Voter], stop_at: int | None) -> None:
        self._voters, self._stop_at = voters, stop_at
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
            scores = voter.run([ballot.images[voter.recipe] for ballot in ballots])
            remaining = len(self._voters) - position - 1
            for ballot, score in zip(ballots, scores, strict=True):
                self._record(ballot, voter.member, np.float32(score))
                settled = self._stop_at and not ballot.yes < self._stop_at <= ballot.yes + remaining
                if ballot.failure or not remaining or settled:
                    decided.append(ballot)
                else:
                    self._waiting[position + 1].append(ballot)
        return decided

    def _record(self, ballot: Ballot, member: Member, score: np.float32) -> None:
        ballot.scores[member.name] = float(score)
        ballot.failure = fault_in(member, score)
        if self._stop_at and not ballot.failure:
            ballot.yes += above(score, member.threshold)


def fault_in(member: Member, score: np.float32) -> str:
    if not np.isfinite(score):
        return f"{member.name} gave a non-finite score ({score})"
    if not is_probability(score):
        return f"{member.name} gave {score}, not a probability; is a sigmoid missing?"
    return ""


def is_probability(score: Any) -> Any:
    return (score >= -1e-5) & (score <= 1 + 1e-5)  # Fast sigmoids overshoot by a rounding error.
