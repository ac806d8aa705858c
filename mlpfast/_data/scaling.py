"""When and how inputs and regression targets are brought to order one. docs/training.md states the rule."""

import math
from dataclasses import dataclass

import numpy as np

from .. import _engine
from .._checks import Array
from .inputs import Inputs, dense_matrix

LARGE = 4.0
SMALL = 0.1
SAMPLE_VALUES, FEWEST_SAMPLE_ROWS, MOST_SAMPLE_ROWS = 2**19, 1024, 4096
ROUNDING = 1e-15
SPARSE_BLOCK_ENTRIES = 2**14


@dataclass(frozen=True, eq=False)
class Scaling:
    """`scaled = (raw - offset) * scale`, column by column, in float64."""

    offset: Array
    scale: Array

    def __post_init__(self) -> None:
        for field in ("offset", "scale"):
            values = np.array(getattr(self, field), np.float64)
            values.flags.writeable = False
            object.__setattr__(self, field, values)

    def __reduce__(self) -> tuple[object, ...]:
        return Scaling, (self.offset, self.scale)


class _Columns:
    """Statistics of each column over some rows."""

    def __init__(self, data: Inputs, isa: str, rows: Array | None) -> None:
        count = len(data) if rows is None else len(rows)
        statistics = _sparse_statistics(data, rows) if data.is_sparse else data.matrix.statistics(isa, rows)
        self.low, self.high, mean, variance, nonzeros = statistics
        if not np.isfinite(mean).all():
            data.require_finite()
        self.peak = np.maximum(-self.low, self.high)
        self.range = self.high - self.low
        self.filled = nonzeros / count
        # Squares overflow beyond 1e154 and vanish below 1e-154; the range then stands in.
        self.mean = np.where(np.isfinite(mean), mean, self.low / 2 + self.high / 2)
        self.deviation = np.where(
            (variance > 0) & (variance < np.inf), np.sqrt(abs(variance)), self.high / 4 - self.low / 4
        )
        # 0.1 + 0.2 beside 0.3 is a constant column, not one to magnify 1e16 times.
        self.deviation[self.range <= ROUNDING * self.peak] = 0
        self.size = np.hypot(self.mean, self.deviation) / np.sqrt(np.maximum(self.filled, 1 / count))

    def of_order_one(self) -> bool:
        # Columns that seldom change, like the corners of images, do not count as small.
        small = (self.range < SMALL) & (self.deviation > self.range / 30) & (self.filled > 0.5)
        return not ((self.size > LARGE).any() or small.any() or 0 < self.peak.max() < SMALL)


def _sparse_statistics(data: Inputs, rows: Array | None) -> Array:
    """Some rows at a time, so that the matrix is never copied whole."""
    matrix = data.values
    count, width = len(data) if rows is None else len(rows), matrix.shape[1]
    step = 1 + max(SPARSE_BLOCK_ENTRIES, width) * len(data) // max(matrix.nnz, 1)
    low, high, sums = np.full(width, np.inf), np.full(width, -np.inf), np.zeros((3, width))
    for first in range(0, count, step):
        block = matrix[first : first + step] if rows is None else matrix[rows[first : first + step]]
        values, columns = block.data.astype(np.float64), block.indices
        np.minimum.at(low, columns, values)
        np.maximum.at(high, columns, values)
        for total, terms in zip(sums, (values, values * values, values != 0), strict=True):
            total += np.bincount(columns, terms, width)
    mean, nonzeros = sums[0] / count, sums[2]
    np.minimum(low, 0, out=low, where=nonzeros < count)
    np.maximum(high, 0, out=high, where=nonzeros < count)
    return np.array([low, high, mean, sums[1] / count - mean * mean, nonzeros])


def column_extremes(data: Inputs, isa: str) -> tuple[Array, Array]:
    with np.errstate(all="ignore"):
        columns = _Columns(data, isa, None)
    return columns.low, columns.high


def _sample(data: Inputs, rows: Array | None) -> Array | None:
    """Some of the rows, one from a fixed but irregular place in each of as many stretches."""
    count = len(data) if rows is None else len(rows)
    size = min(max(SAMPLE_VALUES // math.prod(data.values.shape[1:]), FEWEST_SAMPLE_ROWS), MOST_SAMPLE_ROWS)
    if count <= size:
        return rows
    jitter = np.arange(size, dtype=np.int64)
    _engine.shuffle(jitter, 0, 0)
    picks = ((np.arange(size) + jitter / size) * (count / size)).astype(np.int64)
    return picks if rows is None else rows[picks]


def _refuse_markers(data: Inputs, columns: _Columns) -> None:
    """A value such as 3e38 marks a missing one; scaling by it would flatten the rest of its column."""
    for column in np.flatnonzero(columns.peak >= 1e30):
        values = data.column(int(column))
        sizes = abs(values)
        if np.quantile(sizes[sizes > 0], 0.25, method="lower") < sizes.max() * 1e-20:
            row = int(sizes.argmax())
            raise ValueError(
                f"{data.name} has {values[row]:.3g} at {data.place(row, int(column))}, over 1e20 times "
                "the usual size in that column, so it would overflow; fix or drop that row"
            )


def _scaling(offset: Array, spread: Array) -> Scaling:
    # A constant column becomes zero, and a later change in it stays of order one.
    return Scaling(offset, 1 / np.where(spread > 1e-300, spread, np.maximum(abs(offset), 1)))


def input_scaling(x: Inputs, rows: Array | None, isa: str, forced: bool) -> Scaling | None:
    with np.errstate(all="ignore"):
        sample = _sample(x, rows)
        columns = _Columns(x, isa, sample)
        if not forced and columns.of_order_one():
            return None
        if sample is not rows:
            columns = _Columns(x, isa, rows)
        _refuse_markers(x, columns)
        peak, zeros = columns.peak, np.zeros_like(columns.peak)
        has_zeros = x.values.dtype == np.uint8 or columns.filled.mean() <= 0.75
        if has_zeros and columns.low.min() >= 0 and np.median(peak) >= peak.max() / 2 and len(peak) >= 16:
            return _scaling(zeros, zeros + peak.max())
        if x.is_sparse:
            return _scaling(zeros, np.where(peak > 0, peak, peak.max()))
        mostly_zero = columns.filled <= 0.5
        return _scaling(
            np.where(mostly_zero, 0, columns.mean), np.where(mostly_zero, peak, columns.deviation)
        )


def target_scaling(values: Array, rows: Array | None, isa: str, forced: bool, robust: bool) -> Scaling | None:
    """`robust`: the loss ignores outliers, so the scaling must too."""
    y = Inputs("y", values, dense_matrix(values))
    with np.errstate(all="ignore"):
        sample = _sample(y, rows)
        columns = _Columns(y, isa, sample)
        centre, spread = columns.mean, columns.deviation
        if robust:
            values = (y.values if sample is None else y.values[sample]).astype(np.float64)
            low, centre, high = np.quantile(values, [0.25, 0.5, 0.75], axis=0)
            spread = np.where(high > low, (high - low) / 1.349, spread)
        extent = np.where(spread > 0, spread, abs(centre))
        if not (
            forced or (np.hypot(centre, spread) > LARGE).any() or ((extent > 0) & (extent < SMALL)).any()
        ):
            return None
        if not robust:
            columns = _Columns(y, isa, rows)
            centre, spread = columns.mean, columns.deviation
            _refuse_markers(y, columns)
        # A constant target may be the start of a stream that varies.
        return _scaling(centre, np.where(spread > 0, spread, abs(centre) / 10))


def far_log_means(counts: Array) -> Array | None:
    """Counts cannot be scaled, so where they are far from one the last biases start at their size."""
    means = counts.mean(axis=0, dtype=np.float64)
    means = np.where(means > 0, means, 1)
    return np.log(means) if ((means > LARGE) | (means < SMALL)).any() else None
