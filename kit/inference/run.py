"""One pass over a table, and the record that it leaves."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tqdm import tqdm

from kit.cases import Case
from kit.child import printer
from kit.errors import RunError
from kit.inference.crew import Crew, plan_workers
from kit.inference.messages import Outcome, Ready, Task
from kit.models.ensemble import Ensemble
from kit.preprocess.recipe import Recipe
from kit.settings import LoadSettings, Settings

PREVIEWS = 16
HIDDEN_TEST_IMAGES = 32_000
_STAGES = ("read", "decode", "preprocess", "score", "write")


@dataclass(frozen=True, kw_only=True)
class Run:
    """What `kit.infer` and `kit.prepare` return."""

    settings: LoadSettings
    recipe: Recipe
    ensemble: Ensemble | None
    rows: list[tuple[Case, Outcome]] = field(repr=False)
    """One for each row of the table, in its order."""
    workers: list[Ready]
    images_by_worker: list[int]
    startup_seconds: float
    seconds: float
    stage_seconds: dict[str, float]
    notes: list[str]
    error: str = ""
    demo_data: bool = False

    @property
    def success(self) -> str:
        """The status of an image that came through."""
        return "scored" if self.ensemble else "prepared"

    @property
    def counts(self) -> dict[str, int]:
        found = Counter[str](outcome.status for _, outcome in self.rows)
        return {status: found[status] for status in (self.success, "skipped", "failed")}

    @property
    def images_per_second(self) -> float:
        return self.counts[self.success] / self.seconds

    @property
    def hours_for_hidden_test(self) -> float | None:
        """How long 32,000 images would take at this rate, with start-up."""
        rate = self.images_per_second
        return (self.startup_seconds + HIDDEN_TEST_IMAGES / rate) / 3600 if rate else None

    def check(self) -> None:
        """Raise RunError if it stopped early, no image came through, or any failed under strict."""
        where = f"see images.csv in {self.settings.output_dir}"
        reasons = [outcome.reason for _, outcome in self.rows if outcome.status == "failed"]
        if self.error:
            raise RunError(f"the run stopped early: {self.error}; {where}")
        if not self.counts[self.success]:
            first = reasons[0] if reasons else self.rows[0][1].reason
            raise RunError(f"no image could be {self.success} (first: {first}); {where}")
        if reasons and self.settings.strict:
            raise RunError(
                f"{len(reasons)} image(s) failed and strict is on (first: {reasons[0]}); {where}"
            )


def carry_out(
    task: Task,
    cases: Sequence[Case],
    settings: LoadSettings,
    recipe: Recipe,
    ensemble: Ensemble | None = None,
    *,
    quiet: bool = False,
) -> Run:
    """Start the workers and run the task. With an ensemble, views that it omits are skipped."""
    wanted = [case for case in cases if not ensemble or case.view in ensemble.views]
    task = replace(task, previews=frozenset(case.key for case in wanted[:PREVIEWS]))
    plans = plan_workers(settings, recipe, ensemble)
    if not quiet:
        compiles = isinstance(settings, Settings) and settings.compile and plans[0].gpu
        slow = compiles and ensemble and any(member.for_torch for member in ensemble.members)
        hint = " Compiling a network for the first time takes a minute or two." if slow else ""
        print(f"Starting {len(plans)} worker(s) for {len(wanted):,} images.{hint}", flush=True)
    with Crew(plans, printer(quiet=quiet)) as crew:
        if not quiet:
            print(describe_workers(crew.workers), flush=True)
        # Plain text on stdout, because a widget does not move under papermill.
        with tqdm(
            total=len(wanted), unit="image", file=sys.stdout, mininterval=1, ncols=88, disable=quiet
        ) as bar:
            result = crew.run(task, wanted, bar.update)
    views = " or ".join(ensemble.views) if ensemble else ""
    rows = [
        (
            case,
            result.outcomes.get(case.key)
            or Outcome(case.key, "skipped", f"view {case.view or '(empty)'} is not {views}"),
        )
        for case in cases
    ]
    stages = result.stage_seconds
    notes = [note for worker in crew.workers for note in worker.notes] + result.notes
    return Run(
        settings=settings,
        recipe=recipe,
        ensemble=ensemble,
        rows=rows,
        workers=crew.workers,
        images_by_worker=result.images_by_worker,
        startup_seconds=crew.startup_seconds,
        seconds=result.seconds,
        stage_seconds={stage: stages[stage] for stage in _STAGES if stage in stages},
        notes=list(dict.fromkeys(notes)),
        error=result.error,
    )


def describe_workers(workers: Sequence[Ready]) -> str:
    lines = []
    for number, worker in enumerate(workers, 1):
        parts = [f"decoding with {worker.decoder}", f"preprocessing on the {worker.preprocessing}"]
        parts += [f"{n} model(s) in {name}" for name, n in Counter(worker.runners.values()).items()]
        device = f"{worker.device}, {worker.threads} thread(s)"
        lines.append(f"Worker {number} ({device}): {', '.join(parts)}.")
    return "\n".join(lines)
