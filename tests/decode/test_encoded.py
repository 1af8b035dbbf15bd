"""An outline, filled from its file, is that file's stream or nothing."""

import os
import pickle

import numpy as np
import pytest

from kit.decode.codestream import CODECS
from kit.decode.dicom import read_image
from kit.decode.encoded import Encoded, Outline
from kit.system.errors import ImageError
from tests.builders import breast, with_frame, write_dicom


def assert_round_trip(path):
    sent = pickle.dumps(Outline.read(path))
    filled, direct = pickle.loads(sent).filled(), Encoded.of(read_image(path))
    np.testing.assert_array_equal(filled.data, direct.data)
    assert (filled.header, filled.kind, filled.offset) == (
        direct.header,
        direct.kind,
        direct.offset,
    )
    return len(sent)


@pytest.mark.parametrize("fragments", [1, 3])
@pytest.mark.parametrize("codec", CODECS)
def test_it_equals_a_direct_read(tmp_path, codec, fragments):
    path = write_dicom(tmp_path / "a.dcm", breast(), codec)
    path.write_bytes(with_frame(path.read_bytes(), bytes, fragments))
    assert_round_trip(path)


def test_real_streams_stay_out_of_the_pipe(mammograms):
    assert max(map(assert_round_trip, mammograms)) < 100_000


@pytest.mark.parametrize(
    "change",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(path.read_bytes()[:-100]),
        lambda path: path.write_bytes(path.read_bytes()[::-1]),
    ],
    ids=["deleted", "cut", "same size"],
)
def test_a_file_that_changes_in_between_is_not_mixed_with_its_old_header(tmp_path, change):
    path = write_dicom(tmp_path / "a.dcm", breast())
    os.utime(path, (0, 0))  # A clock may not tick between two writes.
    outline = Outline.read(path)
    change(path)
    assert outline.filled() is None


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ImageError, match="missing file"):
        Outline.read(tmp_path / "a.dcm")
