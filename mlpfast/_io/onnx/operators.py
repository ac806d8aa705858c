"""The meaning of each ONNX operator that an MLP is exported with.

Every function takes the node's attributes and then its inputs, with None for one that is left out.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from ..._architecture import MOST_UNITS
from ..._checks import Array, whole
from ..._settings import ELU, LeakyReLU
from ..graph import Flow, formulas

Attributes = dict[str, Any]
# Stands for a dynamic batch. It is a prime above any width, so no other size can be mistaken for it.
ANY_ROWS = 2**31 - 1
_MOST_JOINED = 1024  # constants are only joined to make shapes


def _constant(attributes: Attributes) -> Array:
    ((name, value),) = attributes.items()
    return np.asarray(value, np.float32 if name.startswith("value_float") else None)


def _arithmetic(function: np.ufunc) -> Callable[..., Array]:
    def fold(_: Attributes, first: Array, second: Array) -> Array:
        if math.prod(np.broadcast_shapes(first.shape, second.shape)) > max(first.size, second.size):
            raise ValueError("it spreads two constants over a larger one")
        return np.asarray(function(first, second)).astype(first.dtype)

    return fold


def _filled(attributes: Attributes, shape: Array) -> Array:
    """One row stands for a dynamic batch. PyTorch adds such zeros to broadcast a distribution's mean."""
    sizes = np.where(shape == ANY_ROWS, 1, shape).tolist()
    whole("its size", math.prod(sizes), 0, MOST_UNITS)
    return np.broadcast_to(attributes.get("value", np.float32(0)).reshape(()), sizes)


def _join_constants(attributes: Attributes, *parts: Array) -> Array:
    if sum(part.size for part in parts) > _MOST_JOINED:
        raise ValueError("it joins constants that are not shapes")
    return np.concatenate(parts, attributes["axis"])


def _pick_constants(attributes: Attributes, values: Array, indices: Array) -> Any:
    if values.ndim != 1:
        raise ValueError("it picks from a constant that is not a shape")
    return values[indices]


def _axes(attributes: Attributes, axes: Array | None) -> tuple[int, ...] | None:
    listed = attributes.get("axes") if axes is None else axes.tolist()
    return None if listed is None else tuple(listed)


def _new_shape(attributes: Attributes, old: tuple[int, ...], new: Array) -> list[int]:
    copies = not attributes.get("allowzero")
    return [old[axis] if size == 0 and copies else size for axis, size in enumerate(new.tolist())]


ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    "Constant": _constant,
    "ConstantOfShape": _filled,
    "Identity": lambda _, x: x,
    "Cast": lambda attributes, x: x.astype(helper.tensor_dtype_to_np_dtype(attributes["to"])),
    "Transpose": lambda attributes, x: x.transpose(attributes.get("perm")),
    "Reshape": lambda attributes, x, shape: x.reshape(_new_shape(attributes, x.shape, shape)),
    "Squeeze": lambda attributes, x, axes=None: x.squeeze(_axes(attributes, axes)),
    "Unsqueeze": lambda attributes, x, axes=None: np.expand_dims(x, _axes(attributes, axes) or ()),
    "Gather": _pick_constants,
    "Concat": _join_constants,
    "Sqrt": lambda _, x: np.sqrt(x),
    "Exp": lambda _, x: np.exp(x),
    "Neg": lambda _, x: -x,
    "Add": _arithmetic(np.add),
    "Sub": _arithmetic(np.subtract),
    "Mul": _arithmetic(np.multiply),
    "Div": _arithmetic(np.divide),
}


def _operands(x: Any, *constants: Any) -> None:
    if not isinstance(x, Flow) or any(isinstance(value, Flow) for value in constants):
        raise ValueError("only its first input may depend on the network's input")


def _matmul(_: Attributes, x: Flow, weights: Array) -> Flow:
    _operands(x, weights)
    return x.linear(weights.T)


def _gemm(attributes: Attributes, x: Flow, weights: Array, biases: Array | None = None) -> Flow:
    _operands(x, weights, biases)
    if attributes.get("transA"):
        raise ValueError("it transposes the batch")
    z = x.linear(weights if attributes.get("transB") else weights.T)
    shift = 0.0 if biases is None else attributes.get("beta", 1.0) * z.by_column(biases)
    return z.affine(scale=attributes.get("alpha", 1.0), shift=shift)


def _batch_norm(attributes: Attributes, x: Flow, *constants: Array) -> Flow:
    _operands(x, *constants)
    if attributes.get("training_mode"):
        raise ValueError("it uses each batch's own statistics; export the model in eval() mode")
    gain, bias, mean, variance = constants
    return x.batch_norm(gain, bias, mean, variance, attributes.get("epsilon", 1e-5))


def _layer_norm(attributes: Attributes, x: Flow, gain: Array, bias: Array | None = None) -> Flow:
    _operands(x, gain, bias)
    epsilon = attributes.get("epsilon", 1e-5)
    return x.layer_norm(attributes.get("axis", -1), gain, 0.0 if bias is None else bias, epsilon)


def _scaler(attributes: Attributes, x: Flow) -> Flow:
    return x.affine(attributes.get("offset", 0.0), attributes.get("scale", 1.0))


def _cast_label(attributes: Attributes, x: Flow) -> Flow:
    labels = np.arange(2 if x.step.applies("sigmoid") else x.width) if x.classes is None else x.classes
    cast = ON_CONSTANTS["Cast"](attributes, labels)
    # NumPy's cast to ONNX's strings leaves numbers as they are.
    if (cast.dtype == object) != (labels.dtype == object) or not np.array_equal(cast, labels):
        raise ValueError(
            f"it changes the labels, by making them {TensorProto.DataType.Name(attributes['to'])}"
        )
    return x if x.classes is None else replace(x, classes=cast)


def _cast(attributes: Attributes, x: Flow) -> Flow:
    to = attributes["to"]
    if to not in (TensorProto.FLOAT, TensorProto.DOUBLE):
        raise ValueError(f"it rounds to {TensorProto.DataType.Name(to)}")
    return x.then("widen") if to == TensorProto.DOUBLE else x


def _dropout(_: Attributes, x: Flow, ratio: Array | None = None, training: Array | None = None) -> Flow:
    _operands(x, ratio, training)
    if training is not None and training.any():
        raise ValueError("it drops units at random; export the model in eval() mode")
    return x


def _flatten(attributes: Attributes, x: Flow) -> Flow:
    return x.reshaped([math.prod(x.shape[: attributes.get("axis", 1)]), -1])


def _reshape(attributes: Attributes, x: Flow, shape: Array) -> Flow:
    _operands(x, shape)
    return x.reshaped(_new_shape(attributes, x.shape, shape))


def _changing_axes(operator: str) -> Callable[..., Flow]:
    def change(attributes: Attributes, x: Flow, axes: Array | None = None) -> Flow:
        _operands(x, axes)
        return x.reshaped(
            list(ON_CONSTANTS[operator](attributes, np.broadcast_to(False, x.shape), axes).shape)
        )

    return change


def _activation(name: str) -> Callable[..., Flow]:
    return lambda _, x: Flow.activate(x, name)


def _plain(function: Callable[..., Flow]) -> Callable[..., Flow]:
    """For an operator without attributes."""
    return lambda _, *inputs: function(*inputs)


def _gelu(attributes: Attributes, x: Flow) -> Flow:
    return x.activate({b"none": "gelu", b"tanh": "gelu_tanh"}[attributes.get("approximate", b"none")])


def _clip(attributes: Attributes, x: Flow, low: Array | None = None, high: Array | None = None) -> Flow:
    return formulas.clip(x, attributes.get("min", low), attributes.get("max", high))


def _bound(side: str) -> Callable[..., Flow]:
    def bound(_: Attributes, first: Any, second: Any) -> Flow:
        x, limit = (first, second) if isinstance(first, Flow) else (second, first)
        return formulas.clip(x, **{side: limit})

    return bound


def _slice(attributes: Attributes, x: Flow, *inputs: Array | None) -> Flow:
    _operands(x, *inputs)
    names = ("starts", "ends", "axes", "steps")  # attributes before opset 10
    given = attributes | {name: v.tolist() for name, v in zip(names, inputs, strict=False) if v is not None}
    count = len(given["starts"])
    given = {"axes": range(count), "steps": [1] * count} | given
    for start, end, axis, step in zip(*map(given.__getitem__, names), strict=True):
        x = x.pick(axis, slice(start, end, step))
    return x


def _split(attributes: Attributes, x: Flow, sizes: Array | None = None) -> list[Flow]:
    _operands(x, sizes)
    axis, count = attributes.get("axis", 0), attributes["num_outputs"]
    equal = [-(-x.shape[axis] // count)] * count
    return x.split(axis, attributes.get("split", equal) if sizes is None else sizes.tolist())


def _expand(_: Attributes, x: Flow, shape: Array) -> Flow:
    _operands(x, shape)
    if np.broadcast_shapes(x.shape, tuple(shape)) != x.shape:
        raise ValueError("it repeats values")
    return x


def _gather(attributes: Attributes, x: Flow, indices: Array) -> Flow:
    _operands(x, indices)
    return x.pick(attributes.get("axis", 0), indices)


def _mean(attributes: Attributes, x: Flow, axes: Array | None = None) -> Flow:
    _operands(x, axes)
    return x.mean(_axes(attributes, axes), attributes.get("keepdims", 1))


def _softmax(attributes: Attributes, x: Flow) -> Flow:
    # The default axis is 1 before opset 13 and the last from then on. They agree on a matrix.
    for axis in [attributes["axis"]] if "axis" in attributes else [min(1, len(x.shape) - 1), -1]:
        x.require_examples_along(axis)
    return x.activate("softmax")


def _argmax(attributes: Attributes, x: Flow) -> Flow:
    x.require_examples_along(attributes.get("axis", 0))
    last = x.step.narrow
    if attributes.get("select_last_index") or last.applies("sigmoid") or last.applies("exp"):
        raise ValueError("mlpfast picks the first largest of a softmax or of logits, and nothing else")
    return replace(x, is_label=True)


def _binarizer(attributes: Attributes, x: Flow) -> Flow:
    if attributes.get("threshold") != 0.5 or not x.step.applies("sigmoid"):
        raise ValueError("mlpfast only cuts a sigmoid at 0.5")
    return replace(x, is_label=True)


def _look_up(_: Attributes, classes: Any, x: Flow) -> Flow:
    if isinstance(classes, Flow) or not x.is_label or x.classes is not None:
        raise ValueError("it picks columns, where a network only looks up its label")
    if x.step.applies("sigmoid") and x.width > 1:
        raise ValueError("it renames the zeros and ones of several labels, which mlpfast leaves as they are")
    return replace(x, classes=classes)


def _zipmap(attributes: Attributes, x: Flow) -> Flow:
    texts = [label.decode() for label in attributes.get("classlabels_strings", ())]
    return replace(x, classes=np.array(texts or attributes["classlabels_int64s"]))


ON_LABELS: dict[str, Callable[..., Flow]] = {
    "Identity": lambda _, x: x,
    "Cast": _cast_label,
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), lambda _, x, *__: x),
    "Gather": _look_up,
    "ai.onnx.ml.ArrayFeatureExtractor": _look_up,
}

ON_FLOWS: dict[str, Callable[..., Flow | list[Flow]]] = {
    "MatMul": _matmul,
    "Gemm": _gemm,
    "Add": _plain(formulas.add),
    "Sub": _plain(Flow.subtract),
    "Mul": _plain(formulas.multiply),
    "Div": _plain(formulas.divide),
    "Pow": _plain(formulas.power),
    "Sqrt": lambda _, x: formulas.power(x, 0.5),
    "Reciprocal": lambda _, x: formulas.power(x, -1),
    "ReduceMean": _mean,
    "LayerNormalization": _layer_norm,
    "Neg": lambda _, x: x.affine(scale=-1.0),
    "BatchNormalization": _batch_norm,
    "ai.onnx.ml.Scaler": _scaler,
    "Identity": lambda _, x: x,
    "Cast": _cast,
    "Dropout": _dropout,
    "Flatten": _flatten,
    "Reshape": _reshape,
    "Expand": _expand,
    "Squeeze": _changing_axes("Squeeze"),
    "Unsqueeze": _changing_axes("Unsqueeze"),
    "Relu": _activation("relu"),
    "LeakyRelu": lambda attributes, x: x.activate(LeakyReLU(attributes.get("alpha", 0.01))),
    "PRelu": _plain(formulas.prelu),
    "Elu": lambda attributes, x: x.activate(ELU(attributes.get("alpha", 1.0))),
    "Celu": lambda attributes, x: formulas.celu(x, attributes.get("alpha", 1.0)),
    "Selu": lambda attributes, x: formulas.selu(x, **attributes),
    "Softplus": _activation("softplus"),
    "Greater": lambda _, x, threshold: x.then("above", x.by_column(threshold)),
    "Where": _plain(formulas.where),
    "Mish": _activation("mish"),
    "Sin": _activation("sine"),
    "Clip": _clip,
    "Max": _bound("low"),
    "Min": _bound("high"),
    "Tanh": _activation("tanh"),
    "Sigmoid": _activation("sigmoid"),
    "Gelu": _gelu,
    "Erf": lambda _, x: x.then("erf"),
    "Abs": lambda _, x: x.then("abs"),
    "Log": lambda _, x: x.then("log"),
    "Exp": _activation("exp"),
    "Softmax": _softmax,
    "LogSoftmax": _softmax,
    "Concat": lambda attributes, *parts: Flow.join(parts, attributes["axis"]),
    "Slice": _slice,
    "Split": _split,
    "Gather": _gather,
    "ArgMax": _argmax,
    "ai.onnx.ml.Binarizer": _binarizer,
    "ai.onnx.ml.ZipMap": _zipmap,
}
