"""The outcomes of a run so far, on disk, so that the same command can carry on from them.

A journal is named by everything that decides an outcome other than the image, so a different run
finds none. Each line is a CRC-32 and a JSON object; one that was cut or damaged is passed over.
"""

import base64
import hashlib
import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from kit.cases.case import Case
from kit.models.ensemble import Ensemble
from kit.preprocess.cpu import encode_image
from kit.preprocess.recipe import Recipe
from kit.results.outcome import Key, Outcome
from kit.run.messages import Task
from kit.run.stamps import stamp_of, written_stamp
from kit.settings import LoadSettings
from kit.system.errors import InputError, RunError
from kit.system.files import STATE_FOLDER
from kit.system.version import VERSION

FORMAT = 1
CARRIES_ON = "once that is put right, the same command carries on"
_DECISIVE = ("device", "decoder", "backend", "precision")


class Journal:
    def __init__(
        self,
        output: Path,
        task: Task,
        settings: LoadSettings,
        recipe: Recipe,
        ensemble: Ensemble | None,
    ) -> None:
        """The caller holds the output folder's lock."""
        self._task, self._recipe = task, recipe
        self.path = output / STATE_FOLDER / f"{_signature(task, settings, recipe, ensemble)}.txt"
        if not settings.resume:
            self.path.unlink(missing_ok=True)

    def read(self, cases: Sequence[Case]) -> dict[Key, Outcome]:
        """The outcomes that still hold: neither the file nor what was made of it has changed."""
        entries = {tuple(entry["key"]): entry for entry in self._entries()}
        return {
            case.key: _outcome(entry)
            for case in cases
            if (entry := entries.get(case.key))
            and entry["stamp"] == stamp_of(case) + written_stamp(self._task, case, self._recipe)
        }

    def add(self, outcomes: Sequence[Outcome]) -> None:
        """Failures are left out, so that the next run tries them again."""
        lines = [_line(outcome) for outcome in outcomes if outcome.status != "failed"]
        try:
            with self.path.open("ab") as file:
                file.write(b"".join(lines))
        except OSError as error:
            raise RunError(f"cannot write {self.path}: {error.strerror}; {CARRIES_ON}") from error

    def _entries(self) -> Iterator[dict[str, Any]]:
        try:
            lines = self.path.read_bytes().split(b"\n") if self.path.exists() else []
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from error
        for line in lines:
            checksum, _, text = line.partition(b" ")
            if text and checksum == _checksum(text):
                yield json.loads(text)


def _signature(
    task: Task, settings: LoadSettings, recipe: Recipe, ensemble: Ensemble | None
) -> str:
    facts = {
        "release": VERSION,
        "goal": task.goal,
        "early_stop": task.early_stop,
        "settings": [getattr(settings, name, None) for name in _DECISIVE],
        "recipe": asdict(recipe),
        "ensemble": ensemble and ensemble.as_json(),
        "files": [_digest(path) for path in ensemble.files()] if ensemble else [],
    }
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
    return f"format{FORMAT}-{digest[:32]}"


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def _checksum(text: bytes) -> bytes:
    return b"%08x" % zlib.crc32(text)


def _line(outcome: Outcome) -> bytes:
    entry = vars(outcome).copy()
    if outcome.preview is not None:
        entry["preview"] = base64.b64encode(encode_image(outcome.preview, "png")).decode()
    text = json.dumps(entry, separators=(",", ":")).encode()
    return b"\n%b %b" % (
        _checksum(text),
        text,
    )  # The break comes first, to end a line that was cut.


def _outcome(entry: dict[str, Any]) -> Outcome:
    entry = entry | {"key": tuple(entry["key"]), "members": tuple(entry["members"])}
    if entry["preview"]:
        encoded = np.frombuffer(base64.b64decode(entry["preview"]), np.uint8)
        entry["preview"] = cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE)
    return Outcome(**entry)
