"""Weights and biases are live, and shaped as in the formula."""

import numpy as np
import pytest
from networks import assert_predicts_like_oracle, blobs, parameters, random_data, random_network, same_bits

import mlpfast


@pytest.mark.parametrize("backend", ["auto", "blas", "fused", "naive"])
def test_edits_and_assignments_take_effect_at_the_next_call(backend):
    net = random_network([40, 50, 3], backend=backend)
    X, y = random_data(net, 20)
    views = net.weights + net.biases
    assert [view.shape for view in views] == [(50, 40), (3, 50), (50,), (3,)]

    def scale_in_place():
        net.weights[1] *= 2

    for edit in (
        lambda: net.partial_fit(X, y),
        scale_in_place,
        lambda: views[0][:, 7].fill(1),
        lambda: net.biases.__setitem__(-1, [1, 2, 3]),
        lambda: setattr(net, "weights", [-matrix for matrix in net.weights[:]]),
    ):
        before = net.logits(X)
        edit()
        assert not np.allclose(net.logits(X), before)
        assert_predicts_like_oracle(net, X)
        assert same_bits(views, parameters(net))


def test_views_and_gradients_outlive_their_network():
    net = random_network([4, 5, 3])
    held = [*net.weights, *net.gradients(*blobs()).weights]
    copies = [values.copy() for values in held]
    del net
    random_network([4, 5, 3], seed=1).gradients(*blobs())
    assert same_bits(held, copies)


def test_from_weights_copies():
    weights = np.ones((2, 3))
    net = mlpfast.MLP.from_weights([weights], [[0, 1]])
    weights[...] = 0
    assert net.logits([1, 2, 3]).tolist() == [6, 7]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ([np.zeros((5, 3))], r"weights\[1\] has shape \(5, 3\) but must have shape \(3, 5\).*transpose"),
        ([np.full((3, 5), 1e300)], r"weights\[1\] has 1e\+300 at \[0, 0\]"),
        ([], "a list of 2 arrays"),
    ],
)
def test_a_bad_assignment_changes_no_layer(second, message):
    net = random_network([4, 5, 3])
    before = parameters(net)
    with pytest.raises(ValueError, match=message):
        net.weights = [np.zeros((5, 4)), *second]
    assert same_bits(parameters(net), before)


@pytest.mark.parametrize("activation", ["relu", "gelu", "identity"])
def test_the_random_start_keeps_a_signal_of_order_one(activation):
    net = mlpfast.MLP([200] * 6, activation=activation, seed=0)
    assert 0.3 < net.logits(random_data(net, 100)[0]).std() < 3
