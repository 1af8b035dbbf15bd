"""The files of any task's training, and the check that two trainings never mix in one folder."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from kit.models.ensemble import read_json
from kit.system.errors import InputError
from kit.system.files import make_output_folder, write_atomically
from kit.train.toml_file import C, build_config

CLASSIFICATION, SEGMENTATION = "training.json", "segmentation.json"
CHECKPOINT, WEIGHTS, SCORES = "checkpoint.pt", "weights.safetensors", "scores.npy"
_GRAPH = "network.onnx"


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


def read_run(path: Path, owner: type[C], version: int) -> tuple[C, dict[str, Any]]:
    """A record's config, whose folder is where it now lies, and all of its content."""
    content = read_json(path)
    if not isinstance(content, dict) or content.get("format") != version:
        raise InputError(f"{path}: this release reads format {version} only")
    config = build_config(owner, content["config"], str(path))
    return replace(config, output_dir=str(path.parent.absolute())), content


def kept_graph(folder: Path, write: Callable[[Path], object]) -> Path:
    """A fold's ONNX file. `write` makes it, unless one is there that is as new as the weights."""
    graph, partial = folder / _GRAPH, folder / f".{_GRAPH}"
    with FileLock(folder / ".export.lock"):
        if not graph.exists() or graph.stat().st_mtime < (folder / WEIGHTS).stat().st_mtime:
            write(partial)
            partial.replace(graph)
    return graph


def dotted(sections: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of dataclasses, as `--set` spells them."""
    return {
        f"{name}.{key}": value
        for name, section in sections.items()
        for key, value in asdict(section).items()
    }
