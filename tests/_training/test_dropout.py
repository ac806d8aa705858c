"""Dropout: what is dropped, and that the backward pass drops the same."""

import numpy as np
import pytest
from networks import assert_close, parameters, random_data, random_network, same_bits
from oracle import ACTIVATIONS, Oracle

import mlpfast


def masks(rows, width, rate, seed=0, steps=1, **options):
    """What multiplies the first hidden layer in each step. It depends on the seed, step, row and unit alone.

    With one input for each row, the first layer's gradient has a column for each row: the row's mask.
    """
    net = mlpfast.MLP(
        [rows, width, 1], activation="identity", output="identity", dropout=rate, seed=seed, **options
    )
    found = []
    for _ in range(steps):
        net.weights, net.biases = [np.zeros((width, rows)), np.ones((1, width))], [np.zeros(width), [0]]
        net.partial_fit(
            np.eye(rows), np.ones(rows), batch_size=rows, optimizer=mlpfast.SGD(rows / 2), shuffle=False
        )
        found.append(net.weights[0].T.copy())
    return np.array(found)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_the_asked_share_is_dropped_and_the_rest_scaled_up(rate):
    found = masks(300, 200, rate, steps=4)
    np.testing.assert_allclose(found[found != 0], 1 / (1 - rate), rtol=1e-5)
    for axes in ((0, 1, 2), (0, 1), (0, 2), (1, 2)):
        shares = (found == 0).mean(axis=axes)
        assert abs(shares - rate).max() < 4.5 * (rate * (1 - rate) * shares.size / found.size) ** 0.5


def test_steps_rows_units_and_seeds_are_independent():
    found = masks(300, 200, 0.5, steps=4) - 1
    pairs = [(found, np.roll(found, shift, axis)) for axis in range(3) for shift in (1, 2, 17)]
    for one, other in [*pairs, (found, masks(300, 200, 0.5, seed=1, steps=4) - 1)]:
        assert abs((one * other).mean()) < 5 / found.size**0.5
    rows = found.reshape(-1, 200) > 0
    assert len(np.unique(rows, axis=0)) == len(rows)


@pytest.mark.parametrize("isa", mlpfast.info()["isas"])
@pytest.mark.parametrize(
    "options",
    [{"threads": 3}, {"threads": 16}, {"backend": "blas"}, {"backend": "naive"}, {"dtype": "float64"}],
)
def test_masks_do_not_depend_on_the_engine(isa, options, monkeypatch):
    expected = masks(300, 70, 0.3, threads=1) > 0
    monkeypatch.setenv("MLPFAST_ISA", isa)
    assert np.array_equal(masks(300, 70, 0.3, **options) > 0, expected)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_step_follows_the_gradient_of_the_thinned_network(activation):
    net = random_network([5, 37, 6, 3], activation=activation, dropout=[0.4, 0], dtype="float64")
    oracle, (X, y), optimizer = Oracle(net, activation), random_data(net, 20), mlpfast.SGD(1)
    value, gradients = oracle.gradients(X, y, masks=[masks(20, 37, 0.4, dtype="float64")[0], 1])
    oracle.step(gradients, optimizer)
    net.partial_fit(X, y, optimizer=optimizer, shuffle=False)
    assert net.history["loss"] == pytest.approx([value], rel=1e-11)
    assert_close(parameters(net), oracle.parameters, 1e-11)


def test_each_layer_has_its_own_mask():
    weights, biases = [np.ones((1000, 1)), np.eye(1000), np.zeros((1, 1000))], [np.zeros(1000)] * 2 + [[0]]
    net = mlpfast.MLP.from_weights(weights, biases, dropout=0.5, seed=0)
    net.partial_fit([[1]], [1], optimizer=mlpfast.SGD(1))
    assert np.mean(net.weights[2] != 0) == pytest.approx(0.25, abs=0.06)


def test_only_training_drops():
    plain, dropping = (random_network([5, 20, 3], dropout=rate) for rate in (0, 0.5))
    X, y = random_data(plain, 30)
    results = [
        [net.logits(X), net.jacobian(X), *net.activations(X), *net.gradients(X, y).weights]
        for net in (plain, dropping)
    ]
    assert same_bits(*results)
