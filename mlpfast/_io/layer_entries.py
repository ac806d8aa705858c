"""Layers as the JSON of a file's header, and back."""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from .._ops import ACTIVATION_CLASSES, MOST_NESTING
from ..layers import Concat, Dense, Dropout, Layer, LayerNorm, Residual, Scale
from .entries import Entries

_BRANCHES = {"residual": Residual, "concat": Concat}
_CLASSES: dict[str, Any] = {
    "dense": Dense,
    "layer_norm": LayerNorm,
    "dropout": Dropout,
    "scale": Scale,
    **ACTIVATION_CLASSES,
}
_NAMES = {kind: name for name, kind in (_CLASSES | _BRANCHES).items()}


def _settings(kind: Any) -> list[str]:
    return [field.name for field in fields(kind) if field.compare]


def _entry(layer: Layer) -> dict[str, Any]:
    if isinstance(layer, str):
        return {"name": layer}
    if isinstance(layer, Residual | Concat):
        return {"name": _NAMES[type(layer)], "layers": layer_entries(layer.layers)}
    return {"name": _NAMES[type(layer)], **{key: getattr(layer, key) for key in _settings(layer)}}


def layer_entries(layers: Iterable[Layer]) -> list[dict[str, Any]]:
    return list(map(_entry, layers))


def _layer(entry: object, depth: int) -> Any:
    with Entries("a layer", entry) as parts:
        if not isinstance(name := parts.take("name"), str):
            raise ValueError("a layer's name must be text")
        if name in _BRANCHES:
            return _BRANCHES[name](*read_layers(parts, depth + 1))
        kind = _CLASSES.get(name)
        return kind(*map(parts.take, _settings(kind))) if kind else name


def read_layers(owner: Entries, depth: int = 0) -> list[Layer]:
    if depth > MOST_NESTING:
        raise ValueError(f"branches nest at most {MOST_NESTING} deep")
    return [_layer(entry, depth) for entry in owner.take_list("layers")]
