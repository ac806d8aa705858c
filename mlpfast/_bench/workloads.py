"""The networks, data and amounts of work that every benchmark uses."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

import mlpfast
from mlpfast import datasets

Array = NDArray[Any]
Mode = Literal["training", "inference"]
MODES: tuple[Mode, ...] = ("training", "inference")


@dataclass(frozen=True)
class Workload:
    """A float32 ReLU network and its job: epochs over `rows`, or calls of `batch` rows each."""

    name: str
    sizes: tuple[int, ...]
    optimizer: Literal["sgd", "adam"]
    lr: float
    batch: int
    rows: int
    images: Literal["mnist", "fashion-mnist"] | None = None  # None: standard-normal features
    density: float = 1.0  # the share of those features that is not zero
    output: Literal["softmax", "identity"] = "softmax"
    mode: Mode = "training"

    @property
    def label(self) -> str:
        return f"{self.name}, {'batch' if self.mode == 'training' else 'rows'} {self.batch:,}"

    @property
    def examples_per_call(self) -> int:
        return self.rows if self.mode == "training" else self.batch

    def for_inference(self, batch: int) -> Self:
        # Small calls cycle through several inputs, so that no CPU learns one row's zeros by heart.
        return replace(self, mode="inference", batch=batch, rows=batch * min(64, max(1, 128 // batch)))

    def for_checking(self) -> Self:
        """One small call, with SGD: Adam's first step is a sign that rounding can flip."""
        rows = min(self.batch, 16)
        return replace(self, optimizer="sgd", lr=0.01, batch=rows, rows=rows)

    def shortened(self, flops: float, whole_steps: bool = True) -> Self:
        """With the rows of one call cut to about `flops` operations."""
        rows = max(1, int(flops / self.flops()))
        if rows >= self.examples_per_call:
            return self
        if self.mode == "training" and whole_steps:
            return replace(self, rows=max(1, rows // self.batch) * self.batch)
        return replace(self, batch=rows, rows=rows)

    def network(self, **settings: Any) -> mlpfast.MLP:
        return mlpfast.MLP(list(self.sizes), output=self.output, seed=0, **settings)

    def fit(self, net: mlpfast.MLP, X: Array, y: Array, epochs: int = 1, **settings: Any) -> None:
        optimizer = mlpfast.SGD(lr=self.lr) if self.optimizer == "sgd" else mlpfast.Adam(lr=self.lr)
        net.fit(X, y, epochs=epochs, batch_size=self.batch, optimizer=optimizer, progress=False, **settings)

    def predictor(self, net: mlpfast.MLP) -> Callable[[Array], Array]:
        return net.predict_proba if self.output == "softmax" else net.predict

    def batches(self, X: Array) -> list[Array]:
        return [X[start : start + self.batch] for start in range(0, len(X), self.batch)]

    def flops(self, densities: list[float] | None = None) -> float:
        """Operations in one example's matrix products, two for each multiply-add.

        Without `densities` this is the dense equivalent. With the non-zero share of each layer's input, it
        is the useful work: multiply-adds whose left operand (an input, a ReLU output or the gradient that
        a ReLU lets through) is not zero. Only useful work may be set against the CPU's peak.
        """
        products = [2.0 * inputs * outputs for inputs, outputs in pairwise(self.sizes)]
        shares = densities or [1.0] * len(products)
        forward = float(np.dot(products, shares))
        if self.mode == "inference":
            return forward
        # The weight gradient repeats the forward count. The first layer needs no input gradient.
        return 2 * forward + float(np.dot(products[1:], [*shares[1:], 1.0][1:]))

    def useful_flops(self, net: mlpfast.MLP, X: Array) -> float:
        layers = [X[:1000], *net.activations(X[:1000])]
        return self.flops([np.count_nonzero(layer) / layer.size for layer in layers])


TRAINING = {
    workload.name: workload
    for workload in (
        Workload("mnist", (784, 128, 10), "sgd", 0.1, 64, 60_000, images="mnist"),
        Workload("mnist-narrow", (784, 16, 16, 10), "sgd", 0.1, 32, 60_000, images="mnist"),
        Workload("fashion", (784, 256, 128, 10), "adam", 1e-3, 128, 60_000, images="fashion-mnist"),
        Workload("table", (54, 100, 7), "adam", 1e-3, 200, 100_000),
        Workload("surrogate", (8, 64, 64, 64, 1), "adam", 1e-3, 64, 100_000, output="identity"),
        Workload("wide", (512, 1024, 1024, 10), "adam", 1e-3, 256, 10_240),
    )
}
WORKLOADS = [
    *TRAINING.values(),
    *(
        TRAINING[name].for_inference(batch)
        for name in ("mnist", "table", "surrogate", "wide")
        for batch in (1, 64, 10_000)
    ),
]


def data_source(images: str) -> str:
    """Say what stands for an image set. Benchmarks never download."""
    if datasets.local_folder(images):
        return "the full set"
    return f"the shipped MNIST sample, repeated ({images} is not under MLPFAST_DATA)"


@lru_cache(maxsize=2)
def _load_images(images: str, folder: Path | None) -> tuple[Array, Array]:
    if folder is None:
        return datasets.load_mnist_sample()[0]
    return (datasets.load_mnist if images == "mnist" else datasets.load_fashion_mnist)(folder)[0]


def examples(workload: Workload) -> tuple[Array, Array]:
    """The workload's inputs and targets, the same on every call."""
    if workload.images:
        X, y = _load_images(workload.images, datasets.local_folder(workload.images))
        rows = np.arange(workload.rows) % len(X)
        return X[rows], y[rows].astype(np.int64)
    random = np.random.default_rng(0)
    inputs, outputs = workload.sizes[0], workload.sizes[-1]
    teacher = random.standard_normal((inputs, outputs), dtype=np.float32)
    X = random.standard_normal((workload.rows, inputs), dtype=np.float32)
    if workload.density < 1:
        X[random.random(X.shape, dtype=np.float32) >= workload.density] = 0
    scores = X @ teacher / (inputs * workload.density) ** 0.5  # targets that can be learnt
    if workload.output == "softmax":
        return X, scores.argmax(axis=1)
    return X, np.tanh(scores[:, 0] if outputs == 1 else scores)
