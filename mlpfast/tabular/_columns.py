"""The columns of a DataFrame or an array, read as numbers, dates or categories."""

import math
import re
import reprlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
from sklearn.utils import check_array

from .._checks import Array

KINDS = ("number", "date", "category")
_MISSING_OBJECTS = {"None", "nan", "<NA>", "NaT"}
# Only among numbers and dates: as a category, "None" or "NA" may well mean something.
_MISSING_WORDS = {"", "?", "-", "na", "n/a", "#n/a", "<na>", "nan", "nat", "none", "null"}
_TRUTHS = {"true": 1.0, "false": 0.0}
_CODE_WITH_LEADING_ZERO = re.compile(r"0\d+")
_WHOLE_NUMBER = re.compile(r"-?\d+\.0")


def _text(cell: object) -> str:
    """The same for 3, 3.0 and " 3", since one gap turns integers into floats. Empty if missing."""
    text = (cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)).strip()
    if text in _MISSING_OBJECTS and not isinstance(cell, str):
        return ""
    return text[:-2] if text.endswith(".0") and _WHOLE_NUMBER.fullmatch(text) else text


def _number(text: str) -> float:
    if "_" in text:  # which `float` would skip, and so confuse "1_12" with "11_2"
        raise ValueError(text)
    return _TRUTHS[text] if text in _TRUTHS else float(text)


def _seconds(text: str) -> float:
    moment = datetime.fromisoformat(text.upper())
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


_PARSERS: dict[str, Callable[[str], float]] = {"number": _number, "date": _seconds}


@dataclass
class Column:
    name: str | int
    cells: Array
    declared_category: bool = False

    def texts(self, rows: Array | slice) -> list[str]:
        return list(map(_text, self.cells[rows].tolist()))

    def kind(self, rows: Array) -> str:
        """Text counts as numbers or dates if all of it reads so."""
        if self.declared_category:
            return "category"
        if self.cells.dtype.kind in "biufmM":
            return "date" if self.cells.dtype.kind == "M" else "number"
        texts = {text.lower() for text in self.texts(rows)} - _MISSING_WORDS
        if texts and not any(map(_CODE_WITH_LEADING_ZERO.fullmatch, texts)):
            for kind, parse in _PARSERS.items():
                try:
                    for text in texts:
                        parse(text)
                except ValueError:
                    continue
                return kind
        return "category"

    def values(self, kind: str, rows: Array | slice) -> Array:
        """As float64, with NaN where missing. Dates are seconds since 1970 in UTC, and durations seconds."""
        cells = self.cells[rows]
        if kind == "number" and cells.dtype.kind in "biuf":
            return cells.astype(np.float64)
        if cells.dtype.kind == ("M" if kind == "date" else "m"):
            spans = cells.astype("M8[us]") - np.datetime64(0, "us") if kind == "date" else cells
            return np.asarray(spans / np.timedelta64(1, "s"))
        if cells.dtype.kind in "mM":
            raise ValueError(f"X's column {self.name!r} held {kind}s in fit, but now it is {cells.dtype}")
        texts = self.texts(rows)
        parsed = {text: self._parse(kind, text) for text in dict.fromkeys(texts)}
        return np.array([parsed[text] for text in texts], np.float64)

    def _parse(self, kind: str, text: str) -> float:
        try:
            return math.nan if text.lower() in _MISSING_WORDS else _PARSERS[kind](text.lower())
        except ValueError:
            raise ValueError(
                f"X's column {self.name!r} held {kind}s in fit, but now it has {reprlib.repr(text)}"
            ) from None


def _pandas_column(name: str | int, series: Any) -> Column:
    kind = series.dtype.kind
    if kind in "biuf":
        return Column(name, series.to_numpy(np.float64, na_value=np.nan))
    if kind in "mM":
        return Column(name, series.to_numpy(f"{kind}8[us]"))
    if kind == "c":
        raise ValueError(f"Complex data not supported: X's column {name!r} is {series.dtype}")
    return Column(name, series.astype(object).to_numpy(), series.dtype.name == "category")


def _polars_column(name: str, series: Any) -> Column:
    return Column(name, series.to_numpy(), series.dtype.base_type().__name__ in ("Categorical", "Enum"))


def read_columns(X: Any) -> list[Column]:
    """An array's columns are views, so a memory map is not read. Names are text, or else all are places."""
    if hasattr(X, "__dask_graph__"):
        raise TypeError("X is a Dask collection: fit on X.compute(), and score with X.map_partitions")
    if hasattr(X, "get_columns"):
        columns = [_polars_column(series.name, series) for series in X.get_columns()]
    elif hasattr(X, "iloc") and X.ndim == 2:
        named = any(isinstance(name, str | tuple) for name in X.columns)
        columns = [
            _pandas_column(str(name) if named else place, series)
            for place, (name, series) in enumerate(X.items())
        ]
    else:
        if np.ma.is_masked(X):
            X = np.where(X.mask, None, X.data)
        array = check_array(X, dtype=None, ensure_all_finite=False, ensure_min_samples=0, input_name="X")
        columns = [Column(place, cells) for place, cells in enumerate(array.T)]
    if not columns:
        raise ValueError("X has no columns")
    name, count = Counter(column.name for column in columns).most_common(1)[0]
    if count > 1:
        raise ValueError(f"X has {count} columns named {name!r}; give each its own name")
    return columns


def match_columns(columns: list[Column], names: list[str | int], estimator: str) -> list[Column]:
    """The columns that fit saw, in its order: by name if both tables have names, else by place."""
    if isinstance(names[0], str) and isinstance(columns[0].name, str):
        by_name = {column.name: column for column in columns}
        if missing := [name for name in names if name not in by_name]:
            raise ValueError(f"X lacks the columns {reprlib.repr(missing)}, which {estimator} was fitted on")
        return [by_name[name] for name in names]
    if len(columns) != len(names):
        raise ValueError(
            f"X has {len(columns)} features, but {estimator} is expecting {len(names)} features as input"
        )
    return columns
