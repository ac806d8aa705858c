"""Bringing inputs and regression targets to order one. docs/training.md states the rule."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._checks import Array
from .._engine import Network
from .inputs import Inputs
from .statistics import Spreads, Summary

SMALL, LARGE = 0.3, 3.0  # the spreads that are of order one
FAR_CENTRE = 2.0  # spreads from zero
NORMAL_SPREAD = 1.28  # of a standard normal column
MANY_ZEROS = 0.25  # of the rows; such a column is not shifted
FEW_VALUES, FEW_ROWS, GREY_LEVEL = 64, 0.1, 1 / 256  # a pixel with so little ink may have only faint ink
OUTGROWN, EVIDENCE = 8.0, 10  # a later scaled spread, and the fewest values in a row that it must rest on
MARKER = 1e30  # a value this large may stand for a missing one
EXTREME = 16.0  # a scaled value; a row with a larger one weighs less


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

    @cached_property
    def keeps_zeros(self) -> bool:
        return not self.offset.any()


@dataclass(frozen=True, eq=False)
class Drift:
    """What a scaling needs in order to follow later data. It has one entry for each column."""

    # How many values in a row have outgrown the scaling. Below 0 the column has yet to show its size: there
    # have been -1 - evidence faint values beside its centre.
    evidence: Array
    # In that case, its centre. Otherwise 0, or where it had moved to when it was last widened.
    centre: Array

    @cached_property
    def is_pending(self) -> bool:
        return bool(self.evidence.any())


def _are_pixels(summary: Summary, offset: Array | float, scale: Array | float) -> bool:
    return bool(((summary.low >= offset) & ((summary.high - offset) * scale <= 1 + 1e-9)).all())


def _judge(
    s: Spreads, values: Array, offset: Array | float, scale: Array | float, is_pixel: bool
) -> tuple[Array, Array]:
    """Which columns are of order one once scaled so, and which may yet prove to be, after so few values."""
    centre, spread, peak = abs(s.centre - offset) * scale, s.spread * scale, s.peak * scale
    is_even = (spread >= SMALL) & (spread <= LARGE) & (centre <= FAR_CENTRE * spread)
    # A constant does no harm at zero or at order one.
    is_unproven = (peak == 0) & ((centre == 0) | ((centre >= SMALL) & (centre <= LARGE)))
    if is_pixel:  # one near the edge is mostly blank, and mostly faint when it is not
        is_even |= np.where((s.share <= 0.5) | (values < FEW_VALUES), peak, spread) >= SMALL / 2
        has_ink = np.where(peak == 0, centre, peak) > GREY_LEVEL
        is_unproven |= has_ink & ((values < FEW_VALUES) | (s.share < FEW_ROWS))
    return is_even, is_unproven


def _drift(s: Spreads, values: Array, settled: Array) -> Drift:
    return Drift(np.where(settled, 0, -1 - values), np.where(settled, 0, s.centre))


def _standardizing(s: Spreads) -> tuple[Array, Array]:
    # A constant column becomes zero, and a later change of its own size stays of order one.
    sizes = np.where(s.spread > 1e-300, s.spread / NORMAL_SPREAD, abs(s.centre))
    return s.centre, 1 / np.where(sizes > 1e-300, sizes, 1)


def _centres(x: Inputs, summary: Summary) -> Array:
    """Zero where zeros should stay zeros, else NaN for the median."""
    return np.where(x.is_sparse | (summary.filled <= 1 - MANY_ZEROS), 0, np.nan)


def _refuse_markers(x: Inputs, summary: Summary) -> None:
    """A value such as 3e38 marks a missing one, and would overflow or flatten the rest of its column."""
    if max(-summary.least, summary.largest) < MARKER:
        return
    for column in np.flatnonzero(np.maximum(-summary.low, summary.high) >= MARKER).tolist():
        sizes = abs(values := x.column(column))
        if np.quantile(sizes[sizes > 0], 0.25, method="lower") < sizes.max() * 1e-20:
            row = int(sizes.argmax())
            raise ValueError(
                f"{x.name} has {values[row]:.3g} at {x.place(row, column)}, over 1e20 times "
                "the usual size in that column, so it would overflow; fix or drop that row"
            )


@np.errstate(all="ignore")
def first_scaling(
    x: Inputs, rows: Array | None, summary: Summary, forced: bool
) -> tuple[Scaling | None, Drift]:
    count = len(x if rows is None else rows)
    _refuse_markers(x, summary)
    width, least, largest = len(summary.low), summary.least, summary.largest

    # Spreads take sorting, so z-scores and mostly blank pixels go without while the data may stay as it is.
    is_pixel = least >= 0 and _are_pixels(summary, 0, 1)
    # Zeros may stand for gaps.
    is_plain = (abs(summary.variance - 1) < 0.3) | (abs(summary.variance / summary.filled - 1) < 0.3)
    is_plain &= abs(summary.mean) < 0.2
    if is_pixel:
        is_plain |= (summary.filled <= 0.5) & (summary.high >= SMALL / 2)
    may_stay = not forced and not 0 < max(largest, -least) < SMALL
    some = (~is_plain).nonzero()[0] if may_stay else np.arange(width)
    drift = Drift(np.zeros(width), np.zeros(width))
    if len(some) == 0:
        return None, drift
    centres = _centres(x, summary)

    def measure(columns: Array) -> tuple[Spreads, Array]:
        s = Spreads.of(x, rows, summary, columns, centres[columns])
        return s, s.share * count * (s.peak > 0)

    s, values = measure(some)
    settled, unproven = _judge(s, values, 0, 1, is_pixel)
    if may_stay and (settled | unproven).all():
        found = _drift(s, values, settled)
        drift.evidence[some], drift.centre[some] = found.evidence, found.centre
        return None, drift
    if len(some) < width:
        s, values = measure(np.arange(width))
    if least == 0 < largest:  # it runs from zero, as bytes of pixels do
        settled, unproven = _judge(s, values, 0, 1 / largest, True)
        if (settled | unproven).all():
            return Scaling(np.zeros(width), np.full(width, 1 / largest)), _drift(s, values, settled)
    return Scaling(*_standardizing(s)), _drift(s, values, s.peak > 0)


@np.errstate(all="ignore")
def later_scaling(
    x: Inputs,
    rows: Array | None,
    summary: Summary,
    scaling: Scaling | None,
    drift: Drift,
    limit: float,
    needed: int,
) -> tuple[Scaling | None, Drift]:
    """The same, but for columns that these rows outgrow or that vary for the first time.

    A column has outgrown its scaling once its scaled spread is over `limit` for `needed` values in a row.
    """
    count = len(x if rows is None else rows)
    _refuse_markers(x, summary)
    before = scaling or Scaling(np.zeros_like(summary.low), np.ones_like(summary.low))
    offset, scale, evidence, centre = (
        part.copy() for part in (before.offset, before.scale, drift.evidence, drift.centre)
    )
    is_new = (evidence < 0) & ((summary.low != centre) | (summary.high != centre))
    is_large = column_peaks(summary, scaling) > OUTGROWN
    is_large &= ~((summary.variance + (summary.mean - offset) ** 2) * scale**2 < 2)  # z-scores have tails
    evidence[(evidence > 0) & (summary.filled > 0) & ~is_large] = 0
    if len(some := np.flatnonzero(is_new | is_large)):
        # A column that varies at last is centred afresh, if these rows are enough to find its median.
        afresh = (summary.low < summary.high) & (count >= EVIDENCE)
        centres = np.where(is_new, np.where(afresh, _centres(x, summary), centre), offset)
        s, new = Spreads.of(x, rows, summary, some, centres[some]), is_new[some]
        values = s.share * count + np.where(new, -1 - evidence[some], evidence[some])
        settled, unproven = _judge(s, values, offset[some], scale[some], _are_pixels(summary, offset, scale))
        outgrown = ~new & (s.spread * scale[some] > limit)
        changes = np.where(new, ~(settled | unproven), outgrown & (values >= needed)) & (s.peak > 0)
        offset[some[changes]], scale[some[changes]] = (part[changes] for part in _standardizing(s))
        found = _drift(s, values, ~new | settled | changes)
        evidence[some] = np.where(outgrown & ~changes, values, found.evidence)
        has_moved = summary.variance < (SMALL * (summary.mean - offset)) ** 2
        moved_to = np.where(changes, (summary.mean * has_moved)[some], centre[some])
        centre[some] = np.where(new, found.centre, moved_to)
        scaling = Scaling(offset, scale) if changes.any() else scaling
    return scaling, Drift(evidence, centre)


def column_peaks(summary: Summary, scaling: Scaling | None) -> Array:
    """Each column's largest scaled magnitude."""
    offset, scale = (scaling.offset, scaling.scale) if scaling else (0, 1)
    with np.errstate(all="ignore"):
        return np.asarray(np.maximum(offset - summary.low, summary.high - offset) * scale)


def row_peaks(x: Inputs, engine: Network, scaling: Scaling | None) -> Array:
    """Each row's largest scaled magnitude; for a sparse row, among its entries."""
    if not x.is_sparse:
        return engine.row_peaks(x.matrix, scaling)
    peaks, starts = np.zeros(len(x)), x.values.indptr
    step = 1 + 2**14 * len(x) // max(x.values.nnz, 1)
    for first in range(0, len(x), step):
        ends = starts[first : first + step + 1]
        values, columns = (part[ends[0] : ends[-1]] for part in (x.values.data, x.values.indices))
        sizes = abs((values - scaling.offset[columns]) * scaling.scale[columns] if scaling else values * 1.0)
        filled = np.flatnonzero(np.diff(ends))
        peaks[first + filled] = np.fmax.reduceat(sizes, ends[filled] - ends[0])
    return peaks


def outlier_weights(x: Inputs, engine: Network, scaling: Scaling | None) -> Array | None:
    """A row's gradient grows with the square of its inputs, so one typo could outweigh all other rows."""
    peaks = row_peaks(x, engine, scaling)
    if not peaks.max() > EXTREME:
        return None
    return np.asarray(np.square(EXTREME / np.maximum(peaks, EXTREME)))


def far_log_means(counts: Array) -> Array:
    """Counts cannot be scaled, so where they are far from one the last biases start at their size."""
    means = counts.mean(axis=0, dtype=np.float64)
    means = np.where(means > 0, means, 1)
    return np.asarray(np.log(means) * ((means > LARGE) | (means < SMALL)).any())
