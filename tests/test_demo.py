"""kit demo and kit doctor where the disk is full, or the folder is the user's."""

import shutil
from types import SimpleNamespace

from kit.cli import main
from tests.full_disk import disk_full_beyond


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_full_disk_leaves_an_earlier_demo_whole(demo_folder, tmp_path, capsys):
    folder = shutil.copytree(demo_folder, tmp_path / "demo")
    before = contents(folder)
    with disk_full_beyond(10_000):
        assert main(["demo", str(folder)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert f"cannot write the demo to {folder}" in line and contents(folder) == before


def test_a_users_own_note_does_not_make_a_folder_a_demo(tmp_path):
    for name in ("DEMO.txt", "test.csv"):
        (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    assert main(["demo", str(tmp_path)]) == 2 and contents(tmp_path) == before


def test_the_doctor_blames_no_part_for_a_full_disk(monkeypatch, capsys):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=4096))
    assert main(["doctor"]) == 1
    printed = capsys.readouterr()
    assert "set TMPDIR" in printed.err and "unavailable" not in printed.out
