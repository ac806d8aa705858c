"""What the regression losses estimate, and how regression is scored."""

import numpy as np
import pytest
from networks import assert_close, parameters, same_bits

import mlpfast

X = np.random.default_rng(0).normal(size=(2000, 2))
LINE = X @ [1.0, -0.5]


def regressor(outputs=1, **options):
    return mlpfast.MLP([2, 32, outputs], **{"output": "identity", "seed": 0, **options})


def test_one_target_may_be_a_vector_or_a_column_and_comes_back_as_a_vector():
    flat, column = (regressor().fit(X, y, epochs=1) for y in (LINE, LINE[:, None]))
    assert same_bits(parameters(flat), parameters(column))
    assert column.predict(X).shape == (2000,)
    assert column.predict(X[0]).shape == ()
    assert regressor(3).predict(X[0]).shape == (3,)


@pytest.mark.parametrize("loss", ["squared", "absolute", "huber", "quantile"])
def test_with_three_targets_the_gradient_is_that_of_the_reported_loss(loss):
    y = np.outer(LINE, [1, 100, 0.01]) + 5
    net = regressor(3, dtype="float64").fit(X, y, epochs=1)

    def reported(shift):
        net.biases[1][2] += shift
        value = net.partial_fit(X, y, loss=loss, optimizer=mlpfast.SGD(0)).history["loss"][-1]
        net.biases[1][2] -= shift
        return value

    gradients = net.gradients(X, y, loss=loss)
    assert gradients.loss == pytest.approx(reported(0))
    assert gradients.biases[1][2] == pytest.approx((reported(1e-7) - reported(-1e-7)) / 2e-7, rel=1e-5)


@pytest.mark.parametrize("loss", ["absolute", mlpfast.Huber(0.1)], ids=str)
@pytest.mark.parametrize("unit", [1, 1e4])
def test_robust_losses_follow_the_median_past_huge_outliers(loss, unit):
    y = unit * np.where(np.arange(2000) % 10, LINE, 1e6)
    assert regressor().fit(X, y, loss=loss).score(X, unit * LINE) > 0.99


@pytest.mark.parametrize("q", [0.1, 0.9])
def test_the_quantile_loss_leaves_that_share_below(q):
    y = LINE + np.random.default_rng(1).normal(size=2000)
    assert np.mean(y < regressor().fit(X, y, loss=mlpfast.Quantile(q)).predict(X)) == pytest.approx(
        q, abs=0.03
    )


def test_hubers_delta_is_in_the_targets_own_units():
    net = regressor(dtype="float64").fit(X, 1000 * LINE, epochs=1)
    y = net.predict(X) + 500
    inside, beyond = (net.gradients(X, y, loss=mlpfast.Huber(delta)).biases[1] for delta in (501, 250))
    assert_close(inside, net.gradients(X, y).biases[1] / 2, 1e-9)
    assert_close(beyond, inside / 2, 1e-9)


def test_counts_give_their_rate():
    rate = np.exp(1 + LINE / 2)
    assert regressor(output="exp").fit(X, np.random.default_rng(1).poisson(rate)).score(X, rate) > 0.95
    with pytest.raises(ValueError, match=r"counts of at least 0, got -1\.0 at row 0"):
        regressor(output="exp").fit(X, -np.ones(2000))


@pytest.mark.parametrize("unit", [1, 1e-200, 1e200])
def test_the_score_is_r_squared_averaged_over_targets(unit):
    y = np.column_stack([LINE, X[:, 0] ** 2])
    net = regressor(2, standardize=True).fit(X, unit * y, epochs=2)
    expected = np.mean(1 - ((net.predict(X) / unit - y) ** 2).mean(axis=0) / y.var(axis=0))
    assert net.score(X, unit * y) == pytest.approx(expected)


def test_a_constant_target_scores_one_if_met_and_else_zero():
    net = mlpfast.MLP.from_weights([[[0, 0]]], [[0.1]], dtype="float64")
    assert [net.score(X, np.full(2000, value)) for value in (0.1, 0.3)] == [1, 0]


@pytest.mark.parametrize("size", [1e-3, 1e4, 1e6])
def test_counts_far_from_one_are_learnt_by_default(size):
    X = np.random.default_rng(0).normal(size=(2000, 3))
    y = size * np.exp(X[:, 0] / 2 - X[:, 1] / 4)
    net = mlpfast.MLP([3, 32, 1], output="exp", seed=0).fit(X[:1500], y[:1500])
    assert net.score(X[1500:], y[1500:]) > 0.98


def test_target_columns_are_matched_by_name(tmp_path):
    pd = pytest.importorskip("pandas")
    X = np.random.default_rng(0).normal(size=(500, 2))
    y = pd.DataFrame({"sum": X.sum(axis=1), "gap": X[:, 0] - X[:, 1]})
    mlpfast.MLP([2, 16, 2], output="identity", seed=0).fit(X, y).save(tmp_path / "net")
    net = mlpfast.MLP.load(tmp_path / "net")
    assert net.score(X, y[["gap", "sum"]]) == net.score(X, y) > 0.99
    with pytest.raises(ValueError, match="lacks \\['gap'\\]"):
        net.fit(X, y.rename(columns={"gap": "other"}))
