"""Other processes give the same results as this one: a Dask cluster on loopback, and joblib's own."""

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_friedman1
from sklearn.model_selection import GridSearchCV

from mlpfast.tabular import TabularClassifier, TabularRegressor

QUICK = {"folds": 2, "effort": 0.1, "random_state": 0}
NUMBERS, Y = make_friedman1(400, n_features=5, random_state=0)
X = pd.DataFrame(NUMBERS).add_prefix("x").assign(shop=["north", "south"] * 200)


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            # Without a dashboard, the scheduler still serves HTTP, by default on a fixed port.
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def local():
    return TabularRegressor(**QUICK).fit(X, Y)


def test_members_train_on_the_workers(client, local):
    def tasks_done():
        return client.run(lambda dask_worker: dask_worker.state.executed_count)

    before = tasks_done()
    with joblib.parallel_config(backend="dask"):
        model = TabularRegressor(**QUICK).fit(X, Y)
    assert [count > before[worker] for worker, count in tasks_done().items()] == [True, True]
    assert_array_equal(model.predict(X), local.predict(X))
    assert model.oof_score_ == local.oof_score_


def test_a_search_on_the_workers(client):
    def search(n_jobs):
        grid = {"effort": [0.02, 0.1]}
        return GridSearchCV(
            TabularClassifier(**QUICK), grid, cv=2, n_jobs=n_jobs, scoring="neg_log_loss"
        ).fit(X, Y > 14)

    here = search(1)
    with joblib.parallel_config(backend="dask"):
        there = search(-1)
    assert_array_equal(there.cv_results_["mean_test_score"], here.cv_results_["mean_test_score"])
    assert_array_equal(there.predict_proba(X), here.predict_proba(X))


def test_the_blocks_of_an_array_are_scored(client, local):
    array = pytest.importorskip("dask.array")
    blocks = array.from_array(X.to_numpy(), chunks=(100, -1))
    scores = blocks.map_blocks(local.predict, drop_axis=1, meta=np.empty(0))
    assert_allclose(scores.compute(), local.predict(X), rtol=1e-5)
    with pytest.raises(TypeError, match="Dask collection"):
        local.predict(blocks)


def test_the_partitions_of_a_frame_are_scored(client, local):
    pytest.importorskip("pyarrow")
    parts = pytest.importorskip("dask.dataframe").from_pandas(X, npartitions=4)
    scores = parts.map_partitions(lambda part: pd.Series(local.predict(part), part.index), meta=(None, float))
    assert_allclose(scores.compute(), local.predict(X), rtol=1e-5)


def test_joblibs_processes(local):
    with joblib.parallel_config(backend="loky", n_jobs=2):
        model = TabularRegressor(**QUICK).fit(X, Y)
    assert_array_equal(model.predict(X), local.predict(X))
