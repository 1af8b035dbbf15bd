"""The generated data, models and configs that freeze.py gives to the release."""

import json
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnx.parser
import timm
import torch
from pydicom import dcmread
from safetensors.torch import save_file

from kit.demo.phantoms import phantom, phantom_file

SMALL = {"height": 64, "width": 40}
NETWORK = "test_efficientnet"
_ENDING = """
[machine]
device = "cpu"
workers = 0
checkpoint_minutes = 0

[export]
resamples = 20
"""
_CLASSIFIER = f"""
[model]
network = "{NETWORK}"
pretrained = false
weights = "sources/start.safetensors"

[train]
epochs = 2
learning_rate = 0.003
warmup_epochs = 0.5
"""
_MAMMOGRAPHY = f"""recipe = "my_recipe.json"

[data]
table = "data/train.csv"
images = "prepared"
folds = 2
{_CLASSIFIER}batch_size = 4
balance = "sampler"
"""
_MULTILABEL = f"""task = "multilabel"

[data]
table = "cells/train.csv"
channels = ["red"]
classes = 2
folds = 2

[recipe]
height = 32
width = 32
{_CLASSIFIER}batch_size = 3
"""
_U_NET = """
[model]
filters = [2, 4, 4]

[patches]
size = [16, 16]

[train]
epochs = 2
steps_per_epoch = 4
batch_size = 2
learning_rate = 0.03
warmup_epochs = 0.5
"""
_VOLUMES = """
[data]
images = "shapes/images"
masks = "shapes/masks"
test = "shapes/test"
folds = 2
"""
_SEGMENTATION = f'task = "segmentation"\n{_VOLUMES}classes = ["background", "box"]\n{_U_NET}'
# Keeps the checkpoints of finished folds small.
_STATELESS = 'optimizer = "sgd"\nmomentum = 0\n'
CONFIGS = {
    "finished": _MAMMOGRAPHY + _STATELESS + _ENDING,
    "interrupted": _MAMMOGRAPHY + "ema = 0.5\n" + _ENDING + "onnx = false\n",
    "multilabel": _MULTILABEL + _STATELESS + _ENDING,
    "segmentation": _SEGMENTATION + _ENDING,
    "segmentation-interrupted": _SEGMENTATION + _ENDING + "onnx = false\n",
    "regression": f'task = "regression"\n{_VOLUMES}{_U_NET}{_ENDING}onnx = false\n',
}


def write_inputs():
    """Into the working directory."""
    _write_mammograms("train", range(201, 207))
    _write_mammograms("test", range(101, 105))
    _write_archive()
    _write_cells()
    _write_shapes()
    _write_models()
    for name, text in CONFIGS.items():
        Path(f"{name}.toml").write_text(text)


def _place(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return Path(name)


def _write_mammograms(split, patients):
    """The test set also has a view that is skipped and a file that fails."""
    lines = ["site_id,patient_id,image_id,laterality,view,density,prediction_id,cancer"]
    for patient in patients:
        for side, view in (("L", "CC"), ("L", "MLO"), ("R", "CC"), ("R", "MLO")):
            number, mass = len(lines), side == "LR"[patient % 2]
            bright = phantom(100 * patient + number, view, mass=mass, mass_scale=5)
            bright = cv2.resize(bright, (55, 70), interpolation=cv2.INTER_AREA)
            content = phantom_file(bright, str(patient), side, view)
            if (split, number) == ("test", 6):
                content = content[:1000]
            if (split, number) == ("test", 9):
                view = "LM"
            _place(f"data/{split}_images/{patient}/{number:03}.dcm").write_bytes(content)
            facts = [patient % 2, patient, f"{number:03}", side, view, "AB"[patient % 3 > 0]]
            lines.append(",".join(map(str, [*facts, f"{patient}_{side}", int(mass)])))
    labelled = "train.csv" if split == "train" else "truth.csv"
    Path("data", labelled).write_text("\n".join(lines) + "\n")
    if split == "test":
        Path("data/test.csv").write_text("".join(x.rpartition(",")[0] + "\n" for x in lines))


def _write_archive():
    for number, path in enumerate(sorted(Path("data/train_images").glob("20[12]/*.dcm"))):
        dataset = dcmread(path)
        dataset.Modality, dataset.StudyInstanceUID = "MG", f"2.25.{dataset.PatientID}"
        if number == 7:
            dataset.Modality = "CT"
        dataset.save_as(_place(f"archive/study{number // 4}/IM{number}"))


def _write_cells():
    random, lines = np.random.default_rng(0), ["ID,Label"]
    for number in range(15):
        label, image = ("0", "1", "0|1")[number % 3], random.integers(0, 30, (32, 32), np.uint8)
        if "0" in label:
            cv2.circle(image, (16, 16), 12, 200, 2)
        if "1" in label:
            cv2.circle(image, (16, 16), 5, 255, -1)
        split = "train" if number < 12 else "test"
        cv2.imwrite(str(_place(f"cells/{split}/c{number}_red.png")), image)
        lines.append(f"c{number},{label}")
    Path("cells/train.csv").write_text("\n".join(lines[:13]) + "\n")
    Path("cells/truth.csv").write_text("\n".join([lines[0], *lines[13:]]) + "\n")


def _write_shapes():
    random = np.random.default_rng(0)
    for number in range(5):
        mask = np.zeros((24, 24), np.uint8)
        mask[2 + number : 14 + number, 8 - number : 20 - number] = 1
        image = 150 * mask + random.integers(0, 40, mask.shape, np.uint8)
        arrays = {"images": image, "masks": mask} if number < 4 else {"test": image}
        for folder, values in arrays.items():
            np.save(_place(f"shapes/{folder}/s{number}.npy"), values)


def _write_graph(path, height, width, power):
    """Its score is the mean of a power of the brightness."""
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 17]>
        g (float[n, 1, {height}, {width}] x) => (float[n] y)
        <float[1, 1, 1, 1] gain = {{0.00390625}}, float power = {{{power:.1f}}}> {{
            scaled = Conv (x, gain)
            raised = Pow (scaled, power)
            y = ReduceMean <axes = [1, 2, 3], keepdims = 0> (raised)
        }}"""
    )
    onnx.save(model, _place(path))


def _write_ensemble(folder, members, **keys):
    content = {"format": 1, "recipe": SMALL, "members": members} | keys
    _place(f"models/{folder}/ensemble.json").write_text(json.dumps(content, indent=2))


def _write_models():
    members = []
    for power, threshold in ((1, 0.42), (2, 0.27), (3, 0.2)):
        _write_graph(f"models/onnx/m{power}.onnx", **SMALL, power=power)
        members.append({"name": f"m{power}", "onnx": f"m{power}.onnx", "threshold": threshold})
    _write_ensemble("onnx", members)

    own = {"height": 48, "width": 48, "crop": "otsu", "pad": "center", "image_format": "png"}
    _write_graph("models/recipes/shared.onnx", **SMALL, power=1)
    _write_graph("models/recipes/own.onnx", 48, 48, power=2)
    members = [
        {"name": "shared", "onnx": "shared.onnx"},
        {"name": "own recipe", "onnx": "own.onnx", "weight": 3, "recipe": own},
    ]
    _write_ensemble("recipes", members, combine="mean", breast="mean", tta="flip")

    member = {"name": "timm", "weights": "timm.safetensors", "network": NETWORK}
    _write_ensemble("weights", [member | {"mean": 0.4, "std": 0.3}], combine="mean")

    torch.manual_seed(0)
    save_file(_sparse_weights(), _place("sources/start.safetensors"))
    layers = torch.nn.Conv2d(1, 1, 3), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()
    example, batch = torch.zeros(2, 1, *SMALL.values()), {0: torch.export.Dim("batch")}
    network = torch.nn.Sequential(*layers, torch.nn.Sigmoid()).eval()
    program = torch.export.export(network, (example,), dynamic_shapes=(batch,))
    torch.export.save(program, "sources/custom.pt2")


def _sparse_weights():
    """Half of each layer's channels are zero, and stay so in training, so the files compress."""
    weights = timm.create_model(NETWORK, in_chans=1, num_classes=1).state_dict()
    for name, values in weights.items():
        if values.ndim == 0 or name.endswith("running_var"):
            continue
        if len(values) > 1:
            values[len(values) // 2 :] = 0
        if values.ndim > 1 and values.shape[1] > 1:
            values[:, values.shape[1] // 2 :] = 0
    return weights
