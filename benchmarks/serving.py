"""Measure imported networks and loading: `python -m benchmarks.serving`.

predicting  `predict_proba` of one 784-128-10 network: native, loaded, and from each importer
loading     `MLP.load` of its file, against creating an ONNX Runtime session from its ONNX file

The calls alternate, and medians of 15 rounds count. Both files are in the page cache, and both
libraries are imported beforehand. ONNX Runtime starts faster with one thread, so both ways are timed.
"""

import argparse
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mlpfast import MLP
from mlpfast._bench import describe, machine_facts, seconds_per_call
from mlpfast._text import format_table

SIZES = (784, 128, 10)
BATCHES = (1, 64, 1024)
ROUNDS = 15
SECONDS_PER_TIMING = 0.03


def compared(
    task: str, calls: dict[str, Callable[[Any], object]], inputs: Sequence[Any]
) -> Iterator[list[str]]:
    """Each call's time, and its ratio to the first's. One round warms up."""
    rounds = [
        [seconds_per_call(call, inputs, SECONDS_PER_TIMING) for call in calls.values()]
        for _ in range(ROUNDS + 1)
    ]
    times = np.median(rounds[1:], axis=0)
    for name, seconds in zip(calls, times, strict=True):
        yield [task, name, f"{seconds * 1e6:,.1f}", f"{seconds / times[0]:.2f}"]


def networks(folder: Path, X: Any, y: Any) -> dict[str, MLP]:
    """The same weights by every way in."""
    import torch
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    native = MLP(SIZES, seed=0)
    native.save(folder / "new.safetensors")
    estimator = MLPClassifier(hidden_layer_sizes=SIZES[1:-1], max_iter=1)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        estimator.fit(X, y)
    estimator.coefs_, estimator.intercepts_ = [W.T for W in native.weights], list(native.biases)
    first, last = torch.nn.Linear(*SIZES[:2]), torch.nn.Linear(*SIZES[1:])
    for layer, W, b in zip((first, last), native.weights, native.biases, strict=True):
        layer.load_state_dict({"weight": torch.tensor(W), "bias": torch.tensor(b)})
    native.to_onnx(folder / "net.onnx")
    return {
        "native": native,
        "load": MLP.load(folder / "new.safetensors"),
        "from_torch": MLP.from_torch(torch.nn.Sequential(first, torch.nn.ReLU(), last), output="softmax"),
        "from_sklearn": MLP.from_sklearn(estimator),
        "from_onnx": MLP.from_onnx(folder / "net.onnx"),
    }


def loading(folder: Path, X: Any, y: Any) -> Iterator[list[str]]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read as the library starts
    import onnxruntime

    MLP(SIZES, seed=0).fit(X, y, epochs=1).save(folder / "adam.safetensors")
    MLP.from_onnx(folder / "net.onnx").save(folder / "weights.safetensors")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1

    def session(options: Any, folder: Path) -> object:
        return onnxruntime.InferenceSession(folder / "net.onnx", options, providers=["CPUExecutionProvider"])

    calls: dict[str, Callable[[Any], object]] = {
        "ONNX Runtime session, one thread": partial(session, options),
        "ONNX Runtime session, default threads": partial(session, None),
        "MLP.load, weights alone": lambda folder: MLP.load(folder / "weights.safetensors"),
        "MLP.load, with Adam's moments": lambda folder: MLP.load(folder / "adam.safetensors"),
    }
    yield from compared("loading", calls, [folder])


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    print(describe(machine_facts()), end="\n\n", flush=True)
    X = np.random.default_rng(0).random((4 * max(BATCHES), SIZES[0]), np.float32)
    y = np.arange(len(X)) % SIZES[-1]
    rows: list[list[str]] = []
    with tempfile.TemporaryDirectory() as folder:
        nets = networks(Path(folder), X, y)
        for net in nets.values():
            np.testing.assert_array_equal(net.predict_proba(X), nets["native"].predict_proba(X))
        for batch in BATCHES:
            calls: dict[str, Any] = {name: net.predict_proba for name, net in nets.items()}
            rows += compared(f"predicting {batch:,}", calls, np.split(X, len(X) // batch)[:64])
        rows += loading(Path(folder), X, y)
    header = ["Task", "Method", "µs a call", "Over the first"]
    print(format_table([header, *rows], text_columns=2, markdown=True))


if __name__ == "__main__":
    main()
