"""An encoder as the plain arrays that `_engine/table_row.h` reads."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .._checks import Array
from ._features import ColumnEncoder

if TYPE_CHECKING:
    from ._encoder import TableEncoder

VALUE, SINE, COSINE, REMAINDER, LOOKUP = range(5)


def _records(integers: str, reals: str, rows: list[Any]) -> Array:
    fields = [(name, "i4") for name in integers.split()] + [(name, "f8") for name in reals.split()]
    return np.array(rows, np.dtype(fields, align=True))


def _features(columns: list[ColumnEncoder], scalings: Array) -> tuple[Array, Array]:
    """Their descriptions, and the categories' tables end to end."""
    rows: list[tuple[float, ...]] = []
    tables, first = [np.zeros(0)], 0
    for place, column in enumerate(columns):
        if column.form:
            cycles = (
                (VALUE, [0.0]),
                (SINE, column.waves),
                (COSINE, column.waves),
                (REMAINDER, column.remainders),
            )
            rows += [(place, kind, 0, period) for kind, periods in cycles for period in periods]
            continue
        for table in column.level_features.T:
            rows.append((place, LOOKUP, first, 0))
            tables.append(table)
            first += len(table)
    rows = [(*row, *scaling) for row, scaling in zip(rows, scalings.T.tolist(), strict=True)]
    return _records("column kind first", "period median spread offset factor", rows), np.concatenate(tables)


def _categories(columns: list[ColumnEncoder], dense: int) -> Array:
    rows, sparse = [], 0
    for place, c in enumerate(columns):
        if not c.form:
            rows.append(
                (place, len(c.words), len(c.levels), c.n_indicators, dense, sparse if c.embedded else -1)
            )
        dense, sparse = dense + c.n_indicators, sparse + c.n_embedded
    return _records("column words levels indicators dense sparse", "", rows)


def layout(encoder: TableEncoder) -> dict[str, Any]:
    """The fields of `mlp_table_encoding`, but for the arrays' lengths."""
    features, level_features = _features(encoder.columns, encoder.scalings)
    is_last = np.diff(encoder.run_starts, append=-1) != 0
    bins = list(zip(encoder.bin_features, is_last, *encoder.bins, strict=True))
    return {
        "first_bin": encoder.widths[0],
        "first_pair": encoder.sparse_widths[1],
        "features": features,
        "level_features": level_features,
        "flagged": encoder.flagged.astype(np.int32),
        "bins": _records("feature is_last", "low high offset factor", bins),
        "categories": _categories(encoder.columns, len(features) + len(encoder.flagged)),
        "paired_columns": encoder.paired_columns.astype(np.int32, order="C"),
        "pair_keys": np.array(encoder.pair_keys),
    }
