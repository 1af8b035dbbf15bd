"""`kit cases`: write the table of `kit.read_cases`, to edit it and pass it to another command."""

import math
from pathlib import Path
from typing import Any

from kit.cases.csv_files import csv_text, escape_text
from kit.cases.sources import listing_files
from kit.pipeline import read_cases
from kit.preprocess.boxes import boxes_file
from kit.results.report import write_texts
from kit.settings import CasesSettings
from kit.system.errors import InputError
from kit.system.files import make_output_folder, refuse_overwriting
from kit.system.log import show


def write_cases(settings: CasesSettings) -> None:
    sources = [Path(name).expanduser() for name in (settings.data_dir, *settings.files) if name]
    path = Path(settings.out).expanduser()
    if not sources:
        raise InputError("kit cases needs data: a folder, a table or some files")
    if path.suffix.lower() != ".csv":
        raise InputError(f"--out must name a .csv file, got {settings.out!r}")
    refuse_overwriting([*listing_files(sources), boxes_file(sources[0], settings.boxes)], [path])
    cases = read_cases(sources, split=settings.split, boxes=settings.boxes)
    # In a folder tree, the table of an earlier call is one more file.
    cases = cases[cases["path"] != str(path.absolute())]
    rows = [cases.columns, *cases.itertuples(index=False)]
    make_output_folder(path.parent)
    write_texts(path.parent, {path.name: csv_text(map(_cell, row) for row in rows)})
    show(f"{len(cases):,} rows: {path}")


def _cell(value: Any) -> Any:
    """A column with gaps holds its whole numbers as floats, and its gaps as NaN."""
    if isinstance(value, float) and math.isnan(value):
        return ""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return escape_text(value)
