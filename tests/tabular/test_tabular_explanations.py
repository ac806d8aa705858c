"""Contributions add up to the prediction and recover a known formula; noise columns rank last."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mlpfast.tabular import Explanation, TabularClassifier, TabularRegressor

QUICK = {"folds": 3, "effort": 0.2, "random_state": 0}
RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(3000, 3)), columns=["line", "curve", "noise"]).assign(
    shop=RANDOM.choice(["north", "south"], 3000),
    town=pd.Categorical(RANDOM.integers(150, size=3000)),
    stray=pd.Categorical(RANDOM.integers(150, size=3000)),
)
TERMS = {
    "line": 2 * X["line"],
    "curve": 2 * abs(X["curve"]),
    "shop": 3.0 * (X["shop"] == "north"),
    "town": RANDOM.normal(size=150)[X["town"].cat.codes] * 1.5,
}
Y = 100 + sum(TERMS.values()) + RANDOM.normal(0, 0.3, 3000)


@pytest.fixture(scope="module")
def model():
    return TabularRegressor(**QUICK).fit(X, Y)


def test_shap_draws_an_explanation_and_is_not_needed(model, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "shap", None)
        plain = model.explain(X[:40])
    assert type(plain) is Explanation
    shap, pyplot = pytest.importorskip("shap"), pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    found = model.explain(X[:40])
    assert_array_equal(found.values, plain.values)
    record = model.explain(X.iloc[0].to_dict())
    for draw, given in [("beeswarm", found), ("bar", found), ("waterfall", found[0]), ("waterfall", record)]:
        getattr(shap.plots, draw)(given, show=False)
        assert any("curve" in label.get_text() for label in pyplot.gcf().axes[0].get_yticklabels())
        pyplot.close("all")


def test_contributions_recover_the_formula(model):
    found = model.explain(X[:500])
    assert_allclose(found.base_values + found.values.sum(axis=1), model.predict(X[:500]), rtol=1e-6)
    for name, values in zip(found.feature_names, found.values.T, strict=True):
        assert np.std(values - TERMS.get(name, np.zeros(500))[:500]) < 0.4, name
    assert list(found.data[0, [0, 3]]) == list(X.iloc[0, [0, 3]])


def test_noise_columns_are_least_important(model, tmp_path):
    importances = pd.Series(model.feature_importances_, X.columns)
    assert importances.sum() == pytest.approx(1)
    assert importances.idxmax() == "line"
    assert importances[["noise", "stray"]].max() < 0.01 < 0.05 < importances[list(TERMS)].min()
    model.save(tmp_path / "model")
    loaded = TabularRegressor.load(tmp_path / "model")
    assert_array_equal(loaded.feature_importances_, importances)
    assert_array_equal(loaded.explain(X[:5]).values, model.explain(X[:5]).values)


@pytest.mark.parametrize("classes", [2, 3])
def test_contributions_add_up_to_each_probability(classes):
    classifier = TabularClassifier(**QUICK).fit(X[:600], pd.qcut(X["line"][:600], classes, labels=False))
    found = classifier.explain(X[:100])
    assert_allclose(
        found.base_values + found.values.sum(axis=1), classifier.predict_proba(X[:100]), atol=1e-6
    )
    assert np.corrcoef(found.values[:, 0, -1], X["line"][:100])[0, 1] > 0.7
    assert classifier.feature_importances_[0] > 0.9
    assert classifier.explain(X[:0]).values.shape == (0, 6, classes)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_contributions_add_up_to_a_count(loss):
    counts = TabularRegressor(**QUICK, loss=loss).fit(X[:300], X["line"][:300].clip(0).round())
    found = counts.explain(X[:200])
    assert_allclose(found.base_values + found.values.sum(axis=1), counts.predict(X[:200]), atol=1e-5)


def test_a_released_model_explains_but_has_no_importances():
    folder = Path(__file__).parents[1] / "data" / "pickles-v1"
    released, rows = (
        pickle.loads((folder / "tabular_regressor.pkl").read_bytes()),
        pd.read_csv(folder / "rows.csv"),
    )
    found = released.explain(rows)
    assert_allclose(found.base_values + found.values.sum(axis=1), released.predict(rows), atol=1e-4)
    assert not hasattr(released, "feature_importances_")
