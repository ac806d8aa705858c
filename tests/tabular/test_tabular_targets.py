"""Losses, class weights, calibration, intervals, and many classes."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mlpfast import Huber, Quantile
from mlpfast.tabular import TabularClassifier, TabularRegressor

QUICK = {"folds": 3, "effort": 0.15, "random_state": 0}
X = np.random.default_rng(0).normal(size=(6000, 3))
NOISE = np.random.default_rng(1).normal(size=6000)


def test_low_risks_are_not_overstated():
    random = np.random.default_rng(0)
    X = random.normal(size=(20_000, 3))
    risk = 1 / (1 + np.exp(3 - 2.5 * X[:, 0] - X[:, 1]))
    model = TabularClassifier(**QUICK | {"effort": 0.5}).fit(X, random.random(20_000) < risk)
    safest = risk < np.quantile(risk, 0.2)
    assert 0.4 < model.predict_proba(X[safest])[:, 1].mean() / risk[safest].mean() < 2.5


@pytest.mark.parametrize("loss", ["poisson", "squared"])
def test_counts_are_never_negative(loss):
    means = np.exp(X[:, 0])
    counts = np.random.default_rng(0).poisson(means)
    model = TabularRegressor(**QUICK, loss=loss).fit(X[:3000], counts[:3000])
    assert model.score(X[3000:], means[3000:]) > 0.85
    assert min(model.predict(3 * X).min(), model.predict_interval(X)[0].min()) >= 0


@pytest.mark.parametrize("loss", ["absolute", Huber(0.5)])
def test_a_robust_loss_ignores_a_typo(loss):
    y = X[:1000, 0] + 0.2 * NOISE[:1000]
    y[7] = 1e7
    model = TabularRegressor(**QUICK, loss=loss).fit(X[:1000], y)
    assert model.score(X[1000:], X[1000:, 0]) > 0.98
    assert np.median(np.diff(model.predict_interval(X), axis=0)) < 1


def test_a_quantile_has_its_share_below_it():
    y = 100 * (X[:, 0] + NOISE)
    model = TabularRegressor(**QUICK, loss=Quantile(0.9)).fit(X[:3000], y[:3000])
    assert np.mean(y[3000:] < model.predict(X[3000:])) == pytest.approx(0.9, abs=0.02)


def test_intervals_cover_and_follow_the_noise():
    y = X[:, 0] + np.exp(X[:, 1] / 2) * NOISE
    model = TabularRegressor(**QUICK | {"effort": 0.4}).fit(X[:3000], y[:3000])
    for coverage in (0.5, 0.9):
        low, high = model.predict_interval(X[3000:], coverage)
        inside = (low <= y[3000:]) & (y[3000:] <= high)
        assert inside.mean() == pytest.approx(coverage, abs=0.03)
        for noisy in (X[3000:, 1] > 1, X[3000:, 1] < -1):
            assert inside[noisy].mean() == pytest.approx(coverage, abs=0.08)
    assert_array_equal(model.predict_interval(X[:1], 0.99999), [[-np.inf], [np.inf]])
    with pytest.raises(ValueError, match="coverage must be between 0 and 1"):
        model.predict_interval(X, 90)


@pytest.mark.parametrize(("class_weight", "share"), [(None, 0.1), ("balanced", 0.5), ({"rare": 3}, 0.25)])
def test_class_weights_set_the_balance_but_not_the_score(class_weight, share):
    y = np.where(np.arange(600) % 10, "usual", "rare")
    model = TabularClassifier(**QUICK, class_weight=class_weight).fit(X[:600], y)
    assert model.predict_proba(X)[:, 0].mean() == pytest.approx(share, abs=0.05)
    assert model.oof_score_ == np.mean(model.classes_[model.oof_proba_.argmax(axis=1)] == y)


@pytest.mark.parametrize(
    "model",
    [
        TabularRegressor(**QUICK, loss=Huber(2)),
        TabularRegressor(**QUICK, loss=Quantile(0.2)),
        TabularRegressor(**QUICK, loss="poisson"),
        TabularClassifier(**QUICK, class_weight={np.int64(1): 2}),
    ],
)
def test_a_file_keeps_the_settings_and_the_intervals(model, tmp_path):
    model.fit(X[:60], np.arange(60) % 3).save(tmp_path / "model")
    loaded = type(model).load(tmp_path / "model")
    assert (loaded.get_params(), loaded.oof_scores_) == (model.get_params(), model.oof_scores_)
    method = "predict_interval" if isinstance(model, TabularRegressor) else "predict_proba"
    assert_array_equal(getattr(loaded, method)(X[:50]), getattr(model, method)(X[:50]))


@pytest.mark.parametrize(
    ("loss", "message"),
    [("mse", 'loss must be "squared"'), (Quantile([0.1, 0.9]), "one quantile"), ("poisson", "row 1 is -1")],
)
def test_a_bad_loss_is_explained(loss, message):
    with pytest.raises(ValueError, match=message):
        TabularRegressor(loss=loss).fit(X[:3], [1, -1, 2])


def test_many_classes_take_little_more_memory_than_their_probabilities():
    y = np.arange(20_000) % 500
    tracemalloc.start()
    try:
        model = TabularClassifier(**QUICK | {"folds": 2}, n_jobs=1).fit(y[:, None], y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3 * model.oof_proba_.nbytes
    assert_allclose(model.oof_proba_.sum(axis=1), 1, rtol=1e-5)
    assert model.oof_scores_["auc"] > 0.9
