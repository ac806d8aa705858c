"""With the same `random_state`, the drop-in follows scikit-learn step for step."""

import inspect
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neural_network

import mlpfast.sklearn

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

random = np.random.default_rng(0)
X = random.standard_normal((230, 9))
SCORES = X @ random.standard_normal((9, 4)) / 3
WEIGHTS = random.uniform(0, 3, len(X))
TASKS = {
    "binary": ("MLPClassifier", np.where(SCORES[:, 0] > 0, "yes", "no"), {}),
    "multiclass": ("MLPClassifier", SCORES.argmax(axis=1) * 3 - 2, {}),
    "multilabel": ("MLPClassifier", (SCORES > 0).astype(int), {}),
    "one target": ("MLPRegressor", SCORES[:, 0], {}),
    "four targets": ("MLPRegressor", SCORES, {}),
    "counts": ("MLPRegressor", random.poisson(np.exp(SCORES[:, :2] / 2)), {"loss": "poisson"}),
}
SGD = {"solver": "sgd", "learning_rate_init": 0.02}
SETTINGS = [
    {},
    {"activation": "tanh", "alpha": 0.5, "epsilon": 1e-3, "beta_1": 0.5, "beta_2": 0.9},
    {"activation": "logistic", "shuffle": False, "batch_size": "auto"},
    {"activation": "identity", "hidden_layer_sizes": ()},
    {"early_stopping": True, "learning_rate_init": 0.02, "n_iter_no_change": 2, "validation_fraction": 0.2},
    SGD,
    SGD | {"momentum": 0, "alpha": 1.0},
    SGD | {"momentum": 1, "learning_rate_init": 1e-4},
    SGD | {"learning_rate": "invscaling", "power_t": 0.2, "nesterovs_momentum": False},
    SGD | {"learning_rate": "adaptive", "tol": 0.1, "n_iter_no_change": 1},
    {"solver": "lbfgs", "alpha": 0.3, "activation": "tanh"},
]


def pair(task, **settings):
    name, y, own = TASKS[task]
    settings = (
        {"hidden_layer_sizes": (12, 7), "batch_size": 32, "max_iter": 10, "random_state": 3} | own | settings
    )
    return getattr(mlpfast.sklearn, name)(**settings), getattr(neural_network, name)(**settings), y


def fitted_attributes(estimator):
    return {name for name in vars(estimator) if name.endswith("_") and not name.startswith("_")}


def assert_same(ours, theirs):
    assert fitted_attributes(ours) == fitted_attributes(theirs)
    for name in fitted_attributes(theirs):
        mine, expected = getattr(ours, name), getattr(theirs, name)
        if name in ("coefs_", "intercepts_"):
            for layer, expected_layer in zip(mine, expected, strict=True):
                assert_allclose(layer, expected_layer, atol=1e-7, strict=True)
        elif np.asarray(expected).dtype.kind == "f":
            assert_allclose(mine, expected, rtol=1e-7, atol=1e-9, err_msg=name)
        else:
            assert_array_equal(mine, expected, err_msg=name, strict=True)
    if hasattr(theirs, "predict_proba"):
        assert_array_equal(ours.predict(X), theirs.predict(X), strict=True)
        assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-7, strict=True)
    else:
        assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-7, strict=True)


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
def test_constructor_has_every_parameter_in_order_with_its_default(name):
    def parameters(module):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(getattr(module, name)).parameters.values()
        ]

    ours, theirs = parameters(mlpfast.sklearn), parameters(neural_network)
    assert ours[: len(theirs)] == theirs
    assert {kind for _, kind, _ in ours[len(theirs) :]} == {inspect.Parameter.KEYWORD_ONLY}


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("task", TASKS)
def test_fit(task, settings, weights):
    ours, theirs, y = pair(task, **settings)
    assert_same(ours.fit(X, y, weights), theirs.fit(X, y, weights))


@pytest.mark.parametrize("settings", [SETTINGS[i] for i in (0, 4, 8, 10)], ids=str)
def test_warm_start(settings):
    ours, theirs, y = pair("multiclass", warm_start=True, **settings | {"max_iter": 4})
    for _ in range(3):
        assert_same(ours.fit(X, y), theirs.fit(X, y))


@pytest.mark.parametrize("settings", [SETTINGS[i] for i in (0, 8, 9)], ids=str)
@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel", "four targets"])
def test_partial_fit(task, settings):
    ours, theirs, y = pair(task, **settings)
    labels = np.unique(y) if y.ndim == 1 else range(4)
    classes = {"classes": labels} if hasattr(theirs, "predict_proba") else {}
    for rows in np.array_split(np.arange(len(X)), 6):
        assert_same(
            ours.partial_fit(X[rows], y[rows], **classes), theirs.partial_fit(X[rows], y[rows], **classes)
        )


@pytest.mark.parametrize(
    "container", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array, np.asfortranarray]
)
def test_containers(container):
    ours, theirs, y = pair("multiclass")
    given = container(X * (abs(X) > 1))
    assert_same(ours.fit(given, y), theirs.fit(given, y))
    assert_allclose(ours.predict_proba(given), theirs.predict_proba(given), atol=1e-9)


def test_sparse_labels_give_sparse_predictions():
    ours, theirs, y = pair("multilabel")
    mine, expected = (model.fit(X, sparse.csr_matrix(y)).predict(X) for model in (ours, theirs))
    assert type(mine) is type(expected)
    assert_array_equal(mine.toarray(), expected.toarray(), strict=True)


def test_one_class_alone():
    ours, theirs, _ = pair("binary", max_iter=1)
    assert_same(ours.fit(X, ["a"] * len(X)), theirs.fit(X, ["a"] * len(X)))


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_the_loss_of_saturated_outputs_is_clipped(task):
    ours, theirs, y = pair(task, max_iter=2)
    # Near a probability of 1, scikit-learn's log(1 - p) has few digits.
    assert_allclose(ours.fit(X * 1e3, y).loss_curve_, theirs.fit(X * 1e3, y).loss_curve_, rtol=1e-3)


@pytest.mark.parametrize("fitted", ["float32", "float64"])
def test_result_types(fitted):
    ours, theirs, y = pair("one target", max_iter=3)
    for model in (ours, theirs):
        model.fit(X.astype(fitted), y)
    assert ours.coefs_[0].dtype == theirs.coefs_[0].dtype
    for given in ("float16", "float32", "float64", "int8", "uint8", "int64", "bool"):
        rows = abs(X).astype(given)
        assert_allclose(ours.predict(rows), theirs.predict(rows), atol=1e-4, strict=True)


def test_lbfgs_stays_in_float32_where_scikit_learn_widens():
    ours, theirs, y = pair("one target", solver="lbfgs", activation="tanh")
    for model in (ours, theirs):
        model.fit(X.astype(np.float32), y)
    assert ours.coefs_[0].dtype == np.float32
    assert ours.loss_ == pytest.approx(theirs.loss_, rel=1e-3)


@pytest.mark.parametrize("settings", [SETTINGS[4], SETTINGS[9] | {"max_iter": 50}], ids=str)
def test_verbose_output(settings, capsys):
    ours, theirs, y = pair("binary", verbose=True, **settings)
    ours.fit(X, y)
    printed = capsys.readouterr().out
    theirs.fit(X, y)
    assert printed == capsys.readouterr().out


def complaints(call, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            call(*args)
        except (TypeError, ValueError) as error:
            return type(error), str(error)
    return [(warning.category, str(warning.message)) for warning in caught]


def spoiled(value):
    rows = X.copy()
    rows[100, 4] = value
    return rows


FRAME = pd.DataFrame(X, columns=list("abcdefghi"))
BAD_INPUTS = [*map(spoiled, (np.nan, np.inf, -np.inf)), X[0], X[:0], X[:, :8], X[:, :, None], X + 1j, FRAME]


@pytest.mark.parametrize("activation", ["relu", "tanh", "logistic"])
@pytest.mark.parametrize("task", ["binary", "multiclass", "one target"])
def test_bad_inputs_get_the_same_errors_and_warnings(task, activation):
    ours, theirs, y = pair(task, activation=activation, max_iter=1)
    for model in (ours, theirs):
        model.fit(X, y)
    for bad in BAD_INPUTS:
        assert complaints(ours.predict, bad) == complaints(theirs.predict, bad) != []
        assert complaints(ours.partial_fit, bad, y) == complaints(theirs.partial_fit, bad, y) != []
    for model in (ours, theirs):
        model.fit(FRAME, y)
    for bad in (X, FRAME.iloc[:, ::-1]):
        assert complaints(ours.predict, bad) == complaints(theirs.predict, bad) != []


@pytest.mark.parametrize(
    "y", [SCORES[:, 0], SCORES, SCORES[:, :1] > 0, SCORES[:9, 0] > 0, spoiled(np.nan)[:, 4], None]
)
def test_bad_labels_get_the_same_errors_and_warnings(y):
    ours, theirs, _ = pair("binary", max_iter=1)
    assert complaints(ours.fit, X, y) == complaints(theirs.fit, X, y) != []
