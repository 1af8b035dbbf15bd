"""Every format gives its stored values, or a message with the cause."""

import csv
import hashlib
import os
import struct
import zlib
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.pixels import apply_modality_lut

import kit
from kit.decode import files
from kit.decode.cpu import CPU_DECODERS, decode
from kit.decode.dicom import read_image
from kit.preprocess.cpu import to_grey
from tests.builders import SMALL, with_frame
from tests.decode.formats import PIXELS, bare, dicom, every_format

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FORMATS = every_format()
RECIPE = kit.Recipe(**SMALL)
PYDICOM_FILES = Path(pydicom.__file__).parent / "data"
# As pydicom decodes them with pylibjpeg and pyjpegls. The others it decodes on its own.
DIGESTS = {
    "693_J2KI.dcm": "ef7e87ffc722f7f9",
    "J2K_pixelrep_mismatch.dcm": "22e412dd68b03a32",
    "JPEG2000.dcm": "aaa27310e46c0603",
    "JPEGLSNearLossless_08.dcm": "832dd54ff071afd5",
    "JPEGLSNearLossless_16.dcm": "1d1ea445c998e392",
    "MR_small_jp2klossless.dcm": "b8d9a6cee6ff2ea9",
    "MR_small_jpeg_ls_lossless.dcm": "b8d9a6cee6ff2ea9",
}
# Lossy JPEG differs by a level between decoders, so these are pylibjpeg's means.
MEANS = {
    "JPEG-lossy.dcm": 14.38,
    "JPGExtended.dcm": 14.38,
    "JPEGBaseline_1s_1f_u_08_08.dcm": 127.71,
    "RG2_JPLY_fixed.dcm": 450.9,
}
BROKEN_ON_PURPOSE = {
    "MR_truncated.dcm": "truncated file",
    "badVR.dcm": "Number of Frames is not a number",
    "JPEG2000-embedded-sequence-delimiter.dcm": "stream is 1024x3722445056; the limits",
}


def digest(pixels):
    values = pixels.astype("<f8" if pixels.dtype.kind == "f" else "<i4")
    return hashlib.sha256(values.tobytes()).hexdigest()[:16]


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "image").write_bytes(content)
        return tmp_path / "image"

    return save


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_its_stored_values(saved, name):
    content, expected, tolerance = FORMATS[name]
    for decoder in CPU_DECODERS:
        pixels = decode(read_image(saved(content)), decoder)[0]
        assert pixels.dtype == expected.dtype
        np.testing.assert_allclose(pixels.astype(int), expected, atol=tolerance, rtol=0)
    assert kit.prepare_image(saved(content), RECIPE).max() > 100


@pytest.mark.parametrize("decoder", CPU_DECODERS)
def test_the_public_files(real_data, decoder):
    with (real_data / "dicom" / "expected.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert len(rows) == 33
    for row in rows:
        path = real_data / "dicom" / row["file"]
        if row["frames"] != "1":
            with pytest.raises(kit.KitError, match="not a single frame"):
                read_image(path)
            continue
        pixels = decode(read_image(path), decoder)[0]
        if row["lossy"] == "1":
            assert pixels.mean() == pytest.approx(MEANS[path.name], abs=0.1)
        else:
            assert digest(pixels) == row["stored_values_hash"], path.name
        assert kit.prepare_image(path, RECIPE).any()


def test_the_files_that_come_with_pydicom():
    right = 0
    for path in PYDICOM_FILES.glob("*_files/*.dcm"):
        dataset = pydicom.dcmread(path, force=True)
        grey = str(dataset.get("PhotometricInterpretation")).startswith("MONOCHROME")
        image = grey and "PixelData" in dataset and dataset.get("NumberOfFrames") in (None, 1)
        if path.name in BROKEN_ON_PURPOSE or not image:
            cause = BROKEN_ON_PURPOSE.get(path.name, "not an? (grayscale|single|image|DICOM)")
            with pytest.raises(kit.KitError, match=cause):
                kit.read_pixels(path)
            continue
        pixels = kit.read_pixels(path)
        if path.name in MEANS:
            assert pixels.mean() == pytest.approx(MEANS[path.name], abs=0.1)
        else:
            assert digest(pixels) == (DIGESTS.get(path.name) or digest(dataset.pixel_array)), path
        assert kit.prepare_image(path, RECIPE).any()
        right += 1
    assert right >= 35


def modality_lut(descriptor, entries):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", descriptor)
    item.add_new("LUTData", "OW", np.asarray(entries, "<u2").tobytes())
    return [item]


@pytest.mark.parametrize("first", [0, -2000])
def test_a_modality_lut_replaces_the_rescale(saved, first):
    curve = (np.sqrt(np.arange(4096)) * 1000).astype(np.uint16)
    pixels = PIXELS.astype(np.int16) + first if first else PIXELS
    table = modality_lut([4096, first % 2**16, 16], curve)
    window = {"WindowCenter": 30_000, "WindowWidth": 40_000}
    syntax = uid.ExplicitVRLittleEndian
    expected = kit.prepare_image(saved(dicom(syntax, curve[PIXELS], BitsStored=16, **window)))
    tags = {"ModalityLUTSequence": table, "RescaleSlope": 5, "BitsStored": 16}
    np.testing.assert_array_equal(
        kit.prepare_image(saved(dicom(syntax, pixels, **tags, **window))), expected
    )


def test_a_real_modality_lut_is_applied_as_pydicom_applies_it(real_data):
    file = read_image(real_data / "dicom" / "mlut_18.dcm")
    values = apply_modality_lut(pixels := decode(file)[0], file.dataset).astype(float)
    expected = (values - values.min()) / np.ptp(values) * 255
    assert np.abs(to_grey(pixels, file.header, kit.Recipe())[0] - expected).max() < 1.001


def refusals():
    native, content = uid.ExplicitVRLittleEndian, {n: row[0] for n, row in FORMATS.items()}
    rgb, png = np.dstack([PIXELS, PIXELS, PIXELS // 2]), imagecodecs.png_encode
    restarts = [cv2.IMWRITE_JPEG_RST_INTERVAL, 4]
    eight = FORMATS["baseline"][1]
    marked = dicom(uid.JPEGBaseline8Bit, eight, cv2.imencode(".jpg", eight, restarts)[1].tobytes())
    bomb = struct.pack("<16I", 2, 64, 2064, *[0] * 13) + b"\x81\x07" * 2000

    def closed(name, end):
        return with_frame(content[name], lambda frame: frame[: end(frame)] + b"\xff\xd9")

    def enlarged(name, marker, offset):
        def change(frame):
            at = frame.index(marker) + offset
            return frame[:at] + b"\xff\xf0" + frame[at + 2 :]

        return with_frame(content[name], change)

    return {
        **{
            f"{name}-cut-and-closed": (closed(name, lambda f: len(f) // 4 * 2), "truncated|decode")
            for name in ("baseline", "extended", "jpeg-ls", "predictor-5", "htj2k")
        },
        "cut-at-a-restart": (
            with_frame(marked, lambda frame: frame[: frame.index(b"\xff\xd5")] + b"\xff\xd9"),
            "truncated",
        ),
        "last-tile-lost": (closed("htj2k-tiles", lambda f: f.rindex(b"\xff\x90")), "is missing"),
        "large-baseline": (enlarged("baseline", b"\xff\xc0", 5), "stream is 65520x72, but"),
        "large-jpeg-ls": (enlarged("jpeg-ls", b"\xff\xf7", 5), "stream is 65520x72, but"),
        "large-htj2k": (enlarged("htj2k", b"\xff\x51", 6), "the limits are"),
        "large-png": (content["png-8"][:17] + b"\xff" + content["png-8"][18:], "the limits are"),
        "rle-beyond-its-image": (dicom(uid.RLELossless, frame=bomb), "OUTPUT_TOO_SMALL"),
        "rle-cut": (with_frame(content["rle"], lambda frame: frame[:-200]), "RLE|packbits"),
        "too-few-columns": (dicom(native, Columns=64), "12,672 bytes, but 88x64"),
        "native-cut": (content["explicit"][:-10], "truncated file"),
        "compressed-with-no-syntax": (bare(content["j2k"]), "does not say how"),
        "video": (dicom(uid.MPEG2MPML, frame=b"xx"), "unsupported .* MPEG2"),
        "damaged-modality-lut": (
            dicom(native, ModalityLUTSequence=modality_lut([4096, 0, 16], [1, 2])),
            "Modality LUT Sequence is damaged",
        ),
        "colour-png": (png(rgb), "has colour"),
        "transparent-png": (png(np.dstack([PIXELS, PIXELS])), "transparent"),
        "png-cut": (content["png-16"][:-20], "truncated PNG"),
        "png-changed": (content["png-16"][:99] + b"?" + content["png-16"][100:], "damaged PNG"),
    }


@pytest.mark.parametrize(("content", "cause"), refusals().values(), ids=refusals())
def test_what_is_left_gets_its_cause(saved, content, cause):
    with pytest.raises(kit.KitError, match=cause):
        kit.read_pixels(saved(content))


def test_a_deflated_file_is_measured_before_it_is_inflated(saved, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 100_000)
    monkeypatch.setattr(zlib, "decompress", None)
    content = dicom(uid.DeflatedExplicitVRLittleEndian, np.zeros((300, 300), np.uint16))
    with pytest.raises(kit.KitError, match="inflates beyond the limit"):
        kit.read_pixels(saved(content))


def test_a_huge_file_or_a_pipe_is_never_read(tmp_path, saved):
    os.truncate(saved(b""), 2**36)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(kit.KitError, match="the limit is 1,073,741,824"):
        kit.read_pixels(tmp_path / "image")
    with pytest.raises(kit.KitError, match="not a regular file"):
        kit.read_pixels(tmp_path / "pipe")
