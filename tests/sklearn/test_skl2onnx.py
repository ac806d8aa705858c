"""skl2onnx converts the drop-in as it does scikit-learn's estimators."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from serving_cases import onnx_session
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mlpfast.sklearn import MLPClassifier, MLPRegressor

skl2onnx = pytest.importorskip("skl2onnx")
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, y = load_iris(return_X_y=True)
X = X.astype(np.float32)


def converted(kind, targets, options=None):
    pipeline = make_pipeline(
        StandardScaler(), kind(hidden_layer_sizes=(7, 5), max_iter=20, random_state=0)
    ).fit(X, targets)
    graph = skl2onnx.to_onnx(pipeline, X[:1], options=options)
    return pipeline, onnx_session(graph.SerializeToString()).run(None, {"X": X})


@pytest.mark.parametrize("targets", [y, np.array(["a", "b", "b"])[y], np.eye(3, dtype=int)[y]])
@pytest.mark.parametrize("options", [{"zipmap": False}, {MLPClassifier: {"zipmap": False}}])
def test_classifiers(targets, options):
    pipeline, (labels, probabilities) = converted(MLPClassifier, targets, options)
    assert_array_equal(labels, pipeline.predict(X))
    assert_allclose(probabilities, pipeline.predict_proba(X), atol=1e-5)


def test_zipmap_is_the_default():
    pipeline, (_, rows) = converted(MLPClassifier, y + 5)
    assert rows[0] == pytest.approx(dict(zip([5, 6, 7], pipeline.predict_proba(X)[0], strict=True)), abs=1e-5)


def test_a_regressor():
    pipeline, (values,) = converted(MLPRegressor, y)
    assert_allclose(values.ravel(), pipeline.predict(X), atol=1e-5)


@pytest.mark.parametrize("order", ["import skl2onnx; {}", "{}; assert 'skl2onnx' not in sys.modules"])
def test_either_package_may_be_imported_first(order):
    code = f"""
import importlib.util, sys
{order.format("from mlpfast.sklearn import MLPRegressor")}
model = MLPRegressor(max_iter=1).fit([[0.0], [1.0]], [0, 1])
importlib.util.find_spec("skl2onnx")  # as libraries do to see whether it is installed
from skl2onnx import to_onnx
print([node.op_type for node in to_onnx(model, model.coefs_[1]).graph.node])
"""
    assert "MatMul" in subprocess.check_output([sys.executable, "-W", "ignore", "-c", code], text=True)
