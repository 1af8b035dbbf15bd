"""The jobs that have a notebook and a demo: `infer`, `prepare` and `build_engines`."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from kit import demo
from kit.atomic import make_output_folder
from kit.cases import IMAGE_COLUMNS, choose_split, read_cases
from kit.child import call_in_child, printer
from kit.errors import InputError
from kit.fields import from_json
from kit.inference.messages import Task
from kit.inference.report import summary, write_results
from kit.inference.run import Run, carry_out
from kit.models.ensemble import read_ensemble
from kit.models.tensorrt.ahead import BuiltEngine, EngineSettings, build_all
from kit.preprocess.boxes import cases_for
from kit.preprocess.folder import agreed_recipe, claim_folder
from kit.preprocess.recipe import Recipe
from kit.settings import PrepareSettings, Settings


def infer(settings: Settings, *, check: bool = True, quiet: bool = False) -> Run:
    """Score a data folder into submission.csv, images.csv and report.json.

    With neither `data_dir` nor `model_dir`, it runs the demo. The files are written even when
    the run fails; `check=False` leaves raising RunError to `Run.check`.
    """
    if settings.data_dir and not settings.model_dir:
        raise InputError(
            "there is data but no models: set MODEL_DIR (--models) to a folder with "
            "ensemble.json, or to the word demo to try the pipeline with toy models"
        )
    if not settings.data_dir and settings.model_dir not in ("", demo.NAME):
        raise InputError("there are models but no data: set DATA_DIR to a folder with test.csv")
    with demo.model_folder(settings.model_dir) as models, _data_folder(settings.data_dir) as data:
        cases, ensemble = read_cases(data), read_ensemble(models)
        cases = cases_for(ensemble.recipes, cases, data, settings.boxes)
        make_output_folder(Path(settings.output_dir).expanduser())
        task = Task("score", early_stop=settings.early_stop)
        run = carry_out(task, cases, settings, ensemble.recipe, ensemble, quiet=quiet)
    return _conclude(run, check=check, quiet=quiet)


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
    output = Path(settings.output_dir).expanduser().absolute()
    with _data_folder(settings.data_dir) as data:
        cases = read_cases(data, choose_split(data, settings.split), IMAGE_COLUMNS)
        cases = cases_for([recipe], cases, data, settings.boxes)
        make_output_folder(output)
        claim_folder(output, recipe)
        run = carry_out(Task("prepare", folder=output), cases, settings, recipe, quiet=quiet)
    return _conclude(run, check=check, quiet=quiet)


def build_engines(settings: EngineSettings, *, quiet: bool = False) -> list[BuiltEngine]:
    """Write one engine for each member. If any fails, the others are written before it raises.

    Without `model_dir`, it builds the demo's models, into `engines` in the working directory.
    """
    say = printer(quiet=quiet)
    if settings.model_dir in ("", demo.NAME):
        say("DEMO: building the toy models. Name a model folder to build your own.")
        settings = replace(settings, output_dir=settings.output_dir or "engines")
    with demo.model_folder(settings.model_dir) as models:
        # In a child, so that a notebook can change libraries, and keeps no GPU memory.
        return call_in_child(build_all, read_ensemble(models), settings, say=say)


def _recipe(given: Recipe | Mapping[str, Any], file: str) -> Recipe:
    if isinstance(given, Recipe):  # A notebook passes every key, whether or not it was set.
        given = {key: value for key, (value, _) in given.differences(Recipe()).items()}
    if file:
        return agreed_recipe(Path(file).expanduser(), given)
    return from_json(Recipe, given, "recipe")


def _conclude(run: Run, *, check: bool, quiet: bool) -> Run:
    output = Path(run.settings.output_dir).expanduser().absolute()
    settings = replace(run.settings, output_dir=str(output))
    run = replace(run, settings=settings, demo_data=not settings.data_dir)
    write_results(run)
    if not quiet:
        print(summary(run), flush=True)
    if check:
        run.check()
    return run


@contextmanager
def _data_folder(name: str) -> Iterator[Path]:
    if name:
        yield Path(name).expanduser()
        return
    with tempfile.TemporaryDirectory(prefix="kit-demo-") as folder:
        demo.write_data(Path(folder))
        yield Path(folder)
