"""From members' scores to a prediction for each breast."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Literal, Self

import numpy as np

from kit.models.member import Member
from kit.settings.fields import normalise, option, reject_unknown
from kit.system.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Rules:
    combine: Literal["vote", "mean"] = "vote"
    min_votes: int | None = None
    breast: Literal["max", "mean"] = "max"
    cut: float | None = option(None, "", low=0, high=1)
    quantile: float | None = option(None, "", low=0, high=1)

    def __post_init__(self) -> None:
        normalise(self)

    def check(self, members: Sequence[Member]) -> None:
        if self.cut is not None and self.quantile is not None:
            raise InputError("give cut or quantile, not both")
        if self.combine == "mean":
            if not any(member.weight for member in members):
                raise InputError("every member's weight is 0, so there is no mean")
            return
        if self.quantile is not None:
            raise InputError("quantile needs combine mean: a vote gives only 0 or 1")
        if not 1 <= self.votes_needed(members) <= len(members):
            raise InputError(f"min_votes must be from 1 to {len(members)}, got {self.min_votes}")
        if unset := [member.name for member in members if member.threshold is None]:
            raise InputError(
                f"threshold is missing for {', '.join(unset)}; a vote needs one for each member, "
                "and combine mean needs none"
            )

    def votes_needed(self, members: Sequence[Member]) -> int:
        return len(members) // 2 + 1 if self.min_votes is None else self.min_votes

    def scaled_to(self, kept: int, of: int) -> Self:
        """For when only some of the members score. `min_votes` keeps its share, rounded up."""
        if not self.min_votes:
            return self
        return replace(self, min_votes=math.ceil(self.min_votes * kept / of))

    def image_value(self, members: Sequence[Member], scores: Mapping[str, float]) -> float | None:
        """The vote, as 0 or 1, or the mean. None if it depends on a score that is not there."""
        if self.combine == "mean":
            counted = [member for member in members if member.weight]
            if any(member.name not in scores for member in counted):
                return None
            total = math.fsum(member.weight * scores[member.name] for member in counted)
            return min(1.0, max(0.0, total / math.fsum(member.weight for member in counted)))
        votes = [above(scores[m.name], m.threshold) for m in members if m.name in scores]
        if sum(votes) >= self.votes_needed(members):
            return 1.0
        return 0.0 if len(members) - votes.count(False) < self.votes_needed(members) else None

    def predictions(self, images: Iterable[tuple[str, float | None]]) -> dict[str, Any]:
        """Every breast once, in order, from its images' values. One that has none gets 0."""
        breasts: dict[str, list[float]] = {}
        for name, value in images:
            breasts.setdefault(name, [])
            if value is not None:
                breasts[name].append(value)
        values = {
            name: np.float32(max(each) if self.breast == "max" else math.fsum(each) / len(each))
            for name, each in breasts.items()
            if each
        }
        cut = self.cut
        if self.quantile is not None and values:
            # The score at or below the quantile: rounding cannot then move a breast across it.
            cut = float(np.quantile(list(values.values()), self.quantile, method="lower"))
        if cut is None and (self.combine, self.breast) != ("vote", "max"):
            return {name: values.get(name, np.float32(0)) for name in breasts}
        return {name: int(above(values.get(name, 0), cut or 0)) for name in breasts}

    def describe(self, members: Sequence[Member]) -> str:
        weighted = len({member.weight for member in members}) > 1
        if self.combine == "vote":
            image = f"1 with {self.votes_needed(members)} of {len(members)} votes"
            if weighted:
                image += " (weights do not count)"
        else:
            image = f"the {'weighted mean' if weighted else 'mean'} of {len(members)} member(s)"
        output = ""
        if self.cut is not None:
            output = f", cut at {self.cut:g}"
        elif self.quantile is not None:
            output = f", cut at the {self.quantile:g} quantile"
        elif self.combine == "mean":
            output = ", written as a probability"
            if any(member.threshold is not None for member in members):
                output += " (thresholds do not count; cut gives 0 or 1)"
        breast = "maximum" if self.breast == "max" else "mean"
        return f"An image gets {image}, and a breast the {breast} of its images{output}."


@dataclass(frozen=True, kw_only=True)
class EnsembleRules(Rules):
    """Rules together with the members, whose names, thresholds and weights they apply."""

    members: tuple[Member, ...] = field(repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check(self.members)

    def only(self, names: Collection[str]) -> "EnsembleRules":
        members = tuple(member for member in self.members if member.name in names)
        return replace(self.scaled_to(len(members), len(self.members)), members=members)

    def change(self, **changes: Any) -> "EnsembleRules":
        """A copy with other rules. The keywords are the fields of `RuleChanges`."""
        reject_unknown(changes, (each.name for each in fields(RuleChanges)), "rule")
        wanted = RuleChanges(**changes)
        plain = Rules(**{each.name: getattr(self, each.name) for each in fields(Rules)})
        members = wanted.apply_to_members(self.members)
        return EnsembleRules(**asdict(wanted.apply(plain)), members=members)


def above(score: Any, threshold: Any) -> bool:
    """In float32, so that a score of 0.3 is not above a threshold of 0.3."""
    return bool(np.float32(score) > np.float32(threshold))


@dataclass(frozen=True, kw_only=True)
class RuleChanges:
    """The rule flags of `kit pack` and `kit rescore`. What is not given stays as it is."""

    thresholds: tuple[float, ...] = option((), "for the vote: one for all, or one for each member")
    mean_weights: tuple[float, ...] = option((), "for the mean: one for each member")
    combine: Literal["vote", "mean"] | None = option(None, "how members' scores are combined")
    min_votes: int | None = option(None, "votes that make an image positive", low=1, high=10_000)
    breast: Literal["max", "mean"] | None = option(None, "how a breast's images are combined")
    cut: float | None = option(None, "write 1 for a breast above this, else 0", low=0, high=1)
    quantile: float | None = option(None, "cut at this quantile of the breasts", low=0, high=1)
    probability: bool = option(False, "do not cut")

    def __post_init__(self) -> None:
        normalise(self)
        if [self.cut is not None, self.quantile is not None, self.probability].count(True) > 1:
            raise InputError("give only one of cut, quantile and probability")

    def apply(self, rules: Rules) -> Rules:
        keys = ("combine", "min_votes", "breast")
        given = {key: getattr(self, key) for key in keys if getattr(self, key) is not None}
        if self.probability or self.cut is not None or self.quantile is not None:
            given |= {"cut": self.cut, "quantile": self.quantile}
        rules = replace(rules, **given)
        if rules.combine == "mean" and self.min_votes:
            raise InputError("min_votes needs combine vote")
        if rules.combine == "vote" and (self.mean_weights or self.probability):
            raise InputError("mean_weights and probability need combine mean")
        return rules

    def apply_to_members(self, members: Sequence[Member]) -> tuple[Member, ...]:
        changes: list[dict[str, Any]] = [{} for _ in members]
        for key, flag in (("threshold", "thresholds"), ("weight", "mean_weights")):
            values = getattr(self, flag)
            if len(values) not in (0, 1, len(members)):
                raise InputError(
                    f"{flag} has {len(values)} values for {len(members)} member(s): "
                    f"{', '.join(member.name for member in members)}"
                )
            if values:
                for index, change in enumerate(changes):
                    change[key] = values[index % len(values)]
        return tuple(replace(m, **change) for m, change in zip(members, changes, strict=True))
