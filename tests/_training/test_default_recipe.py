"""The starting weights and the default recipe give a good network with no settings."""

import numpy as np
import pytest
from networks import assert_close, parameters, random_data, random_network
from oracle import Oracle
from sklearn.datasets import load_digits, make_friedman1

from mlpfast import MLP, SGD, Adam, Cosine

X, y = ((part - part.mean(0)) / part.std(0) for part in make_friedman1(8000, random_state=0))
DIGITS, LABELS = load_digits(return_X_y=True)


def regressor(hidden=(128, 128, 128)):
    return MLP([10, *hidden, 1], output="identity", seed=0)


def error(net):
    return np.sqrt(np.mean((net.predict(X[5000:]) - y[5000:]) ** 2))


def fitted(net=None, **settings):
    return (net or regressor()).fit(X[:5000], y[:5000], **settings)


def test_the_start_suits_regression_under_plain_adam():
    """PyTorch's start reaches 0.066, and He's 0.15."""
    assert error(fitted(epochs=32, optimizer=Adam())) < 0.08


@pytest.mark.parametrize("activation", ["relu", "gelu", "tanh"])
@pytest.mark.parametrize("depth", [10, 20])
def test_the_start_suits_deep_networks_under_sgd(depth, activation):
    net = MLP([64, *[64] * depth, 10], activation=activation, seed=0)
    assert (
        net.fit(DIGITS / 16, LABELS, epochs=30, optimizer=SGD(0.5 / depth)).score(DIGITS / 16, LABELS) > 0.9
    )


@pytest.mark.parametrize("hidden", [(128, 128, 128), (64,), (1024, 128), (32,) * 10], ids=str)
def test_a_bare_fit_gets_far(hidden):
    plain = fitted(regressor(hidden), epochs=26, optimizer=Adam())  # the same steps
    assert error(fitted(regressor(hidden))) < 0.75 * error(plain)


def test_a_small_exact_problem_is_not_taken_for_noise():
    """Its loss stays high at first, and weight decay at that time would keep it there."""
    inputs = np.random.default_rng(0).random((2200, 3))
    a, b, c = np.pi * (2 * inputs.T - 1)
    targets = np.sin(a) + 7 * np.sin(b) ** 2 + 0.1 * c**4 * np.sin(a)
    nets = [MLP([3, 64, 64, 1], output="identity", seed=seed) for seed in range(6)]
    scores = [net.fit(inputs[:200], targets[:200]).score(inputs[200:], targets[200:]) for net in nets]
    assert np.mean(scores) > 0.9


@pytest.mark.parametrize("settings", [{}, {"epochs": 1}], ids=str)
def test_a_second_fit_does_no_harm(settings):
    net = fitted()
    before = error(net)
    assert error(fitted(net, **settings)) < 1.15 * before


def test_a_loop_of_short_fits_converges():
    net = regressor()
    for _ in range(26):
        fitted(net, epochs=1)
    assert error(net) < 0.045


def test_patience_anneals_although_it_stops_long_before_the_last_epoch():
    net = fitted(epochs=10_000, validation=0.1, patience=10)
    assert len(net.history["loss"]) < 2000
    assert error(net) < 0.035


def test_weights_that_the_user_brings_are_only_fine_tuned():
    trained = fitted()
    copy = MLP.from_weights(trained.weights, trained.biases, seed=0)
    assert error(copy.fit(X[:100], y[:100], epochs=5)) < 2 * error(trained)


def test_a_schedule_alone_gets_plain_adam_from_then_on():
    net = random_network([4, 6, 3], dtype="float64")
    oracle, data = Oracle(net), random_data(net, 45)
    net.fit(*data, epochs=2, batch_size=10, shuffle=False, schedule=Cosine()).fit(
        *data, epochs=1, shuffle=False
    )
    oracle.fit(*data, 2, 10, Adam(), lambda step: Cosine()(step / 10))
    oracle.fit(*data, 1, 64, Adam())
    assert_close(parameters(net), oracle.parameters, 1e-10)
