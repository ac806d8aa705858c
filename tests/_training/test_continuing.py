"""A fit goes on from where the network stands, and the same settings give the same bits."""

import dataclasses
import signal

import numpy as np
import pytest
from networks import assert_close, blobs, parameters, random_network, same_bits
from oracle import Oracle

import mlpfast
from mlpfast._training import trainer

X, y = blobs()


def network(seed=0, **options):
    return mlpfast.MLP([4, 20, 3], seed=seed, dropout=0.2, **options)


@pytest.mark.parametrize("optimizer", [mlpfast.Adam(), mlpfast.SGD(0.1), mlpfast.SGD(0.1, 0.9)], ids=str)
@pytest.mark.parametrize("validation", [None, 0.2])
def test_two_epochs_and_three_equal_five(optimizer, validation):
    whole = network().fit(100 * X, y, epochs=5, optimizer=optimizer, validation=validation)
    parts = network().fit(100 * X, y, epochs=2, optimizer=optimizer, validation=validation)
    parts.fit(100 * X, y, epochs=2, validation=validation).partial_fit(100 * X, y, validation=validation)
    assert same_bits(parameters(whole), parameters(parts))
    assert whole.history == parts.history


def test_the_seed_decides_the_start_and_the_run():
    first, again, other = (parameters(network(seed).fit(X, y, epochs=2)) for seed in (7, 7, 8))
    assert same_bits(first, again)
    assert not same_bits(first, other)
    assert not same_bits(parameters(network(None)), parameters(network(None)))


def test_the_length_of_an_engine_call_changes_no_bit(monkeypatch):
    options = {"epochs": 3, "batch_size": 7, "schedule": mlpfast.Cosine(0.1)}
    expected = network().fit(X, y, **options)
    monkeypatch.setattr(trainer, "SECONDS_PER_RUN", 0)
    net = network().fit(X, y, **options)
    assert same_bits(parameters(net), parameters(expected))
    assert net.history == expected.history


def test_looking_at_a_network_or_fitting_no_epochs_changes_nothing():
    net = network()
    assert net.predict(X).shape == (200,)
    net.gradients(100 * X, y + 1), net.score(X, y + 1), net.fit(100 * X, y + 1, epochs=0)
    assert net.classes is None
    assert same_bits(parameters(net.fit(X, y, epochs=2)), parameters(network().fit(X, y, epochs=2)))


def test_new_settings_keep_the_state_and_another_kind_resets_it():
    net = random_network([4, 6, 3], dtype="float64")
    oracle, current = Oracle(net), mlpfast.Adam()
    for optimizer in (
        current,
        mlpfast.Adam(0.02),
        None,
        mlpfast.SGD(0.1, 0.9),
        mlpfast.SGD(0.05, 0.5),
        mlpfast.Adam(),
    ):
        if optimizer and type(optimizer) is not type(current):
            oracle = Oracle(net)
        current = optimizer or current
        net.fit(X, y, epochs=1, optimizer=optimizer, shuffle=False)
        oracle.fit(X, y, 1, 64, current)
        assert_close(parameters(net), oracle.parameters, 1e-10)


def test_optimizers_are_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        mlpfast.Adam().lr = 1


def test_adam_keeps_no_denormal_moments():
    net = mlpfast.MLP([4, 20, 3], seed=0).partial_fit(X, y)
    first_moments = net._model.train_state.moments[0]
    alive = np.count_nonzero(first_moments)
    for _ in range(200):
        net.partial_fit(X * [1, 1, 0, 0], y, batch_size=32)
        assert abs(first_moments[first_moments != 0]).min() >= np.finfo(np.float32).tiny
    assert np.count_nonzero(first_moments) < alive
    assert np.float32(1e-38) * np.float32(0.01) > 0  # the caller's own arithmetic still has them


@pytest.mark.parametrize("batch", [1, 1_000_000])
def test_ctrl_c_lands_inside_an_epoch_or_a_huge_batch_and_the_network_resumes(batch):
    net, data = mlpfast.MLP([4, 500, 500, 3], seed=0), blobs(1_000_000)
    # This timer counts the process's own CPU time, so a busy machine does not shift it.
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            net.fit(*data, batch_size=batch)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert net._model.train_state.steps * batch < 1_000_000
    assert net.fit(X, y, epochs=5).score(X, y) > 0.95


def test_progress_shows_only_when_asked_or_on_a_terminal(capsys, monkeypatch):
    network().fit(X, y, epochs=2)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    network().fit(X, y, epochs=2, progress=False)
    assert capsys.readouterr() == ("", "")
    network().fit(X, y, epochs=2, validation=0.1)
    shown = capsys.readouterr().err
    assert "epoch 2/2" in shown
    assert "val_loss" in shown
