"""Passing images through the members, with exact early stopping for a vote."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kit.cases.groups import side_of
from kit.models.member import Member
from kit.models.precision import PrecisionCheck
from kit.models.rules import above
from kit.models.scores import BATCHES_TO_A_BEAT, Fetch, QueuedRunner, Runner, faults_in, in_steps
from kit.models.slots import PendingImage, Turn, turns_of
from kit.preprocess.recipe import Recipe

QUEUED_BATCHES = 8

Group = Sequence[PendingImage]
"""The images that pass together: one, unless a member has slots."""


@dataclass(frozen=True)
class LoadedMember:
    member: Member
    recipe: Recipe
    run: Runner
    batch_size: int = 1
    """The runner takes any number of examples, but wastes least on a multiple of this."""
    check: PrecisionCheck | None = None
    """For a runner in FP16. It may put another in the place of `run`."""
    target: str | None = None

    @property
    def queues(self) -> bool:
        """Whether `begin` leaves the work to a GPU, and returns at once."""
        return isinstance(self.run, QueuedRunner) and not (self.check and self.check.has_replaced)

    @property
    def fewest(self) -> int:
        """How many groups are worth waiting for: a full batch, or more for its check."""
        wanted = max(1, self.check.fewest if self.check else 0)
        return math.ceil(wanted / self.batch_size) * self.batch_size

    def begin(self, examples: Sequence[Any]) -> Fetch:
        if isinstance(self.run, QueuedRunner) and self.queues:
            fetch = self.run.queue(examples)
            return partial(self._checked, in_steps(lambda _: fetch(), len(examples)), examples)
        return partial(self.score, examples)

    def score(self, examples: Sequence[Any]) -> NDArray[np.float32]:
        return self._checked(in_steps(self.run, self.batch_size * BATCHES_TO_A_BEAT), examples)

    def _checked(self, run: Runner, examples: Sequence[Any]) -> NDArray[np.float32]:
        return self.check.score(run, examples) if self.check else run(examples)


@dataclass(frozen=True)
class _Step:
    """Some groups that the member at `position` has begun."""

    position: int
    groups: Sequence[Group]
    turns: Sequence[Turn]
    fetch: Fetch | None
    """None if they hold nothing that it can score."""


class Cascade:
    """Passes images from member to member, in the order given.

    With `votes_needed`, an image leaves once it has that many votes or can no longer get them. The
    few that go on wait for company from later calls, so that late members get full batches too.

    Members that queue their work keep a few batches on the GPU, even between calls. It would
    otherwise stand idle after each, while this thread waits for its turn at the interpreter.
    """

    def __init__(self, members: Sequence[LoadedMember], votes_needed: int | None) -> None:
        self._members, self._votes_needed = members, votes_needed
        self._waiting: list[list[Group]] = [[] for _ in members]
        self._queued: deque[_Step] = deque()

    def add(self, groups: Iterable[Group]) -> list[PendingImage]:
        """Take in more images, and return those that are now decided, in no fixed order."""
        self._waiting[0].extend(groups)
        return self._advance(finishing=False)

    def finish(self) -> list[PendingImage]:
        return self._advance(finishing=True)

    def _advance(self, *, finishing: bool) -> list[PendingImage]:
        decided: list[PendingImage] = []
        while True:
            step = self._begin_next(finishing) if len(self._queued) < QUEUED_BATCHES else None
            if step and self._members[step.position].queues:
                self._queued.append(step)
            elif step:
                decided += self._end(step)
            elif self._queued and (finishing or len(self._queued) == QUEUED_BATCHES):
                decided += self._end(self._queued.popleft())
            else:
                return decided

    def _begin_next(self, finishing: bool) -> _Step | None:
        """Late members come first, so that few images are under way."""
        for position, loaded in reversed(list(enumerate(self._members))):
            if count := self._count_for(position, finishing):
                waiting = self._waiting[position]
                groups, self._waiting[position] = waiting[:count], waiting[count:]
                turns = [t for each in groups for t in turns_of(loaded.member, loaded.recipe, each)]
                examples = [example for turn in turns for example in turn.examples]
                return _Step(position, groups, turns, loaded.begin(examples) if examples else None)
        return None

    def _count_for(self, position: int, finishing: bool) -> int:
        """How many groups that member takes now. Only its last batch may be short."""
        loaded, count = self._members[position], len(self._waiting[position])
        if count >= loaded.fewest and loaded.queues:
            return loaded.fewest
        if finishing and not self._has_any_before(position):
            return count
        return count - count % loaded.batch_size if count >= loaded.fewest else 0

    def _has_any_before(self, position: int) -> bool:
        queued = any(step.position < position for step in self._queued)
        return queued or any(self._waiting[:position])

    def _end(self, step: _Step) -> list[PendingImage]:
        """Returns the images that are decided. The others wait for the next member."""
        if step.fetch:
            self._record(self._members[step.position], step.turns, step.fetch())
        decided: list[PendingImage] = []
        members_left = len(self._members) - step.position - 1
        for group in step.groups:
            if all(self._is_decided(image, members_left=members_left) for image in group):
                decided += group
            else:
                self._waiting[step.position + 1].append(group)
        return decided

    def _record(
        self, loaded: LoadedMember, turns: Sequence[Turn], scores: NDArray[np.float32]
    ) -> None:
        member, target, rows = loaded.member, loaded.target, scores.reshape(len(scores), -1)
        faults, end = faults_in(member, rows, target), 0
        for turn in turns:
            start, end = end, end + len(turn.examples)
            row = rows[start] if end - start == 1 else rows[start:end].mean(axis=0)
            fault = next(filter(None, faults[start:end]), "")
            for image in turn.images:
                image.failure = image.failure or fault
                score = image.scores[member.name] = _keep(image, member, row, target)
                if self._votes_needed and not image.failure and above(score, member.threshold):
                    image.votes += 1

    def _is_decided(self, image: PendingImage, *, members_left: int) -> bool:
        if image.failure or not members_left:
            return True
        if not self._votes_needed or image.needs_every_member:
            return False
        won = image.votes >= self._votes_needed
        lost = image.votes + members_left < self._votes_needed
        return won or lost


def _keep(
    image: PendingImage, member: Member, row: NDArray[np.float32], target: str | None
) -> float:
    """Give the image its embedding, and the outputs for its side. Returns its score."""
    if member.embedding:
        image.embeddings[member.name] = row[len(member.outputs) or 1 :].copy()
    if not member.outputs:
        return float(row[0])
    for output, value in zip(member.output_names, row, strict=False):
        if output.side in ("", side_of(image.case)):
            image.outputs[member.column_of(output.name)] = float(value)
    return image.outputs[member.column_of(target or member.results[0])]
