"""`kit bench`: warm speed and peak memory, on the code paths that real runs take."""

import itertools
import logging
import tempfile
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from kit import demo
from kit.benchmark.baseline import milliseconds_compiled
from kit.benchmark.harness import Stopwatch, show_measurement, write_figures
from kit.benchmark.memory import MemoryWatch
from kit.benchmark.reference import build_reference_ensemble
from kit.benchmark.tasks import (
    BATCH_SIZES,
    COMPARED,
    codec_stage,
    milliseconds_alone,
    time_codecs,
    time_decoder,
)
from kit.cases.case import Case
from kit.cases.chosen_kinds import USUAL_KINDS
from kit.cases.sources import find_cases
from kit.cases.table import table_of
from kit.decode.codestream import CODECS
from kit.decode.gpu import OWN
from kit.models.ensemble import Ensemble
from kit.models.ensemble_file import read_ensemble
from kit.models.rules import above
from kit.models.slots import check_cases
from kit.preprocess.boxes import cases_for
from kit.preprocess.recipe import Recipe
from kit.results.outcome import Outcome, left_out
from kit.run import tasks
from kit.run.api import input_files
from kit.run.backlog import PassResult
from kit.run.plans import plan_workers
from kit.run.pool import WorkerPool
from kit.run.stamps import PinnedModels
from kit.run.worker import Task
from kit.settings import BenchSettings
from kit.stages.gathering import grouped_for
from kit.system.errors import InputError, RunError, UnavailableError
from kit.system.files import make_output_folder, refuse_overwriting
from kit.system.log import show

_log = logging.getLogger(__name__)
FORMAT = 1
_IMAGES_ALONE, _IMAGES_BY_CODEC = 16, 128
_PASSES = {
    "decode": ("Bare decoding", Task(time_decoder)),
    "prepare": ("DICOM to model input", Task(tasks.prepare)),
    "all_members": ("To votes, every member", Task(tasks.score)),
    "early_stop": ("To votes, early stopping", Task(tasks.score, early_stop=True)),
}


def bench(settings: BenchSettings) -> dict[str, Any]:
    """Show the figures, write them to bench.json, and return them."""
    cases, path = _cases(settings), Path(settings.output_dir).expanduser() / "bench.json"
    refuse_overwriting(input_files(settings, cases), [path])
    make_output_folder(path.parent)
    with ExitStack() as stack:
        ensemble = _ensemble(settings, cases, stack)
        if ensemble:  # Every 2-D image is timed, whatever its view.
            ensemble = replace(ensemble, views=(), kinds=USUAL_KINDS, top_slices=1)
        plans = plan_workers(settings, Recipe(), PinnedModels.of(ensemble) if ensemble else None)
        cases = cases_for(plans[0].recipes, cases, settings.sources[0], settings.boxes)
        if ensemble and any(member.slots for member in ensemble.members):
            placed = [case for case in cases if not left_out(case, (), ensemble.members)]
            if not (cases := grouped_for(ensemble, placed)):
                raise InputError(f"{settings.sources[0]} holds no image that fills a slot")
        memory = stack.enter_context(MemoryWatch(watch_gpus=bool(plans[0].gpu)))
        # Warming up also gets the first file of each kind checked, which happens once in a run.
        warm_up = cases[: 2 * settings.chunk_size * len(plans)]
        with Stopwatch() as watch:
            pool = stack.enter_context(WorkerPool(plans))
            pool.wait_until_started(every_worker=True)
            startup = {"seconds": watch.so_far(), **memory.take_peaks()}
            task = Task(tasks.score if ensemble else tasks.prepare)
            warmed, startup["first_result_seconds"] = _first_result(pool, task, warm_up, watch)
        for number, worker in enumerate(warmed.workers, 1):
            show(worker.describe(number))
        for note in warmed.notes:
            show(f"Note: {note}")
        show_measurement("Start-up", f"{startup['seconds']:7.1f} s")
        show_measurement("Start to first result", f"{startup['first_result_seconds']:7.1f} s")
        figures: dict[str, Any] = {
            "images": len(cases),
            "settings": asdict(settings),
            "workers": [asdict(worker) for worker in warmed.workers],
            "startup": startup,
        }
        for name in _passes_for(settings, ensemble):
            title, task = _PASSES[name]
            result = _checked(pool.run(task, cases))
            figures[name] = _figures(task, result, ensemble) | memory.take_peaks()
            show_measurement(title, *_parts(figures[name]))
        if ensemble:
            few = warm_up[:_IMAGES_ALONE]
            figures["milliseconds_alone"] = milliseconds_alone(pool, few, ensemble.members)
            for name, milliseconds in figures["milliseconds_alone"].items():
                show_measurement(f"{name} alone", f"{milliseconds:7.2f} ms an image")
            if len(plans) == 1:
                in_all = 1000 / figures["all_members"]["images_per_second"]
                lost = in_all - sum(figures["milliseconds_alone"].values())
                figures["milliseconds_beside_members"] = lost
                show_measurement("Beside the members", f"{lost:7.2f} ms an image")
        if warmed.workers[0].decoder == OWN:  # Last, as it opens a library that a run would not.
            figures["milliseconds_by_codec"] = _by_codec(pool, cases[:_IMAGES_BY_CODEC])
        if ensemble and settings.baseline:
            pool.close()
            compiled = milliseconds_compiled(plans[0], result.workers[0].runners, few)
            figures["milliseconds_compiled"] = compiled
            for name, milliseconds in compiled.items():
                ratio = f"{milliseconds / figures['milliseconds_alone'][name]:.2f} times as long"
                show_measurement(f"{name} compiled", f"{milliseconds:7.2f} ms an image", ratio)
    return write_figures(path, figures, version=FORMAT)


def _cases(settings: BenchSettings) -> list[Case]:
    if not settings.sources:
        raise InputError("kit bench needs a data folder; kit demo writes a small one")
    if settings.scheduler or settings.time_budget:
        raise InputError("kit bench times this machine at full work: it takes no cluster or budget")
    data, output = settings.sources[0], Path(settings.output_dir).expanduser()
    split = "test" if table_of(data, "test").is_file() else "auto"
    cases = find_cases(settings.sources, scoring=False, split=split, output=output)
    cases = [case for case in cases if case.prediction_id or not case.origin]
    if not cases:
        raise InputError(f"{data} holds no image to time")
    return cases[: settings.images or None]


def _passes_for(settings: BenchSettings, ensemble: Ensemble | None) -> list[str]:
    names = ["decode", "prepare"]
    if ensemble:
        names.append("all_members")
        if settings.early_stop and ensemble.rules.combine == "vote" and not ensemble.has_outputs:
            names.append("early_stop")
    return names


def _ensemble(settings: BenchSettings, cases: list[Case], stack: ExitStack) -> Ensemble | None:
    if not settings.score:
        return None
    if settings.model_dir:
        named = read_ensemble(stack.enter_context(demo.model_folder(settings.model_dir)))
        check_cases(named.members, cases)
        return named.trusting(settings.trust_code)
    if not plan_workers(settings, Recipe(), None)[0].gpu:
        show("Models are not timed: without a GPU, name them with --models.")
        return None
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kit-bench-")))
    _log.info(f"Making the networks of {settings.reference}, with random weights.")
    try:
        build_reference_ensemble(folder, [case.path for case in cases], settings.reference)
    except UnavailableError as error:
        show(f"Models are not timed: {error}")
        return None
    return read_ensemble(folder)


def _first_result(
    pool: WorkerPool, task: Task, cases: list[Case], watch: Stopwatch
) -> tuple[PassResult, float]:
    """Carries out the task, and notes the time at which its first image came through."""
    times: list[float] = []

    def note(outcomes: list[Outcome]) -> None:
        times.extend(watch.so_far() for each in outcomes if each.status != "failed")

    return _checked(pool.run(task, cases, note)), times[0]


def _by_codec(pool: WorkerPool, cases: list[Case]) -> dict[str, float]:
    result = pool.run(Task(time_codecs), cases)
    if result.error or result.notes:
        show(f"Note: {result.error or result.notes[-1]}")
    workers = max(1, sum(count > 0 for count in result.images_by_worker))
    times = {name: 1000 * seconds / workers for name, seconds in result.stage_seconds.items()}
    for codec, size in itertools.product(CODECS, BATCH_SIZES):
        stages = {name: codec_stage(codec, size, name) for name in COMPARED}
        if parts := [f"{times[s]:7.2f} ms in {name}" for name, s in stages.items() if s in times]:
            show_measurement(f"{codec}, batch {size}", *parts)
    return times


def _checked(result: PassResult) -> PassResult:
    outcomes = list(result.outcomes.values())
    if result.error or all(outcome.status == "failed" for outcome in outcomes):
        raise RunError(f"nothing to time: {result.error or outcomes[0].reason}")
    return result


def _figures(task: Task, result: PassResult, ensemble: Ensemble | None) -> dict[str, Any]:
    good = [outcome for outcome in result.outcomes.values() if outcome.status != "failed"]
    seconds = result.seconds
    if task.work is time_decoder:
        seconds = result.stage_seconds["decode"] / len(result.workers)
    figures: dict[str, Any] = {
        "images_per_second": len(good) / seconds,
        "seconds": seconds,
        "failed": len(result.outcomes) - len(good),
        "stage_seconds": result.stage_seconds,
    }
    if task.work is tasks.score and ensemble and ensemble.rules.combine == "vote":
        thresholds = {member.name: member.threshold for member in ensemble.members}
        votes = [
            above(score, thresholds[name]) for row in good for name, score in row.scores.items()
        ]
        figures["members_per_image"] = len(votes) / len(good)
        figures["positive_vote_share"] = sum(votes) / len(votes)
    return figures


def _parts(figures: dict[str, Any]) -> list[str]:
    parts = [f"{figures['images_per_second']:7.1f} images/s", f"host {figures['host_gb']:.2f} GB"]
    if figures["gpu_gb"] is not None:
        parts.append(f"GPU {figures['gpu_gb']:.2f} GB")
    if "members_per_image" in figures:
        parts.append(f"{figures['members_per_image']:.2f} members an image")
        parts.append(f"{figures['positive_vote_share']:.0%} of votes positive")
    if figures["failed"]:
        parts.append(f"{figures['failed']:,} failed and not counted")
    return parts
