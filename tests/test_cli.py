import json
import subprocess
import sys

import pytest

from kit.cli import main
from tests.builders import good_rows, read_csv, write_data


def test_the_demo_finds_the_planted_masses(tmp_path, capsys):
    data, out = tmp_path / "my demo", tmp_path / "out"
    assert main(["demo", str(data)]) == 0
    assert main(["infer", str(data), "--models", str(data / "models"), "--out", str(out)]) == 0
    assert read_csv(out / "submission.csv") == read_csv(data / "truth.csv")
    assert "DEMO" in capsys.readouterr().out
    assert json.loads((out / "report.json").read_text())["demo"] is True


def test_the_demo_does_not_overwrite_data(tmp_path, capsys):
    (tmp_path / "test.csv").write_text("mine")
    assert main(["demo", str(tmp_path)]) == 2
    assert "not a demo" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_demo_models_score_other_data_only_by_name(tmp_path, capsys):
    command = ["infer", str(write_data(tmp_path, good_rows(1))), "--out", str(tmp_path / "out")]
    assert main(command) == 2
    assert "no models" in capsys.readouterr().err and not (tmp_path / "out").exists()
    assert main([*command, "--model-dir", "demo", "--early-stop", "false"]) == 0
    assert all(read_csv(tmp_path / "out" / "images.csv")[0][f"demo_ring{n}"] for n in (7, 9, 11))


def test_nothing_scored_exits_non_zero(tmp_path):
    data = write_data(tmp_path, [("p", "1", "CC", "p_L", None)])
    command = [sys.executable, "-m", "kit", "infer", data, "--models", "demo", "--out", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "no image could be scored" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["infer", "--chunk-siz", "3"], "did you mean --chunk-size?"),
        (["infer", "--chunk-size", "0"], "--chunk-size must be from 1"),
        (["infer", "--decoder", "dalli"], "did you mean 'dali'?"),
        (["infer", "--device", "cuda"], "did you mean 'gpu'?"),
        (["infer", "--models", "somewhere"], "no data"),
        (["infer", "nowhere", "--models", "demo"], "nowhere does not exist"),
        (["prepare", "--image-format", "bmp"], "--image-format must be one of jpg, png"),
        (["bench"], "needs a data folder"),
    ],
)
def test_bad_arguments(arguments, message, capsys):
    assert main(arguments) == 2
    assert message in capsys.readouterr().err


def test_bench(demo_folder, tmp_path):
    options = ["--models", "demo", "--images", "4", "--out", str(tmp_path), "--device", "cpu"]
    assert main(["bench", str(demo_folder), *options]) == 0
    figures = json.loads((tmp_path / "bench.json").read_text())
    assert figures["all_members"]["members_per_image"] == 3
    assert figures["early_stop"]["members_per_image"] == 2
    assert figures["all_members"]["positive_vote_share"] == 0.5
    assert figures["decode"]["images_per_second"] > 0 and figures["prepare"]["host_gb"] > 0
    assert figures["startup"]["first_result_seconds"] > figures["startup"]["seconds"]
    alone = figures["milliseconds_alone"]
    assert list(alone) == list(figures["workers"][0]["runners"]) and min(alone.values()) > 0


def test_doctor(capsys):
    assert main(["doctor"]) == 0
    lines = {line.split()[1]: line for line in capsys.readouterr().out.splitlines() if line}
    assert all(" works " in lines[name] for name in ("pydicom", "dicomsdl", "onnxruntime"))
    assert " works " in lines["dali"] or "pip install" in lines["dali"]


def test_importing_kit_loads_nothing_heavy():
    code = "import sys, kit, kit.cli; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    heavy = {"torch", "cupy", "nvidia.dali", "tensorrt", "ipywidgets", "matplotlib", "pandas"}
    assert "kit.run.api" in loaded and not loaded & {*heavy, "onnx", "onnxruntime", "sklearn"}


def test_ids_outside_the_consoles_encoding_do_not_end_the_run(tmp_path, monkeypatch):
    data = write_data(tmp_path, good_rows(1))
    with (data / "test.csv").open("a", encoding="utf-8") as table:
        table.write("p,gone,CC,Zoë_L\n")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    command = [sys.executable, "-m", "kit", "infer", data, "--models", "demo", "--out", tmp_path]
    assert "Zo\\xeb_L" in subprocess.check_output(command, text=True)
