"""The columns of a DataFrame or an array, read as numbers, dates or categories."""

import functools
import math
import reprlib
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import check_array

from .._checks import Array
from .._data import column_names, frame_columns, plain_names
from ._dates import DateForm
from ._forms import Form, find_form
from ._numbers import NumberForm
from ._texts import as_text, is_missing

_NUMBERS = float, int, Real, Decimal  # the first two are quick to check
_NESTED = list, set, dict, np.ndarray
_PLAIN_TYPES = {float, int, bool, str, type(None)}


@dataclass
class Column:
    name: str | int
    cells: Array
    declared_category: bool = False
    named: bool = True  # else `name` is its place

    def texts(self, rows: Array | slice) -> list[str]:
        return list(map(as_text, self.cells[rows].tolist()))

    def plain_cells(self) -> Array:
        """Numbers as they are, and all else as objects."""
        if self.cells.dtype.kind in "iuf":
            return self.cells
        return np.array(self.texts(slice(None)), object)

    def form(self, rows: Array) -> Form | None:
        """None for a category. An empty column is one, whatever its type, so it takes any value later."""
        cells = self.cells
        if self.declared_category or (
            cells.dtype.kind in "fmM" and np.isnan(cells[rows[0]]) and np.isnan(cells[rows]).all()
        ):
            return None
        if cells.dtype.kind in "biufmM":
            return DateForm() if cells.dtype.kind == "M" else NumberForm("h:m" * (cells.dtype.kind == "m"))
        some = [cell for cell in cells[rows[:: 1 + len(rows) // 100]] if cell is not None]
        if 2 * sum(isinstance(cell, _NESTED) for cell in some) > len(some):
            raise TypeError(
                f"X's column {self.name!r} has several values in a cell; give each a column of its own, as "
                "pandas.json_normalize does, or join them into one text"
            )
        return find_form(self.name, Counter(self.texts(rows)))

    def values(self, form: Form, rows: Array | slice) -> Array:
        """As float64, with NaN where missing. Dates are seconds since 1970 in UTC, and durations seconds."""
        cells, is_date = self.cells[rows], isinstance(form, DateForm)
        if not is_date and cells.dtype.kind in "biuf":
            return cells.astype(np.float64)
        if cells.dtype.kind == ("M" if is_date else "m"):
            spans = cells.astype("M8[us]") - np.datetime64(0, "us") if is_date else cells
            return np.asarray(spans / np.timedelta64(1, "s"))
        if cells.dtype.kind in "mM":
            raise _changed(self.name, form, f"is {cells.dtype}")
        read = functools.partial(read_value, self.name, form)
        read_text = functools.cache(read)
        return np.array([read_text(c) if type(c) is str else read(c) for c in cells.tolist()], np.float64)


def without_cells_outside(column: Column, rows: Array) -> Column:
    """Text in the other rows may be unreadable, so a cell of these stands in for it."""
    if len(rows) == len(column.cells) or column.cells.dtype.kind not in "OUST":
        return column
    sources = np.full(len(column.cells), rows[0])
    sources[rows] = rows
    return replace(column, cells=column.cells[sources])


def read_value(name: str | int, form: Form, cell: Any) -> float:
    """A real 1.25 is no text, whatever decimal mark the texts have."""
    if isinstance(form, NumberForm) and isinstance(cell, _NUMBERS) and not isinstance(cell, np.timedelta64):
        try:
            return float(cell)
        except OverflowError:
            return -math.inf if cell < 0 else math.inf
    text = as_text(cell)
    try:
        return math.nan if is_missing(text) else form.parse(text)
    except ValueError:
        raise _changed(name, form, f"has {reprlib.repr(text)}") from None


def _changed(name: str | int, form: Form, now: str) -> ValueError:
    kind, space, details = str(form).partition(" ")
    return ValueError(f"X's column {name!r} held {kind}s{space}{details} in fit, but now it {now}")


def _without_periods(cells: Array) -> Array:
    """A pandas period stands for its start."""
    first = next((cell for cell in cells if cell is not None), None) if cells.dtype == object else None
    if not hasattr(first, "start_time"):
        return cells
    return np.array([getattr(cell, "start_time", cell) for cell in cells], object)


def read_columns(X: Any, wanted: Collection[str | int] = ()) -> list[Column]:
    """An array's columns are views, so a memory map is not read. Names are all text or all integers.

    Where a frame has all the `wanted` names, its other columns are not read.
    """
    if isinstance(X, list) and (records := as_records(X)):
        return read_records(records, list(plain_names(records[0])))
    if hasattr(type(X), "collect"):
        raise TypeError(f"X is a lazy {type(X).__name__}: pass X.collect()")
    if hasattr(X, "__dask_graph__"):
        raise TypeError("X is a Dask collection: fit on X.compute(), and score with X.map_partitions")
    if (names := column_names(X)) is not None:
        names = names if all(isinstance(name, int) for name in names) else tuple(map(str, names))
        chosen: set[str | int] = {name for name in wanted if isinstance(name, str)}
        chosen = chosen if chosen and chosen <= set(names) else set(names)
        places = {place: name for place, name in enumerate(names) if name in chosen}
        parts = zip(places.values(), frame_columns(X, places), strict=True)
        columns = [
            Column(name, _without_periods(cells), kind in ("Categorical", "Enum"))
            for name, (cells, kind) in parts
        ]
        for column in (column for column in columns if column.cells.dtype.kind == "c"):
            raise ValueError(
                f"Complex data not supported: X's column {column.name!r} is {column.cells.dtype}"
            )
    else:
        if np.ma.is_masked(X):
            X = np.where(X.mask, None, X.data)
        array = check_array(X, dtype=None, ensure_all_finite=False, ensure_min_samples=0, input_name="X")
        columns = [Column(place, _without_periods(cells), named=False) for place, cells in enumerate(array.T)]
    if not columns:
        raise ValueError("X has no columns")
    name, count = Counter(column.name for column in columns).most_common(1)[0]
    if count > 1:
        raise ValueError(f"X has {count} columns named {name!r}; give each its own name")
    return columns


def as_records(X: Any) -> list[Any] | None:
    """None unless X is a dict or a list of them."""
    records = [X] if isinstance(X, Mapping) else X
    return records if isinstance(records, list) and (not records or isinstance(records[0], Mapping)) else None


def record_cells(record: Any, place: int, names: list[str | int]) -> list[Any]:
    """Other keys are ignored."""
    if not isinstance(record, Mapping):
        raise TypeError(f"record {place} must be a dict like the first, got {type(record).__name__}")
    cells = [record[name] for name in names if name in record]
    if len(cells) < len(names):
        missing = [name for name in names if name not in record]
        raise ValueError(f"record {place} lacks the keys {reprlib.repr(missing)}; give None for a gap")
    for column, cell in enumerate(() if _PLAIN_TYPES.issuperset(map(type, cells)) else cells):
        if isinstance(cell, _NESTED):
            raise TypeError(
                f"record {place} has several values for {names[column]!r}; "
                "pass a list of records or a DataFrame"
            )
        cells[column] = getattr(cell, "start_time", cell)
    return cells


def read_records(records: list[Any], names: list[str | int]) -> list[Column]:
    rows = [record_cells(record, place, names) for place, record in enumerate(records)]
    return [Column(name, np.fromiter((row[i] for row in rows), object)) for i, name in enumerate(names)]


def match_columns(columns: list[Column], names: list[str | int], estimator: str) -> list[Column]:
    """The columns that fit saw, in its order: by name if both tables have names, else by place."""
    # Fit's names of 0, 1, 2... may be an array's places.
    are_places = names == list(range(len(names)))
    alike = columns[0].named and isinstance(names[0], str) == isinstance(columns[0].name, str)
    if alike and not are_places:
        by_name = {column.name: column for column in columns}
        if missing := [name for name in names if name not in by_name]:
            raise ValueError(f"X lacks the columns {reprlib.repr(missing)}, which {estimator} was fitted on")
        return [by_name[name] for name in names]
    if len(columns) != len(names):
        raise ValueError(
            f"X has {len(columns)} features, but {estimator} is expecting {len(names)} features as input"
        )
    if alike and (given := [column.name for column in columns]) != names:
        raise ValueError(
            f"X has the columns {reprlib.repr(given)}, but {estimator} was fitted on {reprlib.repr(names)}; "
            "put them in that order, or pass X.to_numpy() to go by place"
        )
    return columns
