"""The files of any task's training, and the check that two trainings never mix in one folder."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from kit.atomic import make_output_folder, write_atomically
from kit.errors import InputError

CLASSIFICATION, SEGMENTATION = "training.json", "segmentation.json"
CHECKPOINT, WEIGHTS, SCORES = "checkpoint.pt", "weights.safetensors", "scores.npy"


def claim_run(
    path: Path,
    content: dict[str, Any],
    defining: dict[str, Any],
    earlier: Callable[[], dict[str, Any]],
) -> None:
    """Write a training's record, unless weights are there whose `earlier` keys differ."""
    make_output_folder(folder := path.parent)
    other = folder / (CLASSIFICATION if path.name == SEGMENTATION else SEGMENTATION)
    if any(any(folder.glob(f"fold*/{name}")) for name in (CHECKPOINT, WEIGHTS, SCORES)):
        old = {} if other.exists() else earlier()
        if changed := [key for key in defining if old.get(key) != defining[key]]:
            raise InputError(
                f"{folder} holds a training that differs in {', '.join(changed) if old else 'task'}"
                "; undo that to carry on, or choose another output folder"
            )
    other.unlink(missing_ok=True)
    write_atomically(path, json.dumps(content).encode())


def dotted(sections: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of dataclasses, as `--set` spells them."""
    return {
        f"{name}.{key}": value
        for name, section in sections.items()
        for key, value in asdict(section).items()
    }
