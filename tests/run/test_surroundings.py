"""Outputs that would replace inputs, files that cannot be written, and awkward callers."""

import multiprocessing
import os
import resource
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import cv2
import pytest

import kit
from kit.cli import main
from kit.system import log
from kit.system.version import VERSION
from tests.builders import breast, good_rows, read_csv, write_data, write_mean_models

COMMAND = [sys.executable, "-m", "kit", "infer", ".", "--models", "m", "--device", "cpu"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write_data(tmp_path, good_rows(2)))
    write_mean_models(tmp_path / "m")
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("images.csv", "infer images.csv --models m"),
        ("submission.csv", "infer submission.csv --models m --out link"),
        ("images.csv", "prepare images.csv --out ."),
        ("mine.csv", "prepare mine.csv --out pictures --image-format png"),
        ("cases.csv", "cases cases.csv"),
        ("mine.csv", "cases . --out test.csv"),
    ],
)
def test_no_output_replaces_an_input(folder, capsys, name, command):
    Path("pictures/p").mkdir(parents=True)
    cv2.imwrite("pictures/p/i.png", breast())
    Path("link").symlink_to(".")
    Path(name).write_text("patient_id,image_id,view,laterality,path\np,i,CC,L,pictures/p/i.png\n")
    before = contents(folder)
    assert main(command.split()) == 2
    assert "would replace an input" in capsys.readouterr().err and contents(folder) == before


def test_results_are_replaced_together_or_not_at_all(folder):
    def infer(models):
        places = {"data_dir": ".", "model_dir": models, "output_dir": "out"}
        kit.infer(kit.Settings(**places, device="cpu"), quiet=True)

    infer("m")
    infer(write_mean_models(folder / "other", (1, 1, 1)))
    before = contents(folder / "out")

    def little_room():  # for the two tables, but not for the report
        resource.setrlimit(resource.RLIMIT_FSIZE, (700, 700))

    options = {"capture_output": True, "text": True, "preexec_fn": little_room}
    options["env"] = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}  # It would be cut short too.
    result = subprocess.run([*COMMAND, "--out", "out"], **options)
    assert result.returncode == 1 and "report.json: File too large" in result.stderr
    assert "Traceback" not in result.stderr and contents(folder / "out") == before

    Path("out/report.json").unlink()
    Path("out/report.json").mkdir()
    before = contents(folder / "out")
    with pytest.raises(kit.KitError, match=r"cannot write .*report.json"):
        infer("m")
    assert contents(folder / "out") == before


@pytest.mark.parametrize("redirection", [">/dev/full", "<&- >&- 2>&-", "2>&1 | true"])
def test_a_run_finishes_whatever_became_of_its_output(redirection):
    script = f'set -o pipefail; "$@" {redirection}'
    result = subprocess.run(["bash", "-c", script, "-", *COMMAND], capture_output=True, text=True)
    assert result.returncode == 0 and "Error" not in result.stderr, result.stderr
    assert [row["status"] for row in read_csv(Path("images.csv"))] == ["scored"] * 2


def score_twice():
    socket.setdefaulttimeout(0.01)  # It must not reach the line to a child.
    run = kit.infer(kit.Settings(data_dir=".", model_dir="m", device="cpu"), quiet=True)
    (batch,) = kit.decode_images(kit.read_cases("."), device="cpu")
    return run.counts["scored"], len(batch.pixels), multiprocessing.current_process().daemon


def test_a_daemonic_process_can_call_it():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(score_twice) == (2, 2, True)


def test_a_progress_bar_in_a_child_leaks_no_semaphore():
    program = (
        "from kit.system.child import call_in_child; "
        "call_in_child(exec, 'import tqdm.auto; tqdm.auto.tqdm(disable=True)', {})"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.slow
def test_a_checkout_that_is_not_installed(folder):
    shutil.copytree(Path(kit.__file__).parent, folder / "kit")
    Path("sitecustomize.py").write_text(  # It hides the installation that the tests run in.
        "from importlib.metadata import Distribution as D\n"
        "D.from_name = lambda name, find=D.from_name: find(name.replace('mammo-kit', 'absent'))"
    )
    options = {"capture_output": True, "text": True, "env": os.environ | {"PYTHONPATH": "."}}
    assert subprocess.run([*COMMAND[:3], "--version"], **options).stdout == f"{VERSION}\n"
    assert subprocess.run(COMMAND, **options).returncode == 0
    bare = subprocess.run([sys.executable, "-S", "-m", "kit"], **options)
    assert bare.returncode == 1 and bare.stderr.count("\n") == 1 and "pip install" in bare.stderr


def test_off_a_terminal_progress_is_an_occasional_line_on_stderr(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(log, "time", type("Clock", (), {"monotonic": lambda: now}))
    with log.Progress(40, "image") as progress:
        for now in range(1, 41):  # noqa: B007
            progress.advance()
    lines = "15 of 40 images, 1.0 a second\n30 of 40 images, 1.0 a second\n"
    assert capsys.readouterr() == ("", lines)


def test_quiet_says_nothing_and_does_not_outlast_the_call(capfd):
    settings = kit.Settings(data_dir=".", model_dir="m", device="cpu")
    kit.infer(settings, quiet=True)
    assert capfd.readouterr() == ("", "")
    kit.infer(settings)
    assert "2 scored" in capfd.readouterr().out
