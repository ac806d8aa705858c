"""mlpfast through its public calls. Each timed fit is a new network's first, with all its checks."""

from collections.abc import Callable
from typing import Any

import mlpfast
from benchmarks.peers import Layers, Model, Predict, Task


def layers_of(net: mlpfast.MLP) -> Layers:
    return [(W.copy(), b.copy()) for W, b in zip(net.weights, net.biases, strict=True)]


def network_of(task: Task, layers: Layers, **settings: Any) -> mlpfast.MLP:
    weights, biases = map(list, zip(*layers, strict=True))
    return mlpfast.MLP.from_weights(weights, biases, output=task.workload.output, **settings)


def predictor(task: Task, threads: int | None, backend: str = "auto") -> Predict:
    net = network_of(task, task.layers, threads=threads, backend=backend)
    return task.workload.predictor(net if task.precision == "float32" else net.quantize(task.precision))


def trainer(task: Task, threads: int | None, backend: str = "auto", **settings: Any) -> Callable[[], Model]:
    def start() -> Model:
        # The task's weights come from its seed.
        net = task.workload.network(threads=threads, backend=backend, **settings)
        return Model(
            lambda epochs, shuffle: task.workload.fit(
                net, task.X, task.y, epochs, shuffle=shuffle, precision=task.precision
            ),
            lambda: layers_of(net),
        )

    return start
