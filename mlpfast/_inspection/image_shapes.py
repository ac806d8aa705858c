"""Whether a network's inputs are an image, and what each one is called."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._data import Columns

# Below 8 x 8, a square number of inputs is more likely a table.
_SMALLEST_SIDE = 8


def image_shape(count: int, columns: Columns | None, seen: tuple[int, ...] | None) -> tuple[int, ...] | None:
    """The shape that examples were `seen` in, else a square if the inputs are unnamed and make one."""
    if seen and sum(length > 1 for length in seen) > 1:
        return seen
    side = math.isqrt(count)
    named = any(isinstance(name, str) for name in columns or ())
    return (side, side) if side * side == count and side >= _SMALLEST_SIDE and not named else None


def image_shape_of(net: Any) -> tuple[int, ...] | None:
    return image_shape(net.sizes[0], net.columns, net.example_shape)


def input_names(indices: Iterable[int], columns: Columns | None, shape: tuple[int, ...] | None) -> list[str]:
    if shape:
        return [f"pixel {[int(i) for i in np.unravel_index(index, shape)]}" for index in indices]
    return [str(columns[index]) if columns else f"input {index}" for index in indices]
