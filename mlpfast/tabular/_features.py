"""What each column says about a row: some real-valued features and, for a category, its level."""

import functools
from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._checks import Array
from ._columns import Column
from ._texts import is_missing

MOST_INDICATORS = 128  # for one column; with more levels than that, it also gets target means
PRIOR_ROWS = 10  # a level's target mean is shrunk as if it had this many more, average, rows
MOST_MEANS = 16  # for one column; with more classes, the commonest get one
DAY = 86_400.0
YEAR = 365.2425 * DAY
_PERIODS = (YEAR, 7 * DAY, DAY)


@dataclass
class Targets:
    """The rows that count in a fit. The other arrays have one entry for each row of the table."""

    values: Array  # class indices, or standardised numbers
    n_classes: int  # 0 for regression
    weights: Array | None
    rows: Array
    folds: Array  # -1 for a row that does not count

    def level_means(self, codes: Array, n_levels: int, rows: Array) -> Array:
        """(n_levels + 1, outputs): how far each level's targets lie from the average. The last row is 0."""
        weights = np.ones(len(rows)) if self.weights is None else self.weights[rows]
        values, codes = self.values[rows], codes[rows]
        counts = np.bincount(codes, weights, n_levels + 1)[:, None]
        if self.n_classes:
            table = sparse.coo_array((weights, (codes, values)), (n_levels + 1, self.n_classes))
            commonest = np.argsort(-np.bincount(self.values[self.rows]), kind="stable")
            sums = table.tocsc()[:, commonest[:MOST_MEANS]].toarray()
        else:
            sums = np.bincount(codes, weights * values, n_levels + 1)[:, None]
        means: Array = (sums - counts * sums.sum(axis=0) / counts.sum()) / (counts + PRIOR_ROWS)
        means[-1] = 0
        return means


@dataclass
class ColumnEncoder:
    """How one column becomes features."""

    name: str | int
    kind: str
    levels: list[str]  # commonest first
    n_indicators: int
    means: Array  # (levels + 1, features); the last row is for any other level

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return {level: place for place, level in enumerate(self.levels)}

    @functools.cached_property
    def _places_as_numbers(self) -> dict[str, int]:
        """A CSV reader that takes a column of codes for numbers drops the zero of "02134"."""
        codes = {level.lstrip("0") or "0": p for level, p in self._places.items() if level.isdecimal()}
        return codes | self._places

    @functools.cached_property
    def _missing_place(self) -> int:
        """For a way to say "missing" that fit did not see: pandas blanks "NA", and Polars keeps it."""
        return self._places.get(
            "", next((p for level, p in self._places.items() if is_missing(level)), len(self.levels))
        )

    @property
    def description(self) -> str:
        if self.kind != "category":
            return self.kind
        return f"category, {len(self.levels):,} levels" if self.n_indicators else "dropped: nothing to learn"

    @property
    def n_features(self) -> int:
        return {"number": 1, "date": 1 + len(_PERIODS), "category": len(self.means.T)}[self.kind]

    def codes(self, column: Column, rows: Array | slice) -> Array:
        places = self._places_as_numbers if column.cells.dtype.kind in "iuf" else self._places
        texts, other = column.texts(rows), len(self.levels)
        codes = np.array([places.get(text, other) for text in texts], np.int64)
        if self._missing_place != other:
            codes[[row for row in np.flatnonzero(codes == other) if is_missing(texts[row])]] = (
                self._missing_place
            )
        return codes

    def encode(self, column: Column, rows: Array | slice) -> tuple[Array, Array | None]:
        """The features (rows, n_features), with NaN where missing, and a category's places in `levels`."""
        if self.kind == "category":
            codes = self.codes(column, rows)
            return self.means[codes], codes
        values = column.values(self.kind, rows)[:, None]
        return (np.hstack([values, values % _PERIODS]) if self.kind == "date" else values), None


def fit_column_encoder(column: Column, targets: Targets) -> tuple[ColumnEncoder, Array | None]:
    """The encoder, and the target means to train on in place of its own, if it has any.

    A row's training means come from the other folds: with its own target in them, they would look perfect.
    """
    kind = column.kind(targets.rows)
    counts = Counter(column.texts(targets.rows) if kind == "category" else ())
    # A level seen once teaches nothing about itself, but such levels together stand for the unseen ones.
    levels = sorted(
        (level for level in counts if counts[level] > 1), key=lambda level: (-counts[level], level)
    )
    n_indicators = min(len(levels), MOST_INDICATORS) if len(counts) > 1 else 0
    encoder = ColumnEncoder(column.name, kind, levels, n_indicators, np.zeros((len(levels) + 1, 0)))
    if len(levels) <= MOST_INDICATORS:
        return encoder, None
    codes = encoder.codes(column, slice(None))
    encoder.means = targets.level_means(codes, len(levels), targets.rows)
    out_of_fold = np.zeros((len(codes), encoder.n_features))
    for fold in range(targets.folds.max() + 1):
        inside = targets.folds == fold
        others = targets.rows[~inside[targets.rows]]
        out_of_fold[inside] = targets.level_means(codes, len(levels), others)[codes[inside]]
    return encoder, out_of_fold
