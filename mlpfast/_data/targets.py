"""From whatever the user passes as y to what the engine compares its outputs with."""

import reprlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._architecture import count_classes
from .._checks import Array, mismatch
from .inputs import Inputs, as_array, finite_range, real_array
from .labels import find_classes, label_indices, plain_labels


@dataclass
class Targets:
    values: Array  # int32 class indices (n,), or numbers (n, outputs)
    classes: Array | None = None
    given: Array | None = None  # for the user's own loss; `values` then has no columns

    @property
    def are_labels(self) -> bool:
        return self.values.ndim == 1

    def class_indices(self) -> Array:
        """For a classifier: each row's class, or the likeliest under soft targets."""
        if self.are_labels:
            return self.values
        return np.asarray(
            self.values.argmax(axis=1) if self.values.shape[1] > 1 else self.values[:, 0] > 0.5, np.int32
        )


def _check_numbers(name: str, values: Array, output: str) -> None:
    low, high = finite_range(name, values)
    most = np.inf if output == "exp" else 1
    if output != "identity" and (low < 0 or high > most):
        row, column = np.argwhere((values < 0) | (values > most))[0]
        expected = "counts of at least 0" if output == "exp" else "probabilities in [0, 1]"
        raise ValueError(
            f"{name} must hold {expected}, got {values[row, column]} at row {row}, column {column}"
        )
    if output == "softmax":
        sums = values.sum(axis=1, dtype=np.float64)
        for row in np.flatnonzero(abs(sums - 1) > 2e-3)[:1]:
            raise ValueError(
                f"each row of {name} must sum to 1, but row {row} sums to {sums[row]:.6g}; for several "
                'labels at once, make the network with output="sigmoid"'
            )


def _are_probabilities(values: Array, classes: Array | None) -> bool:
    if values.dtype.kind != "f" or (classes is not None and classes.dtype.kind == "f"):
        return False
    return bool(((values > 0) & (values < 1)).any())


def _rows(name: str, y: Any, x: Inputs, outputs: int) -> Array:
    """An entry for each example."""
    if len(x) == 0:
        raise ValueError(f"{x.name} must have at least one example, got shape {x.values.shape}")
    values = as_array(name, y.toarray() if hasattr(y, "toarray") else y)
    if values.ndim == 0 and (len(x) > 1 or values.dtype == object):
        raise TypeError(mismatch(name, f"an array with a target for each example of {x.name}", y))
    if values.dtype.kind in "US" and isinstance(y, list | tuple):
        values = np.array(y, object)  # NumPy would have turned a NaN among the text into "nan"
    if values.ndim == 0 or (x.single and values.shape == (outputs,)):
        values = values[None]
    if len(values) != len(x):
        raise ValueError(f"{x.name} has {len(x)} examples but {name} has {len(values)}")
    return values


def given_targets(name: str, y: Any, x: Inputs) -> Targets:
    """Of any width and type."""
    return Targets(np.empty((len(x), 0)), None, _rows(name, y, x, np.size(y) if x.single else 0))


def read_targets(name: str, y: Any, x: Inputs, output: str, outputs: int, classes: Array | None) -> Targets:
    """`classes` are the network's, or None to take them from these labels."""
    count, values = count_classes(output, outputs), _rows(name, y, x, outputs)
    if values.ndim == 1:
        values = values[:, None]

    if count and values.shape[1:] == (1,) and not (outputs == 1 and _are_probabilities(values, classes)):
        labels = plain_labels(name, values[:, 0])
        classes = find_classes(name, labels, count) if classes is None else classes
        indices = label_indices(labels, classes)
        if indices[row := indices.argmin()] < 0:
            raise ValueError(
                f"{name} has the label {labels[row].item()!r} at row {row}, which is not among the "
                f"network's classes {reprlib.repr(classes.tolist())}"
            )
        return Targets(indices, classes)
    if values.shape[1:] != (outputs,):
        also = f", or ({len(x)},) for labels" if count else ""
        raise ValueError(
            f"{name} must have shape ({len(x)}, {outputs}) to match the outputs{also}; got {np.shape(y)}"
        )
    values = real_array(name, values)
    _check_numbers(name, values, output)
    return Targets(values, np.arange(count) if count and classes is None else classes)
