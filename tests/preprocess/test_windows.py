"""Windows and VOI tables against pydicom's."""

import numpy as np
import pydicom
import pytest
from pydicom.pixels import apply_modality_lut, apply_voi_lut

import kit
from kit.decode.dicom import read_image
from kit.preprocess.cpu import to_grey
from tests.builders import write_dicom

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered in exp")
RAMP = np.arange(4096, dtype=np.uint16).reshape(64, 64)
WINDOWS = {"WindowCenter": [2000, 900.5, 3000], "WindowWidth": [3000, 700, 4]}


def table(entries, first=0, bits=12, as_bytes=True):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [len(entries) % 2**16, first, bits])
    entries = np.asarray(entries, "<u2")
    item.add_new("LUTData", *(("OW", entries.tobytes()) if as_bytes else ("US", entries.tolist())))
    return item


def shown(path, **keys):
    return to_grey(kit.read_pixels(path), read_image(path).header, kit.Recipe(**keys))


def assert_as_pydicom(path, window, index=0):
    dataset = pydicom.dcmread(path)
    values = apply_modality_lut(kit.read_pixels(path), dataset)
    if window != "none":
        values = apply_voi_lut(values, dataset, index, prefer_lut=window == "lut")
    values = values * (-1.0 if dataset.PhotometricInterpretation == "MONOCHROME1" else 1.0)
    expected = (values - values.min()) / np.ptp(values) * 255
    grey, note = shown(path, window=window, window_index=index)
    assert not note and np.abs(expected - 0.5 - grey).max() < 0.501  # Truncated, in float32.


@pytest.mark.parametrize("index", range(3))
@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
@pytest.mark.parametrize(
    "tags",
    [
        {},
        {"PhotometricInterpretation": "MONOCHROME1"},
        {"RescaleSlope": 1.5, "RescaleIntercept": -100},
    ],
)
def test_each_window_and_function(tmp_path, index, function, tags):
    tags = tags | WINDOWS | {"VOILUTSequence": [table([0, 9])]}
    path = write_dicom(tmp_path / "a.dcm", RAMP, VOILUTFunction=function, **tags)
    assert_as_pydicom(path, "tags", index)
    assert_as_pydicom(path, "none")


@pytest.mark.parametrize("index", range(4))
@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
def test_each_voi_table(tmp_path, index, photometric):
    tables = [
        table(np.sqrt(np.arange(4096)) * 63),
        table(np.arange(200) * 7, first=1500, bits=12, as_bytes=False),
        table(np.sqrt(np.arange(2**16)) * 255, bits=16),
        table(2000 + 1900 * np.sin(np.arange(4096) / 500)),
    ]
    tags = WINDOWS | {"VOILUTSequence": tables, "PhotometricInterpretation": photometric}
    assert_as_pydicom(write_dicom(tmp_path / "a.dcm", RAMP, **tags), "lut", index)


def test_a_long_table_of_8_bit_entries(tmp_path):
    """pydicom is no guide here: its index has the entries' type, and wraps at 256."""
    entries = np.arange(4096) // 16
    path = write_dicom(tmp_path / "a.dcm", RAMP, VOILUTSequence=[table(entries, bits=8)])
    np.testing.assert_array_equal(shown(path, window="lut")[0].ravel(), entries)


def test_real_mammograms(mammograms):
    for path in mammograms[::3]:
        assert_as_pydicom(path, "tags")


@pytest.mark.parametrize(
    ("tags", "keys", "instead", "remark"),
    [
        (WINDOWS, {"window_index": 3}, {}, "no window 3, so used window 0"),
        (WINDOWS, {"window": "lut"}, {}, "VOI LUT Sequence, so used its window tags"),
        ({"VOILUTSequence": [table([7, 7])]}, {"window": "lut"}, {"window": "none"}, "ignored"),
        ({"VOILUTSequence": [pydicom.Dataset()]}, {"window": "lut"}, {"window": "none"}, "damaged"),
    ],
)
def test_what_a_file_lacks_is_remarked_on(tmp_path, tags, keys, instead, remark):
    path = write_dicom(tmp_path / "a.dcm", RAMP, **tags)
    grey, note = shown(path, **keys)
    np.testing.assert_array_equal(grey, shown(path, **instead)[0])
    assert remark in note
