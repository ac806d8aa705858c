"""Out-of-fold scores are honest, follow the splits, and say what scikit-learn's measures say."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    PredefinedSplit,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
)

from mlpfast.tabular import TabularClassifier, TabularRegressor, _bagging

QUICK = {"folds": 3, "effort": 0.1, "random_state": 0}
NOISE = {
    "small": lambda r: r.normal(size=(300, 10)),
    "wide": lambda r: r.normal(size=(150, 80)),
    "many levels": lambda r: pd.DataFrame(r.integers(200, size=(1000, 2)), dtype="category"),
    "dates": lambda r: r.integers(2000, size=(400, 1)).astype("M8[D]"),
    "text": lambda r: [[" ".join(f"w{n}" for n in row)] for row in r.integers(200, size=(400, 5))],
}


@pytest.mark.parametrize("table", NOISE.values(), ids=NOISE)
def test_noise_scores_at_chance_and_gives_no_confidence(table):
    areas, confidence = [], []
    for seed in range(3):
        random = np.random.default_rng(seed)
        X = table(random)
        model = TabularClassifier(**QUICK).fit(X, random.permutation(len(X)) % 2)
        areas.append(model.oof_scores_["auc"])
        confidence.append(model.predict_proba(table(random)).max(axis=1).mean())
    assert 0.43 < np.mean(areas) < 0.55
    assert np.mean(confidence) < 0.56
    assert -0.06 < TabularRegressor(**QUICK).fit(X, random.normal(size=len(X))).oof_score_ < 0.02


def test_a_member_does_not_depend_on_the_targets_that_score_it(monkeypatch):
    def spy(work, recipe, split, *rest):
        result = train(work, recipe, split, *rest)
        outputs[split].append([each for _, each, _ in result])
        return result

    random, train, runs = np.random.default_rng(0), _bagging.train_member, []
    X, y = NOISE["many levels"](random), random.integers(2, size=1000)
    monkeypatch.setattr(_bagging, "train_member", spy)
    for labels in (y, np.where(np.arange(1000) < 500, 1 - y, y)):
        runs.append(outputs := [[], []])
        TabularClassifier(**QUICK | {"folds": KFold(2)}, n_jobs=1).fit(X, labels)
    assert_array_equal(runs[0][0], runs[1][0])
    assert not np.array_equal(runs[0][1], runs[1][1])


@pytest.mark.parametrize("folds", [3, GroupKFold(3)])
def test_groups_are_held_out_together(folds):
    random, person = np.random.default_rng(0), np.repeat(np.arange(150), 6)
    X, y = random.normal(size=(150, 8))[person], random.integers(2, size=150)[person]
    assert TabularClassifier(**QUICK).fit(X, y).oof_score_ > 0.7
    model = TabularClassifier(**QUICK | {"folds": folds}).fit(X, y, groups=[f"p{n}" for n in person])
    assert model.oof_score_ < 0.6


def test_splits_in_time_score_the_future_and_the_model_learns_the_latest_rows(tmp_path):
    day = np.arange(600.0)[:, None]
    y = np.repeat([0.0, 3, -2, 8], 150)
    model = TabularRegressor(**QUICK | {"folds": TimeSeriesSplit(3)}).fit(day, y)
    assert model.oof_score_ < 0.3 < 0.8 < TabularRegressor(**QUICK).fit(day, y).oof_score_
    assert_array_equal(np.isnan(model.oof_prediction_), day[:, 0] < 150)

    random = np.random.default_rng(0)
    X = pd.DataFrame({"x": random.normal(size=600), "shop": np.where(day[:, 0] > 500, "new", "old")})
    y = 3 * X["x"] + 2 * (X["shop"] == "new")
    model.fit(X, y).save(tmp_path / "model")
    assert_allclose(
        TabularRegressor.load(tmp_path / "model").predict([[0, "old"], [0, "new"]]), [0, 2], atol=0.6
    )


@pytest.mark.parametrize(
    ("folds", "scored"),
    [
        (RepeatedKFold(n_splits=2, n_repeats=2, random_state=0), 200),
        (KFold(12), 200),
        (ShuffleSplit(1, test_size=50, random_state=0), 50),
        (PredefinedSplit(np.repeat([-1, 0], 100)), 100),
        ([(range(150), range(150, 200))], 50),
    ],
)
def test_any_splitter_will_do(folds, scored):
    X = np.random.default_rng(0).normal(size=(200, 2))
    model = TabularRegressor(**QUICK | {"folds": folds}).fit(X, X[:, 0])
    assert np.isfinite(model.oof_prediction_).sum() == scored
    assert min(model.oof_score_, model.score(X, X[:, 0])) > 0.9
    assert np.isfinite(model.predict_interval(X)).all()


@pytest.mark.parametrize(
    ("folds", "groups", "message"),
    [
        ([([0, 1, 2], [2, 3])], None, "trains on rows that it holds out"),
        ([([0, 1], [99])], None, "not two lists of X's row numbers"),
        ([], None, "no split"),
        (2, [1] * 4, "2 or more different"),
        (2, [1, 2], "groups has 2"),
        (2, ["a", None, "b", "b"], "row 1 has none"),
    ],
)
def test_bad_splits_are_explained(folds, groups, message):
    with pytest.raises(ValueError, match=message):
        TabularRegressor(folds=folds).fit(np.eye(4), range(4), groups=groups)


@pytest.mark.parametrize("classes", [2, 4])
def test_the_scores_are_scikit_learns(classes):
    random = np.random.default_rng(0)
    y, weights = random.integers(classes, size=300), {"sample_weight": random.random(300)}
    model = TabularClassifier(**QUICK).fit((y + random.integers(3, size=300))[:, None], y, **weights)
    p = model.oof_proba_
    areas = [metrics.roc_auc_score(y == label, p[:, label], **weights) for label in range(classes)]
    expected = {
        "accuracy": metrics.accuracy_score(y, p.argmax(axis=1), **weights),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, p.argmax(axis=1), **weights),
        "auc": np.mean(areas),
        "log_loss": metrics.log_loss(y, p, **weights),
        "brier": metrics.brier_score_loss(y, p, **weights),
    }
    assert model.oof_scores_ == pytest.approx(expected, abs=1e-4)


def test_a_splitter_may_not_part_a_group():
    X = np.arange(40.0)[:, None]
    with pytest.raises(ValueError, match="trains on groups that it holds out"):
        TabularRegressor(folds=[(np.arange(20), np.arange(20, 40))]).fit(X, X[:, 0], groups=np.arange(40) % 5)


def test_a_refit_that_the_clock_cuts_short_replaces_no_scored_member(monkeypatch):
    X, train = np.random.default_rng(0).normal(size=(600, 2)), _bagging.train_member

    def hurried(work, recipe, split, seed, seconds):
        return train(
            work, recipe, split, seed, 1e-9 if len(work.splits.trained[split]) == len(X) else seconds
        )

    monkeypatch.setattr(_bagging, "train_member", hurried)
    model = TabularRegressor(**QUICK | {"folds": TimeSeriesSplit(2)}).fit(X, abs(X[:, 0]))
    assert model.score(X, abs(X[:, 0])) > model.oof_score_ - 0.05 > 0.8
