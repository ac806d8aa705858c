"""standardize="auto": data of order one is left alone, and the rest trains well with default settings."""

import numpy as np
import pandas as pd
import pytest
from networks import assert_close, blobs, parameters, same_bits
from oracle import Oracle
from scipy import sparse

import mlpfast
from mlpfast.layers import Concat, Dense, Dropout

X, y = blobs(600)
RANDOM = np.random.default_rng(0)
PIXELS = (RANDOM.integers(256, size=(600, 64)) * (RANDOM.random((600, 64)) < 0.2)).astype(np.uint8)


def fitted(inputs, epochs=1, **options):
    return mlpfast.MLP([inputs.shape[1], 16, 3], seed=0, **options).fit(inputs, y, epochs=epochs)


def regressor(**options):
    return mlpfast.MLP([4, 32, 1], output="identity", seed=0, **options)


@pytest.mark.parametrize(
    "inputs", [X, (X - X.mean(0)) / X.std(0), PIXELS / 255, sparse.csr_array(PIXELS > 0)]
)
def test_data_of_order_one_stays_exactly_as_it_is(inputs):
    assert fitted(inputs).input_scaling is None
    assert same_bits(parameters(fitted(inputs)), parameters(fitted(inputs, standardize=False)))


@pytest.mark.parametrize("inputs", [1e-4 * X, 1e9 + X, X * [1, 1e5, 1e-5, 1], 1e200 * X, 1e-200 * X])
def test_other_data_is_scaled_before_it_is_narrowed(inputs):
    assert_close(fitted(inputs).logits(inputs), fitted(X, standardize=True).logits(X), 0.5)
    assert fitted(inputs, epochs=None).score(inputs, y) > 0.99


@pytest.mark.parametrize("container", [np.asarray, np.float64, pd.DataFrame, sparse.csr_array])
def test_pixels_are_divided_by_their_peak(container):
    net = fitted(container(PIXELS))
    assert not net.input_scaling.offset.any()
    assert "inputs are divided by 255" in str(net.summary())
    assert_close(parameters(net), parameters(fitted(PIXELS / 255)), 1e-5)


@pytest.mark.parametrize("density", [0.005, 0.2])
def test_sparse_data_keeps_its_zeros(density):
    inputs = sparse.random_array((600, 50), density=density, rng=0).toarray() * np.geomspace(-1, -1e6, 50)
    net = fitted(sparse.csr_array(inputs))
    assert not net.input_scaling.offset.any()
    assert "inputs are scaled column by column" in str(net.summary())
    assert_close(
        net.logits(sparse.csr_array(inputs)), Oracle(net).logits(inputs * net.input_scaling.scale), 1e-5
    )


def test_sparse_rows_get_the_shift_that_dense_rows_taught():
    net, inputs = fitted(100 * X + 50), 100 * X * (RANDOM.random(X.shape) < 0.01)
    assert_close(net.logits(sparse.csr_array(inputs)), net.logits(inputs), 0)


@pytest.mark.parametrize("constant", [0, 7, 1e12, np.where(y == 1, 0.1 + 0.2, 0.3)])
def test_constant_columns_are_harmless(constant):
    inputs = np.column_stack([100 * X, np.zeros(600) + constant])
    net = fitted(inputs, epochs=None)
    inputs[:, -1] = 1.01 * inputs[:, -1] + 0.01
    assert net.score(inputs, y) > 0.99


@pytest.mark.parametrize("constant", [7e-7, 7e7])
def test_a_constant_target_is_met_in_its_own_units(constant):
    np.testing.assert_allclose(regressor().fit(X, np.full(600, constant)).predict(X), constant, rtol=0.02)


def test_inputs_and_targets_are_judged_separately():
    net = regressor().partial_fit(X, 1000 * X[:, 0])
    assert net.input_scaling is None
    assert "targets are shifted and scaled" in net.summary()._repr_html_()
    assert regressor().partial_fit(1000 * X, X[:, 0]).target_scaling is None


def test_a_normal_column_becomes_z_scores_whatever_a_typo_in_it():
    inputs = np.random.default_rng(0).normal([5, -300], [1e-3, 40], (10_000, 2))
    inputs[::500] = 1e9
    scaling = mlpfast.MLP([2, 3], seed=0).partial_fit(inputs, np.arange(10_000) % 3).input_scaling
    np.testing.assert_allclose([scaling.offset, 1 / scaling.scale], [[5, -300], [1e-3, 40]], rtol=0.05)


@pytest.mark.parametrize(("size", "stays"), [(1, True), (0.1, False), (10, False)])
def test_z_scores_with_zeros_for_gaps_stay_as_they_are(size, stays):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(2000, 3)) * (random.random((2000, 3)) < [0.1, 0.5, 0.9]) * [size, 1, 1]
    net = mlpfast.MLP([3, 3], seed=0).partial_fit(inputs, np.arange(2000) % 3)
    assert (net.input_scaling is None) == stays


def awkward_tables():
    random, n = np.random.default_rng(0), 8000
    plain, flag, age = random.normal(size=(n, 5)), random.random(n) < 0.3, random.uniform(18, 80, n)
    spend = random.uniform(0, 5000, (n, 16)) * (random.random((n, 16)) < 0.5)
    yield "much like pixels", np.c_[spend, age, flag], age + 20 * flag > 55
    yield "one small column", np.c_[plain[:, 0] / 70, plain[:, 1:]], abs(plain[:, 0]) > 0.7
    amounts = random.lognormal(5, 1.2, n) * (random.random(n) < 0.45)
    yield "long tail and zeros", np.c_[amounts, plain], amounts > 100
    yield "target far from zero for its spread", plain, 3.5 + 0.11 * plain[:, 0]
    typo = plain * [1, 100, 1, 1, 1]
    typo[5, 0] = 99999
    yield "one typo", typo, plain[:, 0] > 0
    yield "one typo, in a regression", typo, plain[:, 0] + np.sin(plain[:, 1])
    tail = random.lognormal(0, 1.5, n)
    yield "a target that follows a long tail", np.c_[tail, plain], 3 * tail + plain[:, 0]
    busy = random.random(n) < 0.04
    queue = np.where(busy, 600, 1) * random.uniform(1, 3, n)
    yield (
        "far values too common to be typos",
        np.c_[queue, plain],
        plain[:, 0] + np.where(busy, -8, queue / 9),
    )
    yield "common typos", np.c_[np.where(busy, 1e9, plain[:, 0]), plain[:, 1:]], busy | (plain[:, 0] > 0)
    rare = np.random.default_rng(1).normal(size=(100_000, 3)) * [1, 1, 0]
    rare[11::9973, 2] = 1e6
    yield "values that a sample misses", rare, rare[:, 0] + (rare[:, 2] > 0)


@pytest.mark.parametrize(
    ("inputs", "targets"), [pytest.param(*data, id=name) for name, *data in awkward_tables()]
)
def test_awkward_tables_with_default_settings(inputs, targets):
    outputs, cut = 2 if targets.dtype == bool else 1, len(inputs) * 3 // 4
    net = mlpfast.MLP([inputs.shape[1], 64, outputs], output="softmax" if outputs > 1 else "identity", seed=0)
    assert net.fit(inputs[:cut], targets[:cut]).score(inputs[cut:], targets[cut:]) > 0.96


def streams():
    random, n = np.random.default_rng(0), 24_000
    a, b, c = random.normal(size=(3, n))
    early = np.arange(n) < 1000
    yield "an empty column that is noise", np.c_[45 + 10 * a, b, 1e4 * c * ~early], a + b
    yield "an empty column that counts", np.c_[a, (2000 + 5 * b) * ~early], a + b * ~early
    yield "an empty column of small values", np.c_[a, 1e-3 * b * ~early], a + b * ~early
    yield "a column that wakes up", np.c_[a, b, c * np.where(early, 1e-3, 1e4)], a + b
    time = np.linspace(0, 1e9, n)
    yield "a clock", np.c_[a, b, time], a + b
    yield "a target that grows", np.c_[a, b], (a + b) * np.where(early, 1e-2, 1e5)
    yield "a constant first target", np.c_[a, b], (500 + 90 * (a + b)) * ~early


@pytest.mark.parametrize("chunk", [1, 50, 1000])
@pytest.mark.parametrize(("inputs", "targets"), [pytest.param(*data, id=name) for name, *data in streams()])
def test_the_scaling_follows_a_stream(inputs, targets, chunk):
    if chunk == 1 and np.ptp(inputs[1000:, 1]) < inputs[1000:, 1].min():
        pytest.skip("one row cannot show that a column has moved to a narrow band far from where it was")
    net, end = (
        mlpfast.MLP([inputs.shape[1], 32, 1], output="identity", seed=0),
        4000 if chunk == 1 else 22_000,
    )
    for first in range(0, end, chunk):
        net.partial_fit(inputs[first : first + chunk], targets[first : first + chunk], batch_size=16)
    assert net.score(inputs[end : end + 2000], targets[end : end + 2000]) > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_a_clock_in_small_chunks_does_not_drown_the_other_columns(seed):
    inputs = np.c_[np.random.default_rng(0).normal(size=(12_000, 2)), np.linspace(0, 1e9, 12_000)]
    targets, net = inputs[:, 0] * inputs[:, 1], mlpfast.MLP([3, 32, 1], output="identity", seed=seed)
    for first in range(0, 11_000, 10):
        net.partial_fit(inputs[first : first + 10], targets[first : first + 10])
    assert net.score(inputs[11_000:], targets[11_000:]) > 0.9


@pytest.mark.parametrize("chunk", [1, 100])
def test_a_column_that_counts_keeps_its_weights_as_it_drifts(chunk):
    inputs = np.random.default_rng(0).normal(size=(10_000, 3))
    inputs[4000:, 0] += np.linspace(0, 15, 6000)
    targets, net = inputs @ [2, 1, -1], mlpfast.MLP([3, 32, 1], output="identity", seed=0)
    net.fit(inputs[:4000], targets[:4000])
    for first in range(4000, 10_000, chunk):
        net.partial_fit(inputs[first : first + chunk], targets[first : first + chunk])
    assert net.input_scaling.scale[0] < 0.2
    assert net.score(inputs[:4000], targets[:4000]) > 0.95


def test_widening_keeps_what_the_network_has_learnt():
    net = regressor().fit(100 * X, 100 * X[:, 0])
    before, scalings = net.predict(100 * X), (net.input_scaling, net.target_scaling)
    net.fit(X * [100, 2000, 100, 100], 5000 * X[:, 0], epochs=1, optimizer=mlpfast.SGD(0))
    assert net.input_scaling.scale[1] < scalings[0].scale[1] / 8
    assert net.target_scaling.scale < scalings[1].scale / 8
    assert np.std(net.predict(100 * X) - before) < 0.05 * before.std()


@pytest.mark.parametrize("first", [[], [Dropout(0.01)], [Concat(Dense(8), "relu")]], ids=str)
def test_a_wider_column_of_the_same_function_loses_nothing(first):
    net = mlpfast.MLP.from_layers(4, [*first, Dense(32), "relu", Dense(1)], output="identity", seed=0)
    before = net.fit(X, X[:, 0] + X[:, 1] / 2).predict(X)
    wider = X * [12, 1, 1, 1]
    net.fit(wider, wider[:, 0] + wider[:, 1] / 2, epochs=1, optimizer=mlpfast.SGD(0))
    assert_close(net.predict(X), before, 1e-4)


@pytest.mark.parametrize("place", [1, 4], ids=["inputs", "targets"])
def test_a_burst_of_markers_does_not_widen_a_stream(place):
    rows = np.random.default_rng(0).normal(size=(400, 64, 5))
    rows[..., 4] = rows[..., :4].sum(axis=2) / 2
    rows[100:102, :20, place] = -9999
    net = regressor()
    for chunk in rows:
        net.partial_fit(chunk[:, :4], chunk[:, 4])
    assert net.input_scaling is net.target_scaling is None


@pytest.mark.parametrize("place", [1, 4], ids=["inputs", "targets"])
def test_rows_of_weight_zero_do_not_decide_the_scaling(place):
    clean, masked = np.c_[X, X.sum(axis=1)] * 100, np.arange(len(X)) % 3 == 0
    rows = clean.copy()
    rows[masked, place] = -9e6
    net = regressor().fit(rows[:, :4], rows[:, 4], sample_weight=~masked)
    assert net.score(clean[:, :4], clean[:, 4]) > 0.95


@pytest.mark.parametrize("typo", [1e3, -1e5])
def test_a_typo_does_not_flatten_a_rare_flag(typo):
    flag = np.arange(len(X)) % 125 == 3
    inputs, targets = np.c_[X[:, :3], flag], X[:, 0] + 5 * flag
    typed = inputs.copy()
    typed[0, 3] = typo
    assert regressor().fit(typed, targets).score(inputs, targets) > 0.98


@pytest.mark.parametrize("chunk", [1, 100])
def test_typos_in_a_stream_do_not_widen_the_scaling(chunk):
    net, inputs = fitted(100 * X, epochs=None), 100 * X
    scaling, inputs[::30, 1] = net.input_scaling, 1e9
    for first in range(0, len(X), chunk):
        net.partial_fit(inputs[first : first + chunk], y[first : first + chunk])
    assert net.input_scaling is scaling
    assert net.score(100 * X, y) > 0.99


@pytest.mark.parametrize("rows", [1, 64, 2000, None])
@pytest.mark.parametrize("name", ["mnist", "fashion_mnist"])
def test_real_pixels_keep_their_zeros(name, rows, request):
    pixels, labels = (part[:rows] for part in request.getfixturevalue(name)[0])
    as_bytes = np.rint(255 * pixels).astype(np.uint8)
    assert mlpfast.MLP([784, 10]).partial_fit(pixels, labels).input_scaling is None
    assert "inputs are divided by 255" in str(mlpfast.MLP([784, 10]).partial_fit(as_bytes, labels).summary())


def test_weights_act_on_scaled_inputs_and_jacobians_are_in_the_users_units():
    inputs, targets = 1e3 + X * [1, 10, 100, 1e-3], X[:, :2] * [1e4, 1e-4] + 5
    net = mlpfast.MLP([4, 9, 2], output="identity", seed=0, dtype="float64").fit(inputs, targets, epochs=1)
    oracle, before, after = Oracle(net), net.input_scaling, net.target_scaling
    scaled = (inputs - before.offset) * before.scale
    np.testing.assert_allclose(net.predict(inputs), oracle.logits(scaled) / after.scale + after.offset, 1e-9)
    expected = oracle.jacobian(scaled) * before.scale / after.scale[:, None]
    np.testing.assert_allclose(net.jacobian(inputs), expected, 1e-9)


@pytest.mark.parametrize(
    ("part", "layer", "scaled"),
    [
        ("weights", 0, (False, True)),
        ("biases", 0, (True, True)),
        ("weights", 1, (True, True)),
        ("weights", 2, (True, False)),
        ("biases", 2, (True, False)),
    ],
)
def test_an_edit_turns_off_only_the_scaling_that_would_change_its_meaning(part, layer, scaled):
    net = mlpfast.MLP([4, 8, 8, 1], output="identity", seed=0)
    getattr(net, part)[layer].flat[0] = 0.5
    net.partial_fit(100 * X, 100 * X[:, 0])
    assert (net.input_scaling is not None, net.target_scaling is not None) == scaled


def test_weights_that_the_user_gave_get_no_scaling_unless_forced():
    given = [
        mlpfast.MLP.from_weights(regressor().weights, regressor().biases, standardize=s)
        for s in ("auto", True)
    ]
    for net, scaled in zip([regressor(standardize=False), *given], [False, False, True], strict=True):
        net.partial_fit(100 * X, 100 * X[:, 0]).partial_fit(1e4 * X, 1e4 * X[:, 0])
        assert (net.input_scaling is not None) == (net.target_scaling is not None) == scaled


@pytest.mark.parametrize("name", ["load_wine", "load_breast_cancer"])
def test_unscaled_tables_with_default_settings(name):
    inputs, labels = getattr(pytest.importorskip("sklearn.datasets"), name)(return_X_y=True)
    scores = []
    for fold in range(5):
        held = np.arange(len(labels)) % 5 == fold
        net = mlpfast.MLP([inputs.shape[1], 64, labels.max() + 1], seed=fold).fit(
            inputs[~held], labels[~held]
        )
        scores.append(net.score(inputs[held], labels[held]))
    assert np.mean(scores) >= 0.95


@pytest.mark.parametrize(("offset", "unit"), [(1e6, 1e4), (0, 1e-3), (1e9, 1)])
def test_unscaled_targets_with_default_settings(offset, unit):
    targets = offset + unit * X[:, 0]
    assert regressor().fit(X[:400], targets[:400]).score(X[400:], targets[400:]) >= 0.99


@pytest.mark.parametrize("source", ["openml", "keras"])
def test_mnist_as_other_libraries_give_it_with_default_settings(mnist, source):
    def convert(inputs, labels):
        pixels = np.rint(255 * inputs).astype(np.uint8)
        if source == "keras":
            return pixels.reshape(-1, 28, 28), labels.astype(np.uint8)
        frame = pd.DataFrame(pixels.astype(np.int64), columns=[f"pixel{i + 1}" for i in range(784)])
        return frame, pd.Series(labels.astype(str), dtype="category")

    score = mlpfast.MLP([784, 128, 10], seed=0).fit(*convert(*mnist[0])).score(*convert(*mnist[1]))
    assert score > 0.97
