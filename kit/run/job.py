"""One pass over a table: what is left to do, who does it, and by when."""

import math
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from tqdm import tqdm

from kit.cases.case import Case
from kit.models.ensemble import Ensemble
from kit.models.runners import fuses
from kit.preprocess.folder import FILE_NAME as RECIPE_FILE
from kit.preprocess.recipe import Recipe
from kit.results.outcome import Key, Outcome
from kit.results.record import Run, describe_workers
from kit.run.budget import Pace, breasts_first
from kit.run.cluster import Cluster
from kit.run.crew import Crew
from kit.run.dispatch import OUT_OF_TIME, Pass
from kit.run.journal import Journal
from kit.run.messages import Plan, Task
from kit.run.plans import plan_workers
from kit.settings import LoadSettings, Settings
from kit.system.old_child import printer

PREVIEWS = 16
_STAGES = ("read", "decode", "preprocess", "score", "write")


@dataclass(frozen=True)
class Job:
    task: Task
    settings: LoadSettings
    recipe: Recipe
    ensemble: Ensemble | None = None
    journal_in: Path | None = None
    """An output folder whose lock the caller holds."""
    deadline: float = math.inf
    """By `time.monotonic`."""
    quiet: bool = False

    def carry_out(self, cases: Sequence[Case]) -> Run:
        """With an ensemble, views that it omits are skipped."""
        outcomes = {case.key: found for case in cases if (found := self._foregone(case))}
        wanted = [case for case in cases if case.key not in outcomes]
        if self.deadline < math.inf:
            wanted = breasts_first(wanted)
        task = replace(self.task, previews=frozenset(case.key for case in wanted[:PREVIEWS]))
        journal, earlier = None, dict[Key, Outcome]()
        if self.journal_in:
            journal = Journal(self.journal_in, task, self.settings, self.recipe, self.ensemble)
            earlier = journal.read(wanted)
        if self.deadline == math.inf:  # With time enough, every image gets every member.
            earlier = {key: outcome for key, outcome in earlier.items() if not outcome.members}
        crew, result = Crew([]), Pass()
        if left := [case for case in wanted if case.key not in earlier]:
            crew, result = self._work(task, left, journal, len(earlier))
        outcomes |= earlier | result.outcomes
        rows = [(case, self._with_remarks(case, outcomes[case.key])) for case in cases]
        notes = [note for worker in crew.workers for note in worker.notes]
        notes += crew.notes + result.notes + _tallies(rows, len(earlier))
        stages = result.stage_seconds
        return Run(
            settings=self.settings,
            recipe=self.recipe,
            ensemble=self.ensemble,
            rows=rows,
            workers=crew.workers,
            images_by_worker=result.images_by_worker,
            startup_seconds=crew.startup_seconds,
            seconds=result.seconds,
            stage_seconds={stage: stages[stage] for stage in _STAGES if stage in stages},
            notes=list(dict.fromkeys(notes)),
            error=result.error,
            resumed=len(earlier),
        )

    def _foregone(self, case: Case) -> Outcome | None:
        """The outcome of a case that no worker needs to see."""
        if case.origin and case.origin.fault:
            return Outcome(case.key, "failed", case.origin.fault)
        if case.origin and case.origin.skip:
            return Outcome(case.key, "skipped", case.origin.skip)
        # Many exports have lost their views, the competition's files among them.
        unknown = case.origin and not case.view
        if self.ensemble and case.view not in self.ensemble.views and not unknown:
            views = " or ".join(self.ensemble.views)
            return Outcome(case.key, "skipped", f"view {case.view or '(empty)'} is not {views}")
        return None

    def _with_remarks(self, case: Case, outcome: Outcome) -> Outcome:
        if outcome.status in ("failed", "skipped"):
            return outcome
        remarks = [outcome.reason, case.origin.remark if case.origin else ""]
        if outcome.members and self.ensemble:
            share = f"{len(outcome.members)} of {len(self.ensemble.members)}"
            remarks.append(f"the time budget allowed {share} members")
        return replace(outcome, reason="; ".join(filter(None, remarks)))

    def _work(
        self, task: Task, cases: list[Case], journal: Journal | None, done: int
    ) -> tuple[Crew, Pass]:
        say = printer(quiet=self.quiet)
        pace = Pace(len(cases), len(self.ensemble.members) if self.ensemble else 1, self.deadline)

        def progress(outcomes: list[Outcome]) -> None:
            if journal:
                journal.add(outcomes)
            bar.update(len(outcomes))
            if pace.record(len(outcomes)):
                crew.use_members(pace.members)
                say(f"\nThe time budget allows {pace.members} member(s) from here on.")

        with ExitStack() as stack:
            if done:
                say(f"Resuming: the journal has {done:,} images.")
            where: Cluster | list[Plan]
            if self.settings.scheduler:
                shared = self._shared_files(cases)
                where = Cluster(self.settings, self.recipe, self.ensemble, shared, say)
                say(f"Starting the workers of {self.settings.scheduler} for {len(cases):,} images.")
                stack.enter_context(where)
            else:
                where = plan_workers(self.settings, self.recipe, self.ensemble)
                say(f"Starting {len(where)} worker(s) for {len(cases):,} images.{_hint(where[0])}")
            crew = stack.enter_context(Crew(where, say, self.deadline))
            say(describe_workers(crew.workers))
            # Plain text on stdout, because a widget does not move under papermill.
            bar = tqdm(
                total=done + len(cases),
                initial=done,
                unit="image",
                file=sys.stdout,
                mininterval=1,
                ncols=88,
                disable=self.quiet,
            )
            with bar:
                return crew, crew.run(task, cases, progress)

    def _shared_files(self, cases: Sequence[Case]) -> list[Path]:
        image = next((path for case in cases if (path := Path(case.path)).is_file()), None)
        files = [image, self.task.folder and self.task.folder / RECIPE_FILE]
        return [*filter(None, files), *(self.ensemble.files() if self.ensemble else ())]


def prepare_cases(
    cases: Sequence[Case], recipe: Recipe, folder: Path, settings: LoadSettings
) -> Run:
    """Write these cases' model inputs into a folder, with no journal and no result files."""
    return Job(Task("prepare", folder=folder), settings, recipe).carry_out(cases)


def _hint(plan: Plan) -> str:
    settings, members = plan.settings, plan.ensemble.members if plan.ensemble else ()
    if not (isinstance(settings, Settings) and settings.compile and plan.gpu):
        return ""
    slow = any(member.for_torch and not fuses(member, settings) for member in members)
    return " Compiling a network for the first time takes a minute or two." if slow else ""


def _tallies(rows: Sequence[tuple[Case, Outcome]], resumed: int) -> list[str]:
    counts = {
        "came from the journal of an earlier run; --no-resume starts afresh": resumed,
        "got fewer members, to keep to the time budget": sum(bool(row.members) for _, row in rows),
        f"were {OUT_OF_TIME}": sum(row.reason == OUT_OF_TIME for _, row in rows),
    }
    return [f"{count:,} image(s) {text}" for text, count in counts.items() if count]
