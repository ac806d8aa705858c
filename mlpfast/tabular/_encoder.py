"""From a table's columns to the networks' inputs.

The dense inputs are, in order: scaled features, flags for missing ones, indicators of levels and words, and
the coarse and fine bins of a piecewise-linear encoding. The sparse ones are the words and levels that have
embeddings, then pairs of levels. A network that wants less detail reads only the start of each.
"""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import combinations, pairwise
from typing import Any

import numpy as np
from scipy import sparse

from .._checks import Array
from .._engine import TableEncoding
from ._columns import Column, record_cells
from ._features import CONSTANT, ColumnEncoder, fit_column_encoder
from ._layout import layout

SAMPLE_ROWS = 100_000  # that the quantiles are taken from
COARSE_BINS = 16  # for each feature; a wide table gets fewer
MOST_COARSE_BINS = 1024  # in all
FINE_PER_COARSE = 3
FEATURE_SIZE = 0.6
BIN_HEIGHT = 0.5
CELLS_PER_BLOCK = 1 << 20
MOST_PAIRED_COLUMNS, MOST_PAIRS = 10, 1 << 18
# Saved models and `_engine/table_row.h` depend on these three.
LEVEL_BITS = 20
SOFT_LIMIT = 3.0
HARD_LIMIT = 1e9

type Rows = tuple[Array, Array | None]  # the values and the words, as `TableEncoding` takes them


def _soft_clip(z: Array) -> Array:
    return np.asarray(z / np.sqrt(1 + (z / SOFT_LIMIT) ** 2))


def _robust(features: Array, median: Array | float, spread: Array | float) -> Array:
    """In spreads from the median, which also stands in for what is missing."""
    with np.errstate(over="ignore"):
        z = np.clip((features - median) / spread, -HARD_LIMIT, HARD_LIMIT)
    z[np.isnan(z)] = 0
    return np.asarray(z)


def _rise(z: Array, low: Array | float, high: Array | float) -> Array:
    return np.asarray(np.clip((z - low) / (high - low), 0, 1))


def _pair_keys(pair: int, first: Array, second: Array) -> Array:
    return np.asarray((pair << 2 * LEVEL_BITS) + (first << LEVEL_BITS) + second)


@dataclass
class Inputs:
    dense: Array  # float32
    sparse: sparse.csr_array
    _joined: dict[tuple[int, int], Any] = field(default_factory=dict)

    def leading(self, n_dense: int, n_sparse: int) -> Any:
        """The first so many of each, side by side."""
        if not n_sparse:
            return self.dense[:, :n_dense]
        if (n_dense, n_sparse) not in self._joined:
            parts = [sparse.csr_array(self.dense[:, :n_dense]), self.sparse[:, :n_sparse]]
            self._joined[n_dense, n_sparse] = sparse.hstack(parts, "csr")
        return self._joined[n_dense, n_sparse]


@dataclass
class TableEncoder:
    columns: list[ColumnEncoder]
    scalings: Array  # (4, features): median, spread, then the offset and factor after the soft clip
    flagged: Array  # the features that had gaps in fit
    bin_features: Array
    bins: Array  # (4, bins): where each starts and ends, in spreads from the median; its offset and factor
    n_coarse: int
    paired_columns: Array  # (pairs, 2)
    pair_keys: Array  # sorted; one for each pair of levels that has an input
    input_means: Array = field(init=False)  # of the dense inputs: the row from which explanations start

    def __post_init__(self) -> None:
        self.input_means = np.zeros(self.widths[-1])

    @property
    def widths(self) -> tuple[int, int, int]:
        """How many dense inputs there are without bins, with the coarse ones, and with all."""
        indicators = sum(encoder.n_indicators for encoder in self.columns)
        plain = max(1, self.scalings.shape[1] + len(self.flagged) + indicators)
        return plain, plain + self.n_coarse, plain + len(self.bin_features)

    @property
    def sparse_widths(self) -> tuple[int, int, int]:
        """No sparse inputs, those of single columns, and the pairs too."""
        single = sum(encoder.n_embedded for encoder in self.columns)
        return 0, single, single + len(self.pair_keys)

    @functools.cached_property
    def run_starts(self) -> Array:
        """For each bin, the first of its run: one feature's coarse bins, or its fine ones."""
        places = np.arange(len(self.bin_features))
        is_first = (np.diff(self.bin_features, prepend=-1) != 0) | (places == self.n_coarse)
        return np.maximum.accumulate(places * is_first)

    def groups(self) -> Array:
        """For each dense input, a number that it shares with the others from the same feature or category."""
        n_features = self.scalings.shape[1]
        levels = np.repeat(np.arange(len(self.columns)), [encoder.n_indicators for encoder in self.columns])
        groups = np.concatenate([np.arange(n_features), self.flagged, n_features + levels, self.bin_features])
        return groups if len(groups) else np.zeros(1, np.int64)

    def input_columns(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """(dense inputs, columns) and (sparse inputs, columns): each column's share in each input."""
        places = np.arange(len(self.columns))

        def shares(owners: Array) -> sparse.csr_array:
            ones = np.ones(len(owners), np.float32)
            return sparse.csr_array((ones, (np.arange(len(owners)), owners)), (len(owners), len(places)))

        features = np.repeat(places, [encoder.n_features for encoder in self.columns])
        embedded = np.repeat(places, [encoder.n_embedded for encoder in self.columns])
        first, second = self.paired_columns[self.pair_keys >> 2 * LEVEL_BITS].T
        pairs = (shares(first) + shares(second)) / 2
        return shares(np.append(features, places)[self.groups()]), sparse.vstack(
            [shares(embedded), pairs], "csr"
        )

    @functools.cached_property
    def compiled(self) -> TableEncoding:
        return TableEncoding(**layout(self))

    @functools.cached_property
    def names(self) -> list[str | int]:
        return [encoder.name for encoder in self.columns]

    @functools.cached_property
    def _text_columns(self) -> list[tuple[int, int]]:
        """The place of each among the categories and among all columns."""
        places = [place for place, encoder in enumerate(self.columns) if not encoder.form]
        return [(category, place) for category, place in enumerate(places) if self.columns[place].words]

    def _words(self, rows: Iterable[Any]) -> Array | None:
        """Each row gives a cell for the place of a text column."""
        found = [
            (row, category, word)
            for row, cells in enumerate(rows)
            for category, place in self._text_columns
            for word in self.columns[place].word_places(cells[place])
        ]
        return np.array(found, np.int32) if found else None

    def read_record(self, record: Any) -> Rows:
        cells = record_cells(record, 0, self.names)
        values = list(map(ColumnEncoder.value, self.columns, cells, strict=True))
        return np.array([values], np.float64), self._words([cells])

    def blocks(self, columns: list[Column], most_rows: int = CELLS_PER_BLOCK) -> Iterator[tuple[slice, Rows]]:
        """As many rows at a time as make a few megabytes of inputs."""
        step = max(64, min(most_rows, CELLS_PER_BLOCK // max(self.widths[-1], len(columns))))
        places = [place for _, place in self._text_columns]
        for first in range(0, len(columns[0].cells), step):
            rows = slice(first, first + step)
            values = [encoder.values(c, rows) for encoder, c in zip(self.columns, columns, strict=True)]
            texts = zip(*(columns[place].cells[rows].tolist() for place in places), strict=True)
            words = self._words(dict(zip(places, cells, strict=True)) for cells in texts)
            yield rows, (np.stack(values, axis=1, dtype=np.float64), words)

    def inputs(self, rows: Rows) -> Inputs:
        dense, entries, starts = self.compiled.encode(*rows)
        parts = np.ones(starts[-1], np.float32), entries[: starts[-1]], starts
        return Inputs(dense, sparse.csr_array(parts, (len(dense), self.sparse_widths[-1])).sorted_indices())


def _raw_features(encoder: ColumnEncoder, column: Column, rows: Array) -> Array:
    """(rows, features) of one column, with NaN where missing."""
    none = np.zeros(0, np.int64)
    alone = TableEncoder(
        [encoder], np.ones((4, encoder.n_features)), none, none, np.zeros((4, 0)), 0, none.reshape(0, 2), none
    )
    return alone.compiled.features(encoder.values(column, rows).astype(np.float64)[:, None])


def _varied(encoder: ColumnEncoder, column: Column, sample: Array, rows: Array) -> Array:
    """The sample. If it misses a column's rare values, as a rare flag's, the two extreme rows join it."""
    if len(sample) == len(rows) or not encoder.form:
        return sample
    values = encoder.values(column, sample)
    if np.fmin.reduce(values) < np.fmax.reduce(values):
        return sample
    values = encoder.values(column, rows)
    return np.append(sample, rows[[np.nanargmin(values), np.nanargmax(values)]])


def _fit_scaling(feature: Array) -> tuple[float, float, float, float]:
    """A constant feature gets the factor 0, so that other values of it later change nothing."""
    finite = feature[np.isfinite(feature)]
    if len(finite) == 0 or finite.min() == finite.max():
        return 0, 1, 0, 0
    # Quartered, so that no difference overflows.
    least, lower, median, upper, most = np.quantile(finite / 4, [0, 0.25, 0.5, 0.75, 1]).tolist()
    spread = min(4 * (upper - lower) or 2 * (most - least) or 1, np.finfo(np.float64).max.item())
    clipped = _soft_clip(_robust(feature, 4 * median, spread))
    return 4 * median, spread, clipped.mean(), FEATURE_SIZE / (clipped.std() or np.inf)


def _fit_bins(z: Array, known: Array, count: int) -> tuple[list[Array], list[Array]]:
    """A piecewise-linear code: coarse bins between quantiles, and fine ones that subdivide them."""
    knots = np.quantile(z[known], np.linspace(0, 1, count * FINE_PER_COARSE + 1), method="inverted_cdf")
    coarse, fine = np.unique(knots[::FINE_PER_COARSE]), np.unique(knots)

    def describe(low: float, high: float) -> Array:
        return np.array([low, high, _rise(z, low, high).mean(), BIN_HEIGHT])

    # The last fine bin within a coarse one follows from the others.
    ends = set(coarse.tolist())
    return (
        [describe(low, high) for low, high in pairwise(coarse) if len(coarse) > 2],
        [describe(low, high) for low, high in pairwise(fine) if high not in ends],
    )


def _fit_pairs(encoders: list[ColumnEncoder], columns: list[Column], rows: Array) -> tuple[Array, Array]:
    """Where a category has many levels: the repeated pairs of levels among the largest categories."""
    sizes = {i: len(encoder.levels) for i, encoder in enumerate(encoders) if len(encoder.levels) > 1}
    largest = sorted(sizes, key=lambda i: -sizes[i])[:MOST_PAIRED_COLUMNS]
    codes = {i: encoders[i].values(columns[i], rows) for i in largest if encoders[largest[0]].embedded}
    pairs = np.array(list(combinations(codes, 2)), np.int64).reshape(-1, 2)
    found = [np.zeros((2, 0), np.int64)]
    for pair, (first, second) in enumerate(pairs.tolist()):
        found.append(np.array(np.unique(_pair_keys(pair, codes[first], codes[second]), return_counts=True)))
    keys, counts = np.hstack(found)
    kept = np.argsort(-counts, kind="stable")[: min(MOST_PAIRS, np.sum(counts > 1))]
    return pairs[: len(pairs) if len(kept) else 0], np.sort(keys[kept])


def fit_table_encoder(columns: list[Column], rows: Array, random: np.random.Generator) -> TableEncoder:
    encoders = [fit_column_encoder(column, rows) for column in columns]
    sample = np.sort(random.choice(rows, min(len(rows), SAMPLE_ROWS), replace=False))
    count = int(np.clip(MOST_COARSE_BINS // max(1, sum(r.n_features for r in encoders)), 1, COARSE_BINS))
    scalings: list[tuple[float, ...]] = []
    flagged = []
    coarse: list[tuple[int, Array]] = []
    fine: list[tuple[int, Array]] = []
    for encoder, column in zip(encoders, columns, strict=True):
        features = _raw_features(encoder, column, _varied(encoder, column, sample, rows))
        for index, feature in enumerate(features.T, len(scalings)):
            median, spread, _, factor = scaling = _fit_scaling(feature)
            scalings.append(scaling)
            known = ~np.isnan(feature)
            if known.any() and not known.all():
                flagged.append(index)
            elif not factor and encoder.n_features == 1 and encoder.form:
                encoder.remark = CONSTANT
            if factor and count > 1:
                found = _fit_bins(_robust(feature, median, spread), known, count)
                coarse += [(index, each) for each in found[0]]
                fine += [(index, each) for each in found[1]]
    return TableEncoder(
        encoders,
        np.array(scalings, np.float64).reshape(-1, 4).T.copy(),
        np.array(flagged, np.int64),
        np.array([index for index, _ in coarse + fine], np.int64),
        np.array([each for _, each in coarse + fine], np.float64).reshape(-1, 4).T.copy(),
        len(coarse),
        *_fit_pairs(encoders, columns, sample),
    )
