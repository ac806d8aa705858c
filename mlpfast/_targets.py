"""From labels, targets and their weights to what the engine compares its outputs with."""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._architecture import Architecture
from ._checks import Array, mismatch, non_negative
from ._inputs import Inputs, as_array, dense_table, real_array


@dataclass
class Targets:
    values: Array  # int32 class indices (n,), or numbers (n, outputs)
    classes: Array | None = None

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


def plain_labels(name: str, labels: Array) -> Array:
    """Labels as an array of one NumPy kind, with no missing ones."""
    if labels.dtype.kind in "OT":
        items = labels.tolist()
        kinds = set(map(type, items))
        for family in (str, bytes, int | float | np.integer | np.floating | np.bool_):
            if all(issubclass(kind, family) for kind in kinds):
                labels = np.array(items)
                break
        else:
            text = any(issubclass(kind, str) for kind in kinds)
            row = next(
                i for i, item in enumerate(items) if not isinstance(item, str if text else int | float)
            )
            raise ValueError(
                f"{name} must be all text or all numbers, with none missing; row {row} is {items[row]!r}"
            )
    if labels.dtype.kind not in "biufUS":
        raise TypeError(f"{name} must hold integers or text as labels, got {labels.dtype}")
    if labels.dtype.kind == "f":
        _finite(name, labels[:, None])
    return labels


def check_classes(classes: object, architecture: Architecture) -> Array:
    count = architecture.n_classes
    if not count:
        raise ValueError("classes needs a softmax output or one sigmoid output")
    labels = as_array("classes", classes)
    if labels.shape != (count,) or len(np.unique(plain_labels("classes", labels))) != count:
        raise ValueError(
            mismatch("classes", f"{count} different labels, in the order of the outputs", classes)
        )
    return plain_labels("classes", labels).copy()


def _first_classes(name: str, labels: Array, count: int) -> Array:
    kind = labels.dtype.kind
    if kind == "f" and (labels != np.floor(labels)).any():
        row = np.argmax(labels != np.floor(labels))
        raise ValueError(
            f"{name} must hold class labels, but row {row} is {labels[row]}; for regression, make the "
            'network with output="identity"'
        )
    if kind == "b" and count == 2:
        return np.array([False, True])
    if kind in "iuf" and labels.min() >= 0 and labels.max() < count:
        return np.arange(count)
    found = np.unique(labels)
    if len(found) != count:
        fix = (
            "pass all of them as `classes` when making it"
            if len(found) < count
            else "give it one output a class"
        )
        raise ValueError(
            f"{name} has {len(found)} different labels, {reprlib.repr(found.tolist())}, but the network "
            f"tells {count} classes apart; {fix}"
        )
    return found


def _indices(name: str, labels: Array, classes: Array) -> Array:
    if (
        labels.dtype.kind in "iu"
        and are_indices(classes)
        and labels.min() >= 0
        and labels.max() < len(classes)
    ):
        return labels.astype(np.int32)
    indices, known = np.zeros(len(labels), np.int32), np.zeros(len(labels), bool)
    if labels.dtype.kind == classes.dtype.kind or {labels.dtype.kind, classes.dtype.kind} <= set("biuf"):
        order = np.argsort(classes).astype(np.int32)
        indices = order[np.searchsorted(classes[order], labels).clip(max=len(classes) - 1)]
        known = classes[indices] == labels
    if not known.all():
        row = np.argmin(known)
        raise ValueError(
            f"{name} has the label {labels[row].item()!r} at row {row}, which is not among the "
            f"network's classes {reprlib.repr(classes.tolist())}"
        )
    return indices


def are_indices(classes: Array) -> bool:
    return classes.dtype.kind in "iu" and np.array_equal(classes, np.arange(len(classes)))


def _finite(name: str, values: Array) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    if not (np.isfinite(low) and np.isfinite(high)):
        Inputs(name, values, dense_table(values)).require_finite()
    return low, high


def _check_numbers(name: str, values: Array, output: str) -> None:
    low, high = _finite(name, values)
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


def _are_binary_probabilities(values: Array, classes: Array | None) -> bool:
    if values.dtype.kind != "f" or (classes is not None and classes.dtype.kind == "f"):
        return False
    return bool(((values > 0) & (values < 1)).any())


def read_targets(name: str, y: Any, x: Inputs, architecture: Architecture, classes: Array | None) -> Targets:
    """`classes` are the network's, or None to take them from these labels."""
    outputs, count = architecture.sizes[-1], architecture.n_classes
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
    if values.ndim == 1:
        values = values[:, None]

    if (
        count
        and values.shape[1:] == (1,)
        and not (outputs == 1 and _are_binary_probabilities(values, classes))
    ):
        labels = plain_labels(name, values[:, 0])
        classes = _first_classes(name, labels, count) if classes is None else classes
        return Targets(_indices(name, labels, classes), classes)
    if values.shape[1:] != (outputs,):
        also = f", or ({len(x)},) for labels" if count else ""
        raise ValueError(
            f"{name} must have shape ({len(x)}, {outputs}) to match the outputs{also}; got {np.shape(y)}"
        )
    values = real_array(name, values)
    _check_numbers(name, values, architecture.output)
    return Targets(values, np.arange(count) if count and classes is None else classes)


def class_weights(class_weight: object, targets: Targets, sample_weights: Array | None) -> Array | None:
    """A weight for each class, or None."""
    if class_weight is None:
        return None
    if targets.classes is None:
        raise ValueError("class_weight needs a softmax output or one sigmoid output")
    labels = targets.classes.tolist()
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(targets.class_indices(), with_mean_one(sample_weights), len(labels))
        return np.asarray(totals.sum() / np.where(totals > 0, totals, np.inf) / np.count_nonzero(totals))
    if isinstance(class_weight, np.ndarray):
        class_weight = class_weight.tolist()
    if isinstance(class_weight, list | tuple) and len(class_weight) == len(labels):
        class_weight = dict(zip(labels, class_weight, strict=True))
    elif hasattr(class_weight, "to_dict"):  # a pandas Series, such as 1 / y.value_counts()
        class_weight = class_weight.to_dict()
    if not isinstance(class_weight, Mapping):
        expected = f'"balanced", a dict from label to weight, or {len(labels)} weights'
        raise ValueError(mismatch("class_weight", expected, class_weight))
    for label in class_weight.keys() - set(labels):
        raise ValueError(
            f"class_weight names {label!r}, which is not among the classes {reprlib.repr(labels)}"
        )
    return np.array(
        [non_negative(f"class_weight[{label!r}]", class_weight.get(label, 1)) for label in labels]
    )


def read_sample_weights(name: str, sample_weight: Any, rows: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = real_array(name, sample_weight).astype(np.float64)
    if weights.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"{name} must have shape ({rows},), got {weights.shape}")
    weights = weights.ravel()
    for row in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[:1]:
        raise ValueError(f"{name} must be finite and at least 0, got {weights[row]} at row {row}")
    return weights


def row_weights(targets: Targets, sample_weights: Array | None, by_class: Array | None) -> Array | None:
    """The product of both kinds of weight, or None if there is neither."""
    if by_class is None:
        return sample_weights
    values = targets.values
    if targets.are_labels:
        weights = by_class[values]
    else:
        weights = (
            values @ by_class
            if values.shape[1] > 1
            else by_class[0] + values[:, 0] * (by_class[1] - by_class[0])
        )
    return np.asarray(weights if sample_weights is None else weights * sample_weights, np.float64)


def with_mean_one(weights: Array | None, rows: Array | None = None) -> Array | None:
    """Weights scaled so that their mean over `rows` is 1: only their ratios matter."""
    if weights is None:
        return None
    largest = weights.max() if rows is None else weights[rows].max()
    if not largest > 0:
        raise ValueError("sample_weight and class_weight must give some row a weight above 0, but all are 0")
    weights = weights / largest
    return np.asarray(weights / (weights.mean() if rows is None else weights[rows].mean()))
