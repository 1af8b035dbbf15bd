"""Putting FP16 into a graph, which TensorRT 11 and TensorRT-RTX take as they find it.

Convolutions and matrix products become FP16, and simple operations follow their inputs. All the
rest stays float32: sums and means over a large map overflow FP16's 65,504, and so can norms.

A network's first convolutions also stay float32 while they are narrow. They see faint contrast on a
large mean, so most of the rounding error arises there, and they do little of the arithmetic.
"""

import math
from collections.abc import Iterator
from itertools import takewhile

import numpy as np
import onnx
import onnx.inliner
from onnx import NodeProto, TensorProto, helper, numpy_helper

_MATRIX = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
_FOLLOWING = {
    *("Add", "Sub", "Mul", "Div", "Clip", "Relu", "LeakyRelu", "PRelu", "Elu", "Gelu", "Erf"),
    *("Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "MaxPool", "Pad", "Concat", "Split", "Slice"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Gather", "Identity"),
}
_AVERAGING = {"ReduceMean", "GlobalAveragePool", "AveragePool"}
# An EfficientNet's stem and first stage fit. The 3x3 convolutions of a ResNet's do not.
_NARROW_CHANNELS, _NARROW_WEIGHTS = 64, 4096
_LIMITS = np.finfo(np.float16)


def to_half(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in mixed precision, with the same input and output types."""
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    model = onnx.shape_inference.infer_shapes(model)
    _Rewriter(model.graph).rewrite()
    return model


class _Rewriter:
    """Every value keeps its name and type. Its FP16 twin has a suffix; casts come on demand."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self._constants[node.output[0]] = node.attribute[0].t
        values = (*graph.input, *graph.value_info, *graph.output)
        self._types = {value.name: value.type.tensor_type.elem_type for value in values}
        self._types |= {name: tensor.data_type for name, tensor in self._constants.items()}
        self._start = self._narrow_start()
        self._nodes: list[NodeProto] = []
        self._twins: dict[str, str] = {}
        self._made_in_half: set[str] = set()
        self._widened: set[str] = set()

    def rewrite(self) -> None:
        graph, upstream = self._graph, set[str]()
        for node in reversed(graph.node):
            if node.op_type in _MATRIX or upstream.intersection(node.output):
                upstream.update(node.input)
        for node in graph.node:
            # What follows the last matrix product, such as the sigmoid, stays float32.
            if self._is_matrix(node) or (
                upstream.intersection(node.output) and self._follows(node)
            ):
                self._add_in_half(node)
            elif node.op_type == "Shape" and node.input[0] in self._made_in_half:
                node.input[0] = self._twins[node.input[0]]
                self._nodes.append(node)
            elif node.op_type in _AVERAGING and self._type(node.input[0]) == TensorProto.FLOAT16:
                self._add_in_float(node)
            else:
                for name in _reads(node):
                    self._widen(name)
                self._nodes.append(node)
        for output in graph.output:
            self._widen(output.name)
        used = {name for node in self._nodes for name in _reads(node)}
        used |= {output.name for output in graph.output}
        for index in reversed(range(len(graph.initializer))):
            if graph.initializer[index].name not in used:
                del graph.initializer[index]
        del graph.node[:], graph.value_info[:]
        graph.node.extend(n for n in self._nodes if n.op_type != "Constant" or n.output[0] in used)

    def _narrow_start(self) -> set[str]:
        """The outputs of the leading narrow convolutions, if a wider one follows them."""

        def is_narrow(node: NodeProto) -> bool:
            if (weights := self._constants.get(node.input[1])) is None:
                return False
            shape = weights.dims
            return shape[0] <= _NARROW_CHANNELS and math.prod(shape) <= _NARROW_WEIGHTS

        convolutions = [n for n in self._graph.node if n.op_type == "Conv" and not n.domain]
        start = {node.output[0] for node in takewhile(is_narrow, convolutions)}
        return start if len(start) < len(convolutions) else set()

    def _type(self, name: str) -> int:
        return self._types.get(name, TensorProto.UNDEFINED)

    def _fits(self, name: str, *, smallest: float = float(_LIMITS.smallest_normal)) -> bool:
        if name not in self._constants:
            return True
        largest = float(np.abs(numpy_helper.to_array(self._constants[name])).max(initial=0))
        return largest == 0 or smallest <= largest <= float(_LIMITS.max)

    def _is_matrix(self, node: NodeProto) -> bool:
        if node.domain or node.op_type not in _MATRIX or node.output[0] in self._start:
            return False
        factors, biases = node.input[:2], node.input[2:]
        if TensorProto.FLOAT not in map(self._type, factors):
            return False
        # They all have one type, even where inference has lost track of it.
        self._types |= {name: TensorProto.FLOAT for name in (*node.input, *node.output) if name}
        return all(map(self._fits, factors)) and all(self._fits(b, smallest=0) for b in biases)

    def _follows(self, node: NodeProto) -> bool:
        inputs = [name for name in node.input if name]
        if node.domain or node.op_type not in _FOLLOWING or not all(map(self._type, inputs)):
            return False
        if node.op_type == "Mul" and inputs[0] == inputs[1]:  # A square, on its way to a norm.
            return False
        if node.op_type == "Div" and inputs[1] not in self._constants:
            return False
        floats = [name for name in inputs if self._type(name) == TensorProto.FLOAT]
        computed = {name for name in floats if name not in self._constants}
        return bool(computed) and computed <= self._made_in_half and all(map(self._fits, floats))

    def _add_in_half(self, node: NodeProto) -> None:
        for index, name in enumerate(node.input):
            if self._type(name) == TensorProto.FLOAT:
                node.input[index] = self._twin(name)
        for index, name in enumerate(node.output[: 1 if node.op_type == "MaxPool" else None]):
            self._types[name] = TensorProto.FLOAT
            self._made_in_half.add(name)
            node.output[index] = self._twins[name] = f"{name}/kit_fp16"
        self._nodes.append(node)

    def _add_in_float(self, node: NodeProto) -> None:
        """For a mean in a graph that came in FP16."""
        source, result = node.input[0], node.output[0]
        node.input[0], node.output[0] = f"{result}/kit_fp32_input", f"{result}/kit_fp32"
        self._cast(source, node.input[0], TensorProto.FLOAT)
        self._nodes.append(node)
        self._cast(node.output[0], result, TensorProto.FLOAT16)

    def _twin(self, name: str) -> str:
        if name not in self._twins:
            twin = self._twins[name] = f"{name}/kit_fp16"
            if name in self._constants:
                values = numpy_helper.to_array(self._constants[name]).astype(np.float16)
                self._graph.initializer.append(numpy_helper.from_array(values, twin))
            else:
                self._cast(name, twin, TensorProto.FLOAT16)
        return self._twins[name]

    def _widen(self, name: str) -> None:
        if name in self._made_in_half and name not in self._widened:
            self._widened.add(name)
            self._cast(self._twins[name], name, TensorProto.FLOAT)

    def _cast(self, source: str, result: str, to: int) -> None:
        self._nodes.append(helper.make_node("Cast", [source], [result], f"{result}/cast", to=to))


def _reads(node: NodeProto) -> Iterator[str]:
    """Its inputs, and all that the branches of an If or a Loop could take from outside."""
    yield from node.input
    for attribute in node.attribute:
        yield from (output.name for output in attribute.g.output)
        for inner in attribute.g.node:
            yield from _reads(inner)
