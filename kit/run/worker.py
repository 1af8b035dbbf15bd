"""One worker process: it sets up once, then carries out tasks until it is stopped."""

import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from kit.cases.case import Case
from kit.models.backends.tensorrt.library import TensorRtError
from kit.models.layout import on_host
from kit.models.runners import Panel, open_panel
from kit.models.voting import Ballot, Election, Voter
from kit.preprocess.cpu import encode_image
from kit.preprocess.recipe import Recipe
from kit.results.outcome import Key, Outcome
from kit.run.cpu_pool import Loaded
from kit.run.loader import Loader
from kit.run.messages import Chunk, Crashed, Done, Handling, Plan, Ready, Task, WantChunk
from kit.run.serving import Office, leave
from kit.run.stamps import prepared_path, stamp_of, written_stamp
from kit.settings import Settings
from kit.system.devices import is_out_of_memory
from kit.system.errors import KitError, RunError, UnavailableError, describe
from kit.system.files import write_atomically
from kit.system.old_child import Progress
from kit.system.overlap import Clock

_PREVIEW_HEIGHT = 420
_BATCHES_TO_A_BEAT = 8


def serve(connection: Connection, plan: Plan) -> None:
    office = Office(connection, plan)
    # Stages hand the interpreter to each other between short native calls. At the default of
    # 5 ms, a stage that wants it back waits longer than its call took.
    sys.setswitchinterval(0.0002)
    with ExitStack() as stack:
        try:
            worker = Worker(plan, stack, office)
            office.send(worker.ready())
            while (task := office.receive()) is not None:
                for outcomes in worker.carry_out(task):
                    office.send(outcomes)
                office.send(worker.done())
        except Exception as error:
            with suppress(ConnectionError):
                office.send(_last_word(error, plan))
            leave()


def _last_word(error: Exception, plan: Plan) -> KitError | Crashed:
    short = bool(plan.gpu) and is_out_of_memory(error)
    if isinstance(error, KitError) and not (short and plan.smaller(for_models=True)):
        return error
    if not short and not isinstance(error, ConnectionError):
        traceback.print_exc()
    return Crashed(describe(error), isinstance(error, TensorRtError), out_of_memory=short)


class Worker:
    def __init__(self, plan: Plan, stack: ExitStack, office: Office) -> None:
        self._plan, self._office, self._clock = plan, office, Clock()
        self._panel = Panel([], {}, [])
        self._stamps: dict[Key, str] = {}
        if plan.ensemble and isinstance(plan.settings, Settings):
            # Models first: CUDA graphs cannot be captured once other threads use the GPU.
            self._panel = open_panel(
                stack,
                plan.ensemble,
                plan.settings,
                on_gpu=bool(plan.gpu),
                threads=plan.threads,
                say=lambda text: office.send(Progress(text)),
                attempt=office.attempt,
            )
        self._loader = Loader(plan, self._clock, office.attempt, office.beat)
        stack.callback(self._loader.close)

    def ready(self) -> Ready:
        plan, loader = self._plan, self._loader
        notes = loader.notes + self._panel.notes
        uses_gpu = loader.on_gpu or self._panel.on_gpu
        if plan.settings.device == "gpu" and not (uses_gpu or plan.given_up):
            raise UnavailableError(". ".join(["device is gpu, but nothing can run on it", *notes]))
        device = plan.gpu.name if plan.gpu and uses_gpu else "CPU"
        return Ready(
            device=device + f" at {plan.place}" * bool(plan.place),
            threads=plan.threads,
            decoder=loader.decoder,
            preprocessing="GPU" if loader.on_gpu else "CPU",
            runners=self._panel.runners,
            notes=notes,
        )

    def done(self) -> Done:
        return Done(self._clock.take(), self._loader.notes)

    def carry_out(self, task: Task) -> Iterator[list[Outcome]]:
        if task.goal == "score":
            yield from self._score(task)
        elif task.goal == "prepare":
            yield from self._prepare(task)
        elif task.goal == "time":
            yield self._time(task)
        else:
            for cases in self._loader.decode_only(self._chunks()):
                yield [Outcome(case.key, "skipped", "only decoded") for case in cases]

    def _chunks(self) -> Iterator[Chunk]:
        while True:
            self._office.send(WantChunk())
            if (chunk := self._office.receive()) is None:
                return
            # Before it is read: a file that changes in between then counts as changed.
            self._stamps.update((case.key, stamp_of(case)) for case in chunk.cases)
            yield chunk

    def _batches(
        self, task: Task, recipes: Sequence[Recipe]
    ) -> Iterator[list[tuple[Case, Loaded]]]:
        batches = self._loader.load(self._chunks(), recipes)
        if not task.careful:
            yield from batches
            return
        for batch in batches:
            for case, loaded in batch:
                self._office.send(Handling(case.key))
                yield [(case, loaded)]

    def _score(self, task: Task) -> Iterator[list[Outcome]]:
        members = self._office.members
        election, names = self._election(task, members.count)
        for batch in self._batches(task, self._plan.recipes):
            outcomes = [(self._outcome(task, *pair), pair[1].images) for pair in batch]
            done = [outcome for outcome, images in outcomes if not images]
            with self._clock("score"):
                if members != self._office.members:
                    done += _counted(election.finish(), names)
                    members = self._office.members
                    election, names = self._election(task, members.count)
                decided = election.add(Ballot(*pair) for pair in outcomes if pair[1])
                decided += election.finish() if task.careful else []
            yield done + _counted(decided, names)
        with self._clock("score"):
            decided = election.finish()
        yield _counted(decided, names)

    def _election(self, task: Task, count: int | None) -> tuple[Election, tuple[str, ...]]:
        """With the names of its members, unless it has them all."""
        ensemble, voters = self._plan.ensemble, self._panel.voters
        assert ensemble is not None
        names: tuple[str, ...] = ()
        if count and count < len(voters):
            votes = ensemble.rules.combine == "vote"
            voters = [voter for voter in voters if votes or voter.member.weight][:count]
            chosen = {voter.member.name for voter in voters}
            names = tuple(member.name for member in ensemble.members if member.name in chosen)
            ensemble = ensemble.only(names)
        stops = task.early_stop and ensemble.rules.combine == "vote"
        needed = ensemble.rules.votes_needed(ensemble.members) if stops else None
        return Election([self._beating(voter) for voter in voters], needed), names

    def _beating(self, voter: Voter) -> Voter:
        """A slow model on a large batch is not a hang."""
        step = voter.batch_size * _BATCHES_TO_A_BEAT

        def run(images: Sequence[Any]) -> NDArray[np.float32]:
            scores = []
            for first in range(0, len(images), step):
                scores.append(voter.run(images[first : first + step]))
                self._office.beat()
            return np.concatenate(scores)

        return replace(voter, run=run)

    def _time(self, task: Task) -> list[Outcome]:
        """All are decoded first, and copies of each fill a batch, so only the model is timed."""
        pairs = [pair for batch in self._batches(task, self._plan.recipes) for pair in batch]
        self._clock.take()
        good = [loaded.images for _, loaded in pairs if not loaded.error]
        for voter in map(self._beating, self._panel.voters if good else ()):
            start = time.perf_counter()
            voter.run([images[voter.recipe] for images in good for _ in range(voter.batch_size)])
            self._clock.add({voter.member.name: (time.perf_counter() - start) / voter.batch_size})
        return [self._outcome(task, *pair) for pair in pairs]

    def _prepare(self, task: Task) -> Iterator[list[Outcome]]:
        # A saved JPEG is the round trip, so it must not be applied beforehand as well.
        recipes = self._plan.recipes
        recipes = (replace(recipes[0], image_format="png"),) if task.folder else recipes
        with ThreadPoolExecutor(self._plan.threads) as writers:
            for batch in self._batches(task, recipes):
                if folder := task.folder:
                    with self._clock("write"):
                        good = [pair for pair in batch if not pair[1].error]
                        for saved in [writers.submit(self._save, folder, *pair) for pair in good]:
                            saved.result()
                yield [self._outcome(task, case, loaded) for case, loaded in batch]

    def _save(self, folder: Path, case: Case, loaded: Loaded) -> None:
        recipe, (image,) = self._plan.recipes[0], loaded.images.values()
        path = prepared_path(folder, case, recipe)
        try:
            path.parent.mkdir(exist_ok=True)
            write_atomically(path, encode_image(on_host(image), recipe.image_format))
        except OSError as error:
            raise RunError(f"cannot write {path}: {error.strerror}") from error

    def _outcome(self, task: Task, case: Case, loaded: Loaded) -> Outcome:
        stamp = self._stamps.pop(case.key) + written_stamp(task, case, self._plan.recipes[0])
        if loaded.error:
            return Outcome(case.key, "failed", loaded.error, loaded.decoder)
        preview: Any = None
        if case.key in task.previews:
            image = on_host(next(iter(loaded.images.values())))
            height, width = image.shape
            size = max(1, width * _PREVIEW_HEIGHT // height), _PREVIEW_HEIGHT
            preview = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        return Outcome(
            case.key, "prepared", loaded.note, loaded.decoder, preview=preview, stamp=stamp
        )


def _counted(ballots: list[Ballot], members: tuple[str, ...]) -> list[Outcome]:
    return [
        replace(
            ballot.key,
            status="failed" if ballot.failure else "scored",
            reason=ballot.failure or ballot.key.reason,
            scores=ballot.scores,
            members=members,
        )
        for ballot in ballots
    ]
