"""What a network is, apart from its numbers."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from . import _engine
from ._checks import choice, fraction, mismatch, whole
from ._settings import Activation, LeakyReLU

MOST_LAYERS = 1000
MOST_UNITS = 2**24
MOST_PARAMETERS = 2**31


def count_parameters(sizes: Iterable[int]) -> int:
    return sum(inputs * outputs + outputs for inputs, outputs in pairwise(sizes))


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
    if isinstance(value, LeakyReLU):
        return value
    name = choice("activation", value, _engine.ACTIVATIONS)
    return LeakyReLU() if name == "leaky_relu" else name


def check_dtype(value: Any) -> np.dtype[Any]:
    with contextlib.suppress(TypeError, ValueError, SyntaxError):
        if isinstance(value, str | type | np.dtype) and np.dtype(value) in (np.float32, np.float64):
            return np.dtype(np.dtype(value).name)
    raise ValueError(mismatch("dtype", '"float32" or "float64"', value))


def count_classes(output: str, outputs: int) -> int:
    """How many labels a row chooses from; 0 for regression and multilabel networks."""
    return outputs if output == "softmax" else 2 * (output == "sigmoid" and outputs == 1)


class Op(NamedTuple):
    """An entry of the engine's op list: see `mlp_op` in csrc/mlp.h."""

    kind: str
    source: int
    inputs: int
    outputs: int
    activation: str
    leak: float
    dropout: float


@dataclass(frozen=True)
class Architecture:
    sizes: tuple[int, ...]
    activations: tuple[Activation, ...]
    dropouts: tuple[float, ...]
    output: str
    dtype: np.dtype[Any]

    @classmethod
    def checked(
        cls, sizes: object, activation: object, dropout: object, output: object, dtype: object
    ) -> "Architecture":
        widths = check_sizes(sizes)
        hidden = len(widths) - 2
        kind = choice("output", output, _engine.OUTPUT_FUNCTIONS)
        if kind == "softmax" and widths[-1] == 1:
            raise ValueError(
                'a softmax over one output is always 1: pass output="identity" for regression or '
                'output="sigmoid" for two classes'
            )
        activations = tuple(map(_activation, _each_hidden("activation", activation, hidden)))
        dropouts = tuple(fraction("dropout", rate) for rate in _each_hidden("dropout", dropout, hidden))
        return cls(widths, activations[:hidden], dropouts[:hidden], kind, check_dtype(dtype))

    @property
    def n_classes(self) -> int:
        return count_classes(self.output, self.sizes[-1])

    def ops(self) -> list[Op]:
        kinds = [("leaky_relu", f.slope) if isinstance(f, LeakyReLU) else (f, 0.0) for f in self.activations]
        rows = zip(pairwise(self.sizes), [*kinds, ("identity", 0.0)], [*self.dropouts, 0.0], strict=True)
        return [Op("dense", i, *shape, *kind, dropout) for i, (shape, kind, dropout) in enumerate(rows)]
