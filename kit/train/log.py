"""log.jsonl and the TensorBoard events of one fold."""

import json
import logging
import math
import os
import time
from pathlib import Path
from typing import Any

from kit.results.training_files import LOG
from kit.system.errors import TRAIN_REMEDY, UnavailableError, require
from kit.system.files import write_atomically

_log = logging.getLogger(__name__)


def read_log(folder: Path) -> list[dict[str, Any]]:
    """Without a last line that a kill has cut short."""
    path = folder / LOG
    return [*map(json.loads, path.read_bytes().split(b"\n")[:-1])] if path.exists() else []


class Log:
    """What was logged after the checkpoint at `step` is dropped, as those steps are taken again."""

    def __init__(self, folder: Path, step: int) -> None:
        self._path = folder / LOG
        kept = [json.dumps(entry) + "\n" for entry in read_log(folder) if entry["step"] <= step]
        write_atomically(self._path, "".join(kept).encode())
        self._board: _EventFile | None = None
        try:
            self._board = _EventFile(folder / "tensorboard", first_step=step + 1)
        except UnavailableError as error:
            _log.warning(f"Note: not writing for TensorBoard: {error}")

    def write(self, event: str, step: int, epoch: float, figures: dict[str, float]) -> None:
        values = {name: value if math.isfinite(value) else None for name, value in figures.items()}
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"event": event, "step": step, "epoch": epoch, **values}) + "\n")
        if self._board:
            self._board.add(step, {f"{event}/{name}": value for name, value in figures.items()})


class _EventFile:
    """PyTorch's SummaryWriter writes in a thread, where a full disk ends in a traceback."""

    def __init__(self, folder: Path, *, first_step: int) -> None:
        self._event = require("tensorboard.compat.proto.event_pb2", TRAIN_REMEDY).Event
        self._records = require("tensorboard.summary.writer.record_writer", TRAIN_REMEDY)
        folder.mkdir(exist_ok=True)
        # TensorBoard reads a folder's files in the order of their names.
        self._path = folder / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        self._append(file_version="brain.Event:2")
        self._append(step=first_step, session_log={"status": "START"})  # It hides later steps.

    def add(self, step: int, scalars: dict[str, float]) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
        self._append(step=step, summary={"value": values})

    def _append(self, **fields: Any) -> None:
        event = self._event(wall_time=time.time(), **fields)
        with self._path.open("ab") as file:
            self._records.RecordWriter(file).write(event.SerializeToString())
