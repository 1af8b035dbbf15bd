"""The labels of mammograms: in their own table, or joined to them from another."""

from pathlib import Path

from kit.cases.case import IMAGE_COLUMNS, Case, code
from kit.cases.csv_files import read_table, unformatted_id
from kit.cases.samples import GROUPS, Sample, binary_labels, group_reader, read_fold
from kit.cases.table import cases_in
from kit.system.errors import InputError


def join_labels(
    cases: list[Case], path: Path, column: str, positive: tuple[str, ...]
) -> list[Sample]:
    """One for each case, with no labels if the table has none. It names images, or else breasts."""
    table = read_table(path, [column])
    choices = [IMAGE_COLUMNS, ("image_id",), ("prediction_id",), ("patient_id", "laterality")]
    keys = next((names for names in choices if None not in map(table.find, names)), None)
    if not keys:
        raise InputError(f"{path} needs image_id, prediction_id, or patient_id and laterality")
    by_breast = "image_id" not in keys
    wanted = [(case.prediction_id,) if by_breast else case.key[-len(keys) :] for case in cases]
    if not by_breast and len({*wanted}) < len(wanted):
        raise InputError(f"{path} needs a column patient_id, because patients share an image_id")
    records, known = list(table.records([column, *keys, *GROUPS])), {*wanted}
    groups_of = group_reader(table)
    found: dict[tuple[str, ...], tuple[tuple[int, ...] | None, dict[str, str]]] = {}
    values = binary_labels([(where, cells[column]) for where, cells in records], column, positive)
    for (where, cells), value in zip(records, values, strict=True):
        key = tuple(cells[name] for name in keys)
        key = key if key in known else tuple(unformatted_id(part, where) for part in key)
        key = (f"{key[0]}_{code(key[1])[:1]}",) if "laterality" in keys else key
        if found.setdefault(key, (value, groups_of(cells)))[0] != value:
            raise InputError(f"{where}: {'/'.join(key)} has two different labels")
    joined = [found.get(key, (None, {})) for key in wanted]
    return [
        Sample(
            patient=case.patient_id,
            image=case.image_id,
            breast=case.prediction_id,
            labels=value,
            groups=groups,
        )
        for case, (value, groups) in zip(cases, joined, strict=True)
    ]


def read_mammograms(
    path: Path,
    images: Path,
    suffix: str,
    *,
    label: str = "cancer",
    positive: tuple[str, ...] = (),
    fold_column: str = "",
) -> list[tuple[Case, Sample]]:
    """Every row. A breast is a prediction_id, or else a patient's side, or else one image."""
    named = [label, fold_column] if fold_column else [label]
    table = read_table(path, [*IMAGE_COLUMNS, *named])
    cases = cases_in(table, images, (*IMAGE_COLUMNS, "view"), suffix)
    records = list(table.records([*named, "prediction_id", *GROUPS]))
    labels = binary_labels([(where, cells[label]) for where, cells in records], label, positive)
    rows, groups_of = [], group_reader(table)
    for case, (where, cells), value in zip(cases, records, labels, strict=True):
        side = case.hints.laterality[:1] or case.image_id
        sample = Sample(
            patient=case.patient_id,
            image=case.image_id,
            breast=cells["prediction_id"] or f"{case.patient_id}_{side}",
            labels=value,
            groups=groups_of(cells),
            fold=read_fold(cells, fold_column, where),
        )
        rows.append((case, sample))
    return rows
