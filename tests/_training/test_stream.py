"""A stream's small chunks take a compiled path, which must do exactly what the Trainer does."""

import pickle

import numpy as np
import pytest
from networks import parameters, same_bits

from mlpfast import MLP, SGD, Adam, DivergenceError, Huber
from mlpfast._training.trainer import Trainer

CASES = {
    "default": ("softmax", 3, {}),
    "adam": ("softmax", 3, {"optimizer": Adam(0.01), "label_smoothing": 0.1}),
    "binary": ("sigmoid", 1, {"optimizer": SGD(0.1, 0.9), "shuffle": False}),
    "one target": ("identity", 1, {"loss": Huber(3.0)}),
    "clipped": ("identity", 2, {"optimizer": Adam(clip_norm=0.5), "batch_size": 16}),
}


def chunks(output, outputs, sizes):
    random = np.random.default_rng(0)
    for rows in sizes:
        X = random.normal(50, 20, (rows, 5))
        y = X[:, :outputs] * 3 if output == "identity" else X[:, : max(outputs, 2)].argmax(1)
        yield X, y.squeeze(1) if y.shape[1:] == (1,) else y


@pytest.fixture
def trainers(monkeypatch):
    """Counts the calls that reach the Trainer."""
    calls, train = [], Trainer.train
    monkeypatch.setattr(Trainer, "train", lambda *arguments: calls.append(1) or train(*arguments))
    return calls


def twins(output="softmax", outputs=3):
    return [MLP([5, 24, outputs], output=output, dropout=0.2, seed=1) for _ in range(2)]


def is_same(first, second):
    return pickle.dumps(first) == pickle.dumps(second)


@pytest.mark.parametrize("case", CASES)
def test_arrays_give_what_lists_give(case, trainers):
    output, outputs, settings = CASES[case]
    quick, general = twins(output, outputs)
    data = list(chunks(output, outputs, [64] * 300 + [150, 64, 7, 7, 7, 1, 1] + [200] * 140))
    for X, y in data:
        quick.partial_fit(X, y, **settings)
    assert len(trainers) < 20
    for X, y in data:
        general.partial_fit(X.tolist(), y.tolist(), **settings)
    assert is_same(quick, general)


def test_whatever_changes_between_chunks_is_noticed():
    nets, data = twins("identity", 1), list(chunks("identity", 1, [64] * 3))
    changes = [
        lambda net, X, y: net.partial_fit(X, y, validation=(X, y)),
        lambda net, X, y: net.partial_fit(X, y, optimizer=SGD(0.01)),
        lambda net, X, y: net.partial_fit(X, y, sample_weight=np.arange(64)),
        lambda net, X, y: net.apply(net.gradients(X, y), Adam()),
        lambda net, X, y: net.fit(X, y, epochs=2),
        lambda net, X, y: net.weights[0].__imul__(0.5),
        lambda net, X, y: net.partial_fit(np.multiply(X, 100), y),
        lambda net, X, y: net.partial_fit(X, np.multiply(y, 100)),
    ]
    for change in changes:
        for net, form in zip(nets, (np.asarray, np.ndarray.tolist), strict=True):
            for X, y in data:
                net.partial_fit(form(X), form(y))
            change(net, form(X), form(y))
        assert is_same(*nets)


def test_a_bad_chunk_gets_the_usual_error_and_changes_nothing():
    (net, untouched), data = twins(), list(chunks("softmax", 3, [64] * 3 + [128]))
    X, y = data[-1]
    late_nan = X.copy()
    late_nan[-1, 2] = np.nan
    for bad, message in [
        ((late_nan, y), "NaN at row 127, column 2"),
        ((X, np.where(np.arange(128) == 9, 3, y)), "label 3 at row 9"),
        ((X, y[:-1]), "128 examples but y has 127"),
        ((X[:, :4], y), "must have 5 values"),
    ]:
        for each in (net, untouched):
            for chunk in data:
                each.partial_fit(*chunk, shuffle=False)
        with pytest.raises(ValueError, match=message):
            net.partial_fit(*bad, shuffle=False)
        assert is_same(net, untouched)
    net.partial_fit(X, y)
    with pytest.raises(TypeError, match="batch_size"):
        net.partial_fit(X, y, batch_size=64.0)


def test_a_stream_that_diverges_keeps_its_last_finite_weights():
    net, (X, y), steep = MLP([5, 1], output="identity", seed=0), next(chunks("identity", 1, [64])), SGD(50.0)

    def run():
        for _ in range(100):
            kept[:] = parameters(net)
            net.partial_fit(X, y, optimizer=steep)

    kept = []
    with pytest.raises((DivergenceError, ValueError), match=r"diverged|too high a rate"):
        run()
    assert len(net.history["loss"]) > 2
    assert same_bits(parameters(net), kept)
