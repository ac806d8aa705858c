"""The slowest baseline: a softmax network and its SGD step in plain Python lists."""

import math

Vector = list[float]
Layers = list[tuple[list[Vector], Vector]]


def forward(layers: Layers, x: Vector) -> list[Vector]:
    """Each layer's input, then the probabilities."""
    values, scores = [x], x
    for W, b in layers:
        scores = [
            sum(w * a for w, a in zip(row, values[-1], strict=True)) + bias
            for row, bias in zip(W, b, strict=True)
        ]
        values.append([max(score, 0.0) for score in scores])
    highest = max(scores)
    powers = [math.exp(score - highest) for score in scores]
    total = sum(powers)
    return [*values[:-1], [power / total for power in powers]]


def step(layers: Layers, X: list[Vector], y: list[int], lr: float) -> None:
    updates = []
    for x, label in zip(X, y, strict=True):
        *inputs, probabilities = forward(layers, x)
        delta = [p - (unit == label) for unit, p in enumerate(probabilities)]
        for (W, b), a in zip(reversed(layers), reversed(inputs), strict=True):
            updates.append((W, b, a, delta))
            if a is not x:
                delta = [
                    sum(d * row[i] for d, row in zip(delta, W, strict=True)) * (a[i] > 0)
                    for i in range(len(a))
                ]
    for W, b, a, delta in updates:
        for unit, d in enumerate(delta):
            rate = lr * d / len(X)
            W[unit] = [w - rate * value for w, value in zip(W[unit], a, strict=True)]
            b[unit] -= rate
