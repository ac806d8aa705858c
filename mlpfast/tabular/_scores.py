"""The usual measures of predictions."""

import numpy as np
from sklearn import metrics

from .._checks import Array


def classification_scores(
    true: Array, probabilities: Array, weights: Array | None = None
) -> dict[str, float]:
    """From class indices, where one past the last column stands for a class that the model lacks.

    AUC is each class's against the rest, averaged; NaN if one class has every row.
    """
    right, present = probabilities.argmax(axis=1) == true, np.unique(true)
    totals = np.bincount(true, weights)[present]
    known = true < (width := probabilities.shape[1])
    own = probabilities[np.arange(len(true)), true * known].astype(np.float64) * known
    ranked = (
        present[present < width][width == len(present) == 2 and bool(known.all()) :]
        if len(present) > 1
        else ()
    )
    hits = np.bincount(true, right if weights is None else right * weights)[present]
    areas = [_auc(true == label, probabilities[:, label], weights) for label in ranked]
    return {
        "accuracy": float(np.average(right, weights=weights)),
        "balanced_accuracy": float(np.mean(hits / totals)),
        "auc": float(np.mean(areas)) if areas else np.nan,
        "log_loss": float(np.average(-np.log(np.maximum(own, 1e-15)), weights=weights)),
        "brier": float(
            np.average(np.einsum("ij,ij->i", probabilities, probabilities) - 2 * own + 1, weights=weights)
        )
        / (2 if width == 2 else 1),
    }


def _auc(positive: Array, score: Array, weights: Array | None) -> float:
    """Sorts only the positive rows, which for a thousand classes is far quicker than scikit-learn's."""
    weights = np.ones(len(score)) if weights is None else weights
    order = np.argsort(score[positive])
    ranked, below = score[positive][order], np.append(0, np.cumsum(weights[positive][order]))
    beaten = sum(below[np.searchsorted(ranked, score[~positive], side)] for side in ("left", "right")) / 2
    return float(1 - np.average(beaten, weights=weights[~positive]) / below[-1])


def regression_scores(true: Array, predicted: Array, weights: Array | None = None) -> dict[str, float]:
    size = float(np.abs(true).max()) or 1.0  # keeps the squares within range
    pair = true / size, predicted / size
    return {
        "r2": float(metrics.r2_score(*pair, sample_weight=weights)) if len(true) > 1 else np.nan,
        "rmse": float(metrics.root_mean_squared_error(*pair, sample_weight=weights)) * size,
        "mae": float(metrics.mean_absolute_error(*pair, sample_weight=weights)) * size,
    }
