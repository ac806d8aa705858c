"""scikit-learn's `MLPClassifier` and `MLPRegressor` on mlpfast's engine."""

from .._extras import needs_extra, require_recent_sklearn

with needs_extra("sklearn"):
    import sklearn

    require_recent_sklearn(sklearn.__version__)

from ._classifier import MLPClassifier
from ._regressor import MLPRegressor
from ._skl2onnx import register_converters as _register_converters

_register_converters()

__all__ = ["MLPClassifier", "MLPRegressor"]
