"""Where each column's values lie, measured so that a few wrong ones change nothing."""

import math
from dataclasses import dataclass

import numpy as np

from .. import _engine
from .._checks import Array
from .._engine import Network
from .inputs import Inputs

QUANTILE = 0.8
FEWEST_COMMON = 10  # values; fewer may be typos that fell into one chunk
TAIL_SPREADS, MARKER_SPREADS = 64.0, 4096.0
SAMPLE_VALUES, FEWEST_SAMPLE_ROWS, MOST_SAMPLE_ROWS = 2**19, 1024, 4096
BLOCK_VALUES = 2**15  # that are copied at once
RARE = 0.01  # of the rows; a sample says little about values that only these have
ROUNDING = 1e-15


@dataclass
class Summary:
    """Of each column, over all the rows."""

    low: Array
    high: Array
    mean: Array
    variance: Array
    filled: Array  # the share of rows that are not zero
    least: float  # of all the columns
    largest: float

    @classmethod
    def of(cls, x: Inputs, rows: Array | None, engine: Network) -> Summary:
        found = _sparse(x, rows) if x.is_sparse else engine.column_statistics(x.matrix, rows)
        low, high, mean, variance, nonzeros = found
        if not np.isfinite(mean).all():
            x.require_finite()
        filled = nonzeros / len(x if rows is None else rows)
        return cls(low, high, mean, variance, filled, float(low.min()), float(high.max()))


@np.errstate(all="ignore")
def _sparse(x: Inputs, rows: Array | None) -> Array:
    """Some rows at a time, so that the matrix is never copied whole."""
    matrix = x.values
    count, width = len(x if rows is None else rows), matrix.shape[1]
    step = 1 + max(BLOCK_VALUES, width) * len(x) // max(matrix.nnz, 1)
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


def _sample(x: Inputs, rows: Array | None) -> Array:
    """Some of the rows, one from a fixed but irregular place in each of as many stretches."""
    count = len(x if rows is None else rows)
    size = min(max(SAMPLE_VALUES // math.prod(x.values.shape[1:]), FEWEST_SAMPLE_ROWS), MOST_SAMPLE_ROWS)
    picks = np.arange(min(count, size), dtype=np.int64)
    if count > size:
        _engine.shuffle(picks, 0, 0)
        picks = ((np.arange(size) + picks / size) * (count / size)).astype(np.int64)
    return picks if rows is None else rows[picks]


def _rare_sizes(
    summary: Summary, columns: Array, centre: Array, peak: Array, share: Array, count: int
) -> Array:
    """Of values too rare for a sample: the largest, unless it dwarfs the others as a typo does."""
    shift, others = summary.mean[columns] - centre, np.maximum(share * count - 1, 1)
    squares = np.sqrt(np.maximum((summary.variance[columns] + shift**2) * count - peak**2, 0) / others)
    # Beside a large typo, rounding leaves less of the others' squares than of their sum.
    sums = abs(abs(shift) * count - peak) / others
    usual = np.maximum(np.where(squares > peak / 1024, squares, sums), peak * 1e-6)
    return np.where((others >= 4) & (peak > TAIL_SPREADS * usual), usual, peak)


@dataclass
class Spreads:
    """Of each column."""

    centre: Array
    spread: Array  # within it lie four in five values, and half of those that are not at the centre, or more
    peak: Array  # the farthest from it
    share: Array  # of the rows that are not at the centre

    @classmethod
    def of(cls, x: Inputs, rows: Array | None, summary: Summary, columns: Array, centre: Array) -> Spreads:
        """For some of the columns. A `centre` of NaN stands for the median."""
        low, high, share = summary.low[columns], summary.high[columns], summary.filled[columns]
        sample, (spread, reach), centre = _sample(x, rows), np.zeros((2, len(columns))), centre.copy()
        common = ((share > RARE) | (centre != 0)).nonzero()[0]
        tail = min(max(FEWEST_COMMON, int(RARE * len(sample))), len(sample))
        step, last = max(1, BLOCK_VALUES // len(sample)), len(sample) - 1
        for part in (common[first : first + step] for first in range(0, len(common), step)):
            values = x.block(sample, columns[part])
            if (unknown := np.isnan(centre[part])).any():
                centre[part[unknown]] = np.sort(values[unknown])[:, len(sample) // 2]
            if (centre[part] != 0).any():
                values = values - centre[part, None]
            distances = np.abs(values, out=values)
            distances.sort()
            # 0.1 + 0.2 beside 0.3 is a constant column, not one to magnify 1e16 times.
            counts = (distances > (ROUNDING * abs(centre[part, None])).astype(values.dtype)).sum(1, np.int16)
            places = last - np.minimum(math.ceil((1 - QUANTILE) * last), counts // 2)
            spread[part], share[part] = distances[np.arange(len(part)), places], counts / len(sample)
            reach[part] = distances[:, -tail]
        # Far values that are not rare are data, which the network can learn only if they are in reach.
        # Very far ones are markers or typos however common, and must not flatten the rest.
        spread = np.maximum(spread, np.where(reach <= MARKER_SPREADS * spread, reach / TAIL_SPREADS, 0))
        peak = np.maximum(centre - low, high - centre)
        peak[peak <= ROUNDING * abs(centre)] = 0
        if (is_rare := share <= RARE).any():
            count = len(x if rows is None else rows)
            spread = np.where(is_rare, _rare_sizes(summary, columns, centre, peak, share, count), spread)
        return cls(centre, spread, peak, share)
