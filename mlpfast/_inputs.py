"""From whatever the user passes as X to a table that the engine reads in place."""

import math
import mmap
import reprlib
from collections import Counter
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from . import _native
from ._checks import Array

Columns: TypeAlias = tuple[str | int, ...]


@dataclass
class Inputs:
    name: str
    values: Any  # an array with one example along each index of its first axis, or a CSR matrix
    table: _native.Table
    single: bool = False
    columns: Columns | None = None

    def __len__(self) -> int:
        return int(self.values.shape[0])

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.values, np.ndarray)

    @property
    def is_mapped(self) -> bool:
        owner = self.values
        while isinstance(owner, np.ndarray):
            owner = owner.base
        return isinstance(owner, mmap.mmap)

    def row(self, index: int) -> Array:
        return np.ravel(self.values[[index]].toarray() if self.is_sparse else self.values[index])

    def column(self, index: int) -> Array:
        """In float64."""
        if self.is_sparse:
            return np.ravel(self.values[:, [index]].toarray()).astype(np.float64)
        return np.asarray(self.values[:, *np.unravel_index(index, self.values.shape[1:])], np.float64)

    def place(self, row: int, column: int) -> str:
        label = f" ({self.columns[column]!r})" if self.columns else ""
        return f"row {row}, column {column}{label}"

    def require_finite_row(self, index: int) -> None:
        values = self.row(index)
        for column in np.flatnonzero(~np.isfinite(values))[:1]:
            value = "NaN" if np.isnan(values[column]) else "infinity"
            raise ValueError(
                f"{self.name} has {value} at {self.place(index, column)}; every value must be finite"
            )

    def require_finite(self) -> None:
        """Raise for the first NaN or infinity. This reads everything, so it is for when one is suspected."""
        if self.is_sparse:
            for entry in np.flatnonzero(~np.isfinite(self.values.data))[:1]:
                self.require_finite_row(int(np.searchsorted(self.values.indptr, entry, "right")) - 1)
            return
        step = 1 + 2**20 // math.prod(self.values.shape[1:])
        for first in range(0, len(self), step):
            for place in np.argwhere(~np.isfinite(self.values[first : first + step]))[:1]:
                self.require_finite_row(first + int(place[0]))


def as_array(name: str, values: Any) -> Array:
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        place = np.argwhere(np.ma.getmaskarray(values))[0].tolist()
        raise ValueError(f"{name} has a masked value at {place}; fill in or drop missing values")
    try:
        return np.asarray(values)
    except (ValueError, RuntimeError) as error:
        raise ValueError(f"{name} cannot be read as a rectangular array: {error}") from None


def real_array(name: str, values: Any) -> Array:
    array = as_array(name, values)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype != object or array.ndim == 0:
        came = f"an array of {array.dtype}" if array.ndim else type(values).__name__
        raise TypeError(f"{name} must be an array of real numbers, got {came}")
    try:
        return array.astype(np.float64, order="C")
    except (TypeError, ValueError, OverflowError):
        for place, value in np.ndenumerate(array):
            try:
                np.float64(value).item()
            except (TypeError, ValueError, OverflowError):
                raise TypeError(
                    f"{name} must hold real numbers, got {reprlib.repr(value)} at {list(place)}"
                ) from None
        raise


def _names(labels: Any) -> Columns:
    return tuple(int(label) if isinstance(label, int | np.integer) else str(label) for label in labels)


def _order_by_name(name: str, given: Columns, known: Columns | None) -> list[int] | None:
    """Where each known column is among the given ones; None if they need no reordering."""
    if known is None or given == known:
        return None
    missing, extra = Counter(known) - Counter(given), Counter(given) - Counter(known)
    if missing or extra:
        parts = [
            f"{verb} {reprlib.repr(list(names))}"
            for verb, names in (("lacks", missing), ("has the unknown", extra))
            if names
        ]
        raise ValueError(
            f"{name}'s columns are not those that the network was fitted on: it {' and '.join(parts)}"
        )
    places = {label: place for place, label in enumerate(given)}
    if len(places) < len(given):
        repeated = Counter(given).most_common(1)[0][0]
        raise ValueError(f"{name}'s columns come in a new order, and {repeated!r} names several of them")
    return [places[label] for label in known]


def frame_columns(values: Any) -> Columns | None:
    """The column names of a pandas or Polars DataFrame; None for anything else."""
    return _names(values.columns) if hasattr(values, "to_numpy") and hasattr(values, "columns") else None


def in_known_order(name: str, values: Any, known: Columns | None) -> Any:
    """A DataFrame's columns in the known order; anything else, or one column of labels, as it is."""
    names = frame_columns(values)
    order = _order_by_name(name, names, known) if names and len(names) > 1 else None
    return values if order is None else values.to_numpy()[:, order]


def _frame_values(name: str, frame: Any) -> Array:
    """A pandas or Polars DataFrame's numbers, with missing ones as NaN."""
    for label, dtype in zip(frame.columns, frame.dtypes, strict=True):
        if hasattr(dtype, "is_numeric"):
            numeric = dtype.is_numeric() or str(dtype) == "Boolean"
        else:
            numeric = dtype.kind in "biuf" or (isinstance(dtype, np.dtype) and dtype.kind == "O")
        if not numeric:
            raise TypeError(f"{name}'s column {label!r} must hold numbers, got {dtype}")
    values = frame.to_numpy()
    if values.dtype == object and hasattr(frame, "iloc"):
        values = frame.to_numpy(dtype=object, na_value=np.nan)
        for place in (i for i, dtype in enumerate(frame.dtypes) if dtype.kind == "O"):
            real_array(f"{name}'s column {frame.columns[place]!r}", values[:, place])
    return real_array(name, values)


def _sparse(name: str, matrix: Any, width: int) -> Inputs:
    if matrix.ndim > 2 or matrix.shape[-1] != width:
        raise ValueError(f"{name} must have {width} columns, as in (n, {width}); got shape {matrix.shape}")
    single = matrix.ndim == 1
    matrix = (matrix.reshape(1, -1) if single else matrix).tocsr()
    index_type = np.int32 if matrix.indptr.dtype == matrix.indices.dtype == np.int32 else np.int64
    indices, starts = (np.require(part, index_type, ["C", "A"]) for part in (matrix.indices, matrix.indptr))
    values = np.ascontiguousarray(real_array(name, matrix.data))
    # SciPy lets these arrays be replaced unchecked, and the engine follows them.
    if not (
        len(starts) == matrix.shape[0] + 1
        and 0 <= starts[0] <= starts[-1] <= min(len(indices), len(values))
        and (starts[:-1] <= starts[1:]).all()
        and 0 <= indices.min(initial=0) <= indices.max(initial=0) < width
    ):
        raise ValueError(f"{name} is a damaged sparse matrix: its indices point outside it")
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
        return _sparse(name, matrix.reshape(-1) if single else matrix, width)
    return Inputs(name, matrix, _native.Table.compressed(values, indices, starts, width), single)


def dense_table(values: Array) -> _native.Table:
    width = math.prod(values.shape[1:])
    if values.ndim == 2:
        return _native.Table.dense(values, width)
    if len(values) == 0 or values[0].flags.c_contiguous:
        return _native.Table.dense(values.reshape(len(values), width), width)
    # Flattening a cropped or transposed image would copy it.
    offsets = np.tensordot(values.strides[1:], np.indices(values.shape[1:]), 1)
    return _native.Table.dense(values, width, offsets.astype(np.int64).ravel())


def _is_one_example(shape: tuple[int, ...], width: int, example_shape: tuple[int, ...] | None) -> bool:
    # Any other shape with the right count is more likely a batch with the wrong columns.
    looks_like_image = len(shape) > 1 and shape[-2] >= 4 and shape[-2] in (shape[0], shape[-1])
    if len(shape) == 2:
        looks_like_image = shape[0] == shape[1] >= 4
    return math.prod(shape) == width and (len(shape) <= 1 or shape == example_shape or looks_like_image)


def read_inputs(
    name: str,
    X: Any,
    width: int,
    columns: Columns | None = None,
    example_shape: tuple[int, ...] | None = None,
) -> Inputs:
    """`columns` and `example_shape` are those that the network was fitted on."""
    if hasattr(X, "tocsr"):
        return _sparse(name, X, width)
    names, order = frame_columns(X), None
    if names is not None:
        order = _order_by_name(name, names, columns)
        values = np.ascontiguousarray(_frame_values(name, X))
    else:
        values = real_array(name, X)
        if hasattr(X, "iloc") and width > 1 and len(X) == width:
            order = _order_by_name(name, _names(X.index), columns)
    if order is not None:
        values = np.take(values, order, axis=-1)
        names = None if names is None else columns

    single = False
    if values.ndim == 1 and width == 1:
        values = values[:, None]
    elif values.ndim < 2 or math.prod(values.shape[1:]) != width:
        if names is not None or not _is_one_example(values.shape, width, example_shape):
            raise ValueError(
                f"{name} must have {width} values for each example, as in (n, {width}); "
                f"got shape {values.shape}"
            )
        values, single = np.atleast_1d(values)[None], True
    return Inputs(name, values, dense_table(values), single, names)
