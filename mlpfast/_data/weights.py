"""Sample weights and class weights, as one weight for each row."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._checks import Array, mismatch, non_negative
from .inputs import real_array
from .targets import Targets


def class_weights(class_weight: object, targets: Targets, sample_weights: Array | None) -> Array | None:
    """A weight for each class, or None."""
    if class_weight is None:
        return None
    if targets.given is not None:
        raise ValueError("class_weight needs a built-in loss; with a loss function, pass sample_weight")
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
    elif values.shape[1] > 1:
        weights = values @ by_class
    else:
        weights = by_class[0] + values[:, 0] * (by_class[1] - by_class[0])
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


def stream_weights(
    weights: Array, rows: Array | None, before: float, seen: int
) -> tuple[Array, tuple[float, int]]:
    """Weights whose mean is 1 over `rows` and the `seen` rows before; then the new mean weight and count."""
    counted, mean = weights if rows is None else weights[rows], 0.0
    if counted.any() or not before:
        weights = np.asarray(with_mean_one(weights, rows))
        mean = float(counted.max() * (counted / counted.max()).mean())
    overall = before + (mean - before) * (len(counted) / (seen + len(counted)))
    return weights * (mean / overall), (overall, seen + len(counted))
