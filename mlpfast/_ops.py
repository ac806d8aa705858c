"""From a list of layers to the engine's op list."""

from typing import Any, NamedTuple

import numpy as np

from . import _engine
from ._checks import choice, mismatch, whole
from ._settings import ELU, Activation, Clip, LeakyReLU
from .layers import MOST_UNITS, Concat, Dense, Dropout, Layer, LayerNorm, Residual, Scale

MOST_OPS, MOST_NESTING = 5000, 100
ACTIVATION_CLASSES: dict[str, type[LeakyReLU | ELU | Clip]] = {
    "leaky_relu": LeakyReLU,
    "elu": ELU,
    "clip": Clip,
}


def check_activation(value: object) -> Activation:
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


def magnifications(ops: tuple[Op, ...]) -> list[float]:
    """For each dense op after the first, the size of a `Scale` before its activation, as in a SIREN."""
    factors = {op.source: op.scale.factor for op in ops if op.scale and op.activation != "identity"}
    dense = [op for op in ops if op.kind == "dense"]
    return [
        max(1.0, float(np.abs(factors.get(op.source + 1, 1)).mean()))
        if op.is_linear and op is not dense[0]
        else 1.0
        for op in dense
    ]


class Compiler:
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
            case "softmax" | "exp":
                raise ValueError(f'"{layer}" is no layer: pass output="{layer}"')
            case str() | LeakyReLU() | ELU() | Clip():
                name, numbers = describe_activation(activation := check_activation(layer))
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
