"""What a member gives for an example: one probability, or a row of its outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kit.models.member import Member
from kit.system.parent import beat

Runner = Callable[[Sequence[Any]], NDArray[np.float32]]
"""From examples to a score for each. With outputs or an embedding, each gets a row of those."""
Fetch = Callable[[], NDArray[np.float32]]
"""Waits for scores that a GPU is working on."""
BATCHES_TO_A_BEAT = 8


@dataclass(frozen=True)
class QueuedRunner:
    """A runner whose GPU can be given more examples before it has finished the last."""

    queue: Callable[[Sequence[Any]], Fetch]

    def __call__(self, examples: Sequence[Any]) -> NDArray[np.float32]:
        return self.queue(examples)()


def in_steps(run: Runner, step: int) -> Runner:
    """So many images at a time, so that a slow model on many is not taken for a hung one."""

    def stepped(images: Sequence[Any]) -> NDArray[np.float32]:
        scores = []
        for first in range(0, len(images), step):
            scores.append(run(images[first : first + step]))
            beat()
        return np.concatenate(scores)

    return stepped


def outputs_in(member: Member, scores: NDArray[np.float32]) -> NDArray[np.float32]:
    """A row for each example and a column for each output, without any embedding."""
    return scores.reshape(len(scores), -1)[:, : len(member.outputs) or 1]


def faults_in(member: Member, rows: NDArray[np.float32], target: str | None) -> list[str]:
    """For each example's row. The target must be a probability, and all else finite."""
    faults, targets = [""] * len(rows), member.positions_of(target)
    for row, column in np.argwhere(~is_probability(rows[:, targets])):
        at = targets[column]
        if member.outputs:
            what = f"{rows[row, at]} for {member.outputs[at]}, not a probability; is an activation"
        else:
            what = f"{rows[row, at]}, not a probability; is a sigmoid"
        faults[row] = f"{member.name} gave {what} missing?"
    for row, at in np.argwhere(~np.isfinite(rows)):
        faults[row] = f"{member.name} gave a non-finite score ({rows[row, at]})"
    return faults


def fault_in(member: Member, scores: Any, target: str | None) -> str:
    """In one example's scores."""
    return faults_in(member, np.reshape(scores, (1, -1)), target)[0]


def mean_of(tries: Sequence[NDArray[np.float32]], targets: Sequence[int]) -> NDArray[np.float32]:
    """Of several tries' scores. A target that is no probability must fail, and not vanish in it."""
    mean = np.mean(tries, axis=0)
    rows = mean.reshape(len(mean), -1)
    for scores in reversed(tries):
        own = scores.reshape(rows.shape)[:, targets]
        rows[:, targets] = np.where(is_probability(own), rows[:, targets], own)
    return rows.reshape(mean.shape)


def is_probability(score: Any) -> Any:
    return (score >= -1e-5) & (score <= 1 + 1e-5)  # Fast sigmoids overshoot by a rounding error.
