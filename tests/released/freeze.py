"""Write stored.tar.xz, results.json and surface.json with the released code.

Those files are the record of a release: never write them again to make a test pass. To add to
them, run this with commit 2389393. From the top of a checkout:

    git clone . /tmp/release && git -C /tmp/release checkout 2389393
    ln -s "$PWD/.venv" /tmp/kit-python    # PyTorch writes its own path into exported programs
    cd tests && PYTHONPATH=/tmp/release /tmp/kit-python/bin/python -m released.freeze

It needs the extras train and tensorrt-rtx, and a package index for the bundle. With the argument
`results` it keeps the archive, and only records what the release makes of it.

The files are in an archive because git keeps no modification times, which exporting reads, and
because a training holds the same weights several times. `tar -tf` lists them.
"""

import contextlib
import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import torch
from safetensors.torch import load_file

import kit
from kit import train

from . import scenes, surface
from .inputs import write_inputs
from .scenes import command

HERE, RELEASE = Path(__file__).parent, Path(kit.__file__).parent.parent
COMMIT = "2389393"


def main():
    commit = subprocess.check_output(["git", "-C", RELEASE, "rev-parse", "HEAD"], text=True)
    if not commit.startswith(COMMIT):
        sys.exit(f"{RELEASE} is not at {COMMIT}; see this script's docstring")
    if sys.argv[1:] != ["results"]:
        work = Path(scenes.WRITTEN_IN)
        work.mkdir()
        with contextlib.chdir(work):
            write_files()
        write_archive(work, scenes.ARCHIVE)
        shutil.rmtree(work)
    results = {}
    for name, scene in scenes.SCENES.items():
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            scenes.unpack(Path(folder))
            results[name] = scene()
            if name.startswith("over_a_current_journal"):  # The release must take it for its own.
                assert scenes.read_json(f"{name.partition('-')[2]}/report.json")["resumed"]
    write_json(HERE / "results.json", results)
    write_json(HERE / "surface.json", surface.describe_release(RELEASE))


def write_files():
    write_inputs()
    save_recipe()
    command("prepare data --recipe my_recipe.json --out prepared --device cpu")
    with mock.patch("socket.gethostname", return_value="host"):  # TensorBoard's files have it.
        for name in ("finished", "multilabel", "segmentation", "regression"):
            command(f"train {name}.toml")
        interrupt("interrupted.toml", checkpoints=4)
        interrupt("segmentation-interrupted.toml", checkpoints=6)
    command("predict multilabel.toml")
    command("predict segmentation.toml")
    pack()
    common = "--models models/onnx --device cpu"
    command(f"infer data {common} --out results --no-early-stop")
    command(f"infer data {common} --out results-early")
    command(f"infer archive {common} --out results-archive --no-early-stop")
    infer_with_fewer_members()
    command("rescore results --min-votes 1")
    command("evaluate results --labels data/truth.csv --resamples 20")
    command(f"bench data {common} --out bench")
    bundle()
    shutil.copytree(RELEASE / "notebooks", "notebooks")
    shutil.copy(RELEASE / "infer.ipynb", "infer.ipynb")
    usage = (RELEASE / "docs/usage.md").read_text()
    Path("usage.py").write_text(re.search(r"```python\n(.*?)```", usage, re.DOTALL)[1])


def save_recipe():
    """With the explorer's own button."""
    explorer = kit.open_explorer("data")
    controls = {getattr(each, "description", ""): each for each in scenes.widgets_in(explorer)}
    explorer.show("Recipe")
    for name, value in {"height": 64, "width": 40, "crop": "otsu", "image_format": "png"}.items():
        controls[name].value = value
        explorer.wait()
    controls["Save recipe"].click()
    explorer.wait()


def interrupt(config, checkpoints):
    """In the middle of the first fold's second epoch."""
    from kit.train import loop

    write, written = loop._write_checkpoint, []

    def write_and_stop(*arguments):
        written.append(write(*arguments))
        if len(written) == checkpoints:
            raise KeyboardInterrupt

    patch = mock.patch.object(loop, "_write_checkpoint", write_and_stop)
    with patch, contextlib.suppress(KeyboardInterrupt):
        train.train(train.TrainSettings(config=config))


def pack():
    shutil.copy("runs/finished/fold0/weights.safetensors", "models/weights/timm.safetensors")
    weights = load_file("runs/finished/fold1/weights.safetensors")
    torch.save({"epoch": 2, "state_dict": weights}, "sources/fold0.pth")
    out = "--out models/packed"
    command(
        f"pack sources/fold0.pth --network test_efficientnet --prepared prepared {out} "
        "--mean 0.5 --std 0.5 --combine mean"
    )
    recipe = "--height 64 --width 40 --crop profile --image-format jpg"
    command(f"pack sources/custom.pt2 models/onnx/m2.onnx {recipe} {out} --add")


def infer_with_fewer_members():
    """As if time ran short after the first batch."""
    from kit.inference.budget import Pace

    def record(pace, images):
        before, pace.members = pace.members, 2
        return before != 2

    settings = kit.Settings(
        data_dir="data",
        model_dir="models/onnx",
        output_dir="results-budget",
        device="cpu",
        chunk_size=1,
        early_stop=False,
        time_budget=3600,
    )
    with mock.patch.object(Pace, "record", record):
        run = kit.infer(settings)
    assert any(outcome.members for _, outcome in run.rows)


def bundle():
    """Without its wheels, which are large."""
    flags = "--models models/onnx --owner someone --runtime cpu --out bundle"
    flags += " --parameters EARLY_STOP=false"
    script = RELEASE / "build_offline_bundle.py"
    subprocess.run([sys.executable, script, *flags.split()], check=True)
    shutil.rmtree("bundle/packages")


def write_archive(folder, path):
    def anonymous(entry):
        return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(path, "w:xz", preset=9) as archive:
        for each in sorted(folder.iterdir()):
            archive.add(each, each.name, filter=anonymous)


def write_json(path, content):
    """A line for each entry of each entry."""
    parts = []
    for name, entries in content.items():
        lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
        parts.append(f" {json.dumps(name)}: {{\n" + ",\n".join(lines) + "\n }")
    path.write_text("{\n" + ",\n".join(parts) + "\n}\n")


if __name__ == "__main__":
    main()
