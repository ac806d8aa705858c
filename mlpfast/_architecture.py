"""What a network is, apart from its numbers: its layers, and the engine's op list for them."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from . import _engine
from ._checks import choice, fraction, mismatch, whole
from ._ops import Compiler, Op, check_activation
from .layers import MOST_UNITS, Dense, Dropout, Layer, Scale

MOST_LAYERS = 1000  # dense ones
MOST_PARAMETERS = 2**31


def count_parameters(sizes: Iterable[int]) -> int:
    return sum(inputs * outputs + outputs for inputs, outputs in pairwise(sizes))


def count_classes(output: str, outputs: int) -> int:
    """How many labels a row chooses from; 0 for regression and multilabel networks."""
    return outputs if output == "softmax" else 2 * (output == "sigmoid" and outputs == 1)


def check_sizes(sizes: object) -> tuple[int, ...]:
    expected = f"a list of 2 to {MOST_LAYERS + 1:,} layer sizes, inputs first, such as [784, 128, 10]"
    if not isinstance(sizes, list | tuple | range | np.ndarray) or getattr(sizes, "ndim", 1) != 1:
        raise TypeError(mismatch("sizes", expected, sizes))
    if not 2 <= len(sizes) <= MOST_LAYERS + 1:
        raise ValueError(mismatch("sizes", expected, sizes))
    if any(isinstance(size, Dense) for size in sizes):
        raise TypeError("sizes must be numbers; for a list of layers, call MLP.from_layers(inputs, layers)")
    checked = tuple(whole(f"sizes[{i}]", size, 1, MOST_UNITS) for i, size in enumerate(sizes))
    if (count := count_parameters(checked)) > MOST_PARAMETERS:
        raise ValueError(f"sizes make {count:,} parameters; the limit is {MOST_PARAMETERS:,}")
    return checked


def _each_hidden(name: str, value: object, count: int) -> list[object]:
    """At least one value, so that a bad one is refused even with no hidden layer."""
    if not isinstance(value, list | tuple):
        return [value] * max(count, 1)
    if len(value) != count:
        raise ValueError(
            mismatch(name, f"one value, or a list with one for each of the {count} hidden layers", value)
        )
    return list(value)


def check_dtype(value: Any) -> np.dtype[Any]:
    with contextlib.suppress(TypeError, ValueError, SyntaxError):
        if isinstance(value, str | type | np.dtype) and np.dtype(value) in (np.float32, np.float64):
            return np.dtype(np.dtype(value).name)
    raise ValueError(mismatch("dtype", '"float32" or "float64"', value))


@dataclass(frozen=True)
class Architecture:
    layers: tuple[Layer, ...]
    ops: tuple[Op, ...]
    output: str
    dtype: np.dtype[Any]
    inputs: int
    outputs: int

    @classmethod
    def of_layers(cls, inputs: object, layers: object, output: object, dtype: object) -> Architecture:
        compiler = Compiler(width := whole("inputs", inputs, 1, MOST_UNITS))
        checked, real = compiler.add(layers), check_dtype(dtype)
        largest = float(np.finfo(real).max)
        if not checked:
            raise ValueError("a network needs at least one layer")
        if not compiler.keep():  # the logits are behind no activation either
            compiler.add([Scale(1)])
        for op in compiler.ops:
            if op.scale and max(np.abs(op.scale.factor).max(), np.abs(op.scale.offset).max()) > largest:
                raise ValueError(f"a Scale has a number that is too large for {real}")
        kind = choice("output", output, _engine.OUTPUT_FUNCTIONS)
        if kind == "softmax" and compiler.width == 1:
            raise ValueError(
                'a softmax over one output is always 1: pass output="identity" for regression or '
                'output="sigmoid" for two classes'
            )
        shape = cls(checked, tuple(compiler.ops), kind, real, width, compiler.width)
        whole("the number of dense layers", len(shape.dense_ops), 0, MOST_LAYERS)
        whole("the number of parameters", shape.n_parameters, 0, MOST_PARAMETERS)
        return shape

    @classmethod
    def checked(
        cls, sizes: object, activation: object, dropout: object, output: object, dtype: object
    ) -> Architecture:
        """A chain of dense layers."""
        inputs, *hidden, outputs = check_sizes(sizes)
        activations = list(map(check_activation, _each_hidden("activation", activation, len(hidden))))
        rates = [fraction("dropout", rate) for rate in _each_hidden("dropout", dropout, len(hidden))]
        layers: list[Layer] = []
        for units, function, rate in zip(hidden, activations, rates, strict=False):
            layers += [Dense(units), function, Dropout(rate)][: 3 if rate else 2]
        return cls.of_layers(inputs, [*layers, Dense(outputs)], output, dtype)

    @property
    def dense_ops(self) -> list[Op]:
        return [op for op in self.ops if op.kind == "dense"]

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.inputs, *(op.outputs for op in self.dense_ops)

    @property
    def n_parameters(self) -> int:
        return sum(op.n_parameters for op in self.ops)

    @property
    def n_classes(self) -> int:
        return count_classes(self.output, self.outputs)

    def is_scalable(self, side: int) -> bool:
        """Whether training may choose the units of the inputs (0) or outputs (-1); a clip fixes them."""
        op = self.ops[side]
        if side:
            return op.kind == "dense" and op.skip < 0
        return op.kind != "elementwise" or (op.activation == "identity" and not op.scale)

    @property
    def starts_dense(self) -> bool:
        """A dense layer reads the inputs, and nothing else does."""
        return self.ops[0].kind == "dense" and all(op.skip for op in self.ops)

    def width_before(self, layer: int) -> int:
        compiler = Compiler(self.inputs)
        compiler.add(self.layers[:layer])
        return compiler.width
