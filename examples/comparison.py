"""Running the authors' pipeline and the kit on the same files, each in a process of its own."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

import kit
from kit.models.ensemble_file import read_ensemble

TOLERANCE = 0.01
VIEWS = ("L-CC", "R-CC", "L-MLO", "R-MLO")
_ROOT = Path(__file__).absolute().parent.parent


def absolute(name: str) -> Path:
    if not Path(name).exists():
        raise argparse.ArgumentTypeError(f"{name} does not exist")
    return Path(name).absolute()


def new_folder(name: str) -> Path:
    if Path(name).exists():
        raise argparse.ArgumentTypeError(f"{name} exists already")
    return Path(name).absolute()


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("clone", type=absolute, help="the authors' repository")
    parser.add_argument("--out", type=new_folder, default="comparison", help="a new folder")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--threads", type=int, default=os.cpu_count(), help="for each pipeline")
    parser.add_argument("--weights", type=absolute, help="folder; by default, seeded random ones")
    return parser


def add_exams(parser: argparse.ArgumentParser) -> None:
    text = "four PNGs or DICOMs; give it once for each exam"
    parser.add_argument(
        "--exam", type=absolute, nargs=4, metavar=VIEWS, action="append", required=True, help=text
    )


def write_table(exams: list[list[Path]], folder: Path) -> Path:
    """The kit reads the files where they are. Image `0_L-CC` belongs to patient `0`."""
    rows = [
        (number, f"{number}_{view}", *view.split("-"), f"{number}_{view[0]}", path)
        for number, paths in enumerate(exams)
        for view, path in zip(VIEWS, paths, strict=True)
    ]
    titles = ["patient_id", "image_id", "laterality", "view", "prediction_id", "path"]
    folder.mkdir(parents=True)
    pd.DataFrame(rows, columns=titles).to_csv(folder / "test.csv", index=False)
    return folder


def run(folder: Path, module: str, *arguments: object) -> float:
    """Run `python -m module` in a new folder, which gets its log. Returns the seconds it took."""
    folder.mkdir(parents=True)
    paths = [str(_ROOT), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    variables = {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, paths)),
        "PYTHONDONTWRITEBYTECODE": "1",  # The clone stays as it is.
        "NVIDIA_TF32_OVERRIDE": "0",  # A random network magnifies its rounding. A T4 has no TF32.
    }
    print(f"Running {module} in {folder}", flush=True)
    command, start = [sys.executable, "-m", module, *map(str, arguments)], time.perf_counter()
    with (folder / "log.txt").open("w") as log:
        done = subprocess.run(
            command, cwd=folder, env=os.environ | variables, stdout=log, stderr=log
        )
    if done.returncode:
        raise SystemExit(f"{(folder / 'log.txt').read_text()[-2000:]}\n{module} failed")
    return time.perf_counter() - start


def run_both(example: str, given: argparse.Namespace, data: Path) -> tuple[float, float]:
    """The seconds of their pipeline and of `kit infer`, whose results are in theirs/ and kit/."""
    out, weights = given.out, given.weights or given.out / "weights"
    os.environ["OMP_NUM_THREADS"] = str(given.threads)
    if not given.weights:
        run(weights, f"examples.{example}.seeded", given.clone, weights, data)
    run(out / "packing", f"examples.{example}.pack", given.clone, weights, "--out", out / "models")
    flags = "--models", out / "models", "--device", given.device, "--trust-code", "--strict"
    return (
        run(out / "theirs", f"examples.{example}.theirs", given.clone, weights, data, given.device),
        run(out / "kit", "kit", "infer", data, *flags, "--threads", given.threads),
    )


def read_scores(path: Path, key: str = "id") -> pd.DataFrame:
    return pd.read_csv(path, dtype={key: str}).set_index(key)


def with_wrong_recipe(
    given: argparse.Namespace, data: Path, count: int, **changes: object
) -> pd.DataFrame:
    """The rows of images.csv for the first images, with some keys of the recipe changed."""
    print(f"Scoring the first {count} images again, with {changes}", flush=True)
    folder, device = given.out / "models", given.device
    recipe = read_ensemble(folder).recipe.with_keys(changes)
    models = kit.load_models(
        folder, recipe=recipe, trust_code=True, device=device, threads=given.threads
    )
    images = kit.decode_images(kit.read_cases(data).head(count), device=device)
    scores = kit.score_images(kit.prepare_images(images, recipe, device=device), models)
    return scores.set_index("image_id")


def report(
    theirs: pd.DataFrame, ours: pd.DataFrame, wrong: pd.DataFrame, seconds: tuple[float, float]
) -> int:
    """Each table has a row for each image or exam, and a column for each output.

    Returns the exit status, which is 1 if any of their scores is missing or too far from ours.
    """
    ours, wrong = ours.reindex_like(theirs), wrong[theirs.columns]
    table = pd.concat({"theirs": theirs, "kit": ours, "wrong recipe": wrong}, axis=1)
    difference = (ours - theirs).abs().to_numpy().max()
    print(table.to_string(float_format="{:.6f}".format, na_rep=""))
    print(f"Largest difference: {difference:.2g}")
    print(f"Range of their scores: {(theirs.max() - theirs.min()).max():.2g}")
    print(f"Largest difference with a wrong recipe: {(wrong - theirs).abs().max().max():.2g}")
    print("Seconds, with start-up: theirs {:.1f}, kit {:.1f}".format(*seconds))
    return 0 if difference <= TOLERANCE else 1
