import json

import cv2
import numpy as np
import pytest

import kit
from kit.preprocess.folder import read_recipe
from tests.builders import SMALL, good_rows, read_csv, write_data


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("image_format", ["jpg", "png"])
def test_a_saved_image_reads_back_as_the_model_input(tmp_path, device, image_format):
    rows = [(patient, image, "AT", "", content) for patient, image, _, _, content in good_rows(5)]
    data = write_data(tmp_path / "data", [*rows, ("p", "gone", "", "", None)], "train")
    out, recipe = tmp_path / "out", kit.Recipe(**SMALL, clahe=True, image_format=image_format)
    kit.prepare(kit.PrepareSettings(data_dir=data, output_dir=out, device=device), recipe)

    for patient, image, *_ in rows:
        saved = cv2.imread(str(out / patient / f"{image}.{image_format}"), cv2.IMREAD_UNCHANGED)
        source = data / "train_images" / patient / f"{image}.dcm"
        np.testing.assert_array_equal(saved, kit.prepare_image(source, recipe))
    assert [row["status"] for row in read_csv(out / "images.csv")] == ["prepared"] * 5 + ["failed"]
    assert read_recipe(out) == recipe
    assert json.loads((out / "recipe.json").read_text())["format"] == 1


def test_two_recipes_never_share_a_folder(tmp_path):
    data, out = write_data(tmp_path / "data", good_rows(1)), tmp_path / "out"
    settings = kit.PrepareSettings(data_dir=data, output_dir=out, device="cpu")
    kit.prepare(settings, kit.Recipe(**SMALL))
    with pytest.raises(kit.KitError, match="clahe False and not True"):
        kit.prepare(settings, kit.Recipe(**SMALL, clahe=True))
    assert read_recipe(out) == kit.Recipe(**SMALL)


def test_an_image_that_cannot_be_written_ends_the_run(tmp_path):
    data, out = write_data(tmp_path / "data", good_rows(2)), tmp_path / "out"
    out.mkdir()
    (out / "p0").write_text("a file where a folder belongs")
    with pytest.raises(kit.KitError, match=r"stopped early: cannot write .*p0"):
        kit.prepare(kit.PrepareSettings(data_dir=data, output_dir=out, device="cpu"))
    assert [row["status"] for row in read_csv(out / "images.csv")] == ["failed"] * 2
