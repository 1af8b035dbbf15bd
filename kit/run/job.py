"""One pass over a table: what is left to do, who does it, and by when."""

import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from kit.cases.case import Case
from kit.preprocess.folder import FILE_NAME as RECIPE_FILE
from kit.preprocess.recipe import Recipe
from kit.results.outcome import OUT_OF_TIME, Key, Outcome, Row, left_out, with_remarks
from kit.results.record import Run
from kit.run import tasks
from kit.run.backlog import PassResult
from kit.run.budget import Pace, breasts_first
from kit.run.cluster import Cluster
from kit.run.cluster_workers import ClusterWorkers
from kit.run.journal import Journal
from kit.run.plans import plan_workers
from kit.run.pool import WorkerPool
from kit.run.stamps import PinnedModels
from kit.run.worker import Task
from kit.settings import LoadSettings
from kit.stages.gathering import grouped_for
from kit.system.log import Progress
from kit.system.spelling import setting

_log = logging.getLogger(__name__)
PREVIEWS = 16
_STAGES = ("read", "decode", "preprocess", "score", "write")


@dataclass(frozen=True)
class Job:
    task: Task
    settings: LoadSettings
    recipe: Recipe
    models: PinnedModels | None = None
    journal_in: Path | None = None
    """An output folder whose lock the caller holds."""
    deadline: float = math.inf
    """By `time.monotonic`."""

    def carry_out(self, cases: Sequence[Case]) -> Run:
        """Every case gets an outcome, whatever happens."""
        ensemble = self.models.ensemble if self.models else None
        views, members = (ensemble.views, ensemble.members) if ensemble else ((), ())
        outcomes = {case.key: out for case in cases if (out := left_out(case, views, members))}
        wanted = [case for case in cases if case.key not in outcomes]
        if self.deadline < math.inf:
            wanted = breasts_first(wanted)
        if ensemble:
            wanted = grouped_for(ensemble, wanted)
        journal, earlier = None, dict[Key, Outcome]()
        if self.journal_in:
            journal = Journal(self.journal_in, self.settings, self.recipe, self.models)
            earlier = journal.read(wanted)
        if self.deadline == math.inf:  # With time enough, every image gets every member.
            earlier = {key: outcome for key, outcome in earlier.items() if not outcome.members}
        unfinished = {case.group for case in wanted if case.group and case.key not in earlier}
        for case in wanted:
            if case.group in unfinished:  # Its images were scored together, and must be again.
                earlier.pop(case.key, None)

        result = PassResult()
        if left := [case for case in wanted if case.key not in earlier]:
            previews = frozenset(case.key for case in wanted[:PREVIEWS])
            result = self._work(replace(self.task, previews=previews), left, journal, len(earlier))
        outcomes |= earlier | result.outcomes
        unreached = f"not reached: {result.error}" if result.error else OUT_OF_TIME
        rows = []
        for case in cases:
            outcome = outcomes.get(case.key) or Outcome(case.key, "failed", unreached)
            rows.append((case, with_remarks(case, outcome, self._member_count)))
        stages = result.stage_seconds
        return Run(
            settings=self.settings,
            recipe=self.recipe,
            ensemble=ensemble,
            rows=rows,
            workers=result.workers,
            images_by_worker=result.images_by_worker,
            startup_seconds=result.startup_seconds,
            seconds=result.seconds,
            stage_seconds={stage: stages[stage] for stage in _STAGES if stage in stages},
            notes=result.notes + self._notes_on(rows, len(earlier)),
            error=result.error,
            resumed=len(earlier),
        )

    @property
    def _member_count(self) -> int:
        return len(self.models.ensemble.members) if self.models else 1

    def _work(
        self, task: Task, cases: list[Case], journal: Journal | None, done: int
    ) -> PassResult:
        pace = Pace(len(cases), self._member_count, self.deadline)

        def on_outcomes(outcomes: list[Outcome]) -> None:
            if journal:
                journal.add(outcomes)
            progress.advance(len(outcomes))
            if pace.record(len(outcomes)):
                workers.use_members(pace.members)
                _log.info(f"The time budget allows {pace.members} member(s) from here on.")

        if done:
            _log.info(f"Resuming: the journal has {done:,} images.")
        with ExitStack() as stack:
            workers = self._start_workers(stack, cases)
            workers.wait_until_started()
            progress = stack.enter_context(Progress(done + len(cases), "image", done=done))
            return workers.run(task, cases, on_outcomes)

    def _start_workers(self, stack: ExitStack, cases: Sequence[Case]) -> WorkerPool | Cluster:
        settings, count = self.settings, f"{len(cases):,} images"
        if settings.scheduler:
            _log.info(f"Starting the workers of {settings.scheduler} for {count}.")
            workers = ClusterWorkers(settings, self.recipe, self.models, self._shared_files(cases))
            return Cluster(stack.enter_context(workers), settings.chunk_size, self.deadline)
        plans = plan_workers(settings, self.recipe, self.models)
        _log.info(f"Starting {len(plans)} worker(s) for {count}.")
        return stack.enter_context(WorkerPool(plans, self.deadline))

    def _shared_files(self, cases: Sequence[Case]) -> list[Path]:
        files = list(self.models.digests) if self.models else []
        if self.task.folder:
            files.append(self.task.folder / RECIPE_FILE)
        if image := next((case.path for case in cases if Path(case.path).is_file()), None):
            files.append(Path(image))
        return files

    def _notes_on(self, rows: Sequence[Row], resumed: int) -> list[str]:
        reduced = sum(bool(outcome.members) for _, outcome in rows)
        afresh = setting("resume", False)
        counts = {
            f"came from the journal of an earlier run; {afresh} starts afresh": resumed,
            "got fewer members, to keep to the time budget": reduced,
            f"were {OUT_OF_TIME}": sum(outcome.reason == OUT_OF_TIME for _, outcome in rows),
        }
        notes = [f"{count:,} image(s) {text}" for text, count in counts.items() if count]
        if self.models and "view" not in rows[0][0].columns:
            notes.append("the table has no column view, so every image was scored")
        return notes


def prepare_cases(
    cases: Sequence[Case], recipe: Recipe, folder: Path, settings: LoadSettings
) -> Run:
    """Write these cases' model inputs into a folder, with no journal and no result files."""
    return Job(Task(tasks.prepare, folder=folder), settings, recipe).carry_out(cases)
