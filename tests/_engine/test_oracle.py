"""The oracle's own derivatives, against finite differences."""

import numpy as np
import pytest
from networks import assert_close, random_data, random_network
from oracle import ACTIVATIONS, OBJECTIVES, Oracle

STEP = 1e-6


def differences(function, values):
    """The derivative of `function()` by each entry of `values`."""
    derivatives = []
    for place in np.ndindex(values.shape):
        centre = values[place]
        values[place] = centre + STEP
        above = function()
        values[place] = centre - STEP
        derivatives.append((above - function()) / (2 * STEP))
        values[place] = centre
    return np.reshape(derivatives, values.shape + np.shape(above))


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("output", "loss"), OBJECTIVES, ids=str)
def test_gradients_and_jacobians(activation, output, loss):
    net = random_network([3, 4, 3, 2], output=output, dtype="float64")
    oracle, (X, y), random = Oracle(net, activation), random_data(net, 5), np.random.default_rng(0)
    options = {
        "loss": loss,
        "sample_weight": random.random(5),
        "label_smoothing": 0.1 * (output in ("softmax", "sigmoid")),
        "masks": [2 * (random.random((5, width)) < 0.7) for width in (4, 3)],
    }
    numeric = [differences(lambda: oracle.gradients(X, y, **options)[0], p) for p in oracle.parameters]
    assert_close(oracle.gradients(X, y, **options)[1], numeric, 1e-6)
    assert_close(oracle.jacobian(X)[0], differences(lambda: oracle.outputs(X)[0], X[0]).T, 1e-6)
