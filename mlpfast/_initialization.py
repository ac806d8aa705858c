"""The starting weights. docs/training.md describes them."""

import numpy as np

from ._architecture import Op
from ._checks import Array

FIRST_GAIN, SHALLOW_LAYERS = 0.15, 3
BIAS_SIZE = 1.5
# f(z) - f(-z) is linear in z for each of these.
RECTIFIERS = ("relu", "leaky_relu", "gelu", "silu")


def draw_parameters(ops: list[Op], weights: list[Array], biases: list[Array], seed: int) -> None:
    """Uniform weights of variance `gain / inputs`, mirrored across each rectifier.

    Half of a rectifier's units get the negated weights of the other half, and the next layer subtracts the
    halves. The network then starts nearly linear: smooth, and with a signal that survives any depth. This is
    the "looks linear" start of Balduzzi et al. (2017).
    """
    random, mirrored = np.random.default_rng(seed), False
    for op, matrix, vector in zip(ops, weights, biases, strict=True):
        mirrors = op.activation in RECTIFIERS
        gain = 2.0 if mirrors else 1.0
        if op is ops[0]:  # small weights make smoother functions, but a deep network needs the whole signal
            gain = min(gain, FIRST_GAIN * max(1, (len(ops) - 1) / SHALLOW_LAYERS) ** 2)
        values = (2 * random.random(matrix.shape, np.float32) - 1) * (3 * gain / op.inputs) ** 0.5
        for halves in [values] * mirrors + [values.T] * mirrored:
            half = len(halves) // 2
            halves[half : 2 * half] = -halves[:half]
        matrix[...], mirrored = values, mirrors
        if op is not ops[-1]:
            vector[...] = random.uniform(-BIAS_SIZE, BIAS_SIZE, op.outputs) / op.inputs**0.5
