"""scikit-learn estimators that take a table as it is and need no tuning."""

from .._extras import needs_extra

with needs_extra("tabular"):
    import sklearn  # noqa: F401

from ._estimators import TabularClassifier, TabularRegressor

__all__ = ["TabularClassifier", "TabularRegressor"]
