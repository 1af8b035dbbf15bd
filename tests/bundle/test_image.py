import pytest

from kit.bundle.image import description_for, read_image
from kit.system.errors import InputError

PINS = {"numpy": "2.1.3", "torch": "2.11.0", "opencv-python-headless": "4.14.0.94", "a-b": "1.0"}
FREEZE = "numpy==2.1.3\ntorch==2.11.0+cu128\nopencv-python==4.14.0.94\nA_b==1.0\n"


@pytest.mark.parametrize(
    "text",
    [
        FREEZE,
        "\ufeff" + FREEZE.upper().replace("\n", " \r\n\r\n"),
        "Package Version\n------- -------\n" + FREEZE.replace("==", "   ") + "[notice] A new pip",
        "Kaggle 2026\nname,version\n" + FREEZE.replace("==", ","),
        FREEZE + "-e git+https://example.org/x#egg=x\nlocal @ file:///work/local\n# a remark",
        FREEZE.replace(
            "==2.11.0+cu128", " @ https://example.org/torch-2.11.0%2Bcu128-cp313-x-y.whl"
        ),
        FREEZE + "opencv-contrib-python==4.14.0.94\n",
    ],
)
def test_a_freeze_as_people_save_it(tmp_path, text):
    (path := tmp_path / "freeze.txt").write_text(text, "utf-8")
    assert read_image(path).items() >= PINS.items()
    assert read_image(path).keys() - PINS.keys() <= {"kaggle"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "lists no packages"),
        (FREEZE.encode("utf-16"), "not UTF-8"),
        (FREEZE.encode() + b"pandas>=2", "line 5: expected name==version"),
        (b"numpy>=2\npandas==2.3.3", "line 1: expected name==version"),
        (FREEZE.encode() + b"numpy==1.26", "numpy is 2.1.3 and 1.26"),
        (b"numpy @ file:///work/numpy", "write numpy==<its version>"),
    ],
)
def test_a_freeze_that_cannot_be_trusted_is_refused(tmp_path, content, message):
    (path := tmp_path / "freeze.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_image(path)


@pytest.mark.parametrize(("python", "numpy"), [("3.11", "2.0"), ("3.12", "2.0"), ("3.13", "2.1")])
def test_each_python_has_a_description(python, numpy):
    assert read_image(description_for(python))["numpy"].startswith(numpy)
