"""PyTorch: functional layers, fused optimizers, no DataLoader, and denormals flushed to zero."""

from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch.nn import functional

from benchmarks.peers import Model, Predict, Task

torch.set_flush_denormal(True)


def _logits(layers: list[tuple[torch.Tensor, torch.Tensor]], A: torch.Tensor) -> torch.Tensor:
    for W, b in layers[:-1]:
        A = functional.linear(A, W, b).relu_()
    return functional.linear(A, *layers[-1])


def predictor(task: Task, threads: int) -> Predict:
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)  # once, rather than a context manager in each call
    layers = [(torch.tensor(W), torch.tensor(b)) for W, b in task.layers]
    if task.workload.output == "softmax":
        return lambda X: _logits(layers, torch.from_numpy(X)).softmax(1).numpy()
    return lambda X: _logits(layers, torch.from_numpy(X)).numpy()


def trainer(task: Task, threads: int) -> Callable[[], Model]:
    torch.set_num_threads(threads)
    torch.set_grad_enabled(True)
    work = task.workload
    X, y = torch.from_numpy(task.X), torch.from_numpy(task.y)
    loss_of = functional.cross_entropy if work.output == "softmax" else functional.mse_loss
    y = y if work.output == "softmax" else y.reshape(len(y), -1)

    products = torch.autocast("cpu", torch.bfloat16) if task.precision == "bfloat16" else nullcontext()

    def start() -> Model:
        layers = [
            (torch.tensor(W).requires_grad_(), torch.tensor(b).requires_grad_()) for W, b in task.layers
        ]
        kind = torch.optim.SGD if work.optimizer == "sgd" else torch.optim.Adam
        optimizer = kind([p for layer in layers for p in layer], lr=work.lr, fused=True)

        def fit(epochs: int, shuffle: bool) -> float:
            total = 0.0
            for _ in range(epochs):
                for rows in (torch.randperm if shuffle else torch.arange)(work.rows).split(work.batch):
                    optimizer.zero_grad()
                    with products:
                        loss = loss_of(_logits(layers, X.index_select(0, rows)), y.index_select(0, rows))
                    loss.backward()
                    optimizer.step()
                    total += loss.item()
            return total

        return Model(fit, lambda: [(W.detach().numpy(), b.detach().numpy()) for W, b in layers])

    return start
