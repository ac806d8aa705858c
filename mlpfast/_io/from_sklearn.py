"""A fitted `MLPClassifier` or `MLPRegressor`, scikit-learn's or ours, with any scalers before it."""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .._checks import mismatch
from .._extras import needs_extra
from .graph import Flow, Network, importing

with needs_extra("sklearn"):
    from sklearn import neural_network, preprocessing
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import check_is_fitted

_METHODS = ("predict", "predict_proba", "transform", "_forward_pass_fast")

# Each scaler's offset, scale and shift.
_SCALERS: dict[type, Callable[[Any], tuple[Any, Any, Any]]] = {
    preprocessing.StandardScaler: lambda s: (
        s.mean_ if s.with_mean else 0,
        1 / s.scale_ if s.with_std else 1,
        0,
    ),
    preprocessing.MinMaxScaler: lambda s: (0, s.scale_, s.min_),
    preprocessing.MaxAbsScaler: lambda s: (0, 1 / s.scale_, 0),
    preprocessing.RobustScaler: lambda s: (
        s.center_ if s.with_centering else 0,
        1 / s.scale_ if s.with_scaling else 1,
        0,
    ),
}


def _plain_kind(value: object, kinds: Iterable[type]) -> type | None:
    """Which of `kinds` the value is; None also if it replaces a method that computes its result."""
    for owner in (value, *type(value).__mro__):
        if any(owner is kind for kind in kinds):
            return owner if isinstance(owner, type) else None
        if any(method in getattr(owner, "__dict__", ()) for method in _METHODS):
            break
    return None


def _networks() -> list[type]:
    # One of ours can only exist if its module has been imported.
    modules = filter(None, (neural_network, sys.modules.get("mlpfast.sklearn")))
    return [getattr(module, name) for module in modules for name in ("MLPClassifier", "MLPRegressor")]


def _steps(model: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    if _plain_kind(model, [Pipeline]):
        for name, step in model.steps:
            if step is not None and step != "passthrough":
                yield from _steps(step, (*path, name))
    else:
        place = f"step {'__'.join(path)!r}" if path else "the model"
        yield f"{place} ({type(model).__name__})", model


def _reading(x: Flow | None, width: int, name: str) -> Flow:
    """The first step tells the width of the input."""
    if x and x.width != width:
        raise ValueError(f"it takes {width} values, but the step before it gives {x.width}")
    return replace(x or Flow.input([width]), node=name)


def _scaled(x: Flow | None, name: str, scaler: Any) -> Flow:
    kind = _plain_kind(scaler, _SCALERS)
    if kind is None:
        raise ValueError(f"a step before the network must be a {', '.join(k.__name__ for k in _SCALERS)}")
    check_is_fitted(scaler)
    if getattr(scaler, "clip", False):
        raise ValueError("clip=True is not a scaling")
    numbers = (np.asarray(part, np.float64) for part in _SCALERS[kind](scaler))
    return _reading(x, scaler.n_features_in_, name).affine(*numbers)


def _network(x: Flow | None, name: str, network: Any) -> Network:
    if _plain_kind(network, _networks()) is None:
        raise ValueError("from_sklearn takes an MLPClassifier or MLPRegressor, alone or last in a Pipeline")
    check_is_fitted(network, "coefs_")
    x = _reading(x, len(network.coefs_[0]), name)
    activations = [network.activation] * (len(network.coefs_) - 1) + [network.out_activation_]
    for weights, biases, activation in zip(network.coefs_, network.intercepts_, activations, strict=True):
        x = x.linear(np.asarray(weights).T, np.asarray(biases, np.float64))
        x = x.activate("sigmoid" if activation == "logistic" else activation)
    is_multilabel = x.step.applies("sigmoid") and x.width > 1
    classes = None if is_multilabel else getattr(network, "classes_", None)
    if classes is not None and len(classes) < 2:
        raise ValueError("it was fitted on one class only")
    return Network([x], classes)


def read(model: object) -> Network:
    steps = list(_steps(model, ()))
    if not (steps and hasattr(model, "fit")) or isinstance(model, type):
        raise TypeError(mismatch("model", "a fitted MLPClassifier, MLPRegressor or Pipeline", model))
    x = None
    for name, scaler in steps[:-1]:
        with importing(name):
            x = _scaled(x, name, scaler)
    with importing(steps[-1][0]):
        network = _network(x, *steps[-1])
    if (names := getattr(steps[0][1], "feature_names_in_", None)) is not None:
        network.columns = tuple(map(str, names))
    return network
