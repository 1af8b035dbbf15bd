import numpy as np
import pandas as pd
import pytest

import kit
from kit.cli import main
from tests.builders import SMALL, breast, read_csv, write_dicom, write_mean_models


def table(folder, text):
    (folder / "test.csv").write_text(text)
    return kit.read_cases(folder)


def test_ids_and_codes_stay_text_and_numbers_become_numbers(tmp_path):
    cases = table(
        tmp_path,
        "Patient ID;image_id;Laterality;VIEW;BIRADS;age;code;dose\n"
        "007;1;left;cc;0;61;01;1,5\n007;2;R;mlo;;59;2;2\n",
    )
    assert cases.drop(columns="path").replace(np.nan, None).to_dict("list") == {
        "patient_id": ["007", "007"],
        "image_id": ["1", "2"],
        "laterality": ["L", "R"],
        "view": ["CC", "MLO"],
        "birads": [0, None],
        "age": [61, 59],
        "code": ["01", "2"],
        "dose": [1.5, 2],
        "prediction_id": ["007_L", "007_R"],
        "split": ["test", "test"],
    }


def test_a_breast_is_a_patients_side_in_one_study(tmp_path):
    rows = "1,a,s,L,\n1,b,t,L,\n1,c,t,R,given\n1,d,t,R,\n1,e,,L,\n"
    cases = table(tmp_path, f"patient_id,image_id,study_id,laterality,prediction_id\n{rows}")
    assert list(cases.prediction_id) == ["1_s_L", "1_t_L", "given", "given", "1_L"]


def test_the_real_training_table_agrees_with_pandas(real_data):
    cases = kit.read_cases(real_data / "rsna", split="train")
    theirs = pd.read_csv(real_data / "rsna" / "train.csv")
    assert cases.prediction_id.tolist() == [
        f"{patient}_{side}"
        for patient, side in zip(theirs.patient_id, theirs.laterality, strict=True)
    ]
    for column in ("site_id", "age", "cancer", "BIRADS", "machine_id"):
        np.testing.assert_array_equal(cases[column.lower()], theirs[column])


def test_infer_derives_breasts_and_takes_a_dataframe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [write_dicom(tmp_path / f"{n}.dcm", breast(n)).name for n in range(2)]
    cases = pd.DataFrame({"path": paths, "patient_id": 5, "laterality": ["L", "R"], "site": "x"})
    settings = kit.Settings(model_dir=write_mean_models(tmp_path / "models"), device="cpu")
    run = kit.infer(settings, cases=cases, quiet=True)
    assert [row["prediction_id"] for row in read_csv(tmp_path / "submission.csv")] == ["5_L", "5_R"]
    assert [row["site"] for row in read_csv(tmp_path / "images.csv")] == ["x", "x"]
    assert "the table has no column view, so every image was scored" in run.notes
    with pytest.raises(kit.KitError, match="no column prediction_id, and no laterality"):
        kit.infer(settings, cases=cases.drop(columns="laterality"))
    with pytest.raises(kit.KitError, match="duplicate"):
        kit.infer(settings, cases=pd.concat([cases] * 2))


def test_the_table_of_an_archive_gives_the_results_of_the_archive(tmp_path):
    tags = {"PatientID": "p", "StudyInstanceUID": "1.2", "ImageLaterality": "L"}
    write_dicom(tmp_path / "in/a.dcm", breast(0), **tags, ViewPosition="CC")
    write_dicom(tmp_path / "in/b.dcm", breast(1), PatientID="q")
    write_dicom(tmp_path / "in/c.dcm", breast(2), **tags, Modality="CT")
    (tmp_path / "in/d.dcm").write_text("not an image")
    models = write_mean_models(tmp_path / "models")
    assert main(["cases", str(tmp_path / "in"), "--out", str(tmp_path / "cases.csv")]) == 0
    for source in ("in", "cases.csv"):
        places = [tmp_path / source, "--models", models, "--out", tmp_path / f"{source}-out"]
        assert main(["infer", *map(str, places), "--device", "cpu"]) == 0
    first, second = (read_csv(tmp_path / f"{s}-out/images.csv") for s in ("in", "cases.csv"))
    assert first == second
    assert [row["status"] for row in first] == ["scored", "scored", "skipped", "failed"]

    loaded = kit.load_models(models, device="cpu")
    images = kit.decode_images(kit.read_cases(tmp_path / "in"), device="cpu")
    scores = kit.score_images(kit.prepare_images(images, loaded.recipe), loaded)
    assert list(scores.reason) == [row["reason"] for row in first]
    submission = (tmp_path / "in-out/submission.csv").read_text()
    assert kit.combine_scores(scores, loaded.rules).to_csv(index=False) == submission


def test_the_boxes_of_a_data_folder_come_with_its_cases(tmp_path):
    path = write_dicom(tmp_path / "test_images/1/2.dcm", breast())
    (tmp_path / "boxes.csv").write_text("image_id,x0,y0,x1,y1\n2,0,30,100,250\n")
    recipe = kit.Recipe(**SMALL, crop="boxes")
    images = kit.decode_images(table(tmp_path, "patient_id,image_id\n1,2\n"), device="cpu")
    (batch,) = kit.prepare_images(images, recipe)
    expected = kit.prepare_image(path, recipe, box=(0, 30, 100, 250))
    np.testing.assert_array_equal(batch.pixels[0], expected)


def test_a_table_needs_only_paths_and_may_be_empty():
    cases = kit.read_cases(pd.DataFrame({"Path": ["a/x.dcm", "b/x.dcm", "a/x.dcm"]}))
    assert list(cases.image_id) == list(cases.patient_id) == ["x-1", "x-2", "x-1"]
    models = kit.load_models({"m": len}, device="cpu")
    inputs = kit.prepare_images(kit.decode_images(cases[:0], device="cpu"))
    assert kit.combine_scores(kit.score_images(inputs, models), models.rules).empty
    with pytest.raises(kit.KitError, match="no column path"):
        kit.decode_images(cases.drop(columns="path"))
