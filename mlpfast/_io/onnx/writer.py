"""A network as a graph of standard ONNX operators with a dynamic batch."""

import json
from typing import Any

import numpy as np

from ..._architecture import count_parameters
from ..._extras import needs_extra
from ..._model import Model
from ..._version import __version__
from ..exports import input_type, output_type, plain_classes
from ..model_file import FilePath, write_atomically

with needs_extra("onnx"):
    from onnx import checker, helper, numpy_helper

OPSET, IR_VERSION = 17, 8
_OPERATORS = {"relu": "Relu", "tanh": "Tanh", "sigmoid": "Sigmoid", "softmax": "Softmax", "exp": "Exp"}


class _Graph:
    def __init__(self, real: np.dtype[Any]) -> None:
        self.real = real
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, name: str, values: Any, dtype: Any = None) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype or self.real), name))
        return name

    def number(self, value: float) -> str:
        return self.constant(f"number_{len(self.constants)}", value)

    def apply(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def cast(self, x: str, old: Any, new: Any) -> str:
        return x if old == new else self.apply("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(new)))

    def activate(self, z: str, name: str, slope: float = 0.0) -> str:
        match name:
            case "identity":
                return z
            case "leaky_relu":
                return self.apply("LeakyRelu", z, alpha=slope)
            case "silu":
                return self.apply("Mul", z, self.apply("Sigmoid", z))
            case "gelu":  # in the order that runtimes recognise and fuse
                # ONNX Runtime has no float64 Erf.
                narrow = self.cast(self.apply("Div", z, self.number(2**0.5)), self.real, np.float32)
                erf = self.cast(self.apply("Erf", narrow), np.float32, self.real)
                doubled = self.apply("Mul", z, self.apply("Add", erf, self.number(1)))
                return self.apply("Mul", doubled, self.number(0.5))
        return self.apply(_OPERATORS[name], z)


def _compute(graph: _Graph, model: Model, given: np.dtype[Any]) -> list[Any]:
    """Add the nodes from "X" on, and return the shape of the last one's result."""
    shape, schema, x = model.architecture, model.schema, "X"
    if scaling := schema.input_scaling:
        x, given = graph.cast(x, given, np.float64), np.dtype(np.float64)
        x = graph.apply("Sub", x, graph.constant("input_scaling.offset", scaling.offset, np.float64))
        x = graph.apply("Mul", x, graph.constant("input_scaling.scale", scaling.scale, np.float64))
    x = graph.cast(x, given, shape.dtype)
    for layer, op in enumerate(shape.ops):
        activation, slope = op.activation, (*op.numbers, 0)[0]
        weights = graph.constant(f"layers.{layer}.weight", model.weights[layer])
        biases = graph.constant(f"layers.{layer}.bias", model.biases[layer])
        x = graph.activate(graph.apply("Gemm", x, weights, biases, transB=1), activation, slope)
    x = graph.activate(x, shape.output)
    if scaling := schema.target_scaling:
        x = graph.cast(x, shape.dtype, np.float64)
        x = graph.apply("Div", x, graph.constant("target_scaling.scale", scaling.scale, np.float64))
        x = graph.apply("Add", x, graph.constant("target_scaling.offset", scaling.offset, np.float64))
    if shape.sizes[-1] > 1:
        return ["batch", shape.sizes[-1]]
    if shape.output == "sigmoid":
        graph.apply("Concat", graph.apply("Sub", graph.number(1), x), x, axis=1)
        return ["batch", 2]
    graph.apply("Squeeze", x, graph.constant("last_axis", [1], np.int64))
    return ["batch"]


def _port(name: str, dtype: np.dtype[Any], shape: list[Any]) -> Any:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def write(model: Model, path: FilePath, input_dtype: Any) -> None:
    shape = model.architecture
    if (size := count_parameters(shape.sizes) * shape.dtype.itemsize) > checker.MAXIMUM_PROTOBUF:
        raise ValueError(f"the parameters take {size:,} bytes, and an ONNX file holds at most 2 GB")
    graph = _Graph(shape.dtype)
    with model.reading():
        model.require_finite_parameters()
        given = input_type(model, input_dtype)
        result = _port("output", output_type(model), _compute(graph, model, given))
        names = {"mlpfast.classes": plain_classes(model), "mlpfast.columns": model.schema.columns}
    graph.nodes[-1].output[0] = "output"
    source = _port("X", given, ["batch", shape.sizes[0]])
    exported = helper.make_model(
        helper.make_graph(graph.nodes, "mlp", [source], [result], graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="mlpfast",
        producer_version=__version__,
    )
    helper.set_model_props(exported, {key: json.dumps(value) for key, value in names.items() if value})
    write_atomically(path, exported.SerializeToString())
