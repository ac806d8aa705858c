"""A run of steps that one worker replays gives the bits of the same steps taken one to a call."""

import copy
import dataclasses
import functools
import importlib

import numpy as np
import pytest
from graphs import arrays, random_graph
from networks import random_data, random_network, same_bits

import mlpfast
from mlpfast.layers import Dense, Residual

fit_module = importlib.import_module("mlpfast._training.fit")
OPTIMIZERS = [
    mlpfast.SGD(0.01),
    mlpfast.SGD(0.01, weight_decay=0.1),
    mlpfast.SGD(0.01, 0.9, True),
    mlpfast.Adam(0.003, weight_decay=0.1),
]


@pytest.fixture
def assert_replay_changes_nothing(monkeypatch):
    def check(net, X, y, **options):
        replayed, walked = copy.deepcopy(net), copy.deepcopy(net)
        replayed.fit(X, y, epochs=2, **options)
        with monkeypatch.context() as patch:
            patch.setattr(fit_module, "Hooks", functools.partial(fit_module.Hooks, steps_per_run=1))
            walked.fit(X, y, epochs=2, **options)
        assert not same_bits(arrays(replayed), arrays(net))
        assert same_bits(arrays(replayed), arrays(walked))
        assert replayed.history == walked.history

    return check


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_several_loads_of_rows_and_a_short_last_batch(assert_replay_changes_nothing, optimizer, dtype):
    for sizes, output in (([7, 5], "softmax"), ([22, 1], "identity"), ([40, 9, 17, 1], "sigmoid")):
        net = random_network(sizes, output=output, dtype=dtype, threads=1)
        X, y = random_data(net, 211, 0.5)
        options = {"optimizer": optimizer, "schedule": mlpfast.Cosine(0.1)}
        for batch, weights in ((1, None), (3, np.arange(211) % 4), (16, None), (70, np.arange(211.0))):
            assert_replay_changes_nothing(net, X, y, batch_size=batch, sample_weight=weights, **options)


def test_a_residual_sum_on_every_op(assert_replay_changes_nothing):
    net = mlpfast.MLP.from_layers(6, [Residual(Dense(6)) for _ in range(5)], output="identity", seed=0)
    assert_replay_changes_nothing(net, *random_data(net, 50), batch_size=2)


@pytest.mark.parametrize("seed", range(10))
def test_any_layers(assert_replay_changes_nothing, seed):
    net, X = random_graph(seed, dropout=True, threads=1)
    y = np.random.default_rng(seed).normal(size=net.logits(X).shape)
    assert_replay_changes_nothing(net, X, y, batch_size=4)


@pytest.mark.parametrize("batch", [1, 5])
@pytest.mark.parametrize(("output", "outputs"), [("softmax", 3), ("sigmoid", 1), ("sigmoid", 3)])
def test_a_logit_of_minus_infinity_stops_the_steps_although_its_loss_is_capped(output, outputs, batch):
    net = random_network([2, outputs], output=output, threads=1)
    net.weights[0][...] = np.eye(outputs, 2) * -1e30
    X, y = np.zeros((20, 2), np.float32), random_data(net, 20)[1]
    X[12, 0] = 1e30
    model = net._model
    data = mlpfast._data.prepare_data(model.architecture, model.schema, X, y)[0]
    objective = dataclasses.replace(fit_module.Objective.checked(model), cap=16.0)
    model.use_optimizer(OPTIMIZERS[0])
    optimizer, workspace = model.engine_optimizer(), model.workspace_for(data.x, batch)
    rates = np.full(20 // batch, 0.01)
    assert not workspace.train(optimizer, objective.bind(model, data), data.all_rows(), rates, (0, 0))
    assert optimizer.steps == 12 // batch
