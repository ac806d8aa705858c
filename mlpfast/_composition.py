"""Models from layers that hold values, from a slice of another's layers, and from a blend of two."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ._architecture import Architecture
from ._checks import mismatch, number
from ._data import Schema
from ._model import PARAMETER_KINDS, Model
from ._parameters import Parameters
from .layers import Concat, Dense, Layer, LayerNorm, Residual, flattened


def live_layers(model: Model) -> tuple[Layer, ...]:
    weights, biases, gains, norm_biases = map(iter, model.views().values())

    def filled(layer: Layer) -> Layer:
        if isinstance(layer, Dense):
            return replace(layer, weight=next(weights), bias=next(biases))
        if isinstance(layer, LayerNorm):
            return replace(layer, gain=next(gains), bias=next(norm_biases))
        return type(layer)(*map(filled, layer.layers)) if isinstance(layer, Residual | Concat) else layer

    return tuple(map(filled, model.architecture.layers))


def take_values(model: Model, layers: Iterable[Layer]) -> None:
    """Copy in whatever values the layers hold. The model was made from the same layers."""
    flat = list(flattened(layers))
    dense, norms = (
        [each for each in flat if isinstance(each, Dense)],
        [each for each in flat if isinstance(each, LayerNorm)],
    )
    groups = (
        [d.weight for d in dense],
        [d.bias for d in dense],
        [n.gain for n in norms],
        [n.bias for n in norms],
    )
    views = model.views()
    for kind, group in zip(PARAMETER_KINDS, groups, strict=True):
        parameters = Parameters(kind, views[kind], model.engine)
        for index, values in enumerate(group):
            if values is not None:
                parameters[index] = values


def sliced(model: Model, part: Any) -> Model:
    if not isinstance(part, slice) or part.step not in (None, 1):
        raise TypeError(mismatch("a network's index", "a slice of its layers, such as [:3]", part))
    shape = model.architecture
    start, stop, _ = part.indices(len(shape.layers))
    layers, at_end = live_layers(model)[part], stop == len(shape.layers)
    output = shape.output if at_end else "identity"
    piece = Model(
        Architecture.of_layers(shape.width_before(start), layers, output, shape.dtype),
        model.seed,
        model.asked_threads,
        model.backend,
    )
    inputs, targets = (
        ["columns", "example_shape", "input_scaling", "input_drift"],
        ["classes", "target_columns", "target_scaling", "target_drift"],
    )
    kept = ["fitted", *inputs * (start == 0), *targets * at_end]
    with model.reading():
        take_values(piece, layers)
        piece.set_schema(Schema(**{name: getattr(model.schema, name) for name in kept}))
        piece.standardize = model.standardize
        piece.set_origin(model.drew_weights, model.is_as_drawn(0), model.is_as_drawn(-1))
    return piece


def blend(model: Model, other: Model, share: object) -> None:
    """Move the parameters that share of the way to the other's, and take its schema."""
    share = number("share", share, "a number from 0 to 1", lambda share: 0 <= share <= 1)
    ours, theirs = (
        (m.architecture.inputs, m.architecture.layers, m.architecture.output) for m in (model, other)
    )
    if ours != theirs:
        raise ValueError(f"copy_from needs the same inputs, layers and output; {ours} differs from {theirs}")
    if other is model:
        return
    with model.writing():
        with other.reading():
            schema, target = other.schema, model.engine.zeros()
            for views, sources in zip(model.views(target).values(), other.views().values(), strict=True):
                for view, source in zip(views, sources, strict=True):
                    view[...] = source
        parameters = model.engine.parameters
        parameters[...] = target if share == 1 else parameters + share * (target - parameters)
        model.set_schema(schema)
        if share == 1:
            model.set_origin(other.drew_weights, other.is_as_drawn(0), other.is_as_drawn(-1))
