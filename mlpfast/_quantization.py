"""A frozen copy of a model with narrow weights, and its check against the original."""

from dataclasses import replace
from typing import Any

import numpy as np

from . import _engine
from ._architecture import Architecture
from ._checks import Array, choice
from ._data import Inputs
from ._model import Model
from ._narrow import NarrowWeights
from ._parameters import Parameters

LEAST_WEIGHTS = 2048  # a smaller layer has next to nothing to save
# With no dot product of int8, a layer gains only with this many products for each input and output; with
# more where float32 skips a ReLU's zeros. It must also be this wide on both sides.
LEAST_REUSE, LEAST_REUSE_AFTER_RELU, LEAST_WIDTH = 24, 40, 32
CHECKED_ROWS = 10_000
# The share of the labels that may change, and the error's root mean square as a share of the logits' spread.
LIMITS = {"bfloat16": (0.001, 0.01), "int8": (0.005, 0.02)}
# Where fewer inputs are not zero, and a mean input takes part in fewer products, float32 skips the zeros
# faster than they can be rounded to int8.
LEAST_NONZERO_SHARE, LEAST_PRODUCTS = 0.15, 16


def _float32_copy(model: Model) -> Model:
    shape = model.architecture
    copy = Model(
        Architecture.of_layers(shape.inputs, shape.layers, shape.output, "float32"),
        model.seed,
        model.asked_threads,
        model.backend,
    )
    sources = model.views()
    for kind, views in copy.views().items():
        Parameters(kind, views, copy.engine).assign(sources[kind])
    copy.set_schema(replace(model.schema, input_drift=None, target_drift=None))
    return copy


def _freeze(copy: Model, precision: str, narrow: dict[int, NarrowWeights]) -> Model:
    copy.freeze(precision, [narrow.get(layer) for layer in range(len(copy.weights))])
    return copy


def _excess(logits: Array, exact: Array, output: str, precision: str) -> float:
    """The error over its limit. A classifier's logits share a unit; a regression's outputs need not."""
    most_labels, most_error = LIMITS[precision]
    errors, spreads, changed = np.square(logits - exact).mean(axis=0), exact.var(axis=0), 0.0
    if output in ("softmax", "sigmoid"):
        errors, spreads = errors.mean(keepdims=True), spreads.mean(keepdims=True)
        differ = logits.argmax(1) != exact.argmax(1) if output == "softmax" else (logits > 0) != (exact > 0)
        changed = float(differ.mean())
    with np.errstate(over="ignore"):
        error = np.sqrt(np.max(errors / np.maximum(spreads, 1e-300)))
    return max(changed / most_labels, float(error) / most_error)


def _checked(model: Model, precision: str, narrow: dict[int, NarrowWeights], x: Inputs) -> Model:
    """Leaves in float32 the layers that would be slower, and then the coarsest until the error is small."""
    if len(x) < 2:
        raise ValueError(f"X must have at least two examples to check against, got {len(x)}")
    rows = np.linspace(0, len(x) - 1, min(len(x), CHECKED_ROWS)).astype(np.int64)
    exact = model.run(x, _engine.LOGITS, rows).astype(np.float64)
    if precision == "int8":
        shares = _nonzero_shares(model, x, rows[:: 1 + len(rows) // 64].copy())
        narrow = {
            layer: weights
            for layer, weights in narrow.items()
            if weights.float_products
            or shares[layer] >= LEAST_NONZERO_SHARE
            or shares[layer] * len(weights.values) >= LEAST_PRODUCTS
        }

    def attempt(layers: list[int]) -> tuple[float, Model]:
        copy = _freeze(_float32_copy(model), precision, {layer: narrow[layer] for layer in layers})
        return _excess(copy.run(x, _engine.LOGITS, rows), exact, model.architecture.output, precision), copy

    excess, copy = attempt(layers := list(narrow))
    if excess > 1:
        layers.sort(key=lambda layer: attempt([layer])[0])
    while excess > 1 and layers:
        excess, copy = attempt(layers := layers[:-1])
    return copy


def _nonzero_shares(model: Model, x: Inputs, rows: Array) -> list[float]:
    """Of what each dense layer reads."""
    scaling, reads_x = model.schema.input_scaling, model.architecture.ops[0].kind == "dense"
    given = [np.array([x.row(row) for row in rows]) - (scaling.offset if scaling else 0)] if reads_x else []
    return [
        np.count_nonzero(values) / values.size for values in given + model.dense_inputs(x, len(given), rows)
    ]


def _narrow(model: Model, layer: int, precision: str) -> NarrowWeights:
    ops, weights = model.architecture.ops, model.weights[layer]
    op = model.architecture.dense_ops[layer]
    follows_relu = op.source > 0 and ops[op.source - 1].activation == "relu"
    least_reuse = LEAST_REUSE_AFTER_RELU if follows_relu else LEAST_REUSE
    is_small = weights.size < least_reuse * sum(weights.shape) or min(weights.shape) < LEAST_WIDTH
    is_slower = precision == "int8" and is_small
    is_slower &= not (_engine.uses_dot_products() and _engine.has_dot_products(model.isa, precision))
    return replace(NarrowWeights.of(weights, precision), float_products=is_slower)


def quantized(model: Model, precision: Any, X: Any) -> Model:
    choice("precision", precision, _engine.PRECISIONS)
    if model.precision:
        raise ValueError(f"this network is already quantized to {model.precision}; quantize the original")
    with model.reading():
        copy = _float32_copy(model)
        narrow = {
            layer: _narrow(copy, layer, precision)
            for layer, weights in enumerate(copy.weights)
            if weights.size >= LEAST_WEIGHTS
        }
        if X is None:
            return _freeze(copy, precision, narrow)
        return _checked(model, precision, narrow, model.read(X))
