"""Scalings and choices of columns go into a neighbouring matrix where they can, in float64."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ..._checks import Array
from ..._settings import ELU, Clip, LeakyReLU
from ...layers import Dense, Dropout, Layer, LayerNorm, Scale

MOST_MADE_WEIGHTS = 4096**2
ELEMENTWISE = (str, LeakyReLU, ELU, Clip, Dropout)


@dataclass(frozen=True, eq=False)
class Affine:
    """`(x - offset) * scale + shift`, column by column. A large offset stays apart, for precision."""

    offset: Array
    scale: Array
    shift: Array

    def of(self, columns: Array) -> Affine:
        return Affine(self.offset[columns], self.scale[columns], self.shift[columns])

    @property
    def intercept(self) -> Array:
        return np.asarray(self(0.0))

    def __call__(self, x: Array | float) -> Array:
        return np.asarray((x - self.offset) * self.scale + self.shift)

    def then(self, other: Affine) -> Affine:
        return Affine(self.offset, self.scale * other.scale, other(self.shift))


@dataclass(frozen=True, eq=False)
class Pick:
    """`x[columns]` of `width` values. With several rows of columns, the sum of such choices."""

    columns: Array
    width: int

    @property
    def is_permutation(self) -> bool:
        return np.array_equal(np.sort(self.columns), np.arange(self.width))

    def before(self, weights: Array) -> Array:
        """The matrix that does this and then multiplies by `weights`."""
        spread = np.zeros((len(weights), self.width))
        for columns in np.atleast_2d(self.columns):
            np.add.at(spread.T, columns, weights.T)
        return spread


type Part = Layer | Affine | Pick


def dense(weight: Array, bias: Array | None = None) -> Dense:
    return Dense(len(weight), weight=weight, bias=np.zeros(len(weight)) if bias is None else bias)


def _rewritten(first: Part, second: Part) -> list[Part] | None:
    """Two neighbours in a simpler form, or in an order that brings one of them nearer to a matrix."""
    match first, second:
        case Affine(), Affine():
            return [first.then(second)]
        case Dense(), Affine():
            return [dense(first.weight * second.scale[:, None], second(first.bias))]
        case LayerNorm(), Affine():
            return [replace(first, gain=first.gain * second.scale, bias=second(first.bias))]
        case Affine(), Dense():
            return [dense(second.weight * first.scale, second.bias + second.weight @ first.intercept)]
        case Pick(), Dense():
            return [dense(first.before(second.weight), second.bias)]
        case Pick(), Pick() if first.columns.ndim == 1:
            return [Pick(first.columns[second.columns], first.width)]
        case Dense(), Pick():
            rows = np.atleast_2d(second.columns)
            return [dense(first.weight[rows].sum(axis=0), first.bias[rows].sum(axis=0))]
        case Pick(), Affine() if first.is_permutation:
            return [second.of(np.argsort(first.columns)), first]
        case Pick(), LayerNorm() if first.is_permutation:
            back = np.argsort(first.columns)
            return [replace(second, gain=second.gain[back], bias=second.bias[back]), first]
        case Clip(), Clip() if (low := max(first.low, second.low)) < (high := min(first.high, second.high)):
            return [Clip(low, high)]
        case Affine() | Pick(), Dropout():  # which has no part in prediction
            return [second, first]
        case Pick(), _ if first.columns.ndim == 1 and isinstance(second, ELEMENTWISE):
            return [second, first]
    return None


def _push(parts: list[Part], part: Part) -> None:
    if isinstance(part, Pick) and part.columns.ndim == 1:
        if np.array_equal(part.columns, np.arange(part.width)):
            return
        # Columns that nothing reads need not be computed.
        start = len(parts)
        while start and isinstance(parts[start - 1], (*ELEMENTWISE, Affine)):
            start -= 1
        if 0 < start < len(parts) and isinstance(parts[start - 1], Dense):
            tail, parts[start:] = parts[start:], []
            for each in (part, *tail):
                _push(parts, each.of(part.columns) if isinstance(each, Affine) else each)
            return
    if parts and (simpler := _rewritten(parts[-1], part)):
        parts.pop()
        for each in simpler:
            _push(parts, each)
    else:
        parts.append(part)


def _pushed(parts: Iterable[Part]) -> list[Part]:
    result: list[Part] = []
    for part in parts:
        _push(result, part)
    return result


def _matrix(pick: Pick) -> Dense:
    if (units := pick.columns.shape[-1]) * max(units, pick.width) > MOST_MADE_WEIGHTS:
        raise ValueError(f"picking its columns would need a matrix of over {MOST_MADE_WEIGHTS:,} weights")
    return dense(pick.before(np.eye(units)))


def _one_or_each(values: Array) -> Array:
    return values if np.ptp(values) else np.asarray(values[0])


def folded(parts: Iterable[Part]) -> list[Layer]:
    """What finds no matrix to go into becomes a layer of its own."""
    layers: list[Layer] = []
    for part in _pushed(_matrix(part) if isinstance(part, Pick) else part for part in _pushed(parts)):
        if isinstance(part, Affine):
            if (part.scale != 1).any() or part.intercept.any():
                layers.append(Scale(_one_or_each(part.scale), _one_or_each(part.intercept)))
        elif not isinstance(part, Pick):
            layers.append(part)
    return layers
