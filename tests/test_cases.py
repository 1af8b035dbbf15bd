import pytest

import kit
from kit.cases.table import choose_split, read_split

CLEAN = "patient_id,image_id,view,prediction_id\n007,1,CC,007_L\n007,2,MLO,007_L\n"


def read(folder, text):
    (folder / "test.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_split(folder)


def test_ids_are_text(tmp_path):
    first, _ = read(tmp_path, CLEAN)
    assert (first.patient_id, first.prediction_id) == ("007", "007_L")
    assert first.path == f"{tmp_path}/test_images/007/1.dcm"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("CC", "cc").replace("patient_id", "Patient ID").replace("view", "VIEW"),
        "\ufeff" + CLEAN,
        'Export of "site 2", with patient_id\n\n' + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    assert read(tmp_path, text) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (CLEAN.splitlines()[0], "no rows"),
        (CLEAN.replace("image_id", "img"), "no column image_id"),
        (CLEAN.replace("view,", "view,view,"), "column view twice"),
        (CLEAN + "007,1,CC,007_L\n", "line 4: .* duplicate of line 2"),
        (CLEAN + "007,3,CC,\n", "line 4: prediction_id is empty"),
        (CLEAN + "007,3,CC,007_L,x\n", "line 4: 5 fields"),
        (CLEAN + '007,3,CC,"007_L\n007,4,CC,007_R\n', "line 5: unexpected end"),
        (CLEAN + "..,3,CC,x\n", "line 4: patient_id '..' is not a file name"),
        (CLEAN + "7,/etc/3,CC,x\n", "line 4: image_id"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_table_names_the_file_and_the_cause(tmp_path, text, message):
    with pytest.raises(kit.KitError, match=rf"test\.csv.*{message}"):
        read(tmp_path, text)


def test_train_is_chosen_only_with_its_images(tmp_path):
    (tmp_path / "train.csv").touch()
    (tmp_path / "test.csv").touch()
    assert choose_split(tmp_path) == "test"
    (tmp_path / "train_images").mkdir()
    assert (choose_split(tmp_path), choose_split(tmp_path, "test")) == ("train", "test")


def test_the_real_training_table(real_data):
    assert len(read_split(real_data / "rsna", "train")) == 54_706


def test_ids_saved_as_floats_name_the_same_files_unless_a_file_has_that_name(tmp_path):
    (tmp_path / "test_images" / "7").mkdir(parents=True)
    (tmp_path / "test_images" / "7" / "1.0.dcm").touch()
    rows = "patient_id;image_id;view;prediction_id\n12.0;34,00;cc.;a\n7;1.0;\uff23\uff23;b\n"
    (tmp_path / "test.csv").write_text(rows, encoding="utf-8")
    found = [(*case.key, case.view) for case in read_split(tmp_path)]
    assert found == [("12", "34", "CC"), ("7", "1.0", "CC")]


def test_an_id_that_a_spreadsheet_rounded_is_refused(tmp_path):
    (tmp_path / "test.csv").write_text("patient_id,image_id,view,prediction_id\n1,1.86E+09,CC,a\n")
    with pytest.raises(kit.KitError, match=r"line 2: image_id 1.86E\+09 looks rounded"):
        read_split(tmp_path)
