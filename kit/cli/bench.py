"""`kit bench`: warm speed and peak memory, on the code paths that real runs take."""

import json
import tempfile
import time
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from kit import demo
from kit.benchmark.memory import MemoryWatch
from kit.benchmark.reference import build_reference_ensemble
from kit.cases.case import Case
from kit.cases.sources import find_cases
from kit.cases.table import table_of
from kit.models.ensemble import Ensemble, read_ensemble
from kit.models.rules import above
from kit.preprocess.boxes import cases_for
from kit.preprocess.recipe import Recipe
from kit.results.outcome import Outcome
from kit.results.record import describe_workers
from kit.run.crew import Crew
from kit.run.dispatch import Pass
from kit.run.messages import Task
from kit.run.plans import plan_workers
from kit.settings import BenchSettings
from kit.system.errors import InputError, RunError, UnavailableError
from kit.system.files import make_output_folder, write_atomically

FORMAT = 1
_IMAGES_ALONE = 16
_PHASES = {
    "decode": ("Bare decoding", Task("decode")),
    "prepare": ("DICOM to model input", Task("prepare")),
    "all_members": ("To votes, every member", Task("score")),
    "early_stop": ("To votes, early stopping", Task("score", early_stop=True)),
}


def bench(settings: BenchSettings) -> dict[str, Any]:
    """Print the figures, write them to bench.json, and return them."""
    if not settings.sources:
        raise InputError("kit bench needs a data folder; kit demo writes a small one")
    if settings.scheduler or settings.time_budget:
        raise InputError("kit bench times this machine at full work: it takes no cluster or budget")
    data, output = settings.sources[0], Path(settings.output_dir).expanduser()
    split = "test" if table_of(data, "test").is_file() else "auto"
    cases = find_cases(settings.sources, scoring=False, split=split, output=output, say=print)
    cases = [case for case in cases if case.prediction_id or not case.origin]
    if not (cases := cases[: settings.images or None]):
        raise InputError(f"{data} holds no image to time")
    make_output_folder(output)
    with ExitStack() as stack:
        ensemble = _ensemble(settings, cases, stack)
        recipe = ensemble.recipe if ensemble else Recipe()
        plans = plan_workers(settings, recipe, ensemble)
        cases = cases_for(plans[0].recipes, cases, data, settings.boxes)
        memory = stack.enter_context(MemoryWatch(watch_gpus=bool(plans[0].gpu)))
        start = time.perf_counter()
        crew = stack.enter_context(Crew(plans, print))
        print(describe_workers(crew.workers))
        print(*(f"Note: {note}\n" for note in crew.workers[0].notes + crew.notes), sep="", end="")
        figures: dict[str, Any] = {
            "format": FORMAT,
            "images": len(cases),
            "settings": asdict(settings),
            "workers": [asdict(worker) for worker in crew.workers],
            "startup": {"seconds": crew.startup_seconds, **memory.take_peaks()},
        }
        print(f"Start-up: {crew.startup_seconds:.1f} s. Timing {len(cases):,} images.", flush=True)
        # Warming up also gets the first file of each kind checked, which happens once in a run.
        warm_up = cases[: 2 * settings.chunk_size * len(plans)]
        task = Task("score" if ensemble else "prepare")
        figures["startup"]["first_result_seconds"] = first = _first(crew, task, warm_up) - start
        print(f"{'Start to first result':<26}{first:7.1f} s", flush=True)
        for name, (title, task) in _PHASES.items():
            stops = settings.early_stop and ensemble and ensemble.rules.combine == "vote"
            if task.goal == "score" and not (stops if task.early_stop else ensemble):
                continue
            result = _checked(crew.run(task, cases))
            figures[name] = _figures(task, result, ensemble, len(plans)) | memory.take_peaks()
            print(_line(title, figures[name]), flush=True)
        if ensemble:
            figures["milliseconds_alone"] = alone = _alone(crew, warm_up[:_IMAGES_ALONE], ensemble)
            for name, milliseconds in alone.items():
                print(f"{name + ' alone':<26}{milliseconds:7.2f} ms an image")
    write_atomically(output / "bench.json", json.dumps(figures, indent=2).encode())
    return figures


def _ensemble(settings: BenchSettings, cases: list[Case], stack: ExitStack) -> Ensemble | None:
    if not settings.score:
        return None
    if settings.model_dir:
        return read_ensemble(stack.enter_context(demo.model_folder(settings.model_dir)))
    if not plan_workers(settings, Recipe(), None)[0].gpu:
        print("Models are not timed: without a GPU, name them with --models.")
        return None
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kit-bench-")))
    print("Making five EfficientNet-B3 and five B4 with random weights.", flush=True)
    try:
        build_reference_ensemble(folder, [case.path for case in cases])
    except UnavailableError as error:
        print(f"Models are not timed: {error}")
        return None
    return read_ensemble(folder)


def _first(crew: Crew, task: Task, cases: list[Case]) -> float:
    """Carries out the task, and returns the moment at which its first image came through."""
    moments: list[float] = []

    def note(outcomes: list[Outcome]) -> None:
        moments.extend(time.perf_counter() for each in outcomes if each.status != "failed")

    _checked(crew.run(task, cases, note))
    return moments[0]


def _alone(crew: Crew, cases: list[Case], ensemble: Ensemble) -> dict[str, float]:
    result = crew.run(Task("time"), cases)
    if result.error:
        raise RunError(f"cannot time the members: {result.error}")
    good = sum(outcome.status != "failed" for outcome in result.outcomes.values())
    names = [member.name for member in ensemble.members]
    return {name: 1000 * result.stage_seconds[name] / good for name in names} if good else {}


def _checked(result: Pass) -> Pass:
    outcomes = list(result.outcomes.values())
    if result.error or all(outcome.status == "failed" for outcome in outcomes):
        raise RunError(f"nothing to time: {result.error or outcomes[0].reason}")
    return result


def _figures(task: Task, result: Pass, ensemble: Ensemble | None, workers: int) -> dict[str, Any]:
    good = [outcome for outcome in result.outcomes.values() if outcome.status != "failed"]
    seconds = result.stage_seconds["decode"] / workers if task.goal == "decode" else result.seconds
    figures: dict[str, Any] = {
        "images_per_second": len(good) / seconds,
        "seconds": seconds,
        "failed": len(result.outcomes) - len(good),
        "stage_seconds": result.stage_seconds,
    }
    if task.goal == "score" and ensemble and ensemble.rules.combine == "vote":
        thresholds = {member.name: member.threshold for member in ensemble.members}
        votes = [
            above(score, thresholds[name]) for row in good for name, score in row.scores.items()
        ]
        figures["members_per_image"] = len(votes) / len(good)
        figures["positive_vote_share"] = sum(votes) / len(votes)
    return figures


def _line(title: str, figures: dict[str, Any]) -> str:
    parts = [f"{figures['images_per_second']:7.1f} images/s", f"host {figures['host_gb']:.2f} GB"]
    if figures["gpu_gb"] is not None:
        parts.append(f"GPU {figures['gpu_gb']:.2f} GB")
    if "members_per_image" in figures:
        parts.append(f"{figures['members_per_image']:.2f} members an image")
        parts.append(f"{figures['positive_vote_share']:.0%} of votes positive")
    if figures["failed"]:
        parts.append(f"{figures['failed']:,} failed and not counted")
    return f"{title:<26}{', '.join(parts)}"
