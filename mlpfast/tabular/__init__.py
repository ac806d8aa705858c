"""scikit-learn estimators that take a table as it is and need no tuning."""

try:
    import sklearn  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "sklearn":
        raise
    raise ModuleNotFoundError(
        'mlpfast.tabular needs scikit-learn: run `pip install ".[tabular]"` in the checkout', name="sklearn"
    ) from error

from ._estimators import TabularClassifier, TabularRegressor

__all__ = ["TabularClassifier", "TabularRegressor"]
