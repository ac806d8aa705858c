"""From a table's columns to the networks' inputs.

The inputs are, in order: scaled signals, flags for missing ones, indicators of levels, coarse ramps and fine
ramps. A network that wants less detail reads only the start of each row.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from .._checks import Array
from ._columns import Column
from ._signals import Reader, Targets, fit_reader

SAMPLE_ROWS = 100_000  # that the quantiles are taken from
COARSE_RAMPS = 16  # for each signal; a wide table gets fewer
MOST_COARSE_RAMPS = 1024  # in all
FINE_PER_COARSE = 3
SIGNAL_SIZE = 0.6
RAMP_HEIGHT = 0.5
CELLS_PER_BLOCK = 1 << 20
# Saved models depend on these two.
SOFT_LIMIT = 3.0
HARD_LIMIT = 1e9


def _soft_clip(z: Array) -> Array:
    return np.asarray(z / np.sqrt(1 + (z / SOFT_LIMIT) ** 2))


def _robust(signals: Array, median: Array | float, spread: Array | float) -> Array:
    """In spreads from the median, which also stands in for what is missing."""
    with np.errstate(over="ignore"):
        z = np.clip((signals - median) / spread, -HARD_LIMIT, HARD_LIMIT)
    z[np.isnan(z)] = 0
    return np.asarray(z)


def _rise(z: Array, low: Array | float, high: Array | float) -> Array:
    return np.asarray(np.clip((z - low) / (high - low), 0, 1))


@dataclass
class Encoding:
    readers: list[Reader]
    scalings: Array  # (4, signals): median, spread, then the offset and factor after the soft clip
    flagged: Array  # the signals that had gaps in fit
    ramp_signals: Array
    ramps: Array  # (4, ramps): where each starts and ends, in spreads from the median; its offset and factor
    n_coarse: int

    @property
    def widths(self) -> tuple[int, int, int]:
        """How many inputs there are without ramps, with the coarse ones, and with all."""
        indicators = sum(reader.n_indicators for reader in self.readers)
        plain = max(1, self.scalings.shape[1] + len(self.flagged) + indicators)
        return plain, plain + self.n_coarse, plain + len(self.ramp_signals)

    def groups(self) -> Array:
        """For each input, a number that it shares with the others from the same signal or category."""
        n_signals = self.scalings.shape[1]
        levels = np.repeat(np.arange(len(self.readers)), [reader.n_indicators for reader in self.readers])
        groups = np.concatenate([np.arange(n_signals), self.flagged, n_signals + levels, self.ramp_signals])
        return groups if len(groups) else np.zeros(1, np.int64)

    def blocks(
        self, columns: list[Column], crossed: Mapping[int, Array] | None = None
    ) -> Iterator[tuple[slice, Array]]:
        """Rows and their float32 inputs, a few megabytes at a time. `crossed` is from `fit_encoding`."""
        step = max(64, CELLS_PER_BLOCK // self.widths[-1])
        for first in range(0, len(columns[0].cells), step):
            rows = slice(first, first + step)
            yield rows, self._encode(columns, rows, crossed or {})

    def _encode(self, columns: list[Column], rows: slice, crossed: Mapping[int, Array]) -> Array:
        parts = [reader.read(column, rows) for reader, column in zip(self.readers, columns, strict=True)]
        signals = np.hstack([crossed[i][rows] if i in crossed else part[0] for i, part in enumerate(parts)])
        median, spread, offset, factor = self.scalings
        z = _robust(signals, median, spread)
        plain, _, width = self.widths
        inputs = np.zeros((len(z), width), np.float32)
        place = z.shape[1] + len(self.flagged)
        inputs[:, :place] = np.hstack([(_soft_clip(z) - offset) * factor, np.isnan(signals[:, self.flagged])])
        for reader, (_, codes) in zip(self.readers, parts, strict=True):
            if codes is not None:
                common = np.flatnonzero(codes < reader.n_indicators)
                inputs[common, place + codes[common]] = 1
                place += reader.n_indicators
        low, high, offset, factor = self.ramps
        inputs[:, plain:] = (_rise(z.take(self.ramp_signals, axis=1), low, high) - offset) * factor
        return inputs


def _fit_scaling(signal: Array) -> tuple[float, float, float, float]:
    """A constant signal gets the factor 0, so that other values of it later change nothing."""
    finite = signal[np.isfinite(signal)]
    if len(finite) == 0 or finite.min() == finite.max():
        return 0, 1, 0, 0
    # Quartered, so that no difference overflows.
    least, lower, median, upper, most = np.quantile(finite / 4, [0, 0.25, 0.5, 0.75, 1]).tolist()
    spread = min(4 * (upper - lower) or 2 * (most - least) or 1, np.finfo(np.float64).max.item())
    clipped = _soft_clip(_robust(signal, 4 * median, spread))
    return 4 * median, spread, clipped.mean(), SIGNAL_SIZE / (clipped.std() or np.inf)


def _fit_ramps(z: Array, known: Array, count: int) -> tuple[list[Array], list[Array]]:
    """A piecewise-linear code: coarse ramps between quantiles, and fine ones that subdivide them."""
    knots = np.quantile(z[known], np.linspace(0, 1, count * FINE_PER_COARSE + 1), method="inverted_cdf")
    coarse, fine = np.unique(knots[::FINE_PER_COARSE]), np.unique(knots)

    def ramp(low: float, high: float) -> Array:
        return np.array([low, high, _rise(z, low, high).mean(), RAMP_HEIGHT])

    # The last fine ramp within a coarse one follows from the others.
    ends = set(coarse.tolist())
    return (
        [ramp(low, high) for low, high in pairwise(coarse) if len(coarse) > 2],
        [ramp(low, high) for low, high in pairwise(fine) if high not in ends],
    )


def fit_encoding(
    columns: list[Column], targets: Targets, random: np.random.Generator
) -> tuple[Encoding, dict[int, Array]]:
    """The encoding, and by column the signals to train on where they differ from those to predict with."""
    fitted = [fit_reader(column, targets) for column in columns]
    readers = [reader for reader, _ in fitted]
    crossed = {place: means for place, (_, means) in enumerate(fitted) if means is not None}
    sample = np.sort(random.choice(targets.rows, min(len(targets.rows), SAMPLE_ROWS), replace=False))
    count = int(np.clip(MOST_COARSE_RAMPS // max(1, sum(r.n_signals for r in readers)), 1, COARSE_RAMPS))
    scalings: list[tuple[float, ...]] = []
    flagged = []
    coarse: list[tuple[int, Array]] = []
    fine: list[tuple[int, Array]] = []
    for place, (reader, column) in enumerate(zip(readers, columns, strict=True)):
        signals = crossed[place][sample] if place in crossed else reader.read(column, sample)[0]
        for index, signal in enumerate(signals.T, len(scalings)):
            median, spread, _, factor = scaling = _fit_scaling(signal)
            scalings.append(scaling)
            known = ~np.isnan(signal)
            if known.any() and not known.all():
                flagged.append(index)
            if factor and count > 1:
                found = _fit_ramps(_robust(signal, median, spread), known, count)
                coarse += [(index, ramp) for ramp in found[0]]
                fine += [(index, ramp) for ramp in found[1]]
    encoding = Encoding(
        readers,
        np.array(scalings, np.float64).reshape(-1, 4).T.copy(),
        np.array(flagged, np.int64),
        np.array([index for index, _ in coarse + fine], np.int64),
        np.array([ramp for _, ramp in coarse + fine], np.float64).reshape(-1, 4).T.copy(),
        len(coarse),
    )
    return encoding, crossed
