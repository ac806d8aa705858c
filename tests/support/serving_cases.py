"""Networks and measures that the tests of files, importers and exporters share."""

import os

import numpy as np
import pytest

import mlpfast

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


def results(net, X):
    return net.predict_proba(X) if net.output in ("softmax", "sigmoid") else net.predict(X)


def assert_matches(got, expected, tolerance=1e-5):
    """Within a share of the largest expected magnitude."""
    assert np.shape(got) == np.shape(expected)
    assert abs(got - expected).max() <= tolerance * abs(expected).max()


def onnx_session(path):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read as the library starts
    return pytest.importorskip("onnxruntime").InferenceSession(path, providers=["CPUExecutionProvider"])
