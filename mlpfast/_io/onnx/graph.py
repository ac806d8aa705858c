"""Building and saving a graph of standard ONNX operators."""

import json
from typing import Any

import numpy as np

from ..._checks import Array
from ..._extras import needs_extra
from ..._ops import Op
from ..._version import __version__
from ..exports import activation_numbers
from ..model_file import FilePath, write_atomically

with needs_extra("onnx"):
    from onnx import TensorProto, checker, helper, numpy_helper

OPSETS, IR_VERSION = {"": 17, "ai.onnx.ml": 3}, 8
_OPERATORS = {
    "relu": "Relu",
    "tanh": "Tanh",
    "sigmoid": "Sigmoid",
    "sine": "Sin",
    "clip": "Clip",
    "softmax": "Softmax",
    "exp": "Exp",
}


type Port = tuple[str, Any, list[Any]]  # its name, type and shape


def require_room(size: int) -> None:
    if size > checker.MAXIMUM_PROTOBUF:
        raise ValueError(f"the parameters take {size:,} bytes, and an ONNX file holds at most 2 GB")


class Graph:
    def __init__(self, real: np.dtype[Any], prefix: str = "") -> None:
        self.real, self.prefix = real, prefix  # of every name that is not a port's
        # Attributes are float32, and ONNX Runtime has no float64 Elu or Softplus, so float64 spells some out.
        self.is_float32 = real == np.float32
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, name: str, values: Any, dtype: Any = None) -> str:
        self.constants.append(
            numpy_helper.from_array(np.asarray(values, dtype or self.real), self.prefix + name)
        )
        return self.prefix + name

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

    def number(self, value: Any, dtype: Any = None) -> str:
        return self.constant(f"number_{len(self.constants)}", value, dtype)

    def apply(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self.prefix}{operator}_{len(self.nodes)}"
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

    def save(self, path: FilePath, inputs: list[Port], output: Port, names: dict[str, Any]) -> None:
        """The last node writes the output. `names` are kept as JSON in the metadata."""
        self.nodes[-1].output[0] = output[0]
        *sources, result = (
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
            for name, dtype, shape in [*inputs, output]
        )
        domains = sorted({node.domain for node in self.nodes})
        exported = helper.make_model(
            helper.make_graph(self.nodes, "mlp", sources, [result], self.constants),
            opset_imports=[helper.make_opsetid(domain, OPSETS[domain]) for domain in domains],
            ir_version=IR_VERSION,
            producer_name="mlpfast",
            producer_version=__version__,
        )
        helper.set_model_props(exported, {key: json.dumps(value) for key, value in names.items() if value})
        write_atomically(path, exported.SerializeToString())
