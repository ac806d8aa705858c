"""Networks, data and comparisons that several test files share."""

import numpy as np
import pytest
from oracle import Oracle
from threadpoolctl import threadpool_limits

import mlpfast

TOLERANCES = {"float32": 1e-4, "float64": 1e-11}


@pytest.fixture(autouse=True, scope="module")
def one_numpy_thread():
    """For modules that import it. NumPy's spinning threads would fight the engine's for the cores."""
    with threadpool_limits(1, "blas"):
        yield


def parameters(net):
    return [np.array(values) for values in net.weights + net.biases]


def same_bits(first, second):
    """Of two lists of arrays."""
    return all(a.tobytes() == b.tobytes() for a, b in zip(first, second, strict=True))


def assert_close(actual, expected, tolerance):
    """Arrays or lists of them, each to a share of its largest entry."""
    if isinstance(expected, list):
        for one, other in zip(actual, expected, strict=True):
            assert_close(one, other, tolerance)
        return
    assert np.shape(actual) == np.shape(expected)
    allowed = tolerance * np.max(np.abs(expected), initial=0.01)
    assert np.max(np.abs(np.subtract(actual, expected)), initial=0) <= allowed


def random_network(sizes, seed=0, **options):
    """With biases that are not zero, and no scaling."""
    net = mlpfast.MLP(sizes, seed=seed, standardize=False, **options)
    random = np.random.default_rng(seed)
    net.biases = [random.normal(0, 0.3, size) for size in sizes[1:]]
    return net


def random_data(net, rows, density=1.0, seed=0):
    """Inputs that float32 holds exactly, and targets that suit the network's output."""
    random = np.random.default_rng([seed, 1])
    shape, target_shape = (rows, net.sizes[0]), (rows, net.sizes[-1])
    X = random.standard_normal(shape, np.float32) * (random.random(shape, np.float32) < density)
    y = {
        "softmax": random.integers(net.sizes[-1], size=rows),
        "sigmoid": random.integers(2, size=target_shape),
        "identity": random.normal(size=target_shape),
        "exp": random.poisson(2, target_shape),
    }[net.output]
    return X.astype(net.dtype), y


def blobs(rows=200, inputs=4, classes=3, seed=0):
    """Classes that are easy to tell apart, with inputs of order one."""
    y = np.arange(rows) % classes
    return np.random.default_rng(seed).normal(0, 0.3, (rows, inputs)) + 2 * np.eye(classes, inputs)[y], y


def assert_predicts_like_oracle(net, X, activation="relu", container=np.asarray):
    oracle, tolerance, given = Oracle(net, activation), TOLERANCES[net.dtype.name], container(X)
    assert_close(net.logits(given), oracle.logits(X), tolerance)
    assert_close(net.activations(given), oracle.activations(X), tolerance)
    expected = oracle.outputs(X)
    outputs = net.predict_proba(given) if net.output in ("softmax", "sigmoid") else net.predict(given)
    assert_close(outputs.reshape(len(X), -1)[:, -net.sizes[-1] :], expected, tolerance)
    if net.output == "softmax":
        assert np.array_equal(net.predict(given), net.logits(given).argmax(axis=1))


def assert_trains_like_oracle(
    net, X, y, batch_size, optimizer, activation="relu", container=np.asarray, epochs=2, **options
):
    """The full gradient, then every step's effect."""
    oracle, tolerance, given = Oracle(net, activation), TOLERANCES[net.dtype.name], container(X)
    if "sample_weight" in options:
        options["sample_weight"] = options["sample_weight"] / options["sample_weight"].mean()
    value, expected = oracle.gradients(X, y, **options)
    gradients = net.gradients(given, y, **options)
    assert_close(gradients.loss, value, tolerance)
    assert_close(gradients.weights + gradients.biases, expected, tolerance)

    start = parameters(net)
    curve = oracle.fit(X, y, epochs, batch_size, optimizer, **options)
    net.fit(given, y, epochs=epochs, batch_size=batch_size, optimizer=optimizer, shuffle=False, **options)
    assert_close(net.history["loss"][-epochs:], curve, tolerance)
    # Changes are compared, since the weights themselves would hide a wrong step.
    for before, after, wanted in zip(start, parameters(net), oracle.parameters, strict=True):
        assert_close(after - before, wanted - before, 10 * tolerance)
