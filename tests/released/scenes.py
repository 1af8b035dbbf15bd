"""Things that a user does with the release's files, through the release's public names alone.

Each scene runs in a fresh copy of stored.tar.xz, and returns what came of it as plain data.
freeze.py records that for the release, and test_stored.py holds today's code to the record.
"""

import csv
import hashlib
import json
import re
import shutil
import subprocess
import sys
import tarfile
import zlib
from dataclasses import asdict
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np

import kit
from kit import cli, train

from .surface import attributes, code_cells, has_parameters

WRITTEN_IN = "/tmp/kit-release"
ARCHIVE = Path(__file__).with_name("stored.tar.xz")
SCENES = {}


def scene(function):
    SCENES[function.__name__] = function
    return function


def scene_for(*cases):
    def register(function):
        for case in cases:
            SCENES[f"{function.__name__}-{case}"] = partial(function, case)
        return function

    return register


def unpack(folder):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")


def command(line):
    assert cli.main(line.split()) == 0, line


def run_notebook(path, variables=None, **parameters):
    """As papermill would, but in this process and without a bundle's set-up cell."""
    namespace = dict(variables or {})
    for cell in code_cells(Path(path)):
        if cell["id"] != "set-up":
            exec("".join(cell["source"]), namespace)
        if has_parameters(cell):
            namespace |= parameters
    return namespace


def widgets_in(widget):
    yield widget
    for child in getattr(widget, "children", ()):
        yield from widgets_in(child)


def table(path):
    """By column. Of a reason, which may be reworded, only whether there is one."""
    with Path(path).open(newline="") as file:
        header, *rows = csv.reader(file)
    columns = {name: [_cell(row[at]) for row in rows] for at, name in enumerate(header)}
    if "reason" in columns:
        columns["reason"] = [bool(reason) for reason in columns["reason"]]
    return columns


def _cell(text):
    if re.fullmatch(r"-?\d+(\.\d+)?e-\d+|-?\d+\.\d+", text):
        return float(text)
    return text.replace(f"{Path.cwd()}/", "")


def read_json(path):
    return json.loads(Path(path).read_text())


def digest(pixels):
    content = np.ascontiguousarray(pixels).tobytes()
    return f"{pixels.dtype} {pixels.shape} {hashlib.sha256(content).hexdigest()[:16]}"


def results_in(folder):
    report = read_json(f"{folder}/report.json")
    same = ("format", "images", "breasts", "positive_breasts", "unscored_breasts", "recipe")
    return {
        "images.csv": table(f"{folder}/images.csv"),
        "submission.csv": table(f"{folder}/submission.csv"),
        "submission's header": [*table(f"{folder}/submission.csv")],
        "report.json": {key: report[key] for key in (*same, "ensemble")},
        "report's keys": {"at least": [*report]},
        "report's worker": {"at least": [*report["workers"][0]]},
    }


def prepared_in(folder):
    paths = sorted(Path(folder).glob("[0-9]*/*"))
    return {
        "recipe.json": read_json(f"{folder}/recipe.json"),
        "images.csv": table(f"{folder}/images.csv"),
        "pixels": [digest(cv2.imread(str(path), cv2.IMREAD_UNCHANGED)) for path in paths],
    }


def figures_of(evaluation):
    figures = {f"{f.level}, {f.name}, {f.threshold}": f for f in evaluation.figures}
    tables = sorted(evaluation.folder.glob("*.csv"))
    return {
        "figures": {name: [f.value, f.low, f.high, f.tuned] for name, f in figures.items()},
        "thresholds": evaluation.thresholds,
        "files": {"at least": sorted(path.name for path in evaluation.folder.iterdir())},
        "columns": {path.name: {"at least": [*table(path)]} for path in tables},
        "evaluation.json": {"at least": [*read_json(evaluation.folder / "evaluation.json")]},
    }


def evaluate(*sources, **settings):
    settings = train.EvaluateSettings(sources=sources, resamples=20, **settings)
    return figures_of(train.evaluate(settings, quiet=True))


@scene
def pixels():
    paths = sorted(Path("data/test_images").glob("*/*[37].dcm"))
    recipes = {
        "default": kit.Recipe(),
        "saved": kit.Recipe(**read_json("my_recipe.json")["recipe"]),
        "boxes": kit.Recipe(height=48, width=32, crop="boxes", flip="laterality", pad="stretch"),
        "contrast": kit.Recipe(height=64, width=64, clahe=True, equalize=True, resize="bilinear"),
    }
    found = {"stored": [digest(kit.read_pixels(path)) for path in paths]}
    for name, recipe in recipes.items():
        hints = {"laterality": "R", "box": (5, 10, 50, 60)}
        found[name] = [digest(kit.prepare_image(path, recipe, **hints)) for path in paths]
    return found


@scene
def metrics():
    labels, scores, decisions = [1, 0, 1, 0, 0], [0.9, 0.6, 0.4, 0.2, 0.1], [1, 1, 0, 0, 0]
    found = {"macro_f1": kit.metrics.macro_f1([[1, 0], [1, 1]], [[1, 1], [0, 1]])}
    for name in ("probabilistic_f1", "roc_auc", "pr_auc", "best_threshold"):
        found[name] = getattr(kit.metrics, name)(labels, scores)
    for name in ("sensitivity", "specificity"):
        found[name] = getattr(kit.metrics, name)(labels, decisions)
    return found


@scene_for("models/recipes", "models/weights", "models/packed", "runs/finished/models")
def infer(models):
    command(f"infer data --models {models} --out new --device cpu --no-early-stop")
    return results_in("new")


@scene
def infer_notebook():
    """Over the release's own results and journal, with a file that has changed since."""
    shutil.copy("data/test_images/101/003.dcm", "data/test_images/102/007.dcm")
    folders = {"DATA_DIR": "data", "MODEL_DIR": "models/onnx", "OUTPUT_DIR": "results-early"}
    run = run_notebook("infer.ipynb", **folders, DEVICE="cpu", CHUNK_SIZE=64)["run"]
    case, outcome = run.rows[0]
    objects = {"run": run, "case": case, "outcome": outcome, "worker": run.workers[0]}
    objects |= {"ensemble": run.ensemble, "member": run.ensemble.members[0]}
    objects |= {"rules": run.ensemble.rules, "hints": case.hints}
    return results_in("results-early") | {
        "attributes": {name: attributes(value) for name, value in objects.items()},
        "counts": run.counts,
        "rows": [[*case.key, case.view, row.status, row.scores] for case, row in run.rows],
        "images_by_worker": run.images_by_worker,
        "runners": {"at least": [*run.workers[0].runners]},
    }


@scene
def bundle_notebook():
    mounted = SimpleNamespace(data_dir="data", model_dir="bundle/models")
    run_notebook("bundle/submission.ipynb", {"mounted": mounted})
    return results_in(".")


@scene_for("results", "results-budget")
def over_a_current_journal(folder):
    """A journal may be taken up or passed over. The results are the same either way."""
    _make_journal_current(folder)
    shutil.copy("data/test_images/101/003.dcm", "data/test_images/102/007.dcm")
    command(f"infer data --models models/onnx --out {folder} --device cpu --no-early-stop")
    return results_in(folder)


def _make_journal_current(folder):
    """Its entries hold a hash of each file's path and times, which unpacking has changed."""
    (journal,) = Path(folder).glob(".kit-journal/format1-*.txt")
    data, lines = table("data/test.csv"), []
    sides = dict(zip(data["image_id"], data["laterality"], strict=True))
    for line in journal.read_text().strip().splitlines():
        entry = json.loads(line.partition(" ")[2])
        patient, image = entry["key"]
        path = Path(f"data/test_images/{patient}/{image}.dcm").absolute()
        status = path.stat()
        version = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        facts = ascii((str(path), version, (sides[image], None)))
        text = json.dumps(entry | {"stamp": hashlib.sha256(facts.encode()).hexdigest()[:16]})
        lines.append(f"\n{zlib.crc32(text.encode()):08x} {text}")
    journal.write_text("".join(lines))


@scene
def infer_archive():
    settings = {"model_dir": "models/onnx", "output_dir": "results-archive", "device": "cpu"}
    kit.infer(kit.Settings(data_dir="archive", early_stop=False, **settings), quiet=True)
    return results_in("results-archive")


@scene_for("results", "results-early", "results-archive", "results-budget")
def rescore(folder):
    command(f"rescore {folder}")
    found = {"as it ran": table(f"{folder}/rescored/submission.csv")}
    assert found["as it ran"] == table(f"{folder}/submission.csv")
    if folder != "results-early":
        changes = kit.RuleChanges(combine="mean", breast="mean")
        settings = kit.RescoreSettings(run_dir=folder, model_dir="models/onnx", output_dir="mean")
        means = kit.rescore(settings, changes, quiet=True)
        found["means"] = {breast: float(value) for breast, value in means.items()}
    return found


@scene
def prepare_notebook():
    """Into the release's prepared folder, by the recipe that its explorer saved."""
    stored = prepared_in("prepared")
    shutil.rmtree("prepared/201")
    run_notebook(
        "notebooks/prepare.ipynb", DATA_DIR="data", RECIPE_FILE="my_recipe.json", DEVICE="cpu"
    )
    assert prepared_in("prepared")["pixels"] == stored["pixels"]
    return prepared_in("prepared")


@scene
def pack_into_a_released_folder():
    command("pack models/onnx/m3.onnx --prepared prepared --out models/packed --add")
    return read_json("models/packed/ensemble.json")


@scene
def bench():
    stored = read_json("bench/bench.json")
    command("bench data --models models/onnx --device cpu --out bench")
    figures = read_json("bench/bench.json")
    parts = [key for key, value in stored.items() if isinstance(value, dict)]
    found = {key: {"at least": [*figures[key]]} for key in parts}
    return found | {"keys": {"at least": [*figures]}, "format": figures["format"]}


@scene_for("recipes", "weights")
def engines_notebook(models):
    """An engine is found by its name, so the same model must get the same one."""
    parameters = {"MODEL_DIR": f"models/{models}", "FOR_GPU": "sm75", "BACKEND": "tensorrt-rtx"}
    built = run_notebook("notebooks/engines.ipynb", **parameters)["built"]
    paths = [str(engine.path.relative_to(Path.cwd())) for engine in built]
    return {
        "files": [re.sub(r"rtx-[\d_]+", "rtx-VERSION", path) for path in paths],
        "attributes": attributes(built[0]),
    }


@scene
def bundle_manifest():
    """A rehearsal reads it, and refuses a runtime that is not the bundle's before it starts."""
    script = Path(kit.__file__).parents[1] / "build_offline_bundle.py"
    flags = ["--verify", "--out", "bundle", "--runtime", "tensorrt"]
    done = subprocess.run([sys.executable, script, *flags], capture_output=True, text=True)
    return {"exit code": done.returncode, "names the flag": "--runtime" in done.stderr}


@scene_for("results", "results-early", "results-budget")
def evaluate_results(folder):
    return evaluate(folder, labels="data/truth.csv")


@scene_for("finished.toml", "runs/multilabel", "segmentation.toml", "runs/regression")
def evaluate_training(source):
    return evaluate(source)


@scene
def evaluate_notebook():
    parameters = {"SOURCES": ("runs/finished",), "RESAMPLES": 20}
    evaluation = run_notebook("notebooks/evaluate.ipynb", **parameters)["evaluation"]
    return {
        "value": evaluation.value("breasts", "ROC AUC"),
        "groups": evaluation.groups,
        "attributes": [attributes(evaluation), attributes(evaluation.figures[0])],
    }


def _resume(notebook, name):
    """A fresh start would end with the same weights, but not with the release's log."""
    log = Path(f"runs/{name}/fold0/log.jsonl")
    first_line = log.read_text().splitlines()[0]
    training = run_notebook(notebook, CONFIG=f"{name}.toml", FOLDS=(0,))["training"]
    rows = [json.loads(line) for line in log.read_text().splitlines()]
    return {
        "resumed": log.read_text().splitlines()[0] == first_line,
        "log": [{key: row[key] for key in ("event", "step", "loss") if key in row} for row in rows],
        "attributes": attributes(training),
    }


@scene
def resume_in_train_notebook():
    found = _resume("notebooks/train.ipynb", "interrupted")
    return found | {"scores": np.load("runs/interrupted/fold0/scores.npy").tolist()}


@scene
def resume_in_segment_notebook():
    found = _resume("notebooks/segment.ipynb", "segmentation-interrupted")
    return found | {"files": {"at least": _names_in("runs/segmentation-interrupted/predictions")}}


def _names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir() if not path.name.startswith("."))


_NOT_FOR = {
    "finished": "data.channels data.classes",
    "multilabel": "data.positive data.views data.boxes model.channels train.positive_share",
    "segmentation": "",
    "regression": "data.classes data.values data.unmasked patches.foreground",
}


@scene_for(*_NOT_FOR)
def train_again(name):
    """By the defaults, and then with every config key set to what the release recorded.

    A key that has gone is refused, and so is a default that has changed what the weights would be.
    """
    folder = Path("runs", name)
    record = "segmentation.json" if name in ("segmentation", "regression") else "training.json"
    config = json.loads((folder / record).read_text().replace(WRITTEN_IN, "."))["config"]
    keys = {key: value for key, value in config.items() if not isinstance(value, dict)}
    for section in config.keys() - keys:
        keys |= {f"{section}.{key}": value for key, value in config[section].items()}
    changes = [f"{k}={json.dumps(v)}" for k, v in keys.items() if k not in _NOT_FOR[name].split()]
    logs = [path.read_bytes() for path in sorted(folder.glob("fold*/log.jsonl"))]
    for each in ((), tuple(changes)):
        training = train.train(train.TrainSettings(config=f"{name}.toml", set=each), quiet=True)
    assert [path.read_bytes() for path in sorted(folder.glob("fold*/log.jsonl"))] == logs
    return {"keys": sorted(keys), "figures": [f.value for f in training.evaluation.figures]}


@scene
def export_classification():
    ensemble = train.export(train.ExportSettings(sources=("runs/finished",), output_dir="new"))
    return {
        "members": [member.name for member in ensemble.members],
        "ensemble.json": read_json("new/ensemble.json"),
        "files": _names_in("new"),
    }


@scene
def export_segmentation():
    folder = train.export(train.ExportSettings(sources=("segmentation.toml",), output_dir="new"))
    return {"networks.json": read_json(folder / "networks.json"), "files": _names_in(folder)}


@scene
def predict_multilabel():
    """Also evaluates the predictions that the release stored."""
    found = evaluate("multilabel.toml", "runs/multilabel/predictions", labels="cells/truth.csv")
    folder = train.predict(train.PredictSettings(config="multilabel.toml"))
    return found | {name: table(folder / name) for name in ("scores.csv", "submission.csv")}


@scene_for("segmentation", "regression")
def predict_volumes(name):
    command(f"predict {name}.toml --tta")
    folder = Path("runs", name, "predictions")
    values = np.load(folder / "s4.npy")
    return {
        "predictions.csv": table(folder / "predictions.csv"),
        "type": f"{values.dtype} {values.shape}",
        "row means": values.mean(1).ravel().tolist(),
    }


@scene_for("results", "results-archive", "results-budget", "prepared", "runs/finished")
def explore(run):
    data = "archive" if run == "results-archive" else "data"
    parameters = {"DATA_DIR": data, "MODEL_DIR": "models/onnx", "RUN_DIR": run}
    if run in ("prepared", "runs/finished"):
        parameters["MODEL_DIR"] = ""
    explorer = run_notebook("notebooks/explore.ipynb", **parameters)["explorer"]
    explorer.show("Cases")
    explorer.wait()
    text = " ".join(str(getattr(widget, "value", "")) for widget in widgets_in(explorer))
    return {
        "recipe": asdict(explorer.recipe),
        "images": re.search(r"[\d,]+ images", repr(explorer))[0],
        "scores shown": {"at least": sorted(set(re.findall(r"score (\d\.\d{3})", text)))},
    }


@scene
def usage_example():
    """The Python of docs/usage.md, with a small network. Engines have a scene of their own."""
    shutil.rmtree("models")
    Path("prepared").rename("kept")
    shutil.copy("data/test_images/101/001.dcm", "a.dcm")
    shutil.copy("sources/fold0.pth", "fold0.pth")
    config = Path("finished.toml").read_text().replace('images = "prepared"', 'images = "kept"')
    Path("b3.toml").write_text(f'output_dir = "runs/finished"\n{config}')
    source = Path("usage.py").read_text().replace("efficientnet_b3", "test_efficientnet")
    source = re.sub(r"Recipe\((?=\w)", "Recipe(height=64, width=40, ", source)
    source = source.replace('"data"', '"data", device="cpu"')
    exec(re.sub(r"kit\.build_engines.*", "", source), namespace := {})
    return results_in("results") | {
        "pixels": [digest(namespace["pixels"]), digest(namespace["image"])],
        "rescored": table("results/rescored/submission.csv"),
        "prepared": prepared_in("prepared")["pixels"],
        "ROC AUC": namespace["training"].evaluation.value("breasts", "ROC AUC"),
    }
