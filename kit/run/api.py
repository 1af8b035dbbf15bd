"""The jobs that have a notebook and a demo: `infer`, `prepare` and `build_engines`."""

import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from kit import demo
from kit.cases.sources import find_cases
from kit.models.ensemble import read_ensemble
from kit.preprocess.boxes import cases_for
from kit.preprocess.folder import agreed_recipe, claim_folder
from kit.preprocess.recipe import Recipe
from kit.results.record import Run
from kit.results.report import summary, write_results
from kit.run.budget import deadline_for
from kit.run.job import Job
from kit.run.messages import Task
from kit.run.output import remove_partial_files, sole_use_of
from kit.settings import LoadSettings, PrepareSettings, Settings
from kit.settings.fields import from_json
from kit.system.errors import InputError
from kit.system.old_child import printer


def infer(settings: Settings, *, check: bool = True, quiet: bool = False) -> Run:
    """Score a data folder or an archive into submission.csv, images.csv and report.json.

    With neither `data_dir` nor `model_dir`, it runs the demo. The files are written even when
    the run fails; `check=False` leaves raising RunError to `Run.check`.
    """
    started = time.monotonic()
    if settings.sources and not settings.model_dir:
        raise InputError(
            "there is data but no models: set MODEL_DIR (--models) to a folder with "
            "ensemble.json, or to the word demo to try the pipeline with toy models"
        )
    if not settings.sources and settings.model_dir not in ("", demo.NAME):
        raise InputError("there are models but no data: set DATA_DIR to a folder of DICOMs")
    with demo.model_folder(settings.model_dir) as models, _data(settings) as sources:
        ensemble, output = read_ensemble(models), _output(settings)
        cases = find_cases(sources, scoring=True, output=output, say=printer(quiet=quiet))
        cases = cases_for(ensemble.recipes, cases, sources[0], settings.boxes)
        with sole_use_of(output):
            job = Job(
                Task("score", early_stop=settings.early_stop),
                settings,
                ensemble.recipe,
                ensemble,
                journal_in=output if settings.sources else None,
                deadline=deadline_for(started, settings.time_budget, len(cases)),
                quiet=quiet,
            )
            return _conclude(job.carry_out(cases), check=check, quiet=quiet)


def prepare(
    settings: PrepareSettings,
    recipe: Recipe | Mapping[str, Any] | None = None,
    *,
    check: bool = True,
    quiet: bool = False,
) -> Run:
    """Write every image's model input to `<output_dir>/<patient_id>/<image_id>.<format>`.

    `recipe` is whole, or some of its keys. Beside a `recipe_file`, it must not contradict that.
    """
    recipe = _recipe(recipe or {}, settings.recipe_file)
    output, say = _output(settings), printer(quiet=quiet)
    with _data(settings) as sources:
        cases = find_cases(sources, scoring=False, split=settings.split, output=output, say=say)
        cases = cases_for([recipe], cases, sources[0], settings.boxes)
        with sole_use_of(output):
            claim_folder(output, recipe)
            remove_partial_files(output / name for name in {case.patient_id for case in cases})
            task, journal_in = Task("prepare", folder=output), output if settings.sources else None
            job = Job(task, settings, recipe, journal_in=journal_in, quiet=quiet)
            return _conclude(job.carry_out(cases), check=check, quiet=quiet)


def _recipe(given: Recipe | Mapping[str, Any], file: str) -> Recipe:
    if isinstance(given, Recipe):  # A notebook passes every key, whether or not it was set.
        given = {key: value for key, (value, _) in given.differences(Recipe()).items()}
    if file:
        return agreed_recipe(Path(file).expanduser(), given)
    return from_json(Recipe, given, "recipe")


def _output(settings: LoadSettings) -> Path:
    return Path(settings.output_dir).expanduser().absolute()


def _conclude(run: Run, *, check: bool, quiet: bool) -> Run:
    settings = replace(run.settings, output_dir=str(_output(run.settings)))
    run = replace(run, settings=settings, demo_data=not settings.sources)
    write_results(run)
    if not quiet:
        print(summary(run), flush=True)
    if check:
        run.check()
    return run


@contextmanager
def _data(settings: LoadSettings) -> Iterator[list[Path]]:
    if settings.sources:
        yield settings.sources
        return
    with tempfile.TemporaryDirectory(prefix="kit-demo-") as folder:
        demo.write_data(Path(folder))
        yield [Path(folder)]
