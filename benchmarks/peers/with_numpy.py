"""NumPy, in place wherever it can be. It is also the reference that every engine is checked against."""

from collections.abc import Callable

import numpy as np

from benchmarks.peers import Layers, Model, Predict, Task
from mlpfast._bench import Array


def forward(layers: Layers, X: Array) -> list[Array]:
    """Each layer's input, then the logits."""
    values = [X]
    for number, (W, b) in enumerate(layers, start=1):
        Z = values[-1] @ W.T
        Z += b
        values.append(np.maximum(Z, 0, out=Z) if number < len(layers) else Z)
    return values


def softmax(Z: Array) -> Array:
    Z -= Z.max(axis=1, keepdims=True)
    np.exp(Z, out=Z)
    Z /= Z.sum(axis=1, keepdims=True)
    return Z


def predictor(task: Task, threads: int | None) -> Predict:
    layers = [(np.asfortranarray(W), b) for W, b in task.layers]
    if task.workload.output == "softmax":
        return lambda X: softmax(forward(layers, X)[-1])
    return lambda X: forward(layers, X)[-1]


def _gradients(layers: Layers, X: Array, y: Array, output: str) -> list[Array]:
    *inputs, delta = forward(layers, X)
    if output == "softmax":
        softmax(delta)[np.arange(len(y)), y] -= 1
        delta /= len(y)
    else:
        delta = (delta - y.reshape(delta.shape)) * (2 / delta.size)
    gradients: list[Array] = []
    for number in reversed(range(len(layers))):
        gradients[:0] = delta.T @ inputs[number], delta.sum(axis=0)
        if number:
            delta = delta @ layers[number][0] * (inputs[number] > 0)
    return gradients


def trainer(task: Task, threads: int | None) -> Callable[[], Model]:
    work = task.workload

    def start() -> Model:
        layers = [(W.copy(), b.copy()) for W, b in task.layers]
        state = [(p, np.zeros_like(p), np.zeros_like(p)) for layer in layers for p in layer]
        random, steps = np.random.default_rng(0), 0

        def step(rows: Array) -> None:
            nonlocal steps
            steps += 1
            gradients = _gradients(layers, task.X[rows], task.y[rows], work.output)
            for (parameter, mean, square), change in zip(state, gradients, strict=True):
                if work.optimizer == "adam":
                    mean += 0.1 * (change - mean)
                    square += 0.001 * (change * change - square)
                    change = mean / (1 - 0.9**steps) / (np.sqrt(square / (1 - 0.999**steps)) + 1e-8)
                parameter -= work.lr * change

        def fit(epochs: int, shuffle: bool) -> None:
            for _ in range(epochs):
                for rows in work.batches(random.permutation(work.rows) if shuffle else np.arange(work.rows)):
                    step(rows)

        return Model(fit, lambda: layers)

    return start
