"""From whatever the user passes as X to a matrix that the engine reads in place."""

import math
import mmap
import reprlib
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _engine
from .._checks import Array
from .._engine import Network
from .frames import Columns, column_names, frame_columns, order_by_name, plain_names

# Sets of a frame library's own dtypes that it has been seen to turn into one array of numbers.
_numeric_dtypes: set[frozenset[object]] = set()


def _is_mapped(values: Any) -> bool:
    return _is_mapped(values.base) if isinstance(values, np.ndarray) else isinstance(values, mmap.mmap)


@dataclass
class Inputs:
    name: str
    values: Any  # an array with one example along each index of its first axis, or a CSR matrix
    matrix: _engine.InputMatrix
    single: bool = False
    columns: Columns | None = None

    def __len__(self) -> int:
        return int(self.values.shape[0])

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.values, np.ndarray)

    @property
    def is_mapped(self) -> bool:
        return _is_mapped(self.values)

    def copy(self) -> Inputs:
        values = self.values.copy()
        if self.is_sparse:
            matrix = _engine.InputMatrix.csr(values.data, values.indices, values.indptr, values.shape[1])
        else:
            matrix = dense_matrix(values)
        return Inputs(self.name, values, matrix, self.single, self.columns)

    def row(self, index: int) -> Array:
        return np.ravel(self.values[[index]].toarray() if self.is_sparse else self.values[index])

    def column(self, index: int) -> Array:
        """In float64."""
        if self.is_sparse:
            return np.ravel(self.values[:, [index]].toarray()).astype(np.float64)
        return np.asarray(self.values[:, *np.unravel_index(index, self.values.shape[1:])], np.float64)

    def block(self, rows: Array, columns: Array) -> Array:
        """Some rising columns of some rows, as (columns, rows) in the smallest float type that holds them."""
        if self.is_sparse:
            values = self.values[rows][:, columns].toarray()
        elif self.values.ndim == 2 and columns[-1] - columns[0] < 4 * len(columns):  # runs copy much faster
            values = self.values[rows, columns[0] : columns[-1] + 1][:, columns - columns[0]]
        else:
            values = self.values[rows[:, None], *np.unravel_index(columns, self.values.shape[1:])]
        return np.ascontiguousarray(values.T, np.promote_types(values.dtype, np.float32))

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
    # Importing numpy.ma would take longer than a small fit.
    if "numpy.ma" in sys.modules and isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        place = np.argwhere(np.ma.getmaskarray(values))[0].tolist()
        raise ValueError(f"{name} has a masked value at {place}; fill in or drop missing values")
    try:
        return np.asarray(values)
    except (ValueError, RuntimeError) as error:
        raise ValueError(f"{name} cannot be read as a rectangular array: {error}") from None


def real_array(name: str, values: Any) -> Array:
    array = values if type(values) is np.ndarray else as_array(name, values)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype != object or array.ndim == 0:
        came = f"an array of {array.dtype}" if array.ndim else type(values).__name__
        raise TypeError(f"{name} must be an array of real numbers, got {came}")
    try:
        return array.astype(np.float64, order="C")
    except TypeError, ValueError, OverflowError:
        for place, value in np.ndenumerate(array):
            try:
                np.float64(value).item()
            except TypeError, ValueError, OverflowError:
                raise TypeError(
                    f"{name} must hold real numbers, got {reprlib.repr(value)} at {list(place)}"
                ) from None
        raise


def finite_range(name: str, values: Array) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    if not (np.isfinite(low) and np.isfinite(high)):
        Inputs(name, values, dense_matrix(values)).require_finite()
    return low, high


def in_known_order(name: str, values: Any, known: Columns | None) -> Any:
    """A DataFrame's columns in the known order; anything else, or one column of labels, as it is."""
    names = column_names(values)
    order = order_by_name(name, names, known) if names and len(names) > 1 else None
    return values if order is None else np.asarray(values)[:, order]


def _frame_values(name: str, frame: Any, names: Columns) -> Array:
    """A DataFrame's numbers, with missing ones as NaN."""
    dtypes = frozenset(getattr(frame, "dtypes", ()))
    if dtypes in _numeric_dtypes:  # going column by column takes 25 µs for each
        return real_array(name, frame)
    columns = []
    for label, (cells, kind) in zip(names, frame_columns(frame), strict=True):
        if kind in ("String", "Categorical", "Enum") or cells.dtype.kind not in "biufO":
            raise TypeError(f"{name}'s column {label!r} must hold numbers, got {kind}")
        columns.append(real_array(f"{name}'s column {label!r}", cells))
    if dtypes and np.asarray(frame.head(1)).dtype != object:
        _numeric_dtypes.add(dtypes)
    return np.array(columns).reshape(len(names), len(frame)).T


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
    return Inputs(name, matrix, _engine.InputMatrix.csr(values, indices, starts, width), single)


def dense_matrix(values: Array) -> _engine.InputMatrix:
    if values.ndim == 2:
        return _engine.InputMatrix.dense(values, values.shape[1])
    width = math.prod(values.shape[1:])
    if len(values) == 0 or values[0].flags.c_contiguous:
        return _engine.InputMatrix.dense(values.reshape(len(values), width), width)
    # Flattening a cropped or transposed image would copy it.
    offsets = np.tensordot(values.strides[1:], np.indices(values.shape[1:]), 1)
    return _engine.InputMatrix.dense(values, width, offsets.astype(np.int64).ravel())


def row_major(values: Any, engine: Network) -> Any:
    """A copy of a column-major array, whose shuffled rows would cost a cache miss for each value."""
    if not (isinstance(values, np.ndarray) and values.ndim == 2 and min(values.shape) > 1):
        return values
    if abs(values.strides[1]) <= max(abs(values.strides[0]), values.itemsize) or _is_mapped(values):
        return values
    return engine.row_major(dense_matrix(values), wide=not np.can_cast(values.dtype, np.float32))


def _is_one_example(shape: tuple[int, ...], width: int, example_shape: tuple[int, ...] | None) -> bool:
    # Any other shape with the right count is more likely a batch with the wrong columns.
    looks_like_image = len(shape) > 1 and shape[-2] >= 4 and shape[-2] in (shape[0], shape[-1])
    if len(shape) == 2:
        looks_like_image = shape[0] == shape[1] >= 4
    return math.prod(shape) == width and (len(shape) <= 1 or shape == example_shape or looks_like_image)


def read_inputs(
    name: str, X: Any, width: int, columns: Columns | None, example_shape: tuple[int, ...] | None
) -> Inputs:
    """`columns` and `example_shape` are those that the network was fitted on."""
    if _engine.is_plain_batch(X, width):
        return Inputs(name, X, _engine.InputMatrix.dense(X, width))
    if hasattr(X, "tocsr"):
        return _sparse(name, X, width)
    names, order = column_names(X), None
    if names is not None:
        order = order_by_name(name, names, columns)
        values = _frame_values(name, X, names)
    else:
        values = real_array(name, X)
        if hasattr(X, "iloc") and width > 1 and len(X) == width:
            order = order_by_name(name, plain_names(X.index), columns)
    if order is not None:
        values = values.T[order].T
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
    return Inputs(name, values, dense_matrix(values), single, names)
