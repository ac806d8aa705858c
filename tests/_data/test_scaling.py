"""standardize="auto": data of order one is left alone, and the rest trains well with default settings."""

import numpy as np
import pandas as pd
import pytest
from networks import assert_close, blobs, parameters, same_bits
from oracle import Oracle
from scipy import sparse

import mlpfast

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


def test_inputs_and_targets_are_judged_separately_and_once():
    net = regressor().partial_fit(X, 1000 * X[:, 0]).partial_fit(1000 * X, X[:, 0])
    assert net.input_scaling is None
    assert net.target_scaling.scale == pytest.approx(1 / np.std(1000 * X[:, 0]))
    assert "targets are shifted and scaled" in net.summary()._repr_html_()
    assert regressor().partial_fit(1000 * X, X[:, 0]).target_scaling is None


def test_a_long_table_is_judged_by_a_sample_but_scaled_by_all_rows():
    inputs, labels = blobs(10_000)
    scaling = mlpfast.MLP([4, 3], seed=0).partial_fit(100 * inputs, labels).input_scaling
    assert_close([scaling.offset, 1 / scaling.scale], [100 * inputs.mean(0), 100 * inputs.std(0)], 1e-10)


def test_weights_act_on_scaled_inputs_and_jacobians_are_in_the_users_units():
    inputs, targets = 1e3 + X * [1, 10, 100, 1e-3], X[:, :2] * [1e4, 1e-4] + 5
    net = mlpfast.MLP([4, 9, 2], output="identity", seed=0, dtype="float64").fit(inputs, targets, epochs=1)
    oracle, before, after = Oracle(net), net.input_scaling, net.target_scaling
    scaled = (inputs - before.offset) * before.scale
    np.testing.assert_allclose(net.predict(inputs), oracle.logits(scaled) / after.scale + after.offset, 1e-9)
    expected = oracle.jacobian(scaled) * before.scale / after.scale[:, None]
    np.testing.assert_allclose(net.jacobian(inputs), expected, 1e-9)


def test_weights_that_the_user_gave_or_edited_get_no_scaling_unless_forced():
    edited = regressor()
    edited.weights[0][0, 0] = 0.5
    given = [mlpfast.MLP.from_weights(edited.weights, edited.biases, standardize=s) for s in ("auto", True)]
    for net, scaled in zip(
        [edited, regressor(standardize=False), *given], [False, False, False, True], strict=True
    ):
        net.partial_fit(100 * X, 100 * X[:, 0])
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
