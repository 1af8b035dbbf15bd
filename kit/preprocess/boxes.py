"""A detector's table of crop boxes, joined to the cases."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kit.cases.case import Case
from kit.cases.csv_files import Table, read_number, read_table, unformatted_id
from kit.preprocess.recipe import Recipe
from kit.system.errors import InputError

FILE_NAME = "boxes.csv"
# x and y with a size are left out: some detectors mean the corner by them, and some the centre.
_SPELLINGS = (
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("x_min", "y_min", "x_max", "y_max"),
    ("left", "top", "right", "bottom"),
)
_NO_VALUE = ("", "nan", "na", "n/a", "#n/a", "null", "none")


def cases_for(recipes: Sequence[Recipe], cases: list[Case], data: Path, named: str) -> list[Case]:
    """The cases with what the recipes need. `named` is the setting BOXES."""
    data = data.parent if data.is_file() else data
    if any(recipe.crop == "boxes" for recipe in recipes):
        return with_boxes(cases, Path(named).expanduser() if named else data / FILE_NAME)
    if named:
        raise InputError(f"BOXES (--boxes) is {named}, but no recipe has crop boxes")
    return cases


def with_boxes(cases: Sequence[Case], path: Path) -> list[Case]:
    """The cases, each with its box if the table has one. Rows for other images are ignored."""
    if not path.is_file():
        raise InputError(
            f"the recipe crops by boxes, but {path} is not a file; name the table with "
            "BOXES (--boxes)"
        )
    table = read_table(path, ["image_id"])
    corners = _corner_columns(table)
    ids = ["image_id"] if table.find("patient_id") is None else ["patient_id", "image_id"]
    keys = [case.key[-len(ids) :] for case in cases]
    wanted = set(keys)
    if len(wanted) < len(keys):
        raise InputError(f"{path} needs a column patient_id, because patients share an image_id")
    boxes: dict[tuple[str, ...], tuple[float, ...] | None] = {}
    for where, cells in table.records([*ids, *corners]):
        key = tuple(cells[column] for column in ids)
        if key not in wanted:
            key = tuple(unformatted_id(cells[column], f"{where}: {column}") for column in ids)
        if key in boxes:
            raise InputError(f"{where}: a second box for {'/'.join(key)}; keep one for each image")
        boxes[key] = _box({column: cells[column] for column in corners}, where)
    if not any(boxes.get(key) for key in keys):
        raise InputError(f"{path} has a box for none of the images, such as {'/'.join(keys[0])}")
    return [
        replace(case, hints=replace(case.hints, box=boxes.get(key)))
        for case, key in zip(cases, keys, strict=True)
    ]


def _corner_columns(table: Table) -> tuple[str, ...]:
    found = [names for names in _SPELLINGS if None not in map(table.find, names)]
    if len(found) != 1:
        choices = "; ".join(", ".join(names) for names in found or _SPELLINGS)
        raise InputError(
            f"{table.path} must have exactly one of these sets of columns: {choices}. "
            f"It has {', '.join(table.titles):.200}"
        )
    return found[0]


def _box(cells: dict[str, str], where: str) -> tuple[float, ...] | None:
    if all(text.lower() in _NO_VALUE for text in cells.values()):
        return None
    x0, y0, x1, y1 = box = [read_number(text, f"{where}: {name}") for name, text in cells.items()]
    if x0 >= x1 or y0 >= y1:
        given = ", ".join(f"{name} {text}" for name, text in cells.items())
        raise InputError(f"{where}: the box is empty ({given}); leave its cells blank for no box")
    return tuple(box)
