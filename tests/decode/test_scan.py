import struct

import imagecodecs
import numpy as np
import pytest

import kit
from kit.decode.codestream import END, JPEG_LOSSLESS, inspect
from kit.decode.dicom import read_image
from kit.decode.survey import Surveyor
from kit.decode.synthetic import encode_dicom, encode_frame, noise_pattern
from tests.builders import breast, with_frame


def survey(cupy, pixels, scan):
    surveyor = Surveyor(cupy)
    values = cupy.asarray(pixels.astype(np.uint16), blocking=True)
    return surveyor.collect(surveyor.queue(values, scan), scan)


@pytest.mark.parametrize("bits", [2, 8, 12, 16])
@pytest.mark.parametrize("shape", [(1, 40), (90, 2), (61, 77)])
def test_the_right_pixels_add_up(cupy, bits, shape):
    pixels = noise_pattern(bits, shape)
    pixels[0, :2] = 0, 2 ** (bits - 1)  # At 16 bits, the one difference with no extra bits.
    scan = inspect(JPEG_LOSSLESS, encode_frame(pixels, JPEG_LOSSLESS, bits)).scan
    assert scan.adds_up(scan.row_bits(pixels))
    assert survey(cupy, pixels, scan) == (pixels.min(), pixels.max(), True)


def test_restart_intervals(cupy):
    """Equal strips share a Huffman table, so their scans can be joined into one image."""
    strip = noise_pattern(12, (3, 50))
    head, marker, rest = encode_frame(strip, JPEG_LOSSLESS, 12).partition(b"\xff\xda")
    head = head.replace(struct.pack(">BHH", 12, 3, 50), struct.pack(">BHH", 12, 60, 50))
    restarts = b"".join(bytes([0xFF, 0xD0 + n % 8]) + rest[8:-2] for n in range(19))
    frame = head + b"\xff\xdd\0\4" + struct.pack(">H", 150) + marker + rest[:-2] + restarts + END
    pixels, scan = imagecodecs.jpeg8_decode(frame), inspect(JPEG_LOSSLESS, frame).scan
    np.testing.assert_array_equal(pixels, np.tile(strip, (20, 1)))
    assert scan.adds_up(scan.row_bits(pixels)) and survey(cupy, pixels, scan)[2]
    assert not survey(cupy, pixels, inspect(JPEG_LOSSLESS, frame[:-4] + END).scan)[2]


def test_real_scans_add_up(mammograms):
    scans = {path: scan for path in mammograms if (scan := read_image(path).stream.scan)}
    assert len(scans) == 4
    for path, scan in scans.items():
        assert scan.adds_up(scan.row_bits(kit.read_pixels(path)))


@pytest.mark.parametrize("lost", [4, 30, 500, 20_000])
@pytest.mark.parametrize("predictor", [1, 6])
def test_a_scan_that_was_cut_and_closed_is_refused_on_the_cpu(tmp_path, lost, predictor):
    pixels, path = breast(reach=2, span=2), tmp_path / "image.dcm"
    frame = imagecodecs.jpeg8_encode(pixels, lossless=True, predictor=predictor, bitspersample=12)
    content = encode_dicom(pixels, JPEG_LOSSLESS, 12)
    path.write_bytes(with_frame(content, lambda _: frame))
    np.testing.assert_array_equal(kit.read_pixels(path), pixels)
    path.write_bytes(with_frame(content, lambda _: frame[: -2 - lost] + END))
    with pytest.raises(kit.KitError, match="truncated"):
        kit.read_pixels(path)


def test_a_scan_with_much_left_over_is_damaged_unless_that_is_padding(tmp_path):
    pixels, path = noise_pattern(12), tmp_path / "image.dcm"
    content = encode_dicom(pixels, JPEG_LOSSLESS, 12)
    path.write_bytes(with_frame(content, lambda frame: frame[:-2] + bytes(4000) + END))
    np.testing.assert_array_equal(kit.read_pixels(path), pixels)
    path.write_bytes(with_frame(content, lambda f: f[:5000] + bytes(range(200)) * 20 + f[5000:]))
    with pytest.raises(kit.KitError, match="bytes unused"):
        kit.read_pixels(path)
