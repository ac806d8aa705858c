"""Loss functions, tapes, `apply`, several quantiles and lazy updates."""

import copy
import pickle

import numpy as np
import pytest
from graphs import gradient_arrays, random_graph
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from mlpfast import MLP, SGD, Adam, DivergenceError, Quantile

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(200, 5)), RANDOM.normal(size=(200, 3))


def network(**options):
    return MLP([5, 20, 3], **{"output": "identity", "dtype": "float64", "seed": 0, **options})


def squared(z, y):
    return ((z - y) ** 2).mean(axis=1), 2 * (z - y) / z.shape[1]


@pytest.mark.parametrize("weights", [None, RANDOM.random(200)])
@pytest.mark.parametrize("optimizer", [Adam(0.01), SGD(0.1, clip_norm=0.2)])
def test_a_function_trains_as_the_built_in_loss_does(weights, optimizer):
    options = {
        "optimizer": optimizer,
        "sample_weight": weights,
        "validation": 0.2,
        "patience": 2,
        "epochs": 30,
    }
    own, built_in = (network(dropout=0.2).fit(X, Y, loss=loss, **options) for loss in (squared, "squared"))
    assert_allclose(own.predict(X), built_in.predict(X), atol=1e-9)
    for curve in "loss", "val_loss":
        assert_allclose(own.history[curve], built_in.history[curve])
    assert own.best_epoch == built_in.best_epoch
    ours, theirs = (own.gradients(X, Y, loss=loss, sample_weight=weights) for loss in (squared, None))
    assert_allclose(ours.weights[0], theirs.weights[0], atol=1e-12)
    assert ours.loss == pytest.approx(theirs.loss)


def test_a_function_gets_y_as_it_was_given():
    y, seen = np.array([f"row {i}" for i in range(200)]), []

    def loss(z, y):
        seen.extend(y)
        return np.zeros(len(z)), np.zeros_like(z)

    net = network(output="softmax").fit(X, y, loss=loss, epochs=1, validation=0.1)
    assert sorted(seen) == sorted(y)
    assert net.fit(X, np.resize(list("abc"), 200), epochs=1).classes.tolist() == ["a", "b", "c"]
    assert network().fit(X, 1e4 * Y, loss=squared, epochs=1).target_scaling is None


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda value, slope: value, "must be a pair"),
        (lambda value, slope: (value.mean(), slope), r"losses must have shape \(64,\), got \(\)"),
        (lambda value, slope: (value, slope.T), r"derivatives must have shape \(64, 3\)"),
        (lambda value, slope: (value * np.nan, slope), "losses must be finite in float64, got nan for row"),
        (lambda value, slope: (value, slope * np.inf), "derivatives must be finite"),
    ],
)
def test_a_bad_result_leaves_the_network_as_it_was(spoil, message):
    net, calls = network(), iter(range(9))
    before = pickle.dumps(net)
    with pytest.raises((TypeError, ValueError), match=message):
        net.fit(100 * X, Y, loss=lambda z, y: spoil(*squared(z, y)) if next(calls) == 2 else squared(z, y))
    assert pickle.dumps(net) == before


def test_own_steps_equal_a_fit():
    own, fitted = network(), network().fit(X, Y, epochs=4, batch_size=200, optimizer=Adam(0.01))
    for optimizer in Adam(0.01), None, None, None:
        tapes = [own.forward(X[part]) for part in (slice(80), slice(80, None))]
        parts = (
            tape.backward(squared(tape.outputs, y)[1])
            for tape, y in zip(tapes, (Y[:80], Y[80:]), strict=True)
        )
        own.apply(sum(parts) / 200, optimizer)
    assert_allclose(own.predict(X), fitted.predict(X), atol=1e-9)


def test_gradients_can_be_edited_and_sent_to_a_copy():
    net = network()
    other, gradients = copy.deepcopy(net), net.gradients(X, Y)
    first, last = (values.copy() for values in net.weights)
    gradients.weights[0] = np.zeros((20, 5))
    gradients.weights[1] *= 2
    net.apply(gradients, SGD(0.5))
    assert_array_equal(net.weights[0], first)
    assert_allclose(net.weights[1], last - other.gradients(X, Y).weights[1])
    assert_array_equal(
        other.apply(pickle.loads(pickle.dumps(gradients)), SGD(0.5)).predict(X), net.predict(X)
    )


def test_a_tape_keeps_its_inputs_and_gives_their_gradient_in_their_units():
    net, buffer = network().fit(100 * X + 500, Y, epochs=1), 100 * X + 500
    expected = np.einsum(
        "no,noi->ni", Y * net.target_scaling.scale if net.target_scaling else Y, net.jacobian(buffer)
    )
    tape, one = net.forward(buffer), net.forward(buffer[7])
    buffer[...] = 0
    assert_allclose(tape.backward(Y, inputs=True).inputs, expected, atol=1e-12)
    assert_allclose(one.backward(Y[7], inputs=True).inputs, expected[7], atol=1e-12)


def test_each_tape_drops_other_units():
    net = network(dropout=0.5)
    assert not np.allclose(net.forward(X).outputs, net.forward(X).outputs)


def test_bad_steps_are_refused_and_change_nothing():
    net = network()
    tape, before = net.forward(X), pickle.dumps(net)
    with pytest.raises(ValueError, match=r"d_outputs must have shape \(200, 3\)"):
        tape.backward(Y[:, :2])
    gradients = tape.backward(Y)
    gradients.biases[1][2] = np.nan
    with pytest.raises(ValueError, match=r"gradients.biases\[1\] has nan"):
        net.apply(gradients)
    with pytest.raises(ValueError, match=r"gradients.weights\[0\] has shape"):
        net.apply(MLP([5, 9, 3], output="identity").gradients(X, Y))
    assert pickle.dumps(net) == before
    net.apply(tape.backward(Y))
    with pytest.raises(RuntimeError, match="changed since this tape"):
        tape.backward(Y)


def test_several_quantiles_at_once():
    x = np.random.default_rng(1).uniform(-1, 1, (8000, 1))
    y = 300 + 50 * (x[:, 0] + np.random.default_rng(2).normal(size=8000))
    net = MLP([1, 16, 3], output="identity", seed=0).fit(x, y, loss=Quantile([0.1, 0.5, 0.9]), validation=0.1)
    assert_allclose((y[:, None] < net.predict(x)).mean(axis=0), [0.1, 0.5, 0.9], atol=0.02)
    with pytest.raises(ValueError, match="2 quantiles need as many outputs"):
        net.fit(x, y, loss=Quantile([0.1, 0.9]))


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("hidden", [3, 70])
def test_lazy_adam_moves_only_the_columns_in_each_batch(threads, hidden):
    x = sparse.random_array((900, 4000), density=0.002, format="csr", rng=0)
    y = np.random.default_rng(0).normal(size=900)
    lazy, oracle = (
        MLP([4000, hidden, 1], output="identity", dtype="float64", standardize=False, seed=0, threads=threads)
        for _ in range(2)
    )
    lazy.fit(x, y, epochs=1, batch_size=300, shuffle=False, optimizer=Adam(0.01, lazy=True))
    arrays = [*oracle.weights, *oracle.biases]
    moments = [np.zeros((2, *values.shape)) for values in arrays]
    for step in 1, 2, 3:
        rows = slice(300 * step - 300, 300 * step)
        weights, biases = oracle.gradients(x[rows], y[rows])
        for values, gradient, (first, second) in zip(arrays, weights + biases, moments, strict=True):
            at = (..., np.unique(x[rows].indices)) if values is arrays[0] else ...
            first[at], second[at] = (
                0.9 * first[at] + 0.1 * gradient[at],
                0.999 * second[at] + 0.001 * gradient[at] ** 2,
            )
            values[at] -= (
                0.01 * first[at] / (1 - 0.9**step) / (np.sqrt(second[at] / (1 - 0.999**step)) + 1e-8)
            )
    assert_allclose(lazy.weights[0], oracle.weights[0], atol=1e-9)
    assert_allclose(lazy.predict(x), oracle.predict(x), atol=1e-9)


SMOOTH = np.c_[X[:, 0] * X[:, 1], X[:, 2:4]]


def test_a_function_goes_on_from_a_fit_that_scaled_the_targets():
    y = 1000 + 100 * SMOOTH
    assert network().fit(X, y).fit(X, y, loss=squared).score(X, y) > 0.98


@pytest.mark.parametrize(
    "prepared",
    [
        lambda net: net.partial_fit(X, SMOOTH, loss=squared),
        lambda net: net.apply(net.gradients(X, SMOOTH), Adam(0.01)),
        lambda net: net[:],
        lambda net: net.fit(X, SMOOTH, epochs=1)[:],
        lambda net: network(seed=3).copy_from(net),
    ],
)
def test_a_later_fit_still_scales_large_targets(prepared):
    y = 1000 + 100 * SMOOTH
    assert prepared(network()).fit(X, y).score(X, y) > 0.98


def test_a_constant_in_the_loss_changes_nothing():
    plain, raised = (
        network().fit(X, Y, loss=lambda z, y, c=c: (squared(z, y)[0] + c, squared(z, y)[1]), epochs=9)
        for c in (0, 10)
    )
    assert_array_equal(plain.predict(X), raised.predict(X))


def test_a_step_that_would_overflow_is_not_taken():
    net = network(dtype="float32")
    with pytest.raises(DivergenceError, match="rate of 1e"):
        net.apply(net.forward(X).backward(Y), SGD(1e38))
    assert_array_equal(net.predict(X), network(dtype="float32").predict(X))


@pytest.mark.parametrize("seed", range(24))
def test_a_tape_that_keeps_its_tensors_changes_no_bit(seed):
    """The later tapes of a loop borrow a workspace; those of a fresh copy cannot."""
    net, X = random_graph(seed, dropout=True, threads=1)
    d_outputs = np.random.default_rng(seed).normal(size=(len(X), net.n_outputs))
    for step in range(3):
        fresh, rows = copy.deepcopy(net).forward(X + step), X + step
        tape, other = net.forward(rows), net.forward(-rows)
        other.backward(d_outputs)
        assert np.array_equal(tape.outputs, fresh.outputs)
        for inputs in (False, False, True)[:: -1 if seed % 2 else 1]:
            gradients = [gradient_arrays(each.backward(d_outputs, inputs)) for each in (tape, fresh)]
            assert all(map(np.array_equal, *gradients, strict=True))
        net.apply(tape.backward(d_outputs))
    X[3, 1] = np.nan
    with pytest.raises(ValueError, match="NaN at row 3"):
        net.forward(X)


def test_a_tape_from_a_callback_goes_stale_as_the_fit_goes_on():
    net, rows, tapes = MLP([2, 3, 2], seed=0), np.eye(2), []
    net.fit(rows, [0, 1], epochs=2, callback=lambda net: tapes.append(net.forward(rows)))
    with pytest.raises(RuntimeError, match="has changed since this tape"):
        tapes[0].backward(rows)
    with pytest.raises(RuntimeError, match="its own fit's callback"):
        net.fit(rows, [0, 1], epochs=1, callback=lambda net: net.copy_from(net[:]))


def test_gradients_of_lists_and_sparse_rows_can_be_combined_and_pickled():
    net, rows = MLP([2, 3, 2], seed=0), np.eye(2)
    dense, listed, csr = (
        net.forward(each).backward(rows) for each in (rows, rows.tolist(), sparse.csr_array(rows))
    )
    combined = pickle.loads(pickle.dumps(sum([dense, listed]) / 2 - -csr))
    for total, one in zip(combined.weights + combined.biases, dense.weights + dense.biases, strict=True):
        np.testing.assert_allclose(total, 2 * one, rtol=1e-6)
    with pytest.raises(ValueError, match="different shapes"):
        dense + MLP([2, 2]).forward(rows).backward(rows)
