"""A model as a JSON-able header and plain arrays, and back. Files, pickles and copies all go through here.

The names and meanings are those of the present format version, which docs/file-format.md specifies.
"""

import math
import sys
from collections.abc import Iterator, Mapping
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from .._architecture import Architecture
from .._checks import Array, choice, flag, flag_or_auto, mismatch, non_negative, require_finite, whole
from .._data import Columns, Drift, Scaling, Schema, check_classes
from .._model import Model, TrainState
from .._settings import SGD, Adam
from .entries import Entries, validating
from .layer_entries import layer_entries, read_layers
from .migrations import upgraded
from .narrow_entries import narrow_entries, precision_entries, read_quantized

Header = dict[str, Any]
_OPTIMIZERS: dict[str, type[SGD | Adam]] = {"sgd": SGD, "adam": Adam}
_COUNTERS = ("optimizer_steps", "steps", "epochs")
_SCALINGS = ("input_scaling", "target_scaling")
_DRIFTS = ("input_drift", "target_drift")
_MOST_COUNT = 2**62


def _shapes(shape: Architecture, n_moments: int) -> Iterator[tuple[str, tuple[int, ...]]]:
    """The name and shape of each of `_views`."""
    for prefix in ("", *(f"moments.{moment}." for moment in range(n_moments))):
        for layer, op in enumerate(shape.dense_ops):
            yield f"{prefix}layers.{layer}.weight", (op.outputs, op.inputs)
            yield f"{prefix}layers.{layer}.bias", (op.outputs,)
        for norm, op in enumerate(op for op in shape.ops if op.kind == "norm"):
            yield f"{prefix}norms.{norm}.gain", (op.outputs,)
            yield f"{prefix}norms.{norm}.bias", (op.outputs,)


def _views(model: Model) -> Iterator[Array]:
    for buffer in (model.engine.parameters, *model.train_state.moments):
        for kind in "dense", "norm":
            for pair in zip(*model.engine.views(buffer, kind), strict=True):
                yield from pair


def pack_labels(labels: Array) -> tuple[str, Array]:
    """An encoding's name, and the labels as an array that safetensors can hold."""
    labels = labels.astype(labels.dtype.newbyteorder("="))
    if labels.dtype.kind == "U":
        return "text", labels.view(np.uint32).reshape(len(labels), -1)
    if labels.dtype.kind == "S":
        return "bytes", labels.view(np.uint8).reshape(len(labels), -1)
    if labels.dtype.type is np.longdouble:  # whose bits differ from one CPU to another
        return "decimal", pack_labels(np.array([np.format_float_scientific(label) for label in labels]))[1]
    return "numbers", labels


def unpack_labels(encoding: object, packed: Array) -> Array:
    if choice("the labels' encoding", encoding, ("numbers", "text", "bytes", "decimal")) == "numbers":
        return packed
    unit, kind = (np.uint8, "S") if encoding == "bytes" else (np.uint32, "U")
    if packed.dtype != unit or packed.ndim != 2 or packed.size == 0 or int(packed.max()) > sys.maxunicode:
        raise ValueError(f"the labels are not rows of {unit.__name__} character codes")
    labels = np.ascontiguousarray(packed).view(f"{kind}{packed.shape[1]}")[:, 0]
    return np.array([np.longdouble(label) for label in labels.tolist()]) if encoding == "decimal" else labels


def train_state_entries(state: TrainState) -> Header:
    """All of it but the moments."""
    return {
        "optimizer": {"name": state.optimizer.engine_settings()["kind"], **asdict(state.optimizer)},
        **({"mean_weight": list(state.mean_weight)} if state.mean_weight[1] else {}),
        "default_recipe": state.default_recipe,
        **{name: getattr(state, name) for name in _COUNTERS},
    }


def to_state(model: Model) -> tuple[Header, dict[str, Array]]:
    """Everything but the threads and the backend. Nothing in it changes when the model does."""
    with model.reading():
        shape, schema, state = model.architecture, model.schema, model.train_state
        model.require_finite_parameters()
        arrays: dict[str, Array] = {}
        for (name, _), view in zip(_shapes(shape, len(state.moments)), _views(model), strict=False):
            arrays[name] = view.copy(order="C")
            require_finite(name, arrays[name])
        for layer, narrow in enumerate(model.narrow_weights):
            arrays |= narrow_entries(f"layers.{layer}", narrow) if narrow else {}
        for name in _SCALINGS:
            if (scaling := getattr(schema, name)) is not None:
                arrays |= {f"{name}.offset": scaling.offset, f"{name}.scale": scaling.scale}
        for name in _DRIFTS:
            if (drift := getattr(schema, name)) is not None:
                arrays[name] = np.array([drift.evidence, drift.centre])
        encoding = None
        if schema.classes is not None:
            encoding, arrays["classes"] = pack_labels(schema.classes)
        curves = dict(model.history)
        arrays |= {f"history.{key}": np.array(curve, np.float64) for key, curve in curves.items()}
        header = {
            "sizes": list(shape.sizes),
            "layers": layer_entries(shape.layers),
            "output": shape.output,
            "dtype": shape.dtype.name,
            **precision_entries(model.precision, model.narrow_weights),
            "classes": encoding,
            "columns": None if schema.columns is None else list(schema.columns),
            "example_shape": None if schema.example_shape is None else list(schema.example_shape),
            **{name: getattr(schema, name) is not None for name in _SCALINGS},
            "standardize": "auto" if model.standardize is None else model.standardize,
            "fitted": schema.fitted,
            "drew_weights": model.drew_weights,
            "random_start": [model.is_as_drawn(0), model.is_as_drawn(-1)],
            "history": list(curves),
            "best_epoch": model.best_epoch,
            "moments": len(state.moments),
            **({"target_columns": list(schema.target_columns)} if schema.target_columns else {}),
            "seed": model.seed,
            **train_state_entries(state),
        }
    return header, arrays


def _architecture(header: Entries) -> Architecture:
    sizes = header.take_list("sizes")
    inputs = whole("sizes[0]", sizes[0] if sizes else None, 1)
    shape = Architecture.of_layers(inputs, read_layers(header), header.take("output"), header.take("dtype"))
    if list(shape.sizes) != sizes:
        raise ValueError(mismatch("sizes", f"those of the layers, {list(shape.sizes)}", sizes))
    return shape


def read_train_state(header: Entries) -> TrainState:
    """The inverse of `train_state_entries`."""
    with Entries("the optimizer", header.take("optimizer")) as parts:
        kind = _OPTIMIZERS[choice("the optimizer's name", parts.take("name"), _OPTIMIZERS)]
        state = TrainState(kind(**{field.name: parts.take(field.name) for field in fields(kind)}))
    state.default_recipe = flag("default_recipe", header.take("default_recipe"))
    for name in _COUNTERS:
        setattr(state, name, whole(name, header.take(name), 0, _MOST_COUNT))
    if "mean_weight" in header:
        mean, rows = header.take_list("mean_weight")
        state.mean_weight = (
            non_negative("mean_weight", mean),
            whole("mean_weight's rows", rows, 1, _MOST_COUNT),
        )
    return state


def _names(key: str, names: Any, width: int) -> Columns | None:
    if names is not None and (len(names) != width or not set(map(type, names)) <= {str, int}):
        raise ValueError(mismatch(key, f"{width} strings or integers", names))
    return None if names is None else tuple(names)


def _scaling(name: str, width: int, header: Entries, arrays: Entries) -> Scaling | None:
    if not flag(name, header.take(name)):
        return None
    offset, scale = (arrays.take_finite(f"{name}.{part}", np.float64, width) for part in ("offset", "scale"))
    if name == "target_scaling" and not scale.all():
        raise ValueError("target_scaling.scale has a zero, which cannot be undone")
    return Scaling(offset, scale)


def _drift(name: str, width: int, arrays: Entries) -> Drift | None:
    return Drift(*arrays.take_finite(name, np.float64, 2, width)) if name in arrays else None


def _schema(shape: Architecture, header: Entries, arrays: Entries) -> Schema:
    width, classes = shape.inputs, None
    if (encoding := header.take("classes")) is not None:
        classes = check_classes(unpack_labels(encoding, arrays.take("classes")), shape.n_classes)
    columns, example = (header.take_list(key, nullable=True) for key in ("columns", "example_shape"))
    target_columns = header.take_list("target_columns") if "target_columns" in header else None
    if example is not None and (
        len(example) > 64 or math.prod(whole("example_shape's size", n, 1, width) for n in example) != width
    ):
        raise ValueError(mismatch("example_shape", f"a shape of {width} values", example))
    targets = _scaling("target_scaling", shape.outputs, header, arrays)
    if targets is not None and shape.output != "identity":
        raise ValueError(f'a target scaling needs the output "identity", not "{shape.output}"')
    return Schema(
        classes,
        _names("columns", columns, width),
        None if example is None else tuple(example),
        _scaling("input_scaling", width, header, arrays),
        targets,
        flag("fitted", header.take("fitted")),
        _names("target_columns", target_columns, shape.outputs),
        _drift("input_drift", width, arrays),
        _drift("target_drift", shape.outputs, arrays) if shape.output == "identity" else None,
    )


def _history(header: Entries, arrays: Entries) -> dict[str, list[float]]:
    keys = header.take_list("history")
    if "loss" not in keys or not all(isinstance(key, str) for key in keys):
        raise ValueError(mismatch("history", 'a list of names that includes "loss"', keys))
    curves = {key: arrays.take(f"history.{key}") for key in keys}
    for key, curve in curves.items():
        # A curve is shorter than the loss only if Ctrl-C came while an epoch was being recorded.
        if curve.dtype != np.float64 or curve.ndim != 1 or curve.size > curves["loss"].size:
            raise ValueError(f"history.{key} must be float64 with one value an epoch")
    return {key: curve.tolist() for key, curve in curves.items()}


def from_state(
    version: int,
    header: Mapping[str, Any],
    arrays: Mapping[str, Array],
    threads: object = None,
    backend: object = "auto",
) -> Model:
    """The inverse of `to_state`. It trusts nothing, and allocates only once the arrays bear out the sizes."""
    with validating():
        entries, tensors = Entries("the header", upgraded(version, header)), Entries("the tensors", arrays)
    with validating(), entries, tensors:
        shape = _architecture(entries)
        state = read_train_state(entries)
        n_moments = whole("moments", entries.take("moments"), 0, state.optimizer.n_moments)
        precision, narrow = read_quantized(shape, entries, tensors)
        taken = {f"layers.{layer}.weight" for layer, weights in enumerate(narrow) if weights}
        values = [
            0 if key in taken else tensors.take_finite(key, shape.dtype, *size)
            for key, size in _shapes(shape, n_moments)
        ]
        schema, history = _schema(shape, entries, tensors), _history(entries, tensors)
        seed = whole("seed", entries.take("seed"), 0, 2**64 - 1)
        standardize = flag_or_auto("standardize", entries.take("standardize"))
        drew_weights = flag("drew_weights", entries.take("drew_weights"))
        first, last = (flag("random_start", each) for each in entries.take_list("random_start"))
        if (best_epoch := entries.take("best_epoch")) is not None:
            whole("best_epoch", best_epoch, 1, len(history["loss"]))

    model = Model(shape, seed, threads, backend)
    state.moments = tuple(model.engine.zeros() for _ in range(n_moments))
    model.train_state, model.history, model.best_epoch = state, history, best_epoch
    for view, stored in zip(_views(model), values, strict=True):
        view[...] = stored
    if precision:
        model.freeze(precision, narrow)
    model.set_schema(schema)
    model.standardize = standardize
    model.set_origin(drew_weights, first, last)
    return model
