"""One neuron's score on one example, taken apart."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._architecture import Architecture
from .._checks import Array, whole
from .._data import Scaling
from .._model import Model
from .._text import format_table
from .image_shapes import image_shape, input_names

_TERMS_SHOWN = 5


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """`score = positive + negative + bias`: a neuron's z, before its activation. All in float64."""

    layer: int
    unit: int
    inputs: Array  # as the neuron sees them: the scaled example, or the outputs of the layer before
    weights: Array
    bias: float
    columns: tuple[str | int, ...] | None = None  # the inputs' names, if they have any
    shape: tuple[int, ...] | None = None  # if the inputs are an image
    reads_inputs: bool = True  # the network's own, rather than what a layer has made of them

    @property
    def contributions(self) -> Array:
        """Each input times its weight."""
        return np.asarray(self.inputs * self.weights + 0.0)  # adding zero turns -0.0 into 0.0

    @property
    def positive(self) -> float:
        """The sum of the contributions above zero."""
        return float(self.contributions.clip(min=0).sum())

    @property
    def negative(self) -> float:
        """The sum of the contributions below zero."""
        return float(self.contributions.clip(max=0).sum())

    @property
    def score(self) -> float:
        return self.positive + self.negative + self.bias

    def names(self, indices: Array) -> list[str]:
        """What these inputs are called."""
        if not self.reads_inputs:
            return [f"unit {index}" for index in indices]
        return input_names(indices, self.columns, self.shape)

    def __repr__(self) -> str:
        terms = self.contributions
        parts = {
            "positive": (self.positive, f"from {(terms > 0).sum():,} of {len(terms):,} inputs"),
            "negative": (self.negative, f"from {(terms < 0).sum():,}"),
            "bias": (self.bias, ""),
            "score": (self.score, ""),
        }
        lines = [f"Layer {self.layer}, unit {self.unit}"]
        lines += [f"  {name:<8} {value:+10.4f}  {note}".rstrip() for name, (value, note) in parts.items()]
        largest = np.argsort(-abs(terms), kind="stable")[: min(_TERMS_SHOWN, np.count_nonzero(terms))]
        if names := self.names(largest):
            rows = [
                ("", name, f"{self.inputs[i]:7.4f} * {self.weights[i]:+.4f} = {terms[i]:+.4f}")
                for name, i in zip(names, largest, strict=True)
            ]
            lines += ["Largest contributions (input * weight)", format_table(rows, text_columns=3)]
        return "\n".join(lines)


def scaled_example(values: Array, scaling: Scaling | None, dtype: Any) -> Array:
    """One flat example as the first layer sees it."""
    if scaling:
        values = (values.astype(np.float64) - scaling.offset) * scaling.scale
    return values.astype(dtype).astype(np.float64)


def reads_inputs(shape: Architecture, layer: int = 0) -> bool:
    """Whether there is such a dense layer, and nothing but dropout stands between it and the inputs."""
    return layer < len(shape.dense_ops) and all(
        op.kind == "elementwise" and op.activation == "identity" and not op.scale and op.skip < 0
        for op in shape.ops[: shape.dense_ops[layer].source]
    )


def explain(model: Model, x: Any, layer: int, unit: int) -> Explanation:
    n_layers, schema = len(model.weights), model.schema
    if not n_layers:
        raise ValueError("explain takes a dense layer's neuron apart, and this network has no dense layer")
    layer = whole("layer", layer, -n_layers, n_layers - 1) % n_layers
    unit = whole(f"unit, in layer {layer},", unit, 0, len(model.biases[layer]) - 1)
    example = model.read(x, "x")
    if len(example) != 1:
        raise ValueError(f"x must be one example, such as X[0], got {len(example):,}")
    with model.reading():
        # Run for the first layer too: the engine is what refuses overflow and broken weights.
        reads_x = reads_inputs(model.architecture, layer)
        hidden = model.dense_inputs(example, layer + reads_x)
        weights, bias = model.weights[layer][unit].astype(np.float64), float(model.biases[layer][unit])
    if not reads_x:
        return Explanation(layer, unit, hidden[0][0].astype(np.float64), weights, bias, reads_inputs=False)
    values = scaled_example(example.row(0), schema.input_scaling, model.architecture.dtype)
    columns = schema.columns or example.columns
    shape = image_shape(len(values), columns, schema.example_shape or example.values.shape[1:])
    return Explanation(layer, unit, values, weights, bias, columns, shape)
