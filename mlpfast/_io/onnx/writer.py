"""A network as a graph of standard ONNX operators with a dynamic batch."""

import json
from typing import Any

import numpy as np

from ..._checks import Array
from ..._extras import needs_extra
from ..._model import Model
from ..._ops import Op
from ..._version import __version__
from ..exports import activation_numbers, input_type, ops_with_arrays, output_type, plain_classes
from ..model_file import FilePath, write_atomically

with needs_extra("onnx"):
    from onnx import TensorProto, checker, helper, numpy_helper

OPSET, IR_VERSION = 17, 8
_OPERATORS = {
    "relu": "Relu",
    "tanh": "Tanh",
    "sigmoid": "Sigmoid",
    "sine": "Sin",
    "clip": "Clip",
    "softmax": "Softmax",
    "exp": "Exp",
}


class _Graph:
    def __init__(self, real: np.dtype[Any]) -> None:
        self.real = real
        # Attributes are float32, and ONNX Runtime has no float64 Elu or Softplus, so float64 spells some out.
        self.is_float32 = real == np.float32
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, name: str, values: Any, dtype: Any = None) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype or self.real), name))
        return name

    def parameters(self, arrays: dict[str, Array]) -> list[str]:
        """A runtime widens narrow weights once, as it loads them."""
        (name, weight), *rest = arrays.items()
        if weight.dtype.kind == "f":
            return [self.constant(*named) for named in arrays.items()]
        kind = TensorProto.INT8 if weight.dtype == np.int8 else TensorProto.BFLOAT16
        stored = weight.astype(weight.dtype.newbyteorder("<")).tobytes()
        self.constants.append(helper.make_tensor(name, kind, weight.shape, stored, raw=True))
        wide = self.cast(name, None, np.float32)
        for (scale_name, scales), shape in zip(rest[-2::-1], [(-1, 1), (-1,)], strict=False):
            wide = self.apply("Mul", wide, self.constant(scale_name, scales.reshape(shape)))
        return [wide, self.constant(*rest[-1])]

    def number(self, value: float) -> str:
        return self.constant(f"number_{len(self.constants)}", value)

    def apply(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def cast(self, x: str, old: Any, new: Any) -> str:
        return x if old == new else self.apply("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(new)))

    def activate(self, z: str, name: str, *numbers: float) -> str:
        match name:
            case "identity":
                return z
            case "leaky_relu" if self.is_float32:
                return self.apply("LeakyRelu", z, alpha=numbers[0])
            case "leaky_relu":
                return self.apply("PRelu", z, self.number(numbers[0]))
            case "elu" if self.is_float32:
                return self.apply("Elu", z, alpha=numbers[0])
            case "elu":
                grown = self.apply("Exp", self.apply("Min", z, self.number(0)))
                below = self.apply("Mul", self.apply("Sub", grown, self.number(1)), self.number(numbers[0]))
                return self.apply("Add", self.apply("Relu", z), below)
            case "softplus" if self.is_float32:
                return self.apply("Softplus", z)
            case "softplus":  # max(z, 0) + log(1 + exp(-|z|)), which cannot overflow
                small = self.apply("Exp", self.apply("Neg", self.apply("Abs", z)))
                rest = self.apply("Log", self.apply("Add", small, self.number(1)))
                return self.apply("Add", self.apply("Relu", z), rest)
            case "clip" if (
                not self.is_float32
            ):  # ONNX Runtime fails to fuse a float64 Clip with a Relu before it
                return self.apply(
                    "Min", self.apply("Max", z, self.number(numbers[0])), self.number(numbers[1])
                )
            case "mish":
                return self.apply("Mul", z, self.apply("Tanh", self.activate(z, "softplus")))
            case "silu":
                return self.apply("Mul", z, self.apply("Sigmoid", z))
            case "gelu":
                # ONNX Runtime has no float64 Erf.
                narrow = self.cast(self.apply("Div", z, self.number(2**0.5)), self.real, np.float32)
                return self._gate(z, self.cast(self.apply("Erf", narrow), np.float32, self.real))
            case "gelu_tanh":
                cubic = self.apply("Mul", self.apply("Pow", z, self.number(3)), self.number(0.044715))
                inner = self.apply("Mul", self.apply("Add", z, cubic), self.number((2 / np.pi) ** 0.5))
                return self._gate(z, self.apply("Tanh", inner))
        return self.apply(_OPERATORS[name], z, *map(self.number, numbers))

    def _gate(self, z: str, sign: str) -> str:
        """`z * (sign + 1) / 2`, in the order that runtimes recognise and fuse."""
        doubled = self.apply("Mul", z, self.apply("Add", sign, self.number(1)))
        return self.apply("Mul", doubled, self.number(0.5))

    def _rescale(self, x: str, factor: str, offset: str) -> str:
        return self.apply("Add", self.apply("Mul", x, factor), offset)

    def _normalize(self, x: str, arrays: list[str], epsilon: float) -> str:
        if self.is_float32:
            return self.apply("LayerNormalization", x, *arrays, epsilon=epsilon)
        centred = self.apply("Sub", x, self.apply("ReduceMean", x, axes=[1]))
        # With Pow, a runtime would fuse this into the operator above, and round epsilon.
        variance = self.apply("ReduceMean", self.apply("Mul", centred, centred), axes=[1])
        deviation = self.apply("Sqrt", self.apply("Add", variance, self.number(epsilon)))
        return self._rescale(self.apply("Div", centred, deviation), *arrays)

    def run(self, op: Op, arrays: list[str], tensors: list[str]) -> str:
        x = tensors[op.source]
        if op.kind == "concat":
            return self.apply("Concat", x, tensors[op.skip], axis=1)
        if op.kind == "dense":
            x = self.apply("Gemm", x, *arrays, transB=1)
        elif op.kind == "norm":
            x = self._normalize(x, arrays, op.epsilon)
        elif op.scale:
            x = self._rescale(x, *arrays)
        x = self.activate(x, op.activation, *activation_numbers(op, self.real).tolist())
        return x if op.skip < 0 else self.apply("Add", x, tensors[op.skip])


def _compute(graph: _Graph, model: Model, given: np.dtype[Any]) -> list[Any]:
    """Add the nodes from "X" on, and return the shape of the last one's result."""
    shape, schema, x = model.architecture, model.schema, "X"
    if scaling := schema.input_scaling:
        x, given = graph.cast(x, given, np.float64), np.dtype(np.float64)
        x = graph.apply("Sub", x, graph.constant("input_scaling.offset", scaling.offset, np.float64))
        x = graph.apply("Mul", x, graph.constant("input_scaling.scale", scaling.scale, np.float64))
    tensors = [graph.cast(x, given, shape.dtype)]
    for op, arrays in ops_with_arrays(model):
        tensors.append(graph.run(op, graph.parameters(arrays) if arrays else [], tensors))
    x = graph.activate(tensors[-1], shape.output)
    if not graph.nodes:  # dropout alone computes nothing, but some node must write the output
        x = graph.apply("Identity", x)
    if scaling := schema.target_scaling:
        x = graph.cast(x, shape.dtype, np.float64)
        x = graph.apply("Div", x, graph.constant("target_scaling.scale", scaling.scale, np.float64))
        x = graph.apply("Add", x, graph.constant("target_scaling.offset", scaling.offset, np.float64))
    if shape.outputs > 1:
        return ["batch", shape.outputs]
    if shape.output == "sigmoid":
        graph.apply("Concat", graph.apply("Sub", graph.number(1), x), x, axis=1)
        return ["batch", 2]
    graph.apply("Squeeze", x, graph.constant("last_axis", [1], np.int64))
    return ["batch"]


def _port(name: str, dtype: np.dtype[Any], shape: list[Any]) -> Any:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def write(model: Model, path: FilePath, input_dtype: Any) -> None:
    shape = model.architecture
    if (size := shape.n_parameters * shape.dtype.itemsize) > checker.MAXIMUM_PROTOBUF:
        raise ValueError(f"the parameters take {size:,} bytes, and an ONNX file holds at most 2 GB")
    graph = _Graph(shape.dtype)
    with model.reading():
        model.require_finite_parameters()
        given = input_type(model, input_dtype)
        result = _port("output", output_type(model), _compute(graph, model, given))
        names = {"mlpfast.classes": plain_classes(model), "mlpfast.columns": model.schema.columns}
    graph.nodes[-1].output[0] = "output"
    source = _port("X", given, ["batch", shape.inputs])
    exported = helper.make_model(
        helper.make_graph(graph.nodes, "mlp", [source], [result], graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="mlpfast",
        producer_version=__version__,
    )
    helper.set_model_props(exported, {key: json.dumps(value) for key, value in names.items() if value})
    write_atomically(path, exported.SerializeToString())
