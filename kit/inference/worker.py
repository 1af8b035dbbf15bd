"""One worker process: it sets up once, then carries out tasks until its pipe closes."""

import os
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import cv2

from kit.atomic import write_atomically
from kit.cases import Case
from kit.child import Attempt, Progress, Say
from kit.devices import cuda_is_broken
from kit.errors import KitError, RunError, UnavailableError, describe
from kit.inference.cpu_pool import Loaded
from kit.inference.loader import Loader
from kit.inference.messages import (
    Chunk,
    Crashed,
    Done,
    Outcome,
    Plan,
    Ready,
    Task,
    Trying,
    WantChunk,
)
from kit.inference.stages import Clock
from kit.models.layout import on_host
from kit.models.runners import Panel, open_panel
from kit.models.tensorrt.library import TensorRtError
from kit.models.voting import Ballot, Election
from kit.preprocess.cpu import encode_image
from kit.settings import Settings

_PREVIEW_HEIGHT = 420


def serve(connection: Connection, plan: Plan) -> None:
    sending = threading.Lock()

    def send(message: Any) -> None:
        with sending:
            connection.send(message)

    def chunks() -> Iterator[Chunk]:
        while True:
            send(WantChunk())
            if (chunk := connection.recv()) is None:
                return
            yield chunk

    @contextmanager
    def attempt(name: str) -> Iterator[None]:
        if name in plan.given_up:
            raise UnavailableError(plan.given_up[name])
        send(Trying(name))
        try:
            yield
        except UnavailableError as error:
            if plan.gpu and cuda_is_broken():  # The next choice needs a new process.
                raise RuntimeError(f"CUDA is unusable after it: {error}") from error
            send(Trying(""))
            raise
        send(Trying(""))

    # Stages hand the interpreter to each other between short native calls. At the default of
    # 5 ms, a stage that wants it back waits longer than its call took.
    sys.setswitchinterval(0.0002)
    try:
        with ExitStack() as stack:
            worker = Worker(plan, stack, lambda text: send(Progress(text)), attempt)
            send(worker.ready())
            while (task := connection.recv()) is not None:
                for outcomes in worker.carry_out(task, chunks()):
                    send(outcomes)
                send(worker.done())
        return
    except (EOFError, ConnectionError):
        pass
    except KitError as error:
        send(error)
    except Exception as error:
        traceback.print_exc()
        send(Crashed(describe(error), in_tensorrt=isinstance(error, TensorRtError)))
    os._exit(1)  # Stage threads may be waiting on the pipe or on a broken GPU.


class Worker:
    def __init__(self, plan: Plan, stack: ExitStack, say: Say, attempt: Attempt) -> None:
        self._plan, self._clock = plan, Clock()
        self._panel = Panel([], {}, [])
        if plan.ensemble and isinstance(plan.settings, Settings):
            # Models first: CUDA graphs cannot be captured once other threads use the GPU.
            self._panel = open_panel(
                stack,
                plan.ensemble,
                plan.settings,
                on_gpu=bool(plan.gpu),
                threads=plan.threads,
                say=say,
                attempt=attempt,
            )
        self._loader = Loader(plan, self._clock, attempt)
        stack.callback(self._loader.close)

    def ready(self) -> Ready:
        plan, loader = self._plan, self._loader
        notes = loader.notes + self._panel.notes
        uses_gpu = loader.on_gpu or self._panel.on_gpu
        if plan.settings.device == "gpu" and not (uses_gpu or plan.given_up):
            raise UnavailableError(". ".join(["device is gpu, but nothing can run on it", *notes]))
        return Ready(
            device=plan.gpu.name if plan.gpu and uses_gpu else "CPU",
            threads=plan.threads,
            decoder=loader.decoder,
            preprocessing="GPU" if loader.on_gpu else "CPU",
            runners=self._panel.runners,
            notes=notes,
        )

    def done(self) -> Done:
        return Done(self._clock.take(), self._loader.notes)

    def carry_out(self, task: Task, chunks: Iterable[Chunk]) -> Iterator[list[Outcome]]:
        if task.goal == "score":
            yield from self._score(task, chunks)
        elif task.goal == "prepare":
            yield from self._prepare(task, chunks)
        else:
            for cases in self._loader.decode_only(chunks):
                yield [Outcome(case.key, "skipped", "only decoded") for case in cases]

    def _score(self, task: Task, chunks: Iterable[Chunk]) -> Iterator[list[Outcome]]:
        assert self._plan.ensemble is not None
        rules, members = self._plan.ensemble.rules, self._plan.ensemble.members
        stops = task.early_stop and rules.combine == "vote"
        election = Election(self._panel.voters, rules.votes_needed(members) if stops else None)
        for batch in self._loader.load(chunks, self._plan.recipes):
            outcomes = [(_outcome(task, case, loaded), loaded.images) for case, loaded in batch]
            with self._clock("score"):
                decided = election.add(Ballot(*pair) for pair in outcomes if pair[1])
            yield [outcome for outcome, images in outcomes if not images] + _counted(decided)
        with self._clock("score"):
            decided = election.finish()
        yield _counted(decided)

    def _prepare(self, task: Task, chunks: Iterable[Chunk]) -> Iterator[list[Outcome]]:
        # A saved JPEG is the round trip, so it must not be applied beforehand as well.
        recipes = self._plan.recipes
        recipes = (replace(recipes[0], image_format="png"),) if task.folder else recipes
        with ThreadPoolExecutor(self._plan.threads) as writers:
            for batch in self._loader.load(chunks, recipes):
                if folder := task.folder:
                    with self._clock("write"):
                        good = [pair for pair in batch if not pair[1].error]
                        for saved in [writers.submit(self._save, folder, *pair) for pair in good]:
                            saved.result()
                yield [_outcome(task, case, loaded) for case, loaded in batch]

    def _save(self, folder: Path, case: Case, loaded: Loaded) -> None:
        image_format, (image,) = self._plan.recipes[0].image_format, loaded.images.values()
        path = folder / case.patient_id / f"{case.image_id}.{image_format}"
        try:
            path.parent.mkdir(exist_ok=True)
            write_atomically(path, encode_image(on_host(image), image_format))
        except OSError as error:
            raise RunError(f"cannot write {path}: {error.strerror}") from error


def _outcome(task: Task, case: Case, loaded: Loaded) -> Outcome:
    if loaded.error:
        return Outcome(case.key, "failed", loaded.error, loaded.decoder)
    preview: Any = None
    if case.key in task.previews:
        image = on_host(next(iter(loaded.images.values())))
        height, width = image.shape
        size = max(1, width * _PREVIEW_HEIGHT // height), _PREVIEW_HEIGHT
        preview = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    return Outcome(case.key, "prepared", loaded.note, loaded.decoder, preview=preview)


def _counted(ballots: list[Ballot]) -> list[Outcome]:
    return [
        replace(
            ballot.key,
            status="failed" if ballot.failure else "scored",
            reason=ballot.failure or ballot.key.reason,
            scores=ballot.scores,
        )
        for ballot in ballots
    ]
