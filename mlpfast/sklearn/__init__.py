"""scikit-learn's `MLPClassifier` and `MLPRegressor` on mlpfast's engine."""

try:
    import sklearn  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "sklearn":
        raise
    raise ModuleNotFoundError(
        "mlpfast.sklearn needs scikit-learn, which the extra `sklearn` installs: "
        'run `pip install ".[sklearn]"` in the checkout',
        name="sklearn",
    ) from error

from ._classifier import MLPClassifier
from ._regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
