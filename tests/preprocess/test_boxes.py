import pytest

import kit
from kit.cases.case import Case
from kit.preprocess.boxes import cases_for

CASES = [Case("7", "007", ""), Case("7", "12", ""), Case("8", "13", "")]
RECIPES = [kit.Recipe(), kit.Recipe(crop="boxes")]


def boxes(folder, text, cases=CASES):
    (folder / "boxes.csv").write_text(text)
    return [case.hints.box for case in cases_for(RECIPES, cases, folder, "")]


@pytest.mark.parametrize(
    "text",
    [
        "image_id,x0,y0,x1,y1\n007,1,2,30.5,40\n12,5,6,7,8\n99,1,1,2,2\n",
        "image_id,x1,y1,x2,y2,conf\n12.0,5,6,7,8,0.9\n007,1,2,30.5,40,0.8\n13,,,,,\n",
        "Boxes\n\nYMax;XMax;YMin;XMin;Image ID;Patient ID\n40;30,5;2;1;007;7\n;;\n8;7;6;5;12;7\n",
        "image_id\tleft\ttop\tright\tbottom\n007\t1\t2\t30.5\t40\n12\t5\t6\t7\t8\n13\tNaN\tNaN\t\t\n",
    ],
)
def test_tables_as_detectors_and_people_save_them(tmp_path, text):
    assert boxes(tmp_path, text) == [(1, 2, 30.5, 40), (5, 6, 7, 8), None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image_id,x,y,w,h\n12,1,1,2,2", "exactly one of these sets of columns"),
        ("image_id,x0,y0,x1,y1\n12,1,1,2,2\n12,1,1,3,3", "line 3: a second box for 12"),
        ("image_id,x0,y0,x1,y1\n12,9,1,2,2", "line 2: the box is empty"),
        ("image_id,x0,y0,x1,y1\n12,1,1,,2", "line 2: x1 must be a number"),
        ('image_id,x0,y0,x1,y1\n12,1,1,"1,200",2', "thousands separator"),
        ("image_id,x0,y0,x1,y1\n12.png,1,1,2,2", "a box for none of the images, such as 007"),
    ],
)
def test_a_bad_table(tmp_path, text, message):
    with pytest.raises(kit.KitError, match=message):
        boxes(tmp_path, text)


def test_patients_that_share_an_image_id(tmp_path):
    with pytest.raises(kit.KitError, match="needs a column patient_id"):
        boxes(tmp_path, "image_id,x0,y0,x1,y1\n12,1,1,2,2", [*CASES, Case("9", "12", "")])


def test_a_table_that_is_missing_or_not_wanted(tmp_path):
    with pytest.raises(kit.KitError, match=r"boxes\.csv is not a file"):
        cases_for(RECIPES, CASES, tmp_path, "")
    with pytest.raises(kit.KitError, match="no recipe has crop boxes"):
        cases_for(RECIPES[:1], CASES, tmp_path, "mine.csv")
