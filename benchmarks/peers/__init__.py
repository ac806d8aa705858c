"""One adapter for each engine, imported only in that engine's own process.

An adapter has one or both of:

    predictor(task, threads) -> predict     predict(X) takes and returns NumPy arrays
    trainer(task, threads) -> start         start() returns a new `Model` at the task's first weights

Only `predict` and `Model.fit` are timed, so building and compiling belong outside them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mlpfast._bench import Array, Mode, Workload

PRECISIONS = ("float32", "bfloat16", "int8")  # from high to low
Layers = list[tuple[Array, Array]]  # weights (outputs, inputs) and biases
Predict = Callable[[Array], Array]


@dataclass(frozen=True)
class Task:
    workload: Workload
    X: Array
    y: Array
    layers: Layers
    precision: str = "float32"


class Model(NamedTuple):
    fit: Callable[[int, bool], object]  # (epochs, shuffle); it tracks the loss, as a real fit does
    layers: Callable[[], Layers]


class Engine(NamedTuple):
    title: str
    adapter: str
    distribution: str
    training: tuple[str, ...]  # the precisions that it is timed at
    inference: tuple[str, ...]

    def precisions(self, mode: Mode) -> tuple[str, ...]:
        return self.training if mode == "training" else self.inference


FLOAT, INT8 = ("float32",), ("int8",)
# Without such an instruction, a peer's bfloat16 is its float32 or far slower.
_CPU = Path("/proc/cpuinfo")
BFLOAT16 = ("bfloat16",) if _CPU.exists() and "bf16" in _CPU.read_text() else ()
OURS = "mlpfast"
ENGINES = {
    OURS: Engine("mlpfast", "ours", "mlpfast", FLOAT + BFLOAT16, PRECISIONS),
    "jax": Engine("JAX", "with_jax", "jax", FLOAT, ()),
    "torch": Engine("PyTorch", "with_torch", "torch", FLOAT + BFLOAT16, FLOAT),
    "sklearn": Engine("scikit-learn", "with_sklearn", "scikit-learn", FLOAT, ()),
    "onnxruntime": Engine("ONNX Runtime", "with_onnxruntime", "onnxruntime", (), FLOAT + INT8),
    "onnxruntime-dynamic": Engine(
        "ONNX Runtime, dynamic", "with_onnxruntime_dynamic", "onnxruntime", (), INT8
    ),
    "openvino": Engine("OpenVINO", "with_openvino", "openvino", (), FLOAT + BFLOAT16 + INT8),
    "numpy": Engine("NumPy", "with_numpy", "numpy", (), FLOAT),
}
