"""The layers that `MLP.from_layers` takes and `net.layers` lists. An activation is a name or an object."""

import reprlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ._checks import check_fields, finite_numbers, fraction, number, whole
from ._settings import ELU, Activation, Clip, LeakyReLU

__all__ = [
    "ELU",
    "Clip",
    "Concat",
    "Dense",
    "Dropout",
    "Layer",
    "LayerNorm",
    "LeakyReLU",
    "Residual",
    "Scale",
]

MOST_UNITS = 2**24


@dataclass(frozen=True)
class Dense:
    """`x @ weight.T + bias`, where `weight` has shape (units, inputs).

    In `net.layers` the arrays are live. Those that `from_layers` finds are copied into the new network.
    """

    units: int
    weight: Any = field(default=None, compare=False, repr=False, kw_only=True)
    bias: Any = field(default=None, compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        check_fields(self, units=lambda name, value: whole(name, value, 1, MOST_UNITS))


@dataclass(frozen=True)
class LayerNorm:
    """`(x - mean) / sqrt(variance + eps) * gain + bias`, over each row."""

    eps: float = 1e-5
    gain: Any = field(default=None, compare=False, repr=False, kw_only=True)
    bias: Any = field(default=None, compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        expected = "between 0 and 1 (the width needs no stating)"
        check_fields(self, eps=lambda name, value: number(name, value, expected, lambda eps: 0 < eps < 1))


@dataclass(frozen=True)
class Dropout:
    """In training, zeroes that share of the values and scales the rest up to match."""

    rate: float

    def __post_init__(self) -> None:
        check_fields(self, rate=fraction)


@dataclass(frozen=True)
class Scale:
    """`x * factor + offset`, which training leaves alone. Each is a number, or one for each column."""

    factor: Any
    offset: Any = 0.0

    def __post_init__(self) -> None:
        check_fields(self, factor=finite_numbers, offset=finite_numbers)

    def __repr__(self) -> str:
        return f"Scale({reprlib.repr(self.factor)}, {reprlib.repr(self.offset)})"


@dataclass(frozen=True, init=False, repr=False)
class _Branch:
    layers: tuple[Layer, ...]

    def __init__(self, *layers: Layer) -> None:
        object.__setattr__(self, "layers", layers)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.layers))})"


class Residual(_Branch):
    """`x + f(x)`, where `f` is the layers in order."""


class Concat(_Branch):
    """`[f(x), x]` side by side, where `f` is the layers in order."""


Layer = Dense | LayerNorm | Dropout | Scale | Residual | Concat | Activation


def flattened(layers: Iterable[Layer]) -> Iterator[Layer]:
    """Every layer in order, with those of a branch after the branch itself."""
    for layer in layers:
        yield layer
        if isinstance(layer, Residual | Concat):
            yield from flattened(layer.layers)
