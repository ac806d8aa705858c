"""Validation, early stopping and callbacks."""

import math

import numpy as np
import pytest
from networks import blobs, parameters, random_data, random_network, same_bits
from oracle import OBJECTIVES, Oracle

import mlpfast
from mlpfast import Adam
from mlpfast._data import Targets
from mlpfast._data.row_order import split

X, y = blobs()


def network():
    return mlpfast.MLP([4, 20, 3], seed=0, dropout=0.1)


@pytest.mark.parametrize(("output", "loss"), OBJECTIVES, ids=str)
def test_the_curves_are_the_loss_and_score_of_the_validation_set(output, loss):
    net = random_network([4, 9, 3], output=output, dtype="float64", dropout=0.5)
    held, weights = random_data(net, 150, seed=1), np.linspace(0, 2, 150)
    history = net.fit(*random_data(net, 50), epochs=2, loss=loss, validation=(*held, weights)).history
    assert history["val_loss"][-1] == pytest.approx(Oracle(net).gradients(*held, loss, weights)[0], rel=1e-11)
    assert history["val_score"][-1] == pytest.approx(net.score(*held, weights))


def test_all_of_x_trains_beside_the_users_own_set_and_stopping_follows_that_set():
    net = network().fit(X, y, epochs=50, validation=(X, (y + 1) % 3), patience=3, optimizer=mlpfast.SGD(0.1))
    history = net.history
    assert net.best_epoch == np.argmin(history["val_loss"]) + 1
    assert len(history["loss"]) == len(history["val_loss"]) == net.best_epoch + 3 < 50
    plain = network().fit(X, y, epochs=net.best_epoch, optimizer=mlpfast.SGD(0.1))
    assert same_bits(parameters(net), parameters(plain))


def test_the_best_epoch_returns_with_its_optimizer_state_although_patience_never_ran_out():
    def spoil_after_37(net):
        if len(net.history["loss"]) == 37:
            net.biases[-1][0] += 10

    net = network()
    view = net.weights[0]
    net.fit(X, y, epochs=40, validation=(X, y), patience=5, callback=spoil_after_37, optimizer=Adam())
    assert (net.best_epoch, len(net.history["loss"])) == (37, 40)
    assert same_bits(
        parameters(net.fit(X, y, epochs=2)), parameters(network().fit(X, y, epochs=39, optimizer=Adam()))
    )
    assert np.array_equal(view, net.weights[0])
    assert net.best_epoch is None


@pytest.mark.parametrize("seed", range(3))
def test_early_stopping_waits_for_a_rare_class(seed):
    random = np.random.default_rng(seed)
    labels = random.random(4000) < 0.03
    inputs = random.normal(size=(4000, 10)) + 1.5 * labels[:, None]
    net = mlpfast.MLP([10, 32, 2], seed=seed).fit(inputs[:2000], labels[:2000], validation=0.1, patience=3)
    assert net.predict(inputs[2000:][labels[2000:]]).mean() > 0.75


def test_a_fraction_is_held_out_from_training_and_from_the_scaling():
    rows, held = split(Targets(y.astype(np.int32), np.arange(3)), 0.25, 0)
    net = network().fit(100 * X, y, epochs=3, validation=0.25)
    by_hand = network().fit(100 * X[rows], y[rows], epochs=3, validation=(100 * X[held], y[held]))
    assert net.history == by_hand.history


def test_the_split_is_stratified_and_follows_the_seed():
    labels = np.repeat(np.arange(3, dtype=np.int32), [899, 100, 1])
    splits = [split(Targets(labels, np.arange(3)), 0.2, seed) for seed in (0, 0, 1)]
    rows, held = splits[0]
    assert sorted([*rows, *held]) == list(range(1000))
    assert np.bincount(labels[held], minlength=3).tolist() == [180, 20, 0]
    assert np.array_equal(held, splits[1][1])
    assert not np.array_equal(held, splits[2][1])


def test_curves_stay_aligned_when_only_some_fits_validate():
    history = network().fit(X, y, epochs=1).partial_fit(X, y, validation=0.1).fit(X, y, epochs=1).history
    assert [math.isnan(value) for value in history["val_loss"]] == [True, False, True]


def test_a_callback_sees_each_epoch_and_can_stop_the_fit():
    scores = []

    def watch(net):
        scores.append(net.score(X, y))
        return np.bool_(len(scores) == 3)

    net = network().fit(X, y, epochs=10, callback=watch, optimizer=Adam())
    assert scores == [
        network().fit(X, y, epochs=epochs, optimizer=Adam()).score(X, y) for epochs in (1, 2, 3)
    ]
    assert len(net.history["loss"]) == 3
