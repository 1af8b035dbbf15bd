"""The table of images: test.csv or train.csv."""

import os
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
class Origin:
    """What a header said of a file that no table names."""

    study_id: str
    skip: str = ""
    fault: str = ""
    remark: str = ""


@dataclass(frozen=True, slots=True)
class Case:
    """One row of a table, or one file of an archive. Ids are text, so 007 stays 007."""

    patient_id: str
    image_id: str
    path: str
    view: str = ""
    prediction_id: str = ""
    """Its breast. In an archive, a file that is no mammogram has none."""
    hints: Hints = Hints()
    origin: Origin | None = None

    @property
    def key(self) -> tuple[str, str]:
        return self.patient_id, self.image_id

    @property
    def name(self) -> str:
        """What a user knows it by."""
        return self.path if self.origin else "/".join(self.key)


def choose_split(folder: Path, split: str = "auto") -> str:
    if split != "auto":
        return split
    has_train, has_test = (table_of(folder, name).is_file() for name in ("train", "test"))
    return "train" if has_train and ((folder / "train_images").is_dir() or not has_test) else "test"


def table_of(folder: Path, split: str) -> Path:
    """In whatever letter case it was saved."""
    if (path := folder / f"{split}.csv").exists():
        return path
    return next((each for each in folder.glob("*.*") if each.name.lower() == path.name), path)


def read_cases(
    folder: Path, split: str = "test", columns: tuple[str, ...] = SCORING_COLUMNS
) -> list[Case]:
    """The rows of `<split>.csv`, whose files are `<split>_images/<patient_id>/<image_id>.dcm`."""
    return cases_in(*open_table(folder, split, columns), columns)


def open_table(folder: Path, split: str, columns: tuple[str, ...]) -> tuple[Table, Path]:
    """A split's table, and the folder of its images."""
    path, images = table_of(folder, split), (folder / f"{split}_images").absolute()
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; expected one with {path.name} in it")
    return read_table(path, columns), images


def cases_in(
    table: Table, images: Path, columns: tuple[str, ...], suffix: str = "dcm"
) -> list[Case]:
    """One for each row of the table, in its order. A column `path` names its original file."""
    cases, folder = [], str(images)
    seen: dict[tuple[str, str], str] = {}
    coded = cache(code)  # A table has few views and sides, and tens of thousands of rows.
    hints_for = cache(lambda side: Hints(code(side)))
    paths = table.column("path") if suffix == "dcm" else [""] * len(table.rows)
    for (where, cells), named in zip(table.records((*columns, "laterality")), paths, strict=True):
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
        path = path_in(table.path.parent, named, where) if named else _path(folder, cells, suffix)
        case = Case(path=path, view=view, hints=hints, origin=None, **cells)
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


def path_in(folder: Path, text: str, where: str) -> str:
    """An absolute path is taken as it is. A relative one must stay in its folder."""
    path = Path(os.path.normpath(text.replace("\\", "/")))
    if "\0" in text:
        raise InputError(f"{where}: path {text[:80]!r} is not a file name")
    if path.parts[:1] == (os.pardir,):
        raise InputError(f"{where}: path {text!r} leads out of {folder}; give it in full")
    return str(folder.absolute() / path)


def code(text: str) -> str:
    """A view or a side, however it was typed."""
    return unicodedata.normalize("NFKC", text).upper().rstrip(".")


def _path(images: str, cells: dict[str, str], suffix: str) -> str:
    return f"{images}/{cells['patient_id']}/{cells['image_id']}.{suffix}"
