"""Thresholds, figures with bootstrap intervals, and their breakdown by group."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kit.results import metrics
from kit.results.evaluation.levels import Level
from kit.system.errors import InputError

Measure = Callable[[Any, Any], float]
# Where a threshold comes from.
NONE = "none"
TUNED = "best on these scores"
OTHER_FOLDS = "from the other folds"
RULES = "the run's"
_ON_SCORES = {"pF1": metrics.probabilistic_f1, "ROC AUC": metrics.roc_auc, "PR AUC": metrics.pr_auc}
_ON_DECISIONS = {
    "pF1": metrics.probabilistic_f1,
    "sensitivity": metrics.sensitivity,
    "specificity": metrics.specificity,
}
# The same two by counting, for the resamples: scikit-learn's checks would be most of their time.
_COUNTED: dict[str, Measure] = {
    "sensitivity": lambda labels, decided: decided[labels].mean() if labels.any() else math.nan,
    "specificity": lambda labels, decided: math.nan if labels.all() else (~decided[~labels]).mean(),
}


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """One figure, with its 95% interval."""

    level: str
    name: str
    threshold: str
    """Where it comes from."""
    value: float
    """NaN where the labels do not define it."""
    low: float
    high: float

    @property
    def tuned(self) -> bool:
        return self.threshold == TUNED


def best_thresholds(level: Level, rows: Any = slice(None)) -> NDArray[np.float32]:
    pairs = zip(level.labels[rows].T, level.scores[rows].T, strict=True)
    return np.array([metrics.best_threshold(*pair) for pair in pairs], np.float32)


def decisions_of(level: Level) -> dict[str, NDArray[np.bool_]]:
    """By where the threshold comes from, the most trustworthy first."""
    found = {} if level.decisions is None else {RULES: level.decisions}
    if len(folds := np.unique(level.folds)) > 1:
        found[OTHER_FOLDS] = np.zeros_like(level.labels)
        for own in (level.folds == fold for fold in folds):
            found[OTHER_FOLDS][own] = level.scores[own] > best_thresholds(level, ~own)
    return found | {TUNED: level.scores > best_thresholds(level)}


def measure(level: Level, resamples: int, *, multilabel: bool) -> list[Estimate]:
    """Intervals hold the middle 95% over resampled patients, with the thresholds kept fixed."""
    cases: dict[tuple[str, str], tuple[Measure, Any]] = {}
    for name, function in _ON_SCORES.items():
        cases[f"macro {name}" if multilabel else name, NONE] = (
            partial(_macro, function),
            level.scores,
        )
    for source, decisions in decisions_of(level).items():
        if multilabel:
            cases["macro F1", source] = metrics.macro_f1, decisions
        else:
            cases |= {
                (name, source): (partial(_macro, f), decisions) for name, f in _ON_DECISIONS.items()
            }

    def resampled(rows: Any) -> list[float]:
        labels = level.labels[rows]
        return [
            _COUNTED.get(name, f)(labels, given[rows]) for (name, _), (f, given) in cases.items()
        ]

    names, patients = np.unique([sample.patient for sample in level.samples], return_inverse=True)
    random, everyone = np.random.default_rng(0), np.arange(len(patients))
    counts = (
        np.bincount(random.integers(len(names), size=len(names)), minlength=len(names))
        for _ in range(resamples)
    )
    drawn = np.array([resampled(np.repeat(everyone, each[patients])) for each in counts])
    figures = []
    for at, ((name, source), (exact, given)) in enumerate(cases.items()):
        value = exact(level.labels, given)
        defined = [row[at] for row in drawn if not math.isnan(row[at])]
        low, high = np.percentile(defined or [math.nan], (2.5, 97.5)).tolist()
        figures.append(
            Estimate(level=level.name, name=name, threshold=source, value=value, low=low, high=high)
        )
    return figures


def by_group(level: Level, *, multilabel: bool) -> list[dict[str, Any]]:
    """A row for each fold, site, machine, view and density."""
    source, decisions = next(iter(decisions_of(level).items()))
    columns = {name: [s.groups[name] for s in level.samples] for name in level.samples[0].groups}
    if level.samples[0].fold >= 0:
        columns = {"fold": [str(sample.fold) for sample in level.samples]} | columns
    rows = []
    for name, cells in columns.items():
        column = np.array(cells)
        for value in sorted({*cells}, key=lambda text: (len(text), text)):
            own = column == value
            row: dict[str, Any] = {"level": level.name, "group": name, "value": value or "(empty)"}
            row |= _row(level.labels[own], level.scores[own], decisions[own])
            if multilabel:
                row["macro F1"] = metrics.macro_f1(level.labels[own], decisions[own])
            rows.append(row | {"threshold": source})
    return rows


def by_class(level: Level, classes: tuple[str, ...]) -> list[dict[str, Any]]:
    (source, decisions), best = next(iter(decisions_of(level).items())), best_thresholds(level)
    return [
        {"class": name}
        | _row(level.labels[:, [at]], level.scores[:, [at]], decisions[:, [at]])
        | {"threshold": source, "best threshold": best[at]}
        for at, name in enumerate(classes)
    ]


def _row(labels: Any, scores: Any, decisions: Any) -> dict[str, Any]:
    row: dict[str, Any] = {"count": len(labels), "positive": int(labels.any(1).sum())}
    row |= {name: _macro(_ON_SCORES[name], labels, scores) for name in ("ROC AUC", "PR AUC")}
    return row | {name: _macro(f, labels, decisions) for name, f in _ON_DECISIONS.items()}


def _macro(function: Measure, labels: Any, given: Any) -> float:
    """The mean over the classes for which it is defined."""
    values = []
    for pair in zip(labels.T, given.T, strict=True):
        try:
            values.append(function(*pair))
        except InputError:
            continue
    return float(np.mean(values or [math.nan]))
