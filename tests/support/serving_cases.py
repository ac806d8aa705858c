"""Networks and measures that the tests of files, importers and exporters share."""

import functools
import os

import graphs
import numpy as np
import pytest

import mlpfast
from mlpfast.layers import Concat, Dense, Dropout, LayerNorm, Residual, Scale

ACTIVATIONS = ["relu", mlpfast.LeakyReLU(0.2), "tanh", "sigmoid", "gelu", "silu", "identity"]
ENDINGS = [
    ("softmax", 3),
    ("sigmoid", 1),
    ("sigmoid", 3),
    ("identity", 1),
    ("identity", 3),
    ("exp", 1),
    ("exp", 3),
]


def raw_rows(count=64, width=6):
    """Columns far from order one, so that a first fit scales them."""
    return (np.random.default_rng(0).normal(size=(count, width)) * 30 + 200).astype(np.float32)


def targets(X, output, width):
    scores = (X[:, :width] - 200) / 30
    if output == "softmax":
        return np.array(["ant", "bee", "cat"])[scores.argmax(axis=1)]
    return {"sigmoid": scores > 0, "identity": scores * 50 + 100, "exp": np.rint(np.exp(scores))}[output]


def trained(activation, output, width, **options):
    X = raw_rows()
    net = mlpfast.MLP([6, 20, 9, width], activation=activation, output=output, seed=0, **options)
    return net.fit(X, targets(X, output, width), epochs=5, batch_size=16, optimizer=mlpfast.Adam(0.01))


@functools.cache
def graph_cases(dtype):
    """By name, a network that is more than a chain and rows for it."""
    cases = {}
    for seed in range(24):
        output = ["identity", "softmax", "sigmoid", "identity"][seed % 4]
        net, X = graphs.random_graph(seed, dropout=True, dtype=dtype, output=output)
        cases[f"random{seed}"] = net, X
    X = raw_rows().astype(dtype)
    for number, (output, width) in enumerate(ENDINGS):
        layers = [Concat(LayerNorm(), Dense(9), "mish"), Residual(Dense(15), "elu"), Dense(width)]
        net = mlpfast.MLP.from_layers(6, layers, output=output, dtype=dtype, seed=0)
        net.fit(X, targets(X, output, width), epochs=2)
        assert net.input_scaling
        assert bool(net.target_scaling) == (output == "identity")
        cases[f"scaled{number}"] = net, X
    corners = [[Dropout(0.5)], ["identity"], [Residual()], [Concat()], [Concat(Dense(1))], [LayerNorm()]]
    corners += [[Scale(-2, [1, 2, 3, 4, 5, 6])], [mlpfast.Clip(200, 1e300)]]
    for number, layers in enumerate(corners):
        cases[f"corner{number}"] = (
            mlpfast.MLP.from_layers(6, layers, output="identity", dtype=dtype, seed=0),
            X,
        )
    # The clip keeps large results from hiding errors in small ones. Before it, x + 0 x makes infinity NaN.
    far = np.array([[0, 0.5, 3, 20, 100, 1e3, 1e30]], dtype) * np.array([[1], [-1]], dtype)
    for number, activation in enumerate(graphs.ACTIVATIONS):
        layers = [activation, Residual(Scale(0)), mlpfast.Clip(-30, 30)]
        X = far[:, :-1].copy() if activation == "sine" else far
        cases[f"far{number}"] = mlpfast.MLP.from_layers(X.shape[1], layers, output="identity", dtype=dtype), X
    return cases


def results(net, X):
    return net.predict_proba(X) if net.output in ("softmax", "sigmoid") else net.predict(X)


def assert_matches(got, expected, tolerance=1e-5):
    """Within a share of the largest expected magnitude."""
    assert np.shape(got) == np.shape(expected)
    assert abs(got - expected).max() <= tolerance * abs(expected).max()


def onnx_session(path):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read as the library starts
    return pytest.importorskip("onnxruntime").InferenceSession(path, providers=["CPUExecutionProvider"])
