"""From a table's columns to the networks' inputs.

The inputs are, in order: scaled features, flags for missing ones, indicators of levels, and the coarse and
fine bins of a piecewise-linear encoding. A network that wants less detail reads only the start of each row.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from .._checks import Array
from ._columns import Column
from ._features import ColumnEncoder, Targets, fit_column_encoder

SAMPLE_ROWS = 100_000  # that the quantiles are taken from
COARSE_BINS = 16  # for each feature; a wide table gets fewer
MOST_COARSE_BINS = 1024  # in all
FINE_PER_COARSE = 3
FEATURE_SIZE = 0.6
BIN_HEIGHT = 0.5
CELLS_PER_BLOCK = 1 << 20
# Saved models depend on these two.
SOFT_LIMIT = 3.0
HARD_LIMIT = 1e9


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


@dataclass
class TableEncoder:
    columns: list[ColumnEncoder]
    scalings: Array  # (4, features): median, spread, then the offset and factor after the soft clip
    flagged: Array  # the features that had gaps in fit
    bin_features: Array
    bins: Array  # (4, bins): where each starts and ends, in spreads from the median; its offset and factor
    n_coarse: int

    @property
    def widths(self) -> tuple[int, int, int]:
        """How many inputs there are without bins, with the coarse ones, and with all."""
        indicators = sum(encoder.n_indicators for encoder in self.columns)
        plain = max(1, self.scalings.shape[1] + len(self.flagged) + indicators)
        return plain, plain + self.n_coarse, plain + len(self.bin_features)

    def groups(self) -> Array:
        """For each input, a number that it shares with the others from the same feature or category."""
        n_features = self.scalings.shape[1]
        levels = np.repeat(np.arange(len(self.columns)), [encoder.n_indicators for encoder in self.columns])
        groups = np.concatenate([np.arange(n_features), self.flagged, n_features + levels, self.bin_features])
        return groups if len(groups) else np.zeros(1, np.int64)

    def blocks(
        self, columns: list[Column], out_of_fold: Mapping[int, Array] | None = None
    ) -> Iterator[tuple[slice, Array]]:
        """Rows and their float32 inputs, a few megabytes at a time. See `fit_table_encoder`."""
        step = max(64, CELLS_PER_BLOCK // self.widths[-1])
        for first in range(0, len(columns[0].cells), step):
            rows = slice(first, first + step)
            yield rows, self._encode(columns, rows, out_of_fold or {})

    def _encode(self, columns: list[Column], rows: slice, out_of_fold: Mapping[int, Array]) -> Array:
        parts = [encoder.encode(column, rows) for encoder, column in zip(self.columns, columns, strict=True)]
        features = np.hstack(
            [out_of_fold[i][rows] if i in out_of_fold else part[0] for i, part in enumerate(parts)]
        )
        median, spread, offset, factor = self.scalings
        z = _robust(features, median, spread)
        plain, _, width = self.widths
        inputs = np.zeros((len(z), width), np.float32)
        place = z.shape[1] + len(self.flagged)
        inputs[:, :place] = np.hstack(
            [(_soft_clip(z) - offset) * factor, np.isnan(features[:, self.flagged])]
        )
        for encoder, (_, codes) in zip(self.columns, parts, strict=True):
            if codes is not None:
                common = np.flatnonzero(codes < encoder.n_indicators)
                inputs[common, place + codes[common]] = 1
                place += encoder.n_indicators
        low, high, offset, factor = self.bins
        inputs[:, plain:] = (_rise(z.take(self.bin_features, axis=1), low, high) - offset) * factor
        return inputs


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


def fit_table_encoder(
    columns: list[Column], targets: Targets, random: np.random.Generator
) -> tuple[TableEncoder, dict[int, Array]]:
    """The encoder, and by column the features to train on where they differ from those to predict with."""
    fitted = [fit_column_encoder(column, targets) for column in columns]
    encoders = [encoder for encoder, _ in fitted]
    out_of_fold = {place: means for place, (_, means) in enumerate(fitted) if means is not None}
    sample = np.sort(random.choice(targets.rows, min(len(targets.rows), SAMPLE_ROWS), replace=False))
    count = int(np.clip(MOST_COARSE_BINS // max(1, sum(r.n_features for r in encoders)), 1, COARSE_BINS))
    scalings: list[tuple[float, ...]] = []
    flagged = []
    coarse: list[tuple[int, Array]] = []
    fine: list[tuple[int, Array]] = []
    for place, (encoder, column) in enumerate(zip(encoders, columns, strict=True)):
        features = out_of_fold[place][sample] if place in out_of_fold else encoder.encode(column, sample)[0]
        for index, feature in enumerate(features.T, len(scalings)):
            median, spread, _, factor = scaling = _fit_scaling(feature)
            scalings.append(scaling)
            known = ~np.isnan(feature)
            if known.any() and not known.all():
                flagged.append(index)
            if factor and count > 1:
                found = _fit_bins(_robust(feature, median, spread), known, count)
                coarse += [(index, each) for each in found[0]]
                fine += [(index, each) for each in found[1]]
    table = TableEncoder(
        encoders,
        np.array(scalings, np.float64).reshape(-1, 4).T.copy(),
        np.array(flagged, np.int64),
        np.array([index for index, _ in coarse + fine], np.int64),
        np.array([each for _, each in coarse + fine], np.float64).reshape(-1, 4).T.copy(),
        len(coarse),
    )
    return table, out_of_fold
