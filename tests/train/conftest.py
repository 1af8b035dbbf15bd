import json
from pathlib import Path

import cv2
import numpy as np
import pytest

import kit
from kit import train
from kit.cli import main
from kit.preprocess.folder import claim_folder

CONFIG = {
    "data": {"table": "train.csv", "images": "prepared", "folds": 2},
    "model": {"network": "test_efficientnet", "pretrained": False},
    "train": {"epochs": 2, "batch_size": 4},
    "export": {"onnx": False, "resamples": 0},
}


def write_config(path, base=CONFIG, **changes):
    lines = [f"{k} = {json.dumps(v)}" for k, v in changes.items() if not isinstance(v, dict)]
    for name in base | {k: v for k, v in changes.items() if isinstance(v, dict)}:
        keys = base.get(name, {}) | changes.get(name, {})
        lines += [f"[{name}]", *(f"{key} = {json.dumps(value)}" for key, value in keys.items())]
    path.write_text("\n".join(lines))
    return path


def write_prepared(folder, patients=9, image_format="png", size=(48, 32)):
    """Three images to a patient, which no batch size divides. Positives are brighter."""
    random, rows = np.random.default_rng(0), ["patient_id,image_id,laterality,view,cancer,site_id"]
    (images := folder / "prepared").mkdir(parents=True)
    claim_folder(images, kit.Recipe(*size, image_format=image_format))
    for patient in range(patients):
        (images / f"p{patient}").mkdir()
        for number, (side, view) in enumerate([("L", "CC"), ("L", "MLO"), ("R", "CC")]):
            cancer = int(side == "L" and patient % 2)
            pixels = random.integers(0, 120, size, np.uint8) + np.uint8(100 * cancer)
            cv2.imwrite(str(images / f"p{patient}" / f"{patient}{number}.{image_format}"), pixels)
            rows.append(f"p{patient},{patient}{number},{side},{view},{cancer},{patient % 3}")
    (folder / "train.csv").write_text("\n".join(rows) + "\n")


@pytest.fixture
def config(tmp_path, monkeypatch):
    """Writes <name>.toml beside a small prepared folder, in the working directory."""
    pytest.importorskip("timm")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("kit.results.evaluation.plots.PLOTS", {})  # They take longer than the fit.
    write_prepared(tmp_path)
    return lambda name="run", **changes: str(write_config(tmp_path / f"{name}.toml", **changes))


def fit(path, **flags):
    return train.train(train.TrainSettings(config=path, **flags), quiet=True).folder


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def fails(capsys, command, code):
    """The command's last line, which must be its error."""
    capsys.readouterr()
    assert main(command.split()) == code
    printed = capsys.readouterr().err
    assert "Traceback" not in printed and printed.splitlines()[-1].startswith("kit: error: ")
    return printed.splitlines()[-1]


def weights(folder, fold=0):
    from safetensors.numpy import load_file

    return load_file(folder / f"fold{fold}" / "weights.safetensors")


def largest_gap(first, second):
    assert first.keys() == second.keys()
    return max(float(np.abs(first[name] - second[name]).max()) for name in first)
