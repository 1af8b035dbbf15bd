"""The labelled images of a training table."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kit.cases.case import IMAGE_COLUMNS, Case, check_file_name, code
from kit.cases.csv_files import Table, read_table, unformatted_id
from kit.cases.table import cases_in
from kit.settings.fields import convert
from kit.system.errors import InputError
from kit.train.config import Data

GROUPS = ("site_id", "machine_id", "view", "density")
_NO_VALUE = ("", "nan", "n/a", "#n/a", "na", "null")


@dataclass(frozen=True, slots=True, kw_only=True)
class Sample:
    patient: str
    image: str
    breast: str = ""
    labels: tuple[int, ...] | None = None
    """The numbers of the classes that it has. None if its cell is empty."""
    groups: dict[str, str] = field(default_factory=dict)
    fold: int = -1

    @property
    def key(self) -> tuple[str, str]:
        return self.patient, self.image


def label_matrix(samples: Sequence[Sample], classes: int) -> NDArray[np.bool_]:
    matrix = np.zeros((len(samples), classes), bool)
    for row, sample in zip(matrix, samples, strict=True):
        row[list(sample.labels or ())] = True
    return matrix


def some(entries: Sequence[str], shown: int = 5) -> str:
    return "; ".join(entries[:shown]) + f"; and {len(entries) - shown:,} more" * (
        len(entries) > shown
    )


def read_mammograms(data: Data, images: Path, suffix: str) -> list[tuple[Case, Sample]]:
    """Every row. A breast is a prediction_id, or else a patient's side, or else one image."""
    label, extra = data.label or "cancer", [data.fold_column] * bool(data.fold_column)
    table = read_table(Path(data.table), [*IMAGE_COLUMNS, label, *extra])
    cases = cases_in(table, images, (*IMAGE_COLUMNS, "view"), suffix)
    records = list(table.records([label, "prediction_id", *GROUPS, *extra]))
    labels = binary_labels(
        [(where, cells[label]) for where, cells in records], label, data.positive
    )
    rows, groups_of = [], group_reader(table)
    for case, (where, cells), value in zip(cases, records, labels, strict=True):
        side = case.hints.laterality[:1] or case.image_id
        sample = Sample(
            patient=case.patient_id,
            image=case.image_id,
            breast=cells["prediction_id"] or f"{case.patient_id}_{side}",
            labels=value,
            groups=groups_of(cells),
            fold=_fold(cells, data, where),
        )
        rows.append((case, sample))
    return rows


def group_reader(table: Table) -> Callable[[dict[str, str]], dict[str, str]]:
    """From a row's cells to its groups, of those that the table has."""
    names, plain = [name for name in GROUPS if table.find(name) is not None], cache(plain_group)
    return lambda cells: {name: plain(cells[name]) for name in names}


def plain_group(text: str) -> str:
    """A site, a machine or the like, however it was typed or saved."""
    return _whole(code(text))


def binary_labels(
    cells: Sequence[tuple[str, str]], column: str, positive: Sequence[str]
) -> list[tuple[int, ...] | None]:
    """From where each cell is, and its text."""
    values, wanted = [_plain(text) for _, text in cells], {*map(_plain, positive)}
    if absent := wanted - {*values}:
        raise InputError(f"data.positive has {min(absent)!r}, which no cell of {column} has")
    truth: dict[str, bool | None] = dict.fromkeys(_NO_VALUE)
    unknown = []
    for (where, text), value in zip(cells, values, strict=True):
        try:
            if value not in truth:
                truth[value] = value in wanted if wanted else convert(column, value, bool)
        except InputError:
            unknown.append(f"{where}: {text!r}")
    if unknown:
        raise InputError(
            f"{len(unknown):,} unknown label(s): {column} must be 0 or 1, unless data.positive "
            f"lists the values that count as 1. {some(unknown)}"
        )
    return [None if truth[value] is None else (0,) * bool(truth[value]) for value in values]


def read_multilabel(
    data: Data, images: Path | None = None, *, labelled: bool = True
) -> list[Sample]:
    """Every row. Without a column patient_id, each image is a patient of its own."""
    extra = [data.fold_column] * bool(data.fold_column and labelled)
    table = read_table(
        Path(data.table), ["id", *extra, *[data.label] * bool(data.label and labelled)]
    )
    label = data.label or next((n for n in ("label", "target") if table.find(n) is not None), "")
    if labelled and not label:
        raise InputError(f"{table.path} has no column Label or Target; name it with data.label")
    numbers = {_plain(name): number for number, name in enumerate(data.classes)}
    groups_of = group_reader(table)
    samples, unknown, seen = [], [], dict[str, str]()
    for where, cells in table.records(["id", "patient_id", label, *GROUPS, *extra]):
        if not (name := cells["id"]):
            raise InputError(f"{where}: id is empty")
        check_file_name(name, f"{where}: id")
        if not (images and channel_files(images, name, data.channels)[0].exists()):
            name = unformatted_id(name, f"{where}: id")
        if seen.setdefault(name, where) != where:
            raise InputError(f"{where}: id {name} is a duplicate of line {seen[name].split()[-1]}")
        words = _words(cells[label], numbers) if labelled else []
        unknown += [f"{where}: {word!r}" for word in words if word not in numbers]
        samples.append(
            Sample(
                patient=_whole(cells["patient_id"]) or name,
                image=name,
                labels=tuple(sorted({numbers.get(word, 0) for word in words})) or None,
                groups=groups_of(cells),
                fold=_fold(cells, data, where) if labelled else -1,
            )
        )
    if unknown:
        raise InputError(f"{len(unknown):,} label(s) are not among data.classes. {some(unknown)}")
    return samples


def channel_files(images: Path, name: str, channels: Sequence[str]) -> tuple[Path, ...]:
    return tuple(images / f"{name}_{channel}.png" for channel in channels)


def _words(text: str, known: dict[str, int]) -> list[str]:
    """A class's name may have spaces in it, so they separate only where nothing else does."""
    if _plain(text) in known or _plain(text) in _NO_VALUE:
        return [_plain(text)] * (_plain(text) in known)
    parts = [_plain(part) for part in re.split(r"[|;,]", text.strip("[]"))]
    return [_plain(w) for part in parts for w in ([part] if part in known else part.split())]


def _plain(text: str) -> str:
    text = text.strip().casefold()
    if re.fullmatch(r"\d(\.\d+)?e\+?\d\d?", text) and float(text).is_integer():  # numpy.savetxt
        return str(int(float(text)))
    return _whole(text)


def _whole(text: str) -> str:
    """A column with an empty cell is often saved as floats."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", text)


def _fold(cells: dict[str, str], data: Data, where: str) -> int:
    if not data.fold_column:
        return -1
    fold = convert(f"{where}: {data.fold_column}", _whole(cells[data.fold_column]), int)
    if not 0 <= fold < 100:
        raise InputError(f"{where}: {data.fold_column} must be from 0 to 99, got {fold}")
    return int(fold)
