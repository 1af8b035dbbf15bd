"""No input is lost, and no result is half replaced, whatever the disk or the caller is like."""

import multiprocessing
import shutil
import sys
from pathlib import Path

import pytest

from kit import train
from tests.full_disk import disk_full_beyond
from tests.train.conftest import contents, fails, fit, largest_gap, weights

ONE_EPOCH = {"epochs": 1}


@pytest.mark.parametrize(
    ("section", "key", "name"),
    [
        ("data", "table", "left_out.csv"),
        ("data", "table", "evaluation/groups.csv"),
        ("model", "weights", "models/out_fold0.safetensors"),
    ],
)
def test_training_refuses_to_replace_an_input(config, capsys, section, key, name):
    path = Path("out", name)
    path.parent.mkdir(parents=True)
    shutil.copy("train.csv", path)
    config(**{section: {key: str(path)}})
    assert "would replace an input" in fails(capsys, "train run.toml --out out", 2)
    assert contents("out") == {path: Path("train.csv").read_bytes()}


def test_preparing_refuses_to_replace_the_images_that_it_reads(config, capsys):
    header, *rows = Path("train.csv").read_text().splitlines()
    rows = [f"{row},prepared/{'/'.join(row.split(',')[:2])}.png" for row in rows]
    Path("train.csv").write_text("\n".join([f"{header},path", *rows]))
    Path("prepared/recipe.json").unlink()
    config(recipe={"image_format": "png"})
    before = contents("prepared")
    assert "would replace an input" in fails(capsys, "train run.toml --out .", 2)
    assert contents("prepared") == before


def test_the_later_commands_refuse_to_replace_an_input(config, capsys):
    fit(config(train=ONE_EPOCH), folds=[0])
    Path("out").mkdir()
    for name in ("classes.csv", "images.csv", "ensemble.json"):
        Path("out", name).hardlink_to("train.csv")
    before = contents("out")
    for command in (
        "evaluate run.toml",
        "evaluate out/images.csv --labels train.csv",
        "predict run.toml",
        "export run.toml --replace",
    ):
        assert "would replace an input" in fails(capsys, f"{command} --out out", 2)
    assert contents("out") == before


def test_results_are_replaced_all_or_none(config, capsys):
    folder = fit(config(train=ONE_EPOCH), folds=[0])
    for name in ("evaluation", "models"):
        shutil.copytree(folder / name, f"old/{name}")
    fit("run.toml")
    before = contents("old")
    evaluate = "evaluate run.toml --out old/evaluation --resamples 0"
    for command in (evaluate, "export run.toml --out old/models --replace"):
        with disk_full_beyond(1000):
            assert "File too large" in fails(capsys, command, 1)
        assert contents("old") == before
    last = Path("old/evaluation/evaluation.json")
    last.unlink()
    last.mkdir()
    del before[last]
    assert "cannot write" in fails(capsys, evaluate, 1)
    assert contents("old") == before


def test_training_carries_on_once_the_disk_has_room(config, capsys):
    whole = fit(config(train=ONE_EPOCH, machine={"device": "cpu"}), output_dir="whole", folds=[0])
    for size in (100, 100_000):
        with disk_full_beyond(size):
            assert "File too large" in fails(capsys, "train run.toml --folds 0", 1)
    assert largest_gap(weights(fit("run.toml", folds=[0])), weights(whole)) == 0


def test_a_daemonic_process_with_a_closed_output_trains(config, capsys, monkeypatch):
    config(train=ONE_EPOCH, machine={"workers": 1, "loader": "torch"})
    with Path("output").open("w") as closed:
        pass
    with monkeypatch.context() as patch:
        patch.setattr(multiprocessing.current_process(), "daemon", True)
        patch.setattr(sys, "stdout", closed)
        train.train(train.TrainSettings(config="run.toml", folds=[0]))
    assert "no workers" in capsys.readouterr().err
    assert Path("runs/run/models/ensemble.json").exists()
