"""scikit-learn's models, directly and through skl2onnx."""

import numpy as np
import pytest
from serving_cases import assert_matches, raw_rows, results, targets

import mlpfast
from mlpfast import MLP

pytest.importorskip("sklearn")
from sklearn import neural_network
from sklearn.decomposition import PCA
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = raw_rows()
SMALL = {"hidden_layer_sizes": (8, 5), "max_iter": 10, "random_state": 0, "learning_rate_init": 0.02}
TASKS = {
    "text": ("MLPClassifier", targets(X, "softmax", 3)),
    "binary": ("MLPClassifier", np.where(X[:, 0] > 200, 7, 3)),
    "multilabel": ("MLPClassifier", targets(X, "sigmoid", 3).astype(int)),
    "one target": ("MLPRegressor", X[:, 0] / 100),
    "three targets": ("MLPRegressor", X[:, :3] / 100),
}


def through_onnx(model, **options):
    return MLP.from_onnx(pytest.importorskip("skl2onnx").to_onnx(model, X[:1], **options))


def assert_same_answers(net, model, x=X):
    if hasattr(model, "predict_proba"):
        assert_matches(net.predict_proba(x), model.predict_proba(x))
        assert np.array_equal(net.predict(x), model.predict(x))
    else:
        assert_matches(net.predict(x), model.predict(x))


def fitted(task, *scalers, library=neural_network, **settings):
    kind, y = TASKS[task]
    return make_pipeline(*scalers, getattr(library, kind)(**SMALL, **settings)).fit(X, y)


@pytest.mark.parametrize("bring", [MLP.from_sklearn, through_onnx])
@pytest.mark.parametrize("activation", ["relu", "tanh", "logistic", "identity"])
@pytest.mark.parametrize("task", TASKS)
def test_every_activation_and_task(bring, activation, task):
    model = fitted(task, StandardScaler(), activation=activation)
    assert_same_answers(bring(model), model)


@pytest.mark.parametrize("task", TASKS)
def test_our_own_estimators(task):
    model = fitted(task, StandardScaler(), library=mlpfast.sklearn, activation="logistic")
    assert_same_answers(MLP.from_sklearn(model), model)


@pytest.mark.parametrize("bring", [MLP.from_sklearn, through_onnx])
@pytest.mark.parametrize(
    "scalers",
    [
        [MinMaxScaler((-1, 2))],
        [StandardScaler(with_mean=False)],
        [StandardScaler(with_std=False), MinMaxScaler()],
        [RobustScaler(), MaxAbsScaler()],
    ],
    ids=str,
)
def test_scalers(bring, scalers):
    model = fitted("text", *scalers)
    assert_same_answers(bring(model), model)


@pytest.mark.parametrize("task", ["text", "binary", "multilabel"])
def test_skl2onnx_without_zipmap(task):
    model = fitted(task, StandardScaler())
    assert_same_answers(through_onnx(model, options={"zipmap": False}), model)


def test_bare_poisson_regressor_keeps_float64_unless_asked():
    x = X.astype(float) / 200
    model = MLPRegressor(loss="poisson", **SMALL).fit(x, np.rint(x[:, 0] * 3))
    assert_matches(MLP.from_sklearn(model).predict(x), model.predict(x), 1e-13)
    narrow = MLP.from_sklearn(model, dtype="float32")
    assert (narrow.output, narrow.dtype) == ("exp", np.float32)
    assert_same_answers(narrow, model, x)


def test_columns_and_scaling_outlast_further_training():
    frame, y = pytest.importorskip("pandas").DataFrame(X, columns=list("abcdef")), TASKS["text"][1]
    model = make_pipeline(StandardScaler(), "passthrough", MLPClassifier(**SMALL)).fit(frame, y)
    net = MLP.from_sklearn(model).fit(frame, y, epochs=1, optimizer=mlpfast.SGD(0))
    assert_matches(results(net, frame[list("fedcba")]), model.predict_proba(frame))


class Shifted(MLPRegressor):
    def predict(self, X):
        return super().predict(X) + 1


def test_refusals_name_the_step():
    for model, cause in [
        (fitted("text", PCA()), r"step 'pca' \(PCA\)"),
        (fitted("text", MinMaxScaler(clip=True)), "'minmaxscaler'.*clip"),
        (MLPClassifier(), "not fitted"),
        (Shifted(**SMALL).fit(X, X[:, 0]), r"\(Shifted\)"),
    ]:
        with pytest.raises(ValueError, match=cause):
            MLP.from_sklearn(model)
    with pytest.raises(TypeError, match="model must be a fitted"):
        MLP.from_sklearn("model.pkl")
