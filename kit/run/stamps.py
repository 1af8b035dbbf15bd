"""Telling whether a file has changed without reading it, which would cost as much as the run."""

import hashlib
from pathlib import Path

from kit.cases.case import Case
from kit.decode.files import version_of
from kit.preprocess.recipe import Recipe
from kit.run.messages import Task


def stamp_of(case: Case) -> str:
    """Of all that a model input is made from, but for the recipe."""
    return _stamp(Path(case.path), case.hints.laterality, case.hints.box)


def prepared_path(folder: Path, case: Case, recipe: Recipe) -> Path:
    return folder / case.patient_id / f"{case.image_id}.{recipe.image_format}"


def written_stamp(task: Task, case: Case, recipe: Recipe) -> str:
    """Of the prepared image, if the task saves one."""
    return _stamp(prepared_path(task.folder, case, recipe)) if task.folder else ""


def _stamp(path: Path, *more: object) -> str:
    try:
        facts: object = version_of(path)
    except OSError:
        facts = None
    return hashlib.sha256(ascii((str(path), facts, more)).encode()).hexdigest()[:16]
