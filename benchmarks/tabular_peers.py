"""What the tabular estimators are compared with, and how one fit is scored."""

import time
import warnings

import numpy as np
from pandas.api.types import is_numeric_dtype
from sklearn.compose import TransformedTargetRegressor, make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def for_peers(X):
    """Dates as seconds and text as categories: the peers take neither as it is."""
    dates = {name: X[name].astype("datetime64[s]").astype("int64") for name in X.select_dtypes("datetime")}
    X = X.assign(**dates)
    return X.astype({name: float if is_numeric_dtype(X[name]) else "category" for name in X})


def scaled_mlp(classifies, seed):
    """scikit-learn's default MLP, with standardised inputs and target, and one-hot categories."""
    columns = make_column_transformer(
        (
            make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler()),
            make_column_selector(dtype_exclude="category"),
        ),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    if classifies:
        return make_pipeline(columns, MLPClassifier(random_state=seed))
    network = TransformedTargetRegressor(MLPRegressor(random_state=seed), transformer=StandardScaler())
    return make_pipeline(columns, network)


def boosting(classifies, seed):
    return (HistGradientBoostingClassifier if classifies else HistGradientBoostingRegressor)(
        random_state=seed
    )


def measure(make, X, y, seed):
    """Fit `make(classifies, seed)` on 70% of the rows and score it on the rest."""
    classifies = not is_numeric_dtype(y)
    X, X_test, y, y_test = train_test_split(
        X, y, test_size=0.3, random_state=seed, stratify=y if classifies else None
    )
    model = make(classifies, seed)
    wall, cpu = time.perf_counter(), time.process_time()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(X, y)
    figures = {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}
    if not classifies:
        return figures | {"error": root_mean_squared_error(y_test, model.predict(X_test))}
    return figures | {
        "error": float(np.mean(model.predict(X_test) != y_test)),
        "log_loss": log_loss(y_test, model.predict_proba(X_test), labels=model.classes_),
    }
