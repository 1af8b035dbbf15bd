"""What the notebooks call: reading their parameters, and showing what happened."""

from kit.notebook.parameters import read_parameters
from kit.notebook.runs import (
    contact_sheet,
    devices,
    engines,
    images,
    problems,
    stage_times,
    submission,
    verdict,
)

__all__ = [
    "contact_sheet",
    "devices",
    "engines",
    "images",
    "problems",
    "read_parameters",
    "stage_times",
    "submission",
    "verdict",
]
