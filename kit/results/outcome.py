"""What became of one image."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Key = tuple[str, str]
Status = Literal["scored", "prepared", "skipped", "failed"]


@dataclass(frozen=True)
class Outcome:
    key: Key
    status: Status
    reason: str = ""
    """Why it failed or was skipped. Otherwise empty, or a note about the image."""
    decoder: str = ""
    scores: dict[str, float] = field(default_factory=dict)
    preview: NDArray[np.uint8] | None = None
    members: tuple[str, ...] = ()
    """Those that decided it, if the time budget left any out."""
    stamp: str = ""
    """The state of its file before it was read, and of what was saved from it."""
