import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

from kit.models.graph.half import to_half
from tests.builders import write_text_onnx

WEIGHTS = "float[1, 1, 1, 1] one = {1}, float[1, 1, 1, 1] small = {0.001}"


def convert(folder, body, constants="", source="float"):
    constants = ", ".join(filter(None, [WEIGHTS, constants]))
    text = f"({source}[n, 1, 400, 300] x) => (float[n, 1, 1, 1] y) <{constants}> {{ {body} }}"
    model = onnx.load(write_text_onnx(folder / "m.onnx", text))
    half = to_half(model)
    onnx.checker.check_model(half, full_check=True)
    assert (half.graph.input, half.graph.output) == (model.graph.input, model.graph.output)
    return model, half


def input_types(model):
    """For each kind of operation, the type that each use of it works in."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.value_info)}
    found = {}
    for node in graph.node:
        if node.input and node.input[0] in types:
            found.setdefault(node.op_type, []).append(types[node.input[0]])
    return found


def run(model, pixels):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": pixels})[0]


@pytest.fixture
def pixels():
    return np.random.default_rng(0).uniform(100, 255, (2, 1, 400, 300)).astype(np.float32)


@pytest.mark.parametrize(
    ("pooling", "summing"),
    [
        ("pooled = GlobalAveragePool (map)", "GlobalAveragePool"),
        ("pooled = ReduceMean <axes = [2, 3]> (map)", "ReduceMean"),
        ("pooled = AveragePool <kernel_shape = [400, 300]> (map)", "AveragePool"),
        ("sum = ReduceSum (map, axes) pooled = Div (sum, count)", "ReduceSum"),
        (
            "cubed = Pow (map, three) mean = GlobalAveragePool (cubed) pooled = Pow (mean, third)",
            "Pow",
        ),
        ("square = Mul (map, map) mean = GlobalAveragePool (square) pooled = Sqrt (mean)", "Mul"),
    ],
)
def test_what_could_overflow_stays_float32(tmp_path, pixels, pooling, summing):
    body = f"a = Conv (x, one) map = Relu (a) {pooling} z = Conv (pooled, small) y = Sigmoid (z)"
    constants = "int64[2] axes = {2, 3}, float count = {120000}, "
    constants += "float three = {3}, float third = {0.333333}"
    model, half = convert(tmp_path, body, constants)
    types = input_types(half)
    assert set(types["Conv"] + types["Relu"]) == {TensorProto.FLOAT16}
    assert set(types[summing] + types["Sigmoid"]) == {TensorProto.FLOAT}
    # ONNX Runtime's CPU would widen FP16 operations. NumPy does them as they are written.
    np.testing.assert_allclose(
        ReferenceEvaluator(half).run(None, {"x": pixels[:1]})[0], run(model, pixels[:1]), atol=1e-3
    )


@pytest.mark.parametrize(
    ("layers", "in_float32"),
    [
        ([(40, 3), (24, 1), (144, 1), (24, 1)], 2),  # As an EfficientNet starts.
        ([(64, 7), (64, 3)], 1),  # A ResNet.
        ([(96, 4), (8, 1)], 0),  # A ConvNeXt.
    ],
)
def test_a_narrow_start_stays_float32(tmp_path, layers, in_float32):
    body, constants, inputs = "m0 = Identity (x)", [], 1
    for n, (outputs, size) in enumerate(layers):
        values = ", ".join(["0.01"] * (outputs * inputs * size * size))
        constants.append(f"float[{outputs}, {inputs}, {size}, {size}] w{n} = {{{values}}}")
        body, inputs = f"{body} c{n} = Conv (m{n}, w{n}) m{n + 1} = Relu (c{n})", outputs
    body += f" y = ReduceMean <axes = [1, 2, 3]> (m{len(layers)})"
    types = input_types(convert(tmp_path, body, ", ".join(constants))[1])
    expected = [TensorProto.FLOAT] * in_float32 + [TensorProto.FLOAT16] * (len(layers) - in_float32)
    assert types["Conv"] == expected and types["Relu"][:-1] == expected[:-1]


def test_a_mean_in_a_graph_that_came_in_fp16(tmp_path):
    body = "mean = GlobalAveragePool (x) y = Cast <to = 1> (mean)"
    _, half = convert(tmp_path, body, source="float16")
    assert input_types(half)["GlobalAveragePool"] == [TensorProto.FLOAT]


@pytest.mark.parametrize("weight", ["100000", "0.0000001"])
def test_weights_outside_fp16_keep_their_layer_in_float32(tmp_path, pixels, weight):
    body = "map = Conv (x, odd) y = GlobalAveragePool (map)"
    model, half = convert(tmp_path, body, f"float[1, 1, 1, 1] odd = {{{weight}}}")
    np.testing.assert_array_equal(run(half, pixels), run(model, pixels))


def test_a_branch_still_finds_its_values(tmp_path, pixels):
    body = """map = Conv (x, small) y = If (yes) <
        then_branch = a () => (float[n, 1, 1, 1] p) { p = GlobalAveragePool (map) },
        else_branch = b () => (float[n, 1, 1, 1] q) { q = GlobalMaxPool (map) }>"""
    model, half = convert(tmp_path, body, "bool yes = {1}")
    np.testing.assert_allclose(run(half, pixels), run(model, pixels), atol=1e-3)
