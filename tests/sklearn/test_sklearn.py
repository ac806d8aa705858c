"""What the drop-in does beyond matching scikit-learn's numbers."""

import copy
import pickle
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import compute_sample_weight

from mlpfast._model import Model
from mlpfast.sklearn import MLPClassifier, MLPRegressor, _stochastic

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, y = load_iris(return_X_y=True)
SMALL = {"hidden_layer_sizes": (20,), "max_iter": 5, "batch_size": 16, "random_state": 0}


def classifier(**settings):
    return MLPClassifier(**SMALL | settings)


def test_a_missing_scikit_learn_names_the_extra():
    code = "import sys; sys.modules['sklearn'] = None; import mlpfast.sklearn"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[sklearn]"' in run.stderr.splitlines()[-1]


def test_grid_search_over_a_pipeline_in_two_processes():
    pipeline = make_pipeline(StandardScaler(), classifier(max_iter=40))
    grid = {"mlpclassifier__learning_rate_init": [1e-7, 1e-2], "mlpclassifier__dropout": [0.0, 0.1]}
    parallel, serial = (GridSearchCV(pipeline, grid, cv=3, n_jobs=jobs).fit(X, y) for jobs in (2, 1))
    assert_array_equal(parallel.cv_results_["mean_test_score"], serial.cv_results_["mean_test_score"])
    assert parallel.best_params_["mlpclassifier__learning_rate_init"] == 1e-2
    assert parallel.score(X, y) > 0.95


def test_clone_is_unfitted_and_keeps_the_added_parameters():
    model = classifier(dropout=0.2, class_weight={0: 2}, n_jobs=-1).fit(X, y)
    assert clone(model).get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        clone(model).predict(X)


@pytest.mark.parametrize("how", ["pickle", "deepcopy", "memory map"])
@pytest.mark.parametrize("settings", [{"dropout": 0.3}, {"solver": "sgd", "learning_rate": "invscaling"}])
def test_a_copy_trains_on_bit_for_bit_and_apart(settings, how, tmp_path):
    model = classifier(**settings).fit(X, y)
    if how == "memory map":
        joblib.dump(model, tmp_path / "model")
        twin = joblib.load(tmp_path / "model", mmap_mode="r")
    else:
        twin = pickle.loads(pickle.dumps(model)) if how == "pickle" else copy.deepcopy(model)
    expected = model.partial_fit(X, y).predict_proba(X)
    assert_array_equal(twin.partial_fit(X, y).predict_proba(X), expected)
    twin.coefs_[1][...] = 0
    assert np.ptp(twin.predict_proba(X), axis=0).max() == 0
    assert_array_equal(model.predict_proba(X), expected)


def edit_in_place(model):
    model.coefs_[0][1] = 0
    model.intercepts_[1] += [1, 2, 3]


def assign_items(model):
    model.coefs_[1] = model.coefs_[1][::-1] * 2
    model.intercepts_[0] = np.ones(20)


def assign_lists(model):
    model.coefs_ = [values / 2 for values in model.coefs_]
    model.intercepts_ = [-values for values in model.intercepts_]


def edit_after_assigning(model):
    model.coefs_[0] = mine = np.ones((4, 20))
    model.predict(X)
    mine[2] = -1


def put_back(model):
    original, model.coefs_[0] = model.coefs_[0], np.zeros((4, 20))
    model.predict(X)
    model.coefs_[0] = original


def change_activation(model):
    model.set_params(activation="tanh")


@pytest.mark.parametrize(
    "edit", [edit_in_place, assign_items, assign_lists, edit_after_assigning, put_back, change_activation]
)
def test_edits_take_effect_as_in_scikit_learn(edit):
    ours, theirs = classifier().fit(X, y), neural_network.MLPClassifier(**SMALL).fit(X, y)
    edit(ours)
    edit(theirs)
    assert type(ours.coefs_) is type(ours.intercepts_) is list
    for model in (ours, pickle.loads(pickle.dumps(ours))):
        assert_allclose(model.predict_proba(X), theirs.predict_proba(X), atol=1e-9)
    assert_allclose(
        ours.partial_fit(X, y).predict_proba(X), theirs.partial_fit(X, y).predict_proba(X), atol=1e-9
    )


def test_training_does_not_change_the_estimator_whose_weights_were_borrowed():
    lender, borrower = classifier().fit(X, y), classifier(random_state=1).fit(X, y)
    expected = lender.predict_proba(X)
    borrower.coefs_, borrower.intercepts_ = lender.coefs_, lender.intercepts_
    assert_array_equal(borrower.predict_proba(X), expected)
    borrower.partial_fit(X, y)
    assert_array_equal(lender.predict_proba(X), expected)


def test_a_misshapen_assignment_is_named():
    model = classifier().fit(X, y)
    model.coefs_[1] = model.coefs_[1].T
    with pytest.raises(ValueError, match=r"coefs_\[1\] must have shape \(20, outputs\), got \(3, 20\)"):
        model.predict(X)


@pytest.mark.parametrize("batch", [4, 8])
def test_the_penalty_of_a_million_weights_is_summed_precisely(batch):
    rows = np.zeros((batch, 1024), np.float32)
    model = MLPRegressor(hidden_layer_sizes=(1024,), alpha=1.0, learning_rate_init=1e-12, random_state=0)
    model.partial_fit(rows, np.zeros(batch, np.float32))
    squares = sum(np.square(W, dtype=np.float64).sum() for W in model.coefs_)
    expected = (squares / batch + np.square(model.predict(rows)).mean()) / 2
    assert model.loss_ == pytest.approx(expected, rel=1e-6)


def test_dropout_acts_in_training_only_and_follows_random_state():
    plain, first, second = (classifier(dropout=rate).fit(X, y) for rate in (0, 0.5, 0.5))
    assert first.loss_curve_ == second.loss_curve_
    assert first.loss_ > plain.loss_
    plain.coefs_, plain.intercepts_ = first.coefs_, first.intercepts_
    assert_array_equal(first.predict_proba(X), plain.predict_proba(X))


@pytest.mark.parametrize("settings", [{}, {"early_stopping": True}, {"solver": "lbfgs"}])
@pytest.mark.parametrize("class_weight", ["balanced", {"b": 5.0}, {"a": 1, "b": 2, "c": 3, "unseen": 4}])
def test_class_weights_equal_sample_weights(class_weight, settings):
    rows, labels = X[:110], np.array(list("abc"))[y[:110]]
    by_class = classifier(class_weight=class_weight, **settings).fit(rows, labels)
    by_row = classifier(**settings).fit(rows, labels, compute_sample_weight(class_weight, labels))
    assert_allclose(by_class.predict_proba(X), by_row.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_the_users_validation_set_decides_and_all_rows_train(kind):
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = kind(**SMALL | {"max_iter": 30}, early_stopping=True, learning_rate_init=0.05)
    model.fit(frame[::2], y[::2], X_val=frame[1::2], y_val=y[1::2])
    assert model.t_ == 75 * model.n_iter_
    assert model.best_validation_score_ == max(model.validation_scores_)
    assert model.score(frame[1::2], y[1::2]) == pytest.approx(model.best_validation_score_)


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, {"X_val": X, "y_val": y}, "need early_stopping=True"),
        ({"early_stopping": True}, {"X_val": X}, "passed together"),
        ({"early_stopping": True}, {"X_val": X[:, :3], "y_val": y}, "has 3 features"),
        ({"early_stopping": True}, {"X_val": X, "y_val": y + 1}, "has classes not in"),
        ({"dropout": 0.1, "solver": "lbfgs"}, {}, "dropout needs solver"),
        ({"dropout": 1}, {}, "'dropout' parameter"),
        ({"n_jobs": 0}, {}, "'n_jobs' parameter"),
        ({"hidden_layer_sizes": (3, 0)}, {}, "hidden_layer_sizes must be > 0"),
        ({"hidden_layer_sizes": (3, 3), "warm_start": True}, {}, r"must be \(20,\), as in coefs_"),
        ({"class_weight": {7: 1}}, {}, "class_weight names 7"),
        ({"class_weight": {0: 0, 1: 0, 2: 0}}, {}, "sum above zero"),
        ({}, {"X": X[:, :2], "y": y + 0.5}, "Unknown label type"),
        ({"solver": "sgd", "learning_rate_init": 1e200}, {}, "epoch 1, at a learning rate of 1e"),
    ],
)
def test_a_refused_fit_leaves_the_last_one_in_place(settings, arguments, message):
    model = classifier().fit(X, y)
    expected, curve = model.predict_proba(X), list(model.loss_curve_)
    with pytest.raises(ValueError, match=message):
        model.set_params(**settings).fit(**{"X": X, "y": y} | arguments)
    assert_array_equal(model.set_params(dropout=0.0, n_jobs=None).predict_proba(X), expected)
    assert model.loss_curve_ == curve


def test_a_refused_first_chunk_does_not_fix_the_classes():
    model = classifier()
    with pytest.raises(ValueError, match="has classes not in"):
        model.partial_fit(X, y, classes=[0, 1])
    assert_array_equal(model.partial_fit(X, y, classes=[0, 1, 2]).classes_, [0, 1, 2])


def test_a_warm_started_stream_takes_chunks_that_lack_classes():
    model = classifier(warm_start=True).partial_fit(X[:50], y[:50], classes=[0, 1, 2])
    assert model.partial_fit(X[50:], y[50:]).t_ == 150


def test_a_warm_start_may_change_the_solver_and_the_stopping_rule():
    model = classifier(solver="lbfgs", warm_start=True).fit(X, y)
    assert len(model.set_params(solver="adam").fit(X, y).loss_curve_) == 5
    assert len(model.set_params(early_stopping=True).fit(X, y).validation_scores_) == 5
    assert model.set_params(early_stopping=False).fit(X, y).best_loss_ == min(model.loss_curve_[-5:])


def test_batches_that_weigh_nothing_do_no_harm():
    model = classifier(shuffle=False).fit(X, y, sample_weight=y > 0)
    assert np.isfinite(model.loss_curve_).all()


def test_negative_counts_are_refused():
    with pytest.raises(ValueError, match="got -1 at row 0"):
        MLPRegressor(loss="poisson").fit(X, y - 1)


def test_divergence_under_early_stopping_keeps_the_best_epoch():
    model = MLPRegressor(activation="identity", solver="sgd", learning_rate_init=1, early_stopping=True)
    with pytest.warns(ConvergenceWarning, match="best epoch is kept"):
        model.set_params(random_state=0).fit(X, y)
    assert np.isfinite(model.predict(X)).all()


def test_ctrl_c_ends_the_fit_with_a_warning_at_the_users_line(monkeypatch):
    def interrupt(estimator, model, solver):
        raise KeyboardInterrupt

    monkeypatch.setattr(_stochastic, "_should_stop", interrupt)
    with pytest.warns(UserWarning, match="interrupted") as caught:
        model = classifier().fit(X, y)
    assert caught[0].filename == __file__
    monkeypatch.undo()
    assert_array_equal(
        model.predict_proba(X), classifier().partial_fit(X, y, classes=[0, 1, 2]).predict_proba(X)
    )


def test_plain_arrays_skip_scikit_learns_validation(monkeypatch):
    model = classifier().fit(X, y)
    monkeypatch.delattr("mlpfast.sklearn._base.validate_data")
    assert model.partial_fit(X, y).predict(X[:1]).shape == (1,)


def test_lbfgs_goes_on_after_a_trial_step_overflows():
    rows, counts = (X * 100).astype(np.float32), y * 1000
    model = MLPRegressor(loss="poisson", solver="lbfgs", random_state=1).fit(rows, counts)
    assert model.loss_ < 1000  # the first overflow comes at a loss of 43,703


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_lbfgs_does_not_take_the_short_steps_after_an_overflow_for_convergence(dtype):
    random = np.random.default_rng(1)
    rows = random.normal(size=(100, 3))
    counts = random.poisson(1e4 * np.exp(rows[:, 0]))
    model = MLPRegressor(hidden_layer_sizes=(10,), loss="poisson", solver="lbfgs", random_state=1)
    with pytest.warns(ConvergenceWarning):
        model.fit((100 * rows).astype(dtype), counts)
    assert model.loss_ < 1e5  # SciPy first stops at 526,400


def test_n_jobs_of_none_follows_joblib(monkeypatch):
    asked, predict = [], Model.predict

    def spy(model, *arguments):
        asked.append(model.asked_threads)
        return predict(model, *arguments)

    monkeypatch.setattr(Model, "predict", spy)
    outside = classifier().fit(X, y)
    expected = outside.predict_proba(X.tolist())
    with joblib.parallel_config(n_jobs=1):
        inside, own = classifier().fit(X, y), classifier(n_jobs=2).fit(X, y)
        assert_allclose(outside.predict_proba(X.tolist()), expected)
        outside.partial_fit(X, y)
    inside.predict(X.tolist())
    assert asked == [None, 1, None]
    with joblib.parallel_config(prefer="threads"):
        hinted = classifier().fit(X, y)
    assert [m._network.model.asked_threads for m in (inside, outside, own, hinted)] == [1, 1, 2, None]
