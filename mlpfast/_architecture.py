"""What a network is, apart from its numbers: its layers, and the engine's op list for them."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from . import _engine
from ._checks import choice, fraction, mismatch, whole
from ._settings import ELU, Activation, Clip, LeakyReLU
from .layers import MOST_UNITS, Concat, Dense, Dropout, Layer, LayerNorm, Residual, Scale

MOST_LAYERS, MOST_OPS, MOST_NESTING = 1000, 5000, 100  # the first counts dense ones
MOST_PARAMETERS = 2**31
ACTIVATION_CLASSES: dict[str, type[LeakyReLU | ELU | Clip]] = {
    "leaky_relu": LeakyReLU,
    "elu": ELU,
    "clip": Clip,
}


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


def _activation(value: object) -> Activation:
    if isinstance(value, LeakyReLU | ELU | Clip):
        return value
    name = choice("activation", value, _engine.ACTIVATIONS)
    return ACTIVATION_CLASSES[name]() if name in ACTIVATION_CLASSES else name


def describe_activation(activation: Activation) -> tuple[str, tuple[float, ...]]:
    """Its name and its numbers."""
    if isinstance(activation, str):
        return activation, ()
    name = next(name for name, kind in ACTIVATION_CLASSES.items() if isinstance(activation, kind))
    return name, tuple(vars(activation).values())


def check_dtype(value: Any) -> np.dtype[Any]:
    with contextlib.suppress(TypeError, ValueError, SyntaxError):
        if isinstance(value, str | type | np.dtype) and np.dtype(value) in (np.float32, np.float64):
            return np.dtype(np.dtype(value).name)
    raise ValueError(mismatch("dtype", '"float32" or "float64"', value))


class Op(NamedTuple):
    """An entry of the engine's op list: see `mlp_op` in csrc/mlp.h."""

    kind: str  # "dense", "norm", "elementwise" or "concat"
    source: int
    inputs: int
    outputs: int
    activation: str = "identity"
    numbers: tuple[float, ...] = ()  # the activation's
    dropout: float = 0.0
    skip: int = -1  # the tensor that is added to the result, or that a concat puts after it
    epsilon: float = 0.0
    scale: Scale | None = None

    @property
    def is_linear(self) -> bool:
        return self.activation == "identity" and not self.dropout

    @property
    def n_parameters(self) -> int:
        return {"dense": self.inputs + 1, "norm": 2}.get(self.kind, 0) * self.outputs


class _Compiler:
    """From layers to ops. Activations, dropout and residual sums join the op before them where they can."""

    def __init__(self, inputs: int) -> None:
        self.ops: list[Op] = []
        self.width, self._kept = inputs, 0  # a skip needs tensor `_kept` as it is

    def _emit(self, kind: str, outputs: int | None = None, **fields: Any) -> None:
        if len(self.ops) == MOST_OPS:
            raise ValueError(f"a network has at most {MOST_OPS:,} layers in all")
        self.ops.append(Op(kind, len(self.ops), self.width, outputs or self.width, **fields))
        self.width = whole("a layer's width", self.ops[-1].outputs, 1, MOST_UNITS)

    def _join(self, **fields: Any) -> None:
        last = self.ops[-1] if len(self.ops) > self._kept else None
        if last and last.skip < 0 and (last.is_linear or ("dropout" in fields and not last.dropout)):
            self.ops[-1] = last._replace(**fields)
        else:
            self._emit("elementwise", **fields)

    def keep(self) -> int:
        """The present tensor, behind no activation, since the engine adds gradients up only in such a one."""
        if self.ops and not self.ops[-1].is_linear:
            self._emit("elementwise")
        self._kept = len(self.ops)
        return self._kept

    def add(self, layers: object, depth: int = 0) -> tuple[Layer, ...]:
        """Returns the layers checked, and without any values that they hold."""
        if not isinstance(layers, list | tuple):
            raise TypeError(mismatch("layers", 'a list such as [Dense(64), "relu", Dense(1)]', layers))
        if depth > MOST_NESTING:
            raise ValueError(f"branches nest at most {MOST_NESTING} deep")
        return tuple(self._add(layer, depth) for layer in layers)

    def _add(self, layer: object, depth: int) -> Layer:
        match layer:
            case Dense(units):
                self._emit("dense", units)
                return Dense(units)
            case LayerNorm(eps):
                self._emit("norm", epsilon=eps)
                return LayerNorm(eps)
            case Scale(factor, offset):
                if {np.size(factor), np.size(offset)} - {1, self.width}:
                    raise ValueError(f"a Scale of {self.width} values needs one number or {self.width}")
                self._emit("elementwise", scale=layer)
                return layer
            case Dropout(rate):
                if rate:
                    self._join(dropout=rate)
                return layer
            case Residual() | Concat():
                return self._add_branch(layer, depth)
            case str() | LeakyReLU() | ELU() | Clip():
                name, numbers = describe_activation(activation := _activation(layer))
                if name != "identity":
                    self._join(activation=name, numbers=numbers)
                return activation
        raise TypeError(mismatch("each layer", "one from mlpfast.layers, or an activation's name", layer))

    def _add_branch(self, branch: Residual | Concat, depth: int) -> Layer:
        skip, width = self.keep(), self.width
        layers = self.add(branch.layers, depth + 1)
        if isinstance(branch, Concat):
            self._emit("concat", self.width + width, skip=skip)
        elif self.width != width:
            raise ValueError(f"a Residual must keep its width, but its layers turn {width} into {self.width}")
        else:
            self._join(skip=skip)
        return type(branch)(*layers)


@dataclass(frozen=True)
class Architecture:
    layers: tuple[Layer, ...]
    ops: tuple[Op, ...]
    output: str
    dtype: np.dtype[Any]
    inputs: int
    outputs: int

    @classmethod
    def of_layers(cls, inputs: object, layers: object, output: object, dtype: object) -> "Architecture":
        compiler = _Compiler(width := whole("inputs", inputs, 1, MOST_UNITS))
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
    ) -> "Architecture":
        """A chain of dense layers."""
        inputs, *hidden, outputs = check_sizes(sizes)
        activations = list(map(_activation, _each_hidden("activation", activation, len(hidden))))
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
        compiler = _Compiler(self.inputs)
        compiler.add(self.layers[:layer])
        return compiler.width


def with_values(layers: Iterable[Layer], dense: Any, norms: Any) -> tuple[Layer, ...]:
    """The layers holding the pairs of arrays that the iterators `dense` and `norms` give in turn."""

    def filled(layer: Layer) -> Layer:
        if isinstance(layer, Dense):
            return replace(layer, **dict(zip(("weight", "bias"), next(dense), strict=True)))
        if isinstance(layer, LayerNorm):
            return replace(layer, **dict(zip(("gain", "bias"), next(norms), strict=True)))
        return type(layer)(*map(filled, layer.layers)) if isinstance(layer, Residual | Concat) else layer

    return tuple(map(filled, layers))
