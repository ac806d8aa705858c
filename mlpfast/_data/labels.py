"""Class labels of any type, and their indices."""

import reprlib

import numpy as np

from .._checks import Array, mismatch
from .inputs import as_array, finite_range


def plain_labels(name: str, labels: Array) -> Array:
    """Labels as an array of one NumPy kind, with no missing ones."""
    if labels.dtype.kind in "OT":
        items = labels.tolist()
        kinds = set(map(type, items))
        families = (str, bytes, int | float | np.integer | np.floating | np.bool_)
        if not any(all(issubclass(kind, family) for kind in kinds) for family in families):
            expected = str if any(issubclass(kind, str) for kind in kinds) else int | float
            row = next(i for i, item in enumerate(items) if not isinstance(item, expected))
            raise ValueError(
                f"{name} must be all text or all numbers, with none missing; row {row} is {items[row]!r}"
            )
        labels = np.array(items)
    if labels.dtype.kind not in "biufUS":
        raise TypeError(f"{name} must hold integers or text as labels, got {labels.dtype}")
    if labels.dtype.kind == "f":
        finite_range(name, labels[:, None])
    return labels


def check_classes(classes: object, count: int) -> Array:
    if not count:
        raise ValueError("classes needs a softmax output or one sigmoid output")
    labels = as_array("classes", classes)
    if labels.shape != (count,) or len(np.unique(plain_labels("classes", labels))) != count:
        expected = f"{count} different labels, in the order of the outputs"
        raise ValueError(mismatch("classes", expected, classes))
    return plain_labels("classes", labels).copy()


def find_classes(name: str, labels: Array, count: int) -> Array:
    """The classes of a network that tells `count` apart, from its first labels."""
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
        too_few = "pass all of them as `classes` when making it"
        raise ValueError(
            f"{name} has {len(found)} different labels, {reprlib.repr(found.tolist())}, but the network "
            f"tells {count} classes apart; {too_few if len(found) < count else 'give it one output a class'}"
        )
    return found


def are_indices(classes: Array) -> bool:
    return (
        classes.dtype.kind in "iu" and classes.astype(np.intp).tobytes() == np.arange(len(classes)).tobytes()
    )


def label_indices(labels: Array, classes: Array) -> Array:
    """Each label's place among the classes, as int32; -1 for one that is not there."""
    kinds = {labels.dtype.kind, classes.dtype.kind}
    if (
        kinds <= {"i", "u"}
        and are_indices(classes)
        and 0 <= labels[labels.argmin()] <= labels[labels.argmax()] < len(classes)
    ):
        return labels.astype(np.int32)
    if kinds <= set("biuf") or kinds == {"U"}:
        order = np.argsort(classes).astype(np.int32)
        indices = order[np.searchsorted(classes[order], labels).clip(max=len(classes) - 1)]
        return np.where(classes[indices] == labels, indices, np.int32(-1))
    # A dict finds objects faster than sorting does, and compares labels of any two types.
    places = {label: place for place, label in enumerate(classes.tolist())}
    return np.array([places.get(label, -1) for label in labels.tolist()], np.int32)
