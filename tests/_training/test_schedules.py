"""The rate and the decay of each step."""

import math

import numpy as np
import pytest
from networks import assert_close, blobs, parameters, random_data, random_network, same_bits
from oracle import Oracle

import mlpfast

STEPS = 20  # four epochs of five


@pytest.mark.parametrize("optimizer", [mlpfast.SGD(0.1, 0.9), mlpfast.Adam(0.01, weight_decay=0.5)], ids=str)
@pytest.mark.parametrize(
    ("schedule", "multiplier"),
    [
        (None, lambda step: 1),
        (mlpfast.Step(3, 0.5), lambda step: 1 if step < 15 else 0.5),
        (mlpfast.Step(1), lambda step: 0.1 ** (step // 5)),
        (mlpfast.Cosine(), lambda step: math.cos(math.pi / 2 * step / STEPS) ** 2),
        (
            mlpfast.Cosine(0.2),
            lambda step: step / 4 if step < 4 else math.cos(math.pi * (step - 4) / 32) ** 2,
        ),
        (lambda progress: 2 - progress, lambda step: 2 - step / STEPS),
        (lambda progress: np.where(progress < 0.5, 1, 0), lambda step: step < 10),
    ],
)
def test_a_schedule_sets_each_step_and_spans_one_call(schedule, multiplier, optimizer):
    net = random_network([4, 6, 3], dtype="float64")
    oracle, (X, y) = Oracle(net), random_data(net, 45)
    for _ in range(2):
        net.fit(X, y, epochs=4, batch_size=10, optimizer=optimizer, schedule=schedule, shuffle=False)
        oracle.fit(X, y, 4, 10, optimizer, multiplier)
        assert_close(parameters(net), oracle.parameters, 1e-10)


def test_a_schedule_that_fails_leaves_whole_epochs_only():
    X, y = blobs(20_000)
    net, twin = (mlpfast.MLP([4, 300, 3], seed=0) for _ in range(2))
    with pytest.raises(ValueError, match=r"schedule\(0.99\d*\) must be .* at least 0, got -1"):
        net.fit(X, y, epochs=2, batch_size=1, schedule=lambda progress: 1 if progress < 0.99 else -1)
    assert same_bits(
        parameters(net), parameters(twin.fit(X, y, epochs=1, batch_size=1, optimizer=mlpfast.Adam()))
    )


@pytest.mark.parametrize("kind", [mlpfast.SGD, mlpfast.Adam])
@pytest.mark.parametrize("batch", [16, 256])
def test_weight_decay_is_the_same_a_step_at_any_batch_size(kind, batch):
    net = random_network([4, 3], dtype="float64")
    before = net.weights[0].copy()
    # Inputs of zero give the weights no gradient.
    X, y = np.zeros((3 * batch, 4)), np.zeros(3 * batch, int)
    net.fit(X, y, epochs=1, batch_size=batch, optimizer=kind(0.1, weight_decay=0.2))
    np.testing.assert_allclose(net.weights[0], before * 0.98**3, rtol=1e-12)


@pytest.mark.parametrize(("rows", "batch", "epochs"), [(200, 64, 500), (300, 100, 667), (500, 2, 10)])
def test_the_default_is_ten_epochs_or_two_thousand_steps(rows, batch, epochs):
    assert len(mlpfast.MLP([4, 3], seed=0).fit(*blobs(rows), batch_size=batch).history["loss"]) == epochs
