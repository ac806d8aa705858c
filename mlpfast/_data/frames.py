"""DataFrames of any library that narwhals knows: pandas, Polars, Arrow and others."""

import reprlib
from collections import Counter
from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from .._checks import Array

type Columns = tuple[str | int, ...]

_frame_types: set[type] = set()


def plain_names(labels: Any) -> Columns:
    # pandas takes longer to list names that it keeps in Arrow than a small network takes to predict.
    if getattr(getattr(labels, "dtype", None), "storage", None) == "pyarrow" and not labels.hasnans:
        labels = labels.array.__arrow_array__().to_pylist()
    elif hasattr(labels, "tolist"):
        labels = labels.tolist()
    if set(map(type, labels)) == {str}:
        return tuple(labels)
    return tuple(int(label) if isinstance(label, int | np.integer) else str(label) for label in labels)


def column_names(values: Any) -> Columns | None:
    """None for anything but a DataFrame."""
    if not hasattr(type(values), "columns"):
        return None
    import narwhals.stable.v2 as nw

    # Asking and wrapping each take longer than predicting a row, and narwhals refuses repeated names.
    if type(values) not in _frame_types:
        if not nw.dependencies.is_into_dataframe(values):
            return None
        _frame_types.add(type(values))
    return plain_names((values if hasattr(type(values), "dtypes") else nw.from_native(values)).columns)


def frame_columns(values: Any, places: Container[int] | None = None) -> Iterator[tuple[Array, str]]:
    """The cells of each column (at `places`), and narwhals' name for its type. Gaps are NaN, NaT or None."""
    import narwhals.stable.v2 as nw

    if hasattr(values, "set_axis"):
        values = values.copy(deep=False)  # in pandas 2, set_axis would copy the cells
        values.columns = range(values.shape[1])
    for place, series in enumerate(nw.from_native(values, eager_only=True).iter_columns()):
        if places is not None and place not in places:
            continue
        untyped = getattr(series.to_native(), "dtype", None) is np.dtype(object)
        kind = "Object" if untyped else series.dtype.base_type().__name__
        # Through NumPy, integer levels beside a gap would become floats.
        as_objects = kind in ("Categorical", "Enum", "Struct", "List", "Array")
        cells = np.fromiter(series.to_list(), object) if as_objects else series.to_numpy()
        if cells.dtype == object:
            cells = np.where(series.is_null().to_numpy(), np.array(None), cells)
        yield cells, kind


def order_by_name(name: str, given: Columns, known: Columns | None) -> list[int] | None:
    """Where each known column is among the given ones; None if they need no reordering."""
    if known is None or given == known:
        return None
    faults = {"lacks": Counter(known) - Counter(given), "has the unknown": Counter(given) - Counter(known)}
    if parts := [f"{verb} {reprlib.repr(list(names))}" for verb, names in faults.items() if names]:
        raise ValueError(
            f"{name}'s columns are not those that the network was fitted on: it {' and '.join(parts)}"
        )
    places = {label: place for place, label in enumerate(given)}
    if len(places) < len(given):
        repeated = Counter(given).most_common(1)[0][0]
        raise ValueError(f"{name}'s columns come in a new order, and {repeated!r} names several of them")
    return [places[label] for label in known]
