"""scikit-learn's `MLPClassifier` and `MLPRegressor` on mlpfast's engine."""

from .._extras import needs_extra

with needs_extra("sklearn"):
    import sklearn  # noqa: F401

from ._classifier import MLPClassifier
from ._regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
