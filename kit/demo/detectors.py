"""Three small ONNX graphs that look for a round spot, brighter than all its surroundings."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from kit.models.ensemble import Ensemble
from kit.models.member import Member
from kit.preprocess.recipe import Recipe

_CELL = 8  # pixels
_RADII = (7, 9, 11)  # cells from a spot to its surroundings
_DIRECTIONS = 8
_CONTRAST, _SOFTNESS = 45.0, 8.0  # grey levels: where the score is 0.5, and how fast it rises


def detector(radius: int) -> onnx.ModelProto:
    """Scores the greatest margin by which any place outshines every point on a ring around it.

    An edge, such as the skin or the muscle, always has an equally bright point along it.
    """
    spokes = np.zeros((_DIRECTIONS, 1, 2 * radius + 1, 2 * radius + 1), np.float32)
    spokes[:, 0, radius, radius] = 1
    for index, angle in enumerate(np.linspace(0, 2 * np.pi, _DIRECTIONS, endpoint=False)):
        row, column = (round(radius * (1 + part)) for part in (np.sin(angle), np.cos(angle)))
        spokes[index, 0, row, column] = -1
    constants = {
        "spokes": spokes / _SOFTNESS,
        "bias": np.full(_DIRECTIONS, -_CONTRAST / _SOFTNESS, np.float32),
    }
    node, cell, recipe = helper.make_node, [_CELL, _CELL], Recipe()
    graph = helper.make_graph(
        [
            node("AveragePool", ["pixels"], ["cells"], kernel_shape=cell, strides=cell),
            node("AveragePool", ["cells"], ["smooth"], kernel_shape=[5, 5]),
            node("Conv", ["smooth", "spokes", "bias"], ["margins"]),
            node("ReduceMin", ["margins"], ["spots"], axes=[1]),
            node("ReduceMax", ["spots"], ["logit"], axes=[2, 3], keepdims=0),
            node("Sigmoid", ["logit"], ["probability"]),
        ],
        "demo spot detector",
        [
            helper.make_tensor_value_info(
                "pixels", TensorProto.FLOAT, ["batch", 1, recipe.height, recipe.width]
            )
        ],
        [helper.make_tensor_value_info("probability", TensorProto.FLOAT, ["batch", 1])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def write_models(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    members = []
    for radius in _RADII:
        name = f"demo_ring{radius}"
        onnx.save(detector(radius), folder / f"{name}.onnx")
        members.append(Member(name=name, threshold=0.5, onnx=f"{name}.onnx"))
    Ensemble(folder=folder, members=tuple(members), demo=True).write()
