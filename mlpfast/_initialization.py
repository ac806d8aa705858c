"""The starting weights. docs/training.md describes them."""

import numpy as np

from ._checks import Array
from ._ops import Op, magnifications

FIRST_GAIN, SHALLOW_LAYERS = 0.15, 3
BIAS_SIZE = 1.5
# f(z) - f(-z) is linear in z for each of these.
RECTIFIERS = ("relu", "leaky_relu", "gelu", "gelu_tanh", "silu", "softplus")


def _orthogonal(random: np.random.Generator, rows: int, columns: int) -> Array:
    """Random rows and columns of a Hartley matrix, with random signs: variance 1, and no QR to pay for."""
    size = max(rows, columns)
    angles = 2 * np.pi * np.arange(size) / size
    places = np.outer(random.permutation(size)[:rows], random.permutation(size)[:columns]) % size
    values = (np.cos(angles) + np.sin(angles)).astype(np.float32)[places]
    values *= np.float32(random.choice([-1, 1], (rows, 1)))
    return np.asarray(values * np.float32(random.choice([-1, 1], columns)))


def draw_parameters(all_ops: tuple[Op, ...], weights: list[Array], biases: list[Array], seed: int) -> None:
    """Weights of variance `gain / inputs`, mirrored across each rectifier.

    Half of a rectifier's units get the negated weights of the other half, and the next layer subtracts the
    halves. The network then starts nearly linear: smooth, and with a signal that survives any depth. This is
    the "looks linear" start of Balduzzi et al. (2017).
    """
    random, mirrored = np.random.default_rng(seed), False
    ops = [op for op in all_ops if op.kind == "dense"]
    sources, residuals = {op.source for op in ops}, sum(op.skip >= 0 for op in ops)
    for op, matrix, vector in zip(ops, weights, biases, strict=True):
        mirrors = op.activation in RECTIFIERS and op.source + 1 in sources
        # All the residual branches together add as much variance as one.
        gain = 1 / residuals if op.skip >= 0 else 2.0 if op.activation in RECTIFIERS else 1.0
        rows, columns = -(-op.outputs // (1 + mirrors)), -(-op.inputs // (1 + mirrored))
        if op is ops[0]:  # small weights make smoother functions, but a deep network needs the whole signal
            gain = min(gain, FIRST_GAIN * max(1, (len(ops) - 1) / SHALLOW_LAYERS) ** 2)
        if op is ops[0] or op is ops[-1]:
            block = (2 * random.random((rows, columns), np.float32) - 1) * 3**0.5
        else:
            block = _orthogonal(random, rows, columns)
        matrix[:rows, :columns] = block * (gain / op.inputs) ** 0.5
        matrix[:rows, columns:] = -matrix[:rows, : op.inputs - columns]
        matrix[rows:], mirrored = -matrix[: op.outputs - rows], mirrors
        if op is not ops[-1]:
            vector[...] = random.uniform(-BIAS_SIZE, BIAS_SIZE, op.outputs) / op.inputs**0.5
    for factor, matrix, vector in zip(magnifications(all_ops), weights, biases, strict=True):
        if factor > 1:
            matrix /= factor
            vector /= factor
