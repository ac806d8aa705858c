"""What the ONNX and C exports agree on: the types at their two ends, each op's constants, and the labels."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._architecture import check_dtype
from .._checks import Array
from .._model import Model
from .._ops import Op
from .narrow_entries import narrow_entries

# An offset of this many spreads leaves a float32 input only 12 bits to tell rows apart.
FAR_OFFSET = 2**12


def input_type(model: Model, asked: Any) -> np.dtype[Any]:
    if asked is not None:
        return check_dtype(asked)
    scaling = model.schema.input_scaling
    is_far = scaling is not None and abs(scaling.offset * scaling.scale).max() > FAR_OFFSET
    return np.dtype(np.float64) if is_far else model.architecture.dtype


def output_type(model: Model) -> np.dtype[Any]:
    return model.architecture.dtype if model.schema.target_scaling is None else np.dtype(np.float64)


def ops_with_arrays(model: Model) -> Iterator[tuple[Op, dict[str, Array]]]:
    """Each op with what it multiplies by and what it then adds, if anything, under names that are unique.

    Quantized weights stay narrow: int8 comes with its two scales, and bfloat16 as uint16.
    """
    views, real = model.views(), model.architecture.dtype
    dense = enumerate(zip(views["weights"], views["biases"], strict=True))
    norms = enumerate(zip(views["norm_gains"], views["norm_biases"], strict=True))
    for op in model.architecture.ops:
        if op.kind == "dense":
            number, (weight, bias) = next(dense)
            layer, narrow = f"layers.{number}", model.narrow_weights[number]
            weights = narrow_entries(layer, narrow) if narrow else {f"{layer}.weight": weight}
            yield op, {**weights, f"{layer}.bias": bias}
        elif op.kind == "norm":
            number, (gain, bias) = next(norms)
            yield op, {f"norms.{number}.gain": gain, f"norms.{number}.bias": bias}
        else:
            parts = vars(op.scale).items() if op.scale else ()
            yield op, {f"scales.{op.source}.{name}": np.full(op.outputs, part, real) for name, part in parts}


def activation_numbers(op: Op, real: np.dtype[Any]) -> Array:
    """In the network's type. A clip's bound may lie beyond its range."""
    return np.array(op.numbers).clip(np.finfo(real).min, np.finfo(real).max).astype(real)


def plain_classes(classes: Array | None) -> list[Any] | None:
    if classes is None:
        return None
    if classes.dtype.kind == "S":
        return [label.decode(errors="surrogateescape") for label in classes.tolist()]
    return list((classes.astype(np.float64) if classes.dtype.kind == "f" else classes).tolist())
