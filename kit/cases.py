"""The table of images: test.csv or train.csv."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kit.errors import InputError
from kit.tables import Table, read_table, unformatted_id

IMAGE_COLUMNS = ("patient_id", "image_id")
SCORING_COLUMNS = (*IMAGE_COLUMNS, "view", "prediction_id")


@dataclass(frozen=True, slots=True)
class Hints:
    """What a recipe may need to know about an image that its file does not say."""

    laterality: str = ""
    box: tuple[float, ...] | None = None
    """x0, y0, x1 and y1 in the image as stored: pixels, or fractions of its sides."""


@dataclass(frozen=True, slots=True)
class Case:
    """One row of the table. Ids are text, so 007 stays 007."""

    patient_id: str
    image_id: str
    path: str
    view: str = ""
    prediction_id: str = ""
    hints: Hints = Hints()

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
    return cases_in(*open_table(folder, split, columns), columns)


def open_table(folder: Path, split: str, columns: tuple[str, ...]) -> tuple[Table, Path]:
    """A split's table, and the folder of its images."""
    path, images = folder / f"{split}.csv", (folder / f"{split}_images").absolute()
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; expected one with {path.name} in it")
    return read_table(path, columns), images


def cases_in(
    table: Table, images: Path, columns: tuple[str, ...], suffix: str = "dcm"
) -> list[Case]:
    """One for each row of the table, in its order."""
    cases, folder = [], str(images)
    seen: dict[tuple[str, str], str] = {}
    coded = cache(code)  # A table has few views and sides, and tens of thousands of rows.
    hints_for = cache(lambda side: Hints(code(side)))
    for where, cells in table.records((*columns, "laterality")):
        hints, view = hints_for(cells.pop("laterality")), coded(cells.pop("view", ""))
        for column, value in cells.items():
            if not value:
                raise InputError(f"{where}: {column} is empty")
        if not (cells["patient_id"] + cells["image_id"]).isalnum():
            for column in IMAGE_COLUMNS:
                check_file_name(cells[column], f"{where}: {column}")
            # An id such as 12.0 was saved as a float, unless a file really has that name.
            dotted = any(mark in cells[key] for key in IMAGE_COLUMNS for mark in ".,")
            if dotted and not Path(_path(folder, cells, suffix)).exists():
                cells |= {k: unformatted_id(cells[k], f"{where}: {k}") for k in IMAGE_COLUMNS}
        case = Case(path=_path(folder, cells, suffix), view=view, hints=hints, **cells)
        if seen.setdefault(case.key, where) != where:
            raise InputError(
                f"{where}: image_id {case.image_id} of patient_id {case.patient_id} "
                f"is a duplicate of line {seen[case.key].split()[-1]}"
            )
        cases.append(case)
    return cases


def check_file_name(text: str, where: str) -> None:
    if re.search(r"^\.\.?$|[/\\:\x00-\x1f]", text):
        raise InputError(f"{where} {text!r} is not a file name")


def code(text: str) -> str:
    """A view or a side, however it was typed."""
    return unicodedata.normalize("NFKC", text).upper().rstrip(".")


def _path(images: str, cells: dict[str, str], suffix: str) -> str:
    return f"{images}/{cells['patient_id']}/{cells['image_id']}.{suffix}"
