"""A quantized layer's weights as tensors of a model file, and back."""

from dataclasses import replace
from typing import Any

import numpy as np

from .. import _engine
from .._architecture import Architecture
from .._checks import Array, choice, flag, mismatch, require_finite
from .._narrow import LARGEST_INT8, NarrowWeights
from .._ops import Op
from .entries import Entries


def narrow_entries(layer: str, weights: NarrowWeights) -> dict[str, Array]:
    """They take the place of the layer's float weights."""
    parts = {
        "weight": weights.values,
        "input_scales": weights.input_scales,
        "output_scales": weights.output_scales,
    }
    return {f"{layer}.{name}": values.copy() for name, values in parts.items() if values is not None}


def precision_entries(precision: str | None, layers: list[NarrowWeights | None]) -> dict[str, object]:
    flags = [bool(weights and weights.float_products) for weights in layers]
    return {"precision": precision, "float_products": flags} if precision else {}


def read_quantized(
    shape: Architecture, header: Entries, tensors: Entries
) -> tuple[str | None, list[NarrowWeights | None]]:
    """The precision, and each dense layer's narrow weights."""
    if "precision" not in header:
        return None, [None] * len(shape.dense_ops)
    if shape.dtype != np.float32:
        raise ValueError(f"a quantized network's dtype must be float32, got {shape.dtype}")
    precision, flags = (
        choice("precision", header.take("precision"), _engine.PRECISIONS),
        header.take_list("float_products"),
    )
    if len(flags) != len(shape.dense_ops):
        raise ValueError(mismatch("float_products", "a list with an entry for each dense layer", flags))
    return precision, [
        _read_layer(f"layers.{i}", op, precision, flags[i], tensors) for i, op in enumerate(shape.dense_ops)
    ]


def _read_layer(
    layer: str, op: Op, precision: str, float_products: object, tensors: Entries
) -> NarrowWeights | None:
    """None, with nothing taken, for a layer that keeps its floats."""
    name = f"{layer}.weight"
    if name not in tensors or tensors.peek(name).dtype.kind == "f":
        return None
    values = tensors.take_finite(name, np.int8 if precision == "int8" else np.uint16, op.outputs, op.inputs)
    sides = {"input_scales": op.inputs, "output_scales": op.outputs} if precision == "int8" else {}
    scales = [tensors.take_finite(f"{layer}.{side}", np.float32, width) for side, width in sides.items()]
    if values.min() < -LARGEST_INT8:
        raise ValueError(f"{name} has -128, but int8 weights run from -127 to 127")
    parts: list[Any] = [np.array(part, order="C") for part in (values, *scales)]
    weights = NarrowWeights(precision, *parts)
    require_finite(name, weights.widened())
    return replace(weights, float_products=flag(f"{layer}'s float_products", float_products))
