"""A model as a JSON-able header and plain arrays, and back. Files, pickles and copies all go through here.

The names and meanings are format version 1, which docs/file-format.md specifies: they never change.
"""

import math
import reprlib
import sys
from collections.abc import Iterator, Mapping
from dataclasses import asdict, fields
from itertools import pairwise
from typing import Any

import numpy as np

from ._architecture import Architecture
from ._checks import Array, choice, flag, flag_or_auto, mismatch, non_negative, whole
from ._files import (
    FORMAT_VERSION,
    FilePath,
    path_text,
    read_model_file,
    require_known_version,
    write_model_file,
)
from ._inputs import Columns
from ._model import Knowledge, Model, Progress
from ._scaling import Scaling
from ._settings import SGD, Adam, LeakyReLU
from ._targets import check_classes

Header = dict[str, Any]
_OPTIMIZERS: dict[str, type[SGD | Adam]] = {"sgd": SGD, "adam": Adam}
_COUNTERS = ("optimizer_steps", "steps", "epochs")
_SCALINGS = ("input_scaling", "target_scaling")
_MOST_COUNT = 2**62


class StateError(ValueError):
    """The header and arrays describe no model."""


def _shapes(sizes: tuple[int, ...], n_moments: int) -> Iterator[tuple[str, tuple[int, ...]]]:
    """The name and shape of each of `_views`."""
    for prefix in ("", *(f"moments.{moment}." for moment in range(n_moments))):
        for layer, (inputs, outputs) in enumerate(pairwise(sizes)):
            yield f"{prefix}layers.{layer}.weight", (outputs, inputs)
            yield f"{prefix}layers.{layer}.bias", (outputs,)


def _views(model: Model) -> Iterator[Array]:
    for buffer in (model.engine.parameters, *model.progress.moments):
        for pair in zip(*model.engine.views(buffer), strict=True):
            yield from pair


def _require_finite(name: str, values: Array) -> None:
    if not np.isfinite(values).all():
        place = np.argwhere(~np.isfinite(values))[0]
        raise ValueError(f"{name} has {values[tuple(place)]} at {place.tolist()}")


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


def to_state(model: Model) -> tuple[Header, dict[str, Array]]:
    """Everything but the threads and the backend. Nothing in it changes when the model does."""
    with model.reading():
        shape, known, progress = model.architecture, model.knowledge, model.progress
        model.require_finite_parameters()
        arrays: dict[str, Array] = {}
        for (name, _), view in zip(_shapes(shape.sizes, len(progress.moments)), _views(model), strict=False):
            arrays[name] = view.copy(order="C")
            _require_finite(name, arrays[name])
        for name in _SCALINGS:
            if (scaling := getattr(known, name)) is not None:
                arrays |= {f"{name}.offset": scaling.offset, f"{name}.scale": scaling.scale}
        encoding = None
        if known.classes is not None:
            encoding, arrays["classes"] = pack_labels(known.classes)
        curves = dict(model.history)
        arrays |= {f"history.{key}": np.array(curve, np.float64) for key, curve in curves.items()}
        header = {
            "sizes": list(shape.sizes),
            "activations": [
                {"name": "leaky_relu", "slope": f.slope} if isinstance(f, LeakyReLU) else {"name": f}
                for f in shape.activations
            ],
            "dropouts": list(shape.dropouts),
            "output": shape.output,
            "dtype": shape.dtype.name,
            "classes": encoding,
            "columns": None if known.columns is None else list(known.columns),
            "example_shape": None if known.example_shape is None else list(known.example_shape),
            **{name: getattr(known, name) is not None for name in _SCALINGS},
            "standardize": "auto" if model.standardize is None else model.standardize,
            "fitted": known.fitted,
            "random_start": model.drawn_checksum is not None and model.drawn_checksum == model.checksum(),
            "history": list(curves),
            "best_epoch": model.best_epoch,
            "optimizer": {"name": progress.optimizer.rule()["kind"], **asdict(progress.optimizer)},
            "moments": len(progress.moments),
            **({"target_columns": list(known.target_columns)} if known.target_columns else {}),
            **({"mean_weight": list(progress.mean_weight)} if progress.mean_weight[1] else {}),
            "seed": model.seed,
            **{name: getattr(progress, name) for name in _COUNTERS},
        }
    return header, arrays


class _Parts:
    """Named values, each to be taken once."""

    def __init__(self, name: str, values: object) -> None:
        if not isinstance(values, Mapping):
            raise TypeError(mismatch(name, "a mapping", values))
        self._name, self._left = name, dict(values)

    def take(self, key: str) -> Any:
        if key not in self._left:
            raise ValueError(f"{reprlib.repr(key)} is missing from {self._name}")
        return self._left.pop(key)

    def take_list(self, key: str, optional: bool = False) -> Any:
        items = self.take(key)
        if not (isinstance(items, list) or (optional and items is None)):
            raise TypeError(mismatch(key, "a list", items))
        return items

    def take_list_if_present(self, key: str) -> Any:
        return self.take_list(key) if key in self._left else None

    def take_finite(self, key: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        values: Array = self.take(key)
        if values.shape != shape or values.dtype != dtype:
            raise ValueError(
                f"{key} is {values.dtype} of shape {values.shape}, but must be {dtype} of shape {shape}"
            )
        _require_finite(key, values)
        return values

    def require_all_taken(self) -> None:
        if self._left:
            raise ValueError(f"{reprlib.repr(list(self._left))} is unknown in {self._name}")


def _activation(entry: object) -> object:
    parts = _Parts("an activation", entry)
    name = parts.take("name")
    activation = LeakyReLU(parts.take("slope")) if name == "leaky_relu" else name
    parts.require_all_taken()
    return activation


def _progress(header: _Parts) -> Progress:
    parts = _Parts("the optimizer", header.take("optimizer"))
    kind = _OPTIMIZERS[choice("the optimizer's name", parts.take("name"), _OPTIMIZERS)]
    optimizer = kind(**{field.name: parts.take(field.name) for field in fields(kind)})
    parts.require_all_taken()
    progress = Progress(optimizer)
    for name in _COUNTERS:
        setattr(progress, name, whole(name, header.take(name), 0, _MOST_COUNT))
    if (entry := header.take_list_if_present("mean_weight")) is not None:
        mean, rows = entry
        progress.mean_weight = (
            non_negative("mean_weight", mean),
            whole("mean_weight's rows", rows, 1, _MOST_COUNT),
        )
    return progress


def _names(key: str, names: Any, width: int) -> Columns | None:
    if names is not None and (len(names) != width or not set(map(type, names)) <= {str, int}):
        raise ValueError(mismatch(key, f"{width} strings or integers", names))
    return None if names is None else tuple(names)


def _scaling(name: str, width: int, header: _Parts, arrays: _Parts) -> Scaling | None:
    if not flag(name, header.take(name)):
        return None
    offset, scale = (
        arrays.take_finite(f"{name}.{part}", (width,), np.dtype(np.float64)) for part in ("offset", "scale")
    )
    if name == "target_scaling" and not scale.all():
        raise ValueError("target_scaling.scale has a zero, which cannot be undone")
    return Scaling(offset, scale)


def _knowledge(shape: Architecture, header: _Parts, arrays: _Parts) -> Knowledge:
    width, classes = shape.sizes[0], None
    if (encoding := header.take("classes")) is not None:
        classes = check_classes(unpack_labels(encoding, arrays.take("classes")), shape)
    columns, example = (
        header.take_list("columns", optional=True),
        header.take_list("example_shape", optional=True),
    )
    if example is not None and (
        len(example) > 64 or math.prod(whole("example_shape's size", n, 1, width) for n in example) != width
    ):
        raise ValueError(mismatch("example_shape", f"a shape of {width} values", example))
    targets = _scaling("target_scaling", shape.sizes[-1], header, arrays)
    if targets is not None and shape.output != "identity":
        raise ValueError(f'a target scaling needs the output "identity", not "{shape.output}"')
    return Knowledge(
        classes,
        _names("columns", columns, width),
        None if example is None else tuple(example),
        _scaling("input_scaling", width, header, arrays),
        targets,
        flag("fitted", header.take("fitted")),
        _names("target_columns", header.take_list_if_present("target_columns"), shape.sizes[-1]),
    )


def _history(header: _Parts, arrays: _Parts) -> dict[str, list[float]]:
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
    header: Mapping[str, Any], arrays: Mapping[str, Array], threads: object = None, backend: object = "auto"
) -> Model:
    """The inverse of `to_state`. It trusts nothing, and allocates only once the arrays bear out the sizes."""
    try:
        entries, tensors = _Parts("the header", header), _Parts("the tensors", arrays)
        shape = Architecture.checked(
            entries.take_list("sizes"),
            [_activation(entry) for entry in entries.take_list("activations")],
            entries.take_list("dropouts"),
            entries.take("output"),
            entries.take("dtype"),
        )
        progress = _progress(entries)
        n_moments = whole("moments", entries.take("moments"), 0, progress.optimizer.n_moments)
        values = [tensors.take_finite(*named, shape.dtype) for named in _shapes(shape.sizes, n_moments)]
        knowledge, history = _knowledge(shape, entries, tensors), _history(entries, tensors)
        seed = whole("seed", entries.take("seed"), 0, 2**64 - 1)
        standardize = flag_or_auto("standardize", entries.take("standardize"))
        random_start = flag("random_start", entries.take("random_start"))
        if (best_epoch := entries.take("best_epoch")) is not None:
            whole("best_epoch", best_epoch, 1, len(history["loss"]))
        entries.require_all_taken()
        tensors.require_all_taken()
    except (ValueError, TypeError, OverflowError) as error:
        raise StateError(str(error)) from None

    model = Model(shape, seed, threads, backend)
    progress.moments = tuple(model.engine.zeros() for _ in range(n_moments))
    model.progress, model.history, model.best_epoch = progress, history, best_epoch
    for view, stored in zip(_views(model), values, strict=True):
        view[...] = stored
    model.know(knowledge)
    model.standardize = standardize
    model.drawn_checksum = model.checksum() if random_start else None
    return model


def save(model: Model, path: FilePath) -> None:
    write_model_file(path, "mlp", *to_state(model))


def load(path: FilePath, threads: object, backend: object) -> Model:
    try:
        return from_state(*read_model_file(path, "mlp"), threads, backend)
    except StateError as error:
        raise ValueError(f"{path_text(path)} is damaged: {error}") from None


def to_pickle(model: Model) -> tuple[Any, ...]:
    """Unlike a file, a pickle or a copy keeps the threads and the backend that were asked for."""
    return FORMAT_VERSION, *to_state(model), model.asked_threads, model.backend


def from_pickle(state: tuple[Any, ...]) -> Model:
    require_known_version("the pickled network", state[0])
    return from_state(*state[1:])
