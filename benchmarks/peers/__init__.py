"""One adapter for each engine, imported only in that engine's own process.

An adapter has one or both of:

    predictor(task, threads) -> predict     predict(X) takes and returns NumPy arrays
    trainer(task, threads) -> start         start() returns a new `Model` at the task's first weights

Only `predict` and `Model.fit` are timed, so building and compiling belong outside them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from mlpfast._bench import Array, Mode, Workload

Layers = list[tuple[Array, Array]]  # weights (outputs, inputs) and biases
Predict = Callable[[Array], Array]


@dataclass(frozen=True)
class Task:
    workload: Workload
    X: Array
    y: Array
    layers: Layers


class Model(NamedTuple):
    fit: Callable[[int, bool], object]  # (epochs, shuffle); it tracks the loss, as a real fit does
    layers: Callable[[], Layers]


class Engine(NamedTuple):
    title: str
    adapter: str
    distribution: str
    modes: tuple[Mode, ...]


OURS = "mlpfast"
ENGINES = {
    OURS: Engine("mlpfast", "ours", "mlpfast", ("training", "inference")),
    "jax": Engine("JAX", "with_jax", "jax", ("training",)),
    "torch": Engine("PyTorch", "with_torch", "torch", ("training", "inference")),
    "sklearn": Engine("scikit-learn", "with_sklearn", "scikit-learn", ("training",)),
    "onnxruntime": Engine("ONNX Runtime", "with_onnxruntime", "onnxruntime", ("inference",)),
    "openvino": Engine("OpenVINO", "with_openvino", "openvino", ("inference",)),
    "numpy": Engine("NumPy", "with_numpy", "numpy", ("inference",)),
}
