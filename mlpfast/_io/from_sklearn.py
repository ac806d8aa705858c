"""A fitted `MLPClassifier` or `MLPRegressor`, scikit-learn's or ours, with any scalers before it."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._checks import mismatch
from .._extras import needs_extra
from .chain import Chain, importing, plain_kind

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


def _networks() -> list[type]:
    # One of ours can only exist if its module has been imported.
    modules = filter(None, (neural_network, sys.modules.get("mlpfast.sklearn")))
    return [getattr(module, name) for module in modules for name in ("MLPClassifier", "MLPRegressor")]


def _steps(model: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    if plain_kind(model, [Pipeline], _METHODS):
        for name, step in model.steps:
            if step is not None and step != "passthrough":
                yield from _steps(step, (*path, name))
    else:
        place = f"step {'__'.join(path)!r}" if path else "the model"
        yield f"{place} ({type(model).__name__})", model


def _add_scaler(chain: Chain, scaler: Any) -> None:
    kind = plain_kind(scaler, _SCALERS, _METHODS)
    if kind is None:
        raise ValueError(f"a step before the network must be a {', '.join(k.__name__ for k in _SCALERS)}")
    check_is_fitted(scaler)
    if getattr(scaler, "clip", False):
        raise ValueError("clip=True is not a scaling")
    chain.affine(scaler.n_features_in_, *_SCALERS[kind](scaler))


def _add_network(chain: Chain, network: Any) -> None:
    if plain_kind(network, _networks(), _METHODS) is None:
        raise ValueError("from_sklearn takes an MLPClassifier or MLPRegressor, alone or last in a Pipeline")
    check_is_fitted(network, "coefs_")
    activations = [network.activation] * (len(network.coefs_) - 1) + [network.out_activation_]
    for weights, biases, activation in zip(network.coefs_, network.intercepts_, activations, strict=True):
        chain.linear(np.asarray(weights).T, biases)
        chain.activate("sigmoid" if activation == "logistic" else activation)
    is_multilabel = chain.ending == "sigmoid" and len(network.intercepts_[-1]) > 1
    if hasattr(network, "classes_") and not is_multilabel:
        if len(network.classes_) < 2:
            raise ValueError("it was fitted on one class only")
        chain.classes = network.classes_


def read(model: object) -> Chain:
    steps = list(_steps(model, ()))
    if not (steps and hasattr(model, "fit")) or isinstance(model, type):
        raise TypeError(mismatch("model", "a fitted MLPClassifier, MLPRegressor or Pipeline", model))
    chain = Chain()
    for number, (name, step) in enumerate(steps, start=1):
        with importing(name):
            (_add_network if number == len(steps) else _add_scaler)(chain, step)
    if (names := getattr(steps[0][1], "feature_names_in_", None)) is not None:
        chain.columns = tuple(map(str, names))
    return chain
