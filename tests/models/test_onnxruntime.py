import numpy as np
import pytest
from onnx import TensorProto

import kit
from kit.models.backends.onnxruntime import open_onnx
from tests.builders import SMALL, write_onnx

RECIPE = kit.Recipe(**SMALL)


@pytest.mark.parametrize("element", [TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.UINT8])
@pytest.mark.parametrize(
    "shape",
    [("n", 1, 96, 64), ("n", 96, 64, 3), (8, 96, 64, 1), (2, 3, "h", "w"), (1, "h", "w", 1)],
)
def test_layout_channels_type_and_batch_come_from_the_graph(tmp_path, shape, element):
    levels = np.arange(5) * 50
    with open_onnx(write_onnx(tmp_path / "m.onnx", shape, element), RECIPE, 1) as (run, _):
        scores = run([np.full((96, 64), level, np.uint8) for level in levels])
    np.testing.assert_allclose(scores, levels / 255, atol=1e-5)


def test_a_graph_of_another_size(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", ("n", 1, 64, 96))
    with pytest.raises(kit.KitError, match=r"64, 96.*96x64"), open_onnx(path, RECIPE, 1):
        pass


def test_a_file_that_is_no_graph(tmp_path):
    path = tmp_path / "m.onnx"
    path.write_text("version https://git-lfs")
    with pytest.raises(kit.KitError, match=r"cannot load .*m\.onnx"), open_onnx(path, RECIPE, 1):
        pass
