"""Digests of training and prediction on a few shapes, for showing that a change leaves every bit alone.

After a change that is meant to alter the rounding: `python -m tests.support.reference_bits`.
"""

import hashlib
import json
import os
from itertools import pairwise
from pathlib import Path
from unittest import mock

import numpy as np
from scipy import sparse

import mlpfast

PATH = Path(__file__).parents[1] / "data" / "reference_bits.json"
THREADS = (1, 2, 5)
ADAM, MOMENTUM = mlpfast.Adam(0.003, weight_decay=0.1), mlpfast.SGD(0.01, 0.9, True)
# Sizes, batch, the inputs' density, the optimizer and the network's options.
CASES = {
    "pixels": ([784, 128, 10], 64, 0.2, mlpfast.SGD(0.1), {}),
    "table": ([54, 100, 7], 200, 1.0, ADAM, {"dropout": 0.2}),
    "surrogate": ([8, 64, 64, 64, 1], 64, 1.0, ADAM, {"output": "identity", "activation": "gelu"}),
    "wide": ([130, 600, 520, 10], 24, 1.0, ADAM, {"dropout": 0.1}),
    "large batch": ([20, 33, 3], 1500, 1.0, MOMENTUM, {"output": "sigmoid", "dtype": "float64"}),
    "sparse": ([401, 33, 3], 100, 0.01, MOMENTUM, {"activation": "tanh"}),
}


def digest(name, isa, threads):
    sizes, batch, density, optimizer, options = CASES[name]
    random, rows = np.random.RandomState(0), 3 * batch + 1
    weights = [random.uniform(-1, 1, (n, m)) / m**0.5 for m, n in pairwise(sizes)]
    biases = [random.uniform(-0.1, 0.1, n) for n in sizes[1:]]
    with mock.patch.dict(os.environ, MLPFAST_ISA=isa):
        net = mlpfast.MLP.from_weights(weights, biases, seed=0, threads=threads, backend="fused", **options)
    X = random.uniform(-1, 1, (rows, sizes[0])) * (random.rand(rows, sizes[0]) < density)
    X = sparse.csr_array(X) if density < 0.02 else X.astype(net.dtype)
    y = random.randint(sizes[-1], size=rows) if net.output == "softmax" else random.rand(rows, sizes[-1])
    net.fit(X, y, epochs=2, batch_size=batch, optimizer=optimizer)
    gradients = net.gradients(X, y)
    results = [*net.weights, *net.biases, *gradients.weights, *gradients.biases, net.history["loss"]]
    results += [net.logits(X), net.logits(X[:1]), net.logits(X[:9]), net.jacobian(X[:3]), *net.activations(X)]
    return hashlib.sha256(b"".join(np.ascontiguousarray(r).tobytes() for r in results)).hexdigest()[:16]


if __name__ == "__main__":
    with mock.patch("os.cpu_count", return_value=max(THREADS)):
        isas = mlpfast.info()["isas"]
        digests = {isa: {name: [digest(name, isa, n) for n in THREADS] for name in CASES} for isa in isas}
    PATH.write_text(json.dumps(digests, indent=1) + "\n")
