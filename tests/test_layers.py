"""`from_layers`, `net.layers`, slices, `copy_from` and the C function."""

import copy
import ctypes
import gc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mlpfast import MLP, Clip
from mlpfast.layers import Concat, Dense, Dropout, LayerNorm, Residual, Scale

LAYERS = [
    Dense(12),
    Residual(LayerNorm(), Dense(20), "gelu", Dropout(0.1), Dense(12)),
    Concat(Dense(3), "elu"),
    Dense(2),
]
X = np.random.default_rng(0).normal(300, 20, (400, 4))
Y = np.c_[X[:, 0] - X[:, 1], 5 * X[:, 2]]


@pytest.fixture
def net():
    return MLP.from_layers(4, LAYERS, output="identity", seed=0).fit(X, Y, epochs=60)


def test_a_bare_fit_learns(net):
    assert net.score(X, Y) > 0.99
    assert (net.sizes, net.n_outputs, net.n_parameters) == (
        (4, 12, 20, 12, 3, 2),
        2,
        60 + 24 + 260 + 252 + 39 + 32,
    )


def test_sizes_are_short_for_layers():
    short = MLP([4, 8, 3], activation="tanh", dropout=0.2, seed=1)
    assert short.layers == (Dense(8), "tanh", Dropout(0.2), Dense(3))
    assert_array_equal(
        MLP.from_layers(4, [Dense(8), "tanh", Dropout(0.2), Dense(3)], seed=1).logits(X), short.logits(X)
    )


def test_layers_hold_live_arrays_and_from_layers_copies_them(net):
    x = (X - net.input_scaling.offset) * net.input_scaling.scale
    before, rebuilt = net.logits(X), MLP.from_layers(4, net.layers, output="identity")
    net.layers[1].layers[0].gain[...] = 0
    assert not np.allclose(net.logits(X), before, atol=1e-3)
    assert_allclose(rebuilt.predict(x), before, atol=1e-5)


@pytest.mark.parametrize("cut", [1, 2, -1])
def test_slices_compose_to_the_whole(net, cut):
    head, tail, whole = net[:cut], net[cut:], net.predict(X)
    net.weights[0][...] = 0
    assert_allclose(tail.predict(head.predict(X)), whole, rtol=1e-4, atol=1e-3)
    assert head.target_scaling is tail.input_scaling is None


def test_copy_from_blends_and_takes_the_scalings(net):
    target = MLP.from_layers(4, LAYERS, output="identity", seed=5)
    start = copy.deepcopy(target)
    target.copy_from(net, share=0.25)
    assert_allclose(target.weights[1], 0.75 * start.weights[1] + 0.25 * net.weights[1], atol=1e-6)
    assert_array_equal(target.copy_from(net).predict(X), net.predict(X))
    with pytest.raises(ValueError, match="same inputs, layers and output"):
        MLP([4, 2], output="identity").copy_from(net)


def test_a_network_with_units_of_its_own_is_not_scaled():
    net = MLP.from_layers(
        4,
        [Scale(0.05, -15), Dense(16), "relu", Dense(2), Clip(0, 1), Scale(10, 100)],
        output="identity",
        seed=0,
    )
    net.fit(X, Y, epochs=2)
    assert net.input_scaling is net.target_scaling is None
    assert (
        MLP.from_layers(4, net.layers, output="identity", standardize=True).fit(X, Y, epochs=1).target_scaling
        is None
    )
    assert 100 <= net.predict(X).min() <= net.predict(X).max() <= 110


@pytest.mark.parametrize("first", [Clip(), "tanh", "elu", "softplus", "sine", LayerNorm(), Scale(0)])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_no_first_layer_hides_bad_input(first, bad):
    with pytest.raises(ValueError, match="row 1, column 2"):
        MLP.from_layers(3, [first, Dense(2)]).predict(np.array([[0, 1, 2], [0, 1, bad]]))


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([], "at least one layer"),
        ([Dense], "the class Dense itself"),
        (["softmax"], "pass output="),
        (["rleu"], "one of 'identity', 'relu'"),
        ([Residual(Dense(5))], "turn 4 into 5"),
        ([Scale([1, 2])], "needs one number or 4"),
        ([Scale(1e300)], "too large for float32"),
        ([Dense(2, weight=np.ones((4, 2)))], "transpose it"),
    ],
)
def test_bad_layers(layers, message):
    with pytest.raises((TypeError, ValueError), match=message):
        MLP.from_layers(4, layers)


def call(function, x, outputs):
    out, doubles = np.zeros((len(x), outputs)), ctypes.POINTER(ctypes.c_double)
    return function(x.ctypes.data_as(doubles), len(x), out.ctypes.data_as(doubles)), out


def test_the_c_function_follows_its_network_and_outlives_it():
    net = MLP.from_layers(4, LAYERS, seed=0)
    function, statuses = net.as_ctypes(), []
    net.fit(X, X[:, 0] > 300, epochs=1, callback=lambda _: statuses.append(call(function, X, 2)[0]))
    expected = net.predict_proba(X)
    del net
    gc.collect()
    status, out = call(function, X, 2)
    assert (statuses, status) == ([4], 0)
    assert_allclose(out, expected, atol=1e-6)


def test_the_c_function_undoes_the_scaling_and_reports_bad_input(net):
    function = net.as_ctypes()
    assert_array_equal(call(function, X, 2)[1], net.predict(X))
    assert call(function, X * np.nan, 2)[0] == 2
    assert function(None, 1, None) == 3


def test_c_functions_are_given_back():
    addresses = {ctypes.cast(MLP([2, 2]).as_ctypes(), ctypes.c_void_p).value for _ in range(1100)}
    assert len(addresses) <= 1024


def test_a_bare_fit_trains_a_siren():
    x = np.random.default_rng(0).uniform(-1, 1, (2500, 2))
    y = np.sin(10 * x[:, 0]) * np.cos(7 * x[:, 1])
    net = MLP.from_layers(2, [*[Dense(64), Scale(30), "sine"] * 3, Dense(1)], output="identity", seed=0)
    assert net.fit(x[:2000], y[:2000]).score(x[2000:], y[2000:]) > 0.99
