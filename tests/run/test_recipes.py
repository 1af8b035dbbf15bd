"""Whole runs of ensembles whose members have recipes of their own."""

import numpy as np
import pytest

import kit
from tests.builders import SMALL, good_rows, read_csv, write_data, write_ensemble, write_text_onnx

RECIPES = {
    "plain": SMALL,
    "otsu": {"height": 128, "width": 48, "crop": "otsu", "pad": "center", "resize": "bilinear"},
    "boxes": {"height": 40, "width": 72, "crop": "boxes", "flip": "laterality", "pad": "stretch"},
}
# The mean square of the first 20 columns, so that a mirrored image scores differently.
GRAPH = """(float[n, 1, h, w] x) => (float[n] y)
<int64[1] start = {0}, int64[1] stop = {20}, int64[1] axis = {3}, float white = {65025}> {
    left = Slice (x, start, stop, axis)
    squares = Mul (left, left)
    mean = ReduceMean <axes = [1, 2, 3], keepdims = 0> (squares)
    y = Div (mean, white)
}"""


@pytest.mark.parametrize("tta", ["none", "flip"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("auto", marks=pytest.mark.gpu)])
def test_each_member_gets_its_own_pixels(tmp_path, device, tta):
    rows = good_rows(12)
    data, boxes = write_data(tmp_path, rows), [(0, 9 * n, 100 + n, 250) for n in range(12)]
    table = [f"{','.join(row[:4])},{row[3][-1]}" for row in rows]
    header = "patient_id,image_id,view,prediction_id,laterality"
    (data / "test.csv").write_text("\n".join([header, *table]))
    table = [",".join(map(str, (f"i{n}", *box))) for n, box in enumerate(boxes)]
    (data / "boxes.csv").write_text("\n".join(["image_id,x0,y0,x1,y1", *reversed(table)]))
    write_text_onnx(tmp_path / "m.onnx", GRAPH)
    members = [
        {"name": name, "weight": weight, "onnx": "m.onnx", "recipe": recipe}
        for weight, (name, recipe) in enumerate(RECIPES.items(), 1)
    ]
    write_ensemble(tmp_path, members, combine="mean", breast="mean", tta=tta)
    folders = dict.fromkeys(("data_dir", "model_dir", "output_dir"), tmp_path)
    kit.infer(kit.Settings(**folders, device=device, chunk_size=5), quiet=True)

    breasts = {}
    for row, box in zip(read_csv(tmp_path / "images.csv"), boxes, strict=True):
        path, expected = data / "test_images" / row["patient_id"] / f"{row['image_id']}.dcm", []
        for recipe in RECIPES.values():
            hints = {"laterality": row["prediction_id"][-1], "box": box}
            image = kit.prepare_image(path, kit.Recipe(**recipe), **hints) / 255
            sides = [image[:, :20], image[:, -20:]][: 1 + (tta == "flip")]
            expected.append(np.square(sides).mean())
        assert [float(row[name]) for name in RECIPES] == pytest.approx(expected, abs=1e-5)
        breasts.setdefault(row["prediction_id"], []).append(np.average(expected, weights=[1, 2, 3]))
    submitted = {
        r["prediction_id"]: float(r["cancer"]) for r in read_csv(tmp_path / "submission.csv")
    }
    assert submitted == pytest.approx({k: np.mean(v) for k, v in breasts.items()}, abs=1e-5)
