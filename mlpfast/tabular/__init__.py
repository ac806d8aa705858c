"""scikit-learn estimators that take a table as it is and need no tuning."""

from .._extras import needs_extra, require_recent_sklearn

with needs_extra("tabular"):
    import dateutil  # noqa: F401
    import sklearn

    require_recent_sklearn(sklearn.__version__)

from ._estimators import TabularClassifier, TabularRegressor
from ._explanations import Explanation

# For the command line.
from ._forms import are_codes  # noqa: F401
from ._numbers import NumberForm, number_form  # noqa: F401
from ._scores import classification_scores, regression_scores  # noqa: F401

__all__ = ["Explanation", "TabularClassifier", "TabularRegressor"]
