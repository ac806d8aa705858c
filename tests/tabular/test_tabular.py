"""The tabular estimators: what they learn, their settings, their files and scikit-learn's checks."""

import subprocess
import sys
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_friedman1
from sklearn.metrics import log_loss, r2_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from mlpfast._data import row_order
from mlpfast._io.model_file import read_model_file, write_model_file
from mlpfast.tabular import TabularClassifier, TabularRegressor, _bagging, _encoder, _member, _recipes

QUICK = {"folds": 2, "effort": 0.1, "random_state": 0}
VERSION_1 = Path(__file__).parents[1] / "data" / "tabular-v1"
pytestmark = pytest.mark.filterwarnings("ignore:little or nothing can be learnt from 'id'")


def messy(rows, seed=0):
    """A table with every kind of column, and a target that depends on most of them."""
    random = np.random.default_rng(seed)
    size, shop, member = random.normal(size=rows), random.integers(3, size=rows), random.random(rows) < 0.5
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(700, size=rows), "D")
    gap = random.random(rows) < 0.2
    X = pd.DataFrame(
        {
            "size": np.where(random.random(rows) < 0.01, 1e30, size * 1e-6 + 5),
            "gappy": np.where(gap, np.nan, random.normal(size=rows)),
            "shop": np.array(["north", "süd", None], object)[shop],
            "member": member,
            "day": day,
            "constant": 7,
            "empty": np.nan,
            "id": [f"row {seed} {row}" for row in range(rows)],
        }
    )
    return X, size + 2 * gap + np.array([0, 2, -2])[shop] + 2 * member + 2 * (day.day_of_week >= 5)


@parametrize_with_checks(
    [TabularClassifier(**QUICK), TabularRegressor(**QUICK)],
    # As for scikit-learn's own forests and bagging.
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "repeated rows fall into other folds and batches"
    },
    xfail_strict=True,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_messy_table_is_learnt():
    model = TabularRegressor(folds=3, effort=0.3, random_state=0).fit(*messy(1000))
    assert model.score(*messy(500, 1)) > 0.95
    assert model.oof_score_ == pytest.approx(r2_score(messy(1000)[1], model.oof_prediction_))
    assert [model.column_kinds_[name] for name in ("member", "day", "shop")] == ["number", "date", "category"]


def test_uninformative_columns_do_little_harm():
    X, y = make_friedman1(1500, n_features=50, random_state=0)
    assert (
        TabularRegressor(folds=3, effort=0.4, random_state=0).fit(X[:500], y[:500]).score(X[500:], y[500:])
        > 0.9
    )


def test_probabilities_are_calibrated():
    random = np.random.default_rng(0)
    X = random.normal(size=(6000, 2))
    true = 1 / (1 + np.exp(-6 * X[:, 0]))
    y = np.where(random.random(6000) < true, "yes", "no")
    model = TabularClassifier(**QUICK | {"effort": 0.3}).fit(X[:2000], y[:2000])
    assert log_loss(y[2000:], model.predict_proba(X[2000:])) < 1.1 * log_loss(y[2000:], true[2000:])
    assert model.oof_score_ == np.mean(model.classes_[model.oof_proba_.argmax(axis=1)] == y[:2000])
    labels, spread = model.predict([[0, 0], [2, 0]], return_std=True)
    assert labels[1] == "yes"
    assert spread[0] > spread[1] > 0


@pytest.mark.parametrize("classifies", [False, True])
def test_very_many_levels_are_learnt_without_leaking_the_target(classifies):
    random = np.random.default_rng(0)
    level, noise = random.integers(600, size=(2, 6000))
    y = random.normal(size=600)[level]
    y = y > 0 if classifies else y
    estimator = (TabularClassifier if classifies else TabularRegressor)(**QUICK | {"folds": 3})
    X = pd.DataFrame({"level": level, "noise": noise}, dtype="category")
    assert estimator.fit(X[:5000][["level"]], y[:5000]).score(X[5000:], y[5000:]) > 0.85
    assert estimator.fit(X[["noise"]], y).oof_score_ < (0.55 if classifies else 0.02)


def test_the_spread_is_in_the_targets_units_and_grows_away_from_the_data():
    X = np.random.default_rng(0).normal(size=(300, 1)) + np.zeros(2)
    probes = [[0.5, 0.5], [3, -3]]
    values, spread = TabularRegressor(**QUICK).fit(X, X[:, 0]).predict(probes, return_std=True)
    scaled = TabularRegressor(**QUICK).fit(X, X[:, 0] * 2.0**600).predict(probes, return_std=True)
    assert spread[1] > 2 * spread[0] > 0
    assert_allclose(scaled, np.array([values, spread]) * 2.0**600)


def test_weights_set_the_balance_and_zero_drops_a_row():
    group, y = np.arange(400) // 200, np.arange(400) % 2
    model = TabularRegressor(**QUICK).fit(group[:, None], y, sample_weight=1 + 8 * (y == group))
    assert_allclose(model.predict([[0], [1]]), [0.1, 0.9], atol=0.04)

    X, y = messy(200)
    kept = np.arange(200) < 150
    weighted = TabularRegressor(**QUICK).fit(X, np.where(kept, y, 1e9), sample_weight=kept)
    assert_array_equal(weighted.predict(X), TabularRegressor(**QUICK).fit(X[kept], y[kept]).predict(X))
    assert_array_equal(np.isnan(weighted.oof_prediction_), ~kept)


def test_tiny_and_degenerate_targets():
    assert_array_equal(TabularRegressor(**QUICK).fit([[1], [2], [3]], [4, 4, 4]).predict([[9]]), [4])
    model = TabularClassifier(effort=0.1).fit([["a"], ["b"], ["c"]], ["x", "x", "once"])
    assert model.predict_proba([["d"]]).sum() == pytest.approx(1)


def test_the_result_does_not_depend_on_the_jobs():
    X, y = messy(200)
    one, three = (TabularRegressor(**QUICK, n_jobs=n).fit(X, y).predict(X) for n in (1, 3))
    assert_array_equal(one, three)


def test_a_time_limit_ends_an_endless_fit_with_a_trained_model(monkeypatch):
    ticks = iter(range(10**9))
    clock = SimpleNamespace(perf_counter=lambda: next(ticks))
    for module in (_member, _bagging):
        monkeypatch.setattr(module, "time", clock)
    X, y = messy(400)
    model = TabularRegressor(**QUICK | {"effort": 1e9}, time_limit=6000, n_jobs=1).fit(X, y)
    assert 4000 < next(ticks) <= 6000
    assert model.oof_score_ > 0.8


def test_a_higher_effort_tries_other_recipes_and_keeps_the_better(monkeypatch):
    tried, train = set(), _bagging.train_member
    monkeypatch.setattr(_bagging, "train_member", lambda *job: tried.add(job[1]) or train(*job))
    monkeypatch.setattr(_recipes, "RECIPES", (_recipes.Recipe((), _recipes.PLAIN),))
    X = np.random.default_rng(0).normal(size=(300, 2))
    low, high = (TabularClassifier(**QUICK | {"effort": n}).fit(X, X[:, 0] * X[:, 1] > 0) for n in (1, 4))
    assert len(tried) == 4
    assert low.oof_score_ < 0.7 < 0.9 < high.oof_score_


def test_progress_is_shown_only_when_wanted(capsys):
    TabularRegressor(**QUICK).fit(*messy(20))
    assert capsys.readouterr().err == ""
    TabularRegressor(**QUICK, progress=True).fit(*messy(20))
    assert "100%" in capsys.readouterr().err


def test_a_memory_map_is_neither_loaded_nor_encoded_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(_bagging, "MOST_BYTES_IN_MEMORY", 1 << 20)
    monkeypatch.setattr(row_order, "WINDOW_BYTES", 4 << 20)
    monkeypatch.setattr(_encoder, "MOST_COARSE_BINS", 0)
    monkeypatch.setattr(_encoder, "CELLS_PER_BLOCK", 1 << 15)
    monkeypatch.setattr(_member, "MOST_CHECKED_ROWS", 500)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    X = np.memmap(tmp_path / "X", np.float32, "w+", shape=(40_000, 200))
    np.random.default_rng(0).standard_normal(dtype=np.float32, out=X)
    tracemalloc.start()
    try:
        model = TabularRegressor(**QUICK, n_jobs=1).fit(X, X[:, 3])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes / 2
    assert model.oof_score_ > 0.9
    assert [path.name for path in tmp_path.iterdir()] == ["X"]


@pytest.mark.parametrize(
    "setting", [{"folds": 1}, {"effort": 0}, {"time_limit": -1}, {"n_jobs": 0}, {"progress": "yes"}]
)
def test_a_bad_setting_is_named_and_the_fitted_model_kept(setting):
    X, y = messy(20)
    model = TabularRegressor(**QUICK).fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match=next(iter(setting))):
        model.set_params(**setting).fit(X, -y)
    assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize("estimator", [TabularClassifier, TabularRegressor])
def test_a_file_gives_the_same_model(estimator, tmp_path):
    X, y = messy(400)
    X["many"] = [f"level {row // 2}" for row in range(400)]
    model = estimator(**QUICK).fit(X, np.where(y > 2, "hög", "low") if estimator is TabularClassifier else y)
    model.save(tmp_path / "model")
    loaded = estimator.load(tmp_path / "model")
    for ours, theirs in zip(loaded.predict(X, True), model.predict(X, True), strict=True):
        assert_array_equal(ours, theirs)
    assert (loaded.get_params(), loaded.oof_score_) == (model.get_params(), model.oof_score_)
    assert list(loaded.feature_names_in_) == list(X)


def test_version_1_files_open_and_predict_as_they_did():
    rows = pd.read_csv(VERSION_1 / "rows.csv")
    classifier = TabularClassifier.load(VERSION_1 / "classifier.mlpfast")
    assert list(classifier.classes_) == ["hög", "low"]
    assert_allclose(classifier.predict_proba(rows)[:, 0], rows["probability"], atol=1e-4)
    regressor = TabularRegressor.load(VERSION_1 / "regressor.mlpfast")
    assert_allclose(regressor.predict(rows), rows["value"], atol=1e-4)
    assert regressor.oof_scores_ == {"r2": regressor.oof_score_}
    with pytest.raises(ValueError, match="no intervals"):
        regressor.predict_interval(rows)
    with pytest.raises(ValueError, match="holds a tabular classifier"):
        TabularRegressor.load(VERSION_1 / "classifier.mlpfast")


@pytest.mark.parametrize(
    "damage",
    [
        lambda header, arrays: header.pop("columns"),
        lambda header, arrays: header.update(unknown=1),
        lambda header, arrays: header["columns"][0].update(unknown=1),
        lambda header, arrays: arrays.update(unknown=arrays["shares"]),
        lambda header, arrays: arrays.update({"members.99.classes": arrays["shares"]}),
        lambda header, arrays: header["columns"].pop(0),
        lambda header, arrays: header["members"].clear(),
        lambda header, arrays: header["columns"][2].update(indicators=10**12),
        lambda header, arrays: arrays.update(flagged=arrays["flagged"] + 99),
        lambda header, arrays: arrays.update(ramps=arrays["ramps"] * np.nan),
        lambda header, arrays: arrays.update(shares=-arrays["shares"]),
    ],
)
def test_an_inconsistent_file_is_refused(damage, tmp_path):
    header, arrays = read_model_file(VERSION_1 / "regressor.mlpfast", "tabular_regressor")[1:]
    damage(header, arrays)
    write_model_file(tmp_path / "model", "tabular_regressor", header, arrays)
    with pytest.raises(ValueError, match="is damaged"):
        TabularRegressor.load(tmp_path / "model")


@pytest.mark.parametrize(
    "damage",
    [
        lambda header, arrays: header["columns"][0]["form"].update(notation="roman"),
        lambda header, arrays: header["columns"][4].update(waves=[0]),
        lambda header, arrays: header["columns"][2].update(words=[1]),
        lambda header, arrays: header["columns"][-1].update(embedded=False),
        lambda header, arrays: header["sparse_inputs"].pop(),
        lambda header, arrays: header["noise"].update(unknown=1),
        lambda header, arrays: header["oof_scores"].pop(),
        lambda header, arrays: arrays.update(paired_columns=arrays["paired_columns"] * 0),
        lambda header, arrays: arrays.update(pair_keys=-arrays["pair_keys"]),
        lambda header, arrays: arrays.update({"noise.ratios": -arrays["noise.ratios"]}),
    ],
)
def test_an_inconsistent_file_of_this_version_is_refused(damage, saved, tmp_path):
    header, arrays = read_model_file(saved, "tabular_regressor")[1:]
    damage(header, arrays)
    write_model_file(tmp_path / "model", "tabular_regressor", header, arrays)
    with pytest.raises(ValueError, match="is damaged"):
        TabularRegressor.load(tmp_path / "model")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    X, y = messy(600)
    path, level = tmp_path_factory.mktemp("tabular") / "model", np.arange(600) // 4
    TabularRegressor(**QUICK).fit(X.assign(many=pd.Categorical(level)), y + 9 * (level % 2)).save(path)
    return path


def test_a_missing_scikit_learn_names_the_extra():
    code = "import sys; sys.modules['sklearn'] = None; import mlpfast.tabular"
    assert (
        'pip install ".[tabular]"'
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )


@pytest.mark.parametrize(
    ("config", "own", "jobs"),
    [
        ({"n_jobs": 1}, None, 1),
        ({"n_jobs": 2, "backend": "threading"}, None, 2),
        ({"n_jobs": 1}, 2, 2),
        ({"prefer": "threads"}, None, 3),
    ],
)
def test_n_jobs_of_none_follows_joblib(config, own, jobs, monkeypatch):
    asked, parallel = [], joblib.Parallel
    monkeypatch.setattr(_bagging, "default_threads", lambda: 3)
    monkeypatch.setattr(joblib, "Parallel", lambda n, **options: asked.append(n) or parallel(n, **options))
    with joblib.parallel_config(**config):
        TabularRegressor(**QUICK, n_jobs=own).fit(*make_friedman1(40, random_state=0))
    assert set(asked) == {jobs}
