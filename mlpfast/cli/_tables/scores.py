"""A model's scores beside those of a guess that ignores the columns. The names are `oof_scores_`'s."""

import math

import numpy as np

from mlpfast._checks import Array
from mlpfast._text import format_table
from mlpfast.tabular import regression_scores

Scores = dict[str, float]

_TITLES = {
    "accuracy": "Accuracy",
    "auc": "AUC",
    "log_loss": "Log loss",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
}


def baseline(y: Array, classifies: bool) -> Scores:
    """For giving every row the classes' shares, or the mean."""
    if not classifies:
        return regression_scores(y, np.full(len(y), y.mean()))
    shares = np.unique(y, return_counts=True)[1] / len(y)
    auc = 0.5 if len(shares) > 1 else math.nan
    return {"accuracy": float(shares.max()), "auc": auc, "log_loss": float(shares @ np.log(1 / shares))}


def for_json(scores: Scores) -> dict[str, float | None]:
    return {name: value if math.isfinite(value) else None for name, value in scores.items()}


def table(columns: dict[str, Scores]) -> str:
    """The measures that every column has."""
    names = [name for name in _TITLES if all(name in scores for scores in columns.values())]
    rows = [[_TITLES[name], *(_figure(name, scores[name]) for scores in columns.values())] for name in names]
    return format_table([["", *columns], *rows])


def _figure(name: str, value: float) -> str:
    if math.isnan(value):
        return "-"
    if name in ("rmse", "mae"):
        return f"{value:,.0f}" if 1000 <= value < 1e15 else f"{value:.4g}"
    return f"{value:z.4f}"
