"""scikit-learn estimators that take a table as it is and need no tuning."""

from .._extras import needs_extra, require_recent_sklearn

with needs_extra("tabular"):
    import dateutil  # noqa: F401
    import sklearn

    require_recent_sklearn(sklearn.__version__)

from ._estimators import TabularClassifier, TabularRegressor

__all__ = ["TabularClassifier", "TabularRegressor"]
