"""log.jsonl and the TensorBoard events of one fold."""

import json
import math
from pathlib import Path
from typing import Any

from kit.system.errors import TRAIN_REMEDY, UnavailableError, require
from kit.system.files import write_atomically
from kit.system.old_child import Say

FILE_NAME = "log.jsonl"


def read_log(folder: Path) -> list[dict[str, Any]]:
    """Without a last line that a kill has cut short."""
    path = folder / FILE_NAME
    return [*map(json.loads, path.read_bytes().split(b"\n")[:-1])] if path.exists() else []


class Log:
    """What was logged after the checkpoint at `step` is dropped, as those steps are taken again."""

    def __init__(self, folder: Path, step: int, say: Say) -> None:
        self._path, self._board = folder / FILE_NAME, None
        kept = [json.dumps(entry) + "\n" for entry in read_log(folder) if entry["step"] <= step]
        write_atomically(self._path, "".join(kept).encode())
        try:
            board = require("torch.utils.tensorboard", TRAIN_REMEDY)
            self._board = board.SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1)
        except UnavailableError as error:
            say(f"Note: not writing for TensorBoard: {error}")

    def write(self, event: str, step: int, epoch: float, figures: dict[str, float]) -> None:
        values = {name: value if math.isfinite(value) else None for name, value in figures.items()}
        with self._path.open("a", encoding="utf-8") as file:
            print(json.dumps({"event": event, "step": step, "epoch": epoch, **values}), file=file)
        for name, value in figures.items() if self._board else ():
            self._board.add_scalar(f"{event}/{name}", value, step)  # type: ignore[union-attr]

    def flush(self) -> None:
        if self._board:
            self._board.flush()

    def close(self) -> None:
        if self._board:
            self._board.close()
