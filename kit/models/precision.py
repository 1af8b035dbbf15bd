"""Holding a member that runs in FP16 to its float32 scores, on the first images that it meets."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kit.models.member import Member
from kit.models.probe import RUNNER, SAMPLE
from kit.models.scores import Runner, is_probability, outputs_in
from kit.system.errors import UnavailableError
from kit.system.overlap import BUSY

_log = logging.getLogger(__name__)

STAGE = "check"
"""What the clock calls the time that it takes."""
IMAGES_ON_GPU, IMAGES_ON_CPU = 8, 4
"""How many are compared, by where the reference runs."""
NAMED_BACKEND = "a named backend never falls back; give backend auto or precision fp32"
_FAULTY_IMAGES = 4

Findings = dict[tuple[str, str], str]
"""By member and runner: how it missed its float32 scores."""


@dataclass
class RunnerRecord:
    """What runs each member, and why. Checks change it while images are scored."""

    runners: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    findings: Findings = field(default_factory=dict)
    """A run passes each worker's on to the others."""

    def tell(self, note: str) -> None:
        self.notes.append(note)
        _log.warning(f"Note: {note}")


class PrecisionCheck:
    """Stands between a member's runner and its scores, so that none leaves before the verdict.

    `reference` scores in float32. `fall_back` opens a float32 runner, and returns it with its
    name. Either raises UnavailableError to say why it cannot. The target chooses the images, and
    every output that is a probability is compared on them.
    """

    def __init__(
        self,
        member: Member,
        record: RunnerRecord,
        targets: Sequence[int] = (0,),
        *,
        reference: Runner,
        images: int,
        fall_back: Callable[[], tuple[str, Runner]],
    ) -> None:
        self._member, self._runner, self._record = member.name, record.runners[member.name], record
        self._outputs, self._target = partial(outputs_in, member), targets[0]
        self._reference, self._fall_back = reference, fall_back
        self._sample_size = self._wanted = images
        self._faults_wanted = _FAULTY_IMAGES
        self._passed_on = 0
        self._ended = self._warned = False
        self._replacement: Runner | None = None

    @property
    def fewest(self) -> int:
        """How many images are worth waiting for, so that a verdict does not rest on one."""
        return 0 if self._ended or self._passed_on else IMAGES_ON_GPU

    @property
    def has_replaced(self) -> bool:
        """Whether another runner now scores in the place of the one that `score` is given."""
        return self._replacement is not None

    def score(self, run: Runner, images: Sequence[Any]) -> NDArray[np.float32]:
        self._act_on_finding()
        if not self._ended:
            scores = run(images)
            rows = self._outputs(scores)
            if chosen := self._choose(rows[:, self._target]):
                self._compare([images[index] for index in chosen], rows[chosen].ravel())
                self._act_on_finding()
            if not self._replacement:
                self._passed_on += len(images)
                return scores
        return (self._replacement or run)(images)

    def _choose(self, scores: NDArray[np.float32]) -> list[int]:
        """Scores that may have overflowed, and those nearest 0.5, where an error shows most.

        One that is too near 0 or 1 to show an error does not count, so later ones take its place.
        """
        sound = is_probability(scores)
        faulty = np.flatnonzero(~sound)[: self._faults_wanted]
        telling = SAMPLE.can_judge(scores)
        unseen = self._passed_on < self._sample_size
        eligible = np.flatnonzero(sound if unseen else telling)
        nearest = eligible[np.argsort(abs(scores[eligible] - 0.5), kind="stable")][: self._wanted]
        self._faults_wanted -= len(faulty)
        self._wanted -= int(telling[nearest].sum())
        return [*faulty.tolist(), *nearest.tolist()]

    def _compare(self, images: Sequence[Any], scores: NDArray[np.float32]) -> None:
        start = time.perf_counter()
        try:
            with BUSY(STAGE):
                expected = self._outputs(self._reference(images)).ravel()
        except UnavailableError as error:
            self._ended = True
            self._record.tell(f"{self._member} was not checked against float32: {error}")
            return
        both = zip(scores.tolist(), expected.tolist(), strict=True)
        pairs = [pair for pair in both if is_probability(pair[1])]
        gap = max((abs(score - right) for score, right in pairs), default=0)
        seconds = time.perf_counter() - start
        _log.debug(f"{self._member}: off by {gap:.2g} on {len(pairs)} image(s), in {seconds:.2f} s")
        if misses := [pair for pair in pairs if not SAMPLE.allows(*pair)]:
            self._judge(*max(misses, key=lambda pair: np.nan_to_num(abs(pair[0] - pair[1]), nan=1)))

    def _judge(self, score: float, right: float) -> None:
        """Float32 is several times slower, so a member that has kept the promise gets a note."""
        finding = (
            f"it scores {score:.4g} on one of the run's images, where float32 scores "
            f"{right:.4g}, so its scores may be off by more than 0.01"
        )
        if not (is_probability(score) and abs(score - right) <= RUNNER.probability):
            self._record.findings[self._member, self._runner] = finding
        elif not self._warned:
            self._warned = True
            self._record.tell(
                f"{self._member} stays in {self._runner}, although {finding}: to be sure, give "
                "precision fp32"
            )

    def _act_on_finding(self) -> None:
        member, runner, record = self._member, self._runner, self._record
        if self._ended or not (finding := record.findings.get((member, runner))):
            return
        try:
            with BUSY(STAGE):
                record.runners[member], self._replacement = self._fall_back()
        except UnavailableError as error:
            record.tell(f"{member} stays in {runner}, although {finding}: {error}")
        else:
            note = f"{member} moved to {record.runners[member]} from {runner}: {finding}"
            if self._passed_on:
                note += f"; it had scored {self._passed_on:,} image(s) by then"
            record.tell(note)
        self._ended = True
