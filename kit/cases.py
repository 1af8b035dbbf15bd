"""The table of images: test.csv or train.csv, as people really save them."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kit.errors import InputError

IMAGE_COLUMNS = ("patient_id", "image_id")
SCORING_COLUMNS = (*IMAGE_COLUMNS, "view", "prediction_id")
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50  # rows
_FLOAT = re.compile(r"(?P<whole>\d{1,15})[.,]0+|\d[.,]\d+[eE]\+\d+")


@dataclass(frozen=True, slots=True)
class Case:
    """One row of the table. Ids are text, so 007 stays 007."""

    patient_id: str
    image_id: str
    path: str
    view: str = ""
    prediction_id: str = ""

    @property
    def key(self) -> tuple[str, str]:
        return self.patient_id, self.image_id


def choose_split(folder: Path, split: str = "auto") -> str:
    if split != "auto":
        return split
    has_train = (folder / "train.csv").is_file()
    has_test = (folder / "test.csv").is_file()
    return "train" if has_train and ((folder / "train_images").is_dir() or not has_test) else "test"


def read_cases(
    folder: Path, split: str = "test", columns: tuple[str, ...] = SCORING_COLUMNS
) -> list[Case]:
    """The rows of `<split>.csv`, whose files are `<split>_images/<patient_id>/<image_id>.dcm`."""
    table, images = folder / f"{split}.csv", (folder / f"{split}_images").absolute()
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; expected one with {table.name} in it")
    cases = []
    seen: dict[tuple[str, str], int] = {}
    for line, cells in _read_rows(table, columns):
        for column, value in cells.items():
            if not value and column != "view":
                raise InputError(f"{table}, line {line}: {column} is empty")
            if column in IMAGE_COLUMNS and re.search(r"^\.\.?$|[/\\:\x00-\x1f]", value):
                raise InputError(f"{table}, line {line}: {column} {value!r} is not a file name")
        cells["view"] = unicodedata.normalize("NFKC", cells.get("view", "")).upper().rstrip(".")
        cells |= _undo_number_formats(images, cells, f"{table}, line {line}")
        case = Case(path=_path(images, cells), **cells)
        if seen.setdefault(case.key, line) != line:
            raise InputError(
                f"{table}, line {line}: image_id {case.image_id} of patient_id "
                f"{case.patient_id} is a duplicate of line {seen[case.key]}"
            )
        cases.append(case)
    if not cases:
        raise InputError(f"{table} has a header but no rows")
    return cases


def _path(images: Path, cells: dict[str, str]) -> str:
    return f"{images}/{cells['patient_id']}/{cells['image_id']}.dcm"


def _undo_number_formats(images: Path, cells: dict[str, str], where: str) -> dict[str, str]:
    """The ids that were saved as floats, such as 12.0, unless a file really has that name."""
    floats = {key: found for key in IMAGE_COLUMNS if (found := _FLOAT.fullmatch(cells[key]))}
    if not floats or Path(_path(images, cells)).exists():
        return {}
    for column, found in floats.items():
        if not found["whole"]:
            raise InputError(
                f"{where}: {column} {cells[column]} looks rounded by a spreadsheet; "
                "save the column as text"
            )
    return {column: found["whole"] for column, found in floats.items()}


def _read_rows(table: Path, columns: tuple[str, ...]) -> Iterator[tuple[int, dict[str, str]]]:
    """The line number and the wanted cells of each row that is not empty."""
    try:
        text = table.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {table}: {error.strerror}") from error
    except UnicodeError as error:
        raise InputError(f"{table} is not UTF-8 text; save it as CSV UTF-8 ({error})") from error
    lines = io.StringIO(text).readlines()
    start, separator, header = _find_header(table, lines, columns)
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for raw in reader:
            line, row = start + reader.line_num, [cell.strip() for cell in raw]
            if any(row[len(header) :]):
                raise InputError(
                    f"{table}, line {line}: {len(row)} fields, but the header has {len(header)}"
                )
            if any(row):
                cells = dict(zip(header, row, strict=False))
                yield line, {column: cells.get(column, "") for column in columns}
    except csv.Error as error:
        raise InputError(f"{table}, line {start + reader.line_num}: {error}") from error


def _find_header(
    table: Path, lines: list[str], columns: tuple[str, ...]
) -> tuple[int, str, list[str]]:
    """The header's line number, separator and names: the reading with most of `columns`."""
    readings = [
        (number, separator, _column_names(line, separator))
        for (number, line), separator in itertools.product(
            enumerate(lines[:_HEADER_WITHIN], 1), _SEPARATORS
        )
    ]
    if not readings:
        raise InputError(f"{table} is empty; it needs the columns {', '.join(columns)}")
    number, separator, header = max(readings, key=lambda found: len({*found[2]} & {*columns}))
    if missing := [column for column in columns if column not in header]:
        raise InputError(
            f"{table} has no column {', '.join(missing)}; "
            f"line {number} reads {lines[number - 1].strip()[:200]!r}"
        )
    if twice := [column for column in columns if header.count(column) > 1]:
        raise InputError(f"{table} has the column {twice[0]} twice")
    return number, separator, header


def _column_names(line: str, separator: str) -> list[str]:
    names = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
    return [re.sub(r"[\s-]+", "_", name.strip().lower()) for name in names]
