"""A table in which an image has any number of classes, and a file for each channel."""

import re
from collections.abc import Sequence
from pathlib import Path

from kit.cases.case import check_file_name
from kit.cases.csv_files import read_table, unformatted_id
from kit.cases.samples import (
    GROUPS,
    NO_VALUE,
    Sample,
    group_reader,
    plain_label,
    read_fold,
    some,
    whole_number,
)
from kit.system.errors import InputError


def read_multilabel(
    path: Path,
    classes: Sequence[str],
    *,
    label: str = "",
    fold_column: str = "",
    images: Path | None = None,
    channels: Sequence[str] = (),
) -> list[Sample]:
    """Every row. Without a column patient_id, each image is a patient of its own.

    A table with no `classes` to look for is a test set, which needs no labels.
    """
    table = read_table(path, [name for name in ("id", fold_column, label) if name])
    label = label or next((n for n in ("label", "target") if table.find(n) is not None), "")
    if classes and not label:
        raise InputError(f"{table.path} has no column Label or Target; name it with data.label")
    numbers = {plain_label(name): number for number, name in enumerate(classes)}
    groups_of = group_reader(table)
    columns = ["id", "patient_id", label, *GROUPS]
    if fold_column:
        columns.append(fold_column)
    samples, unknown, seen = [], [], dict[str, str]()
    for where, cells in table.records(columns):
        if not (name := cells["id"]):
            raise InputError(f"{where}: id is empty")
        check_file_name(name, f"{where}: id")
        if not (images and channel_files(images, name, channels)[0].exists()):
            name = unformatted_id(name, f"{where}: id")
        if seen.setdefault(name, where) != where:
            raise InputError(f"{where}: id {name} is a duplicate of line {seen[name].split()[-1]}")
        words = _words(cells[label], numbers) if classes else []
        unknown += [f"{where}: {word!r}" for word in words if word not in numbers]
        samples.append(
            Sample(
                patient=whole_number(cells["patient_id"]) or name,
                image=name,
                labels=tuple(sorted({numbers.get(word, 0) for word in words})) or None,
                groups=groups_of(cells),
                fold=read_fold(cells, fold_column, where),
            )
        )
    if unknown:
        raise InputError(f"{len(unknown):,} label(s) are not among data.classes. {some(unknown)}")
    return samples


def channel_files(images: Path, name: str, channels: Sequence[str]) -> tuple[Path, ...]:
    return tuple(images / f"{name}_{channel}.png" for channel in channels)


def _words(text: str, known: dict[str, int]) -> list[str]:
    """A class's name may have spaces in it, so they separate only where nothing else does."""
    if plain_label(text) in known:
        return [plain_label(text)]
    if plain_label(text) in NO_VALUE:
        return []
    words = []
    for part in map(plain_label, re.split(r"[|;,]", text.strip("[]"))):
        words += [part] if part in known else part.split()
    return [plain_label(word) for word in words]
