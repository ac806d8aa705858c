"""A tabular model: which columns matter, why one row got its prediction, and how far to trust it."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from .._checks import Array, mismatch, whole
from .._data import label_indices, plain_labels
from . import _drawing as draw

_GROUPS = 10


def _largest_bars(ax: Axes | None, values: Array, names: list[str]) -> Axes:
    shown = np.argsort(-abs(values), kind="stable")[: draw.MOST_BARS]
    ax = draw.axes(ax, 6, 1.3 + 0.24 * len(shown))
    draw.bars(ax, values[shown], [names[place] for place in shown], draw.reach(values))
    return ax


def importances(model: Any, *, ax: Axes | None = None) -> Axes:
    """A tabular model's `feature_importances_`, largest first."""
    values = model.feature_importances_
    ax = _largest_bars(ax, values, list(map(str, model.columns_)))
    ax.set_xlim(left=0)
    ax.set(title="Importance" + draw.bars_note(len(values)), xlabel="share of the gain on held-out rows")
    return ax


def reasons(model: Any, X: Any, row: int = 0, *, ax: Axes | None = None) -> Axes:
    """What each column adds to that row's predicted value, or to the probability of its predicted label."""
    found = model.explain([X] if isinstance(X, dict) else X)
    row = whole("row", row, 0, len(found.values) - 1)
    values, base, subject = found.values[row], found.base_values[row], "Prediction"
    if values.ndim == 2:
        best = int(np.argmax(base + values.sum(axis=0)))
        values, base, subject = (
            values[:, best],
            base[best],
            f"Probability of {draw.short(model.classes_[best])}",
        )
    cells = [f"{cell:.4g}" if isinstance(cell, float) else cell for cell in found.data[row].tolist()]
    ax = _largest_bars(
        ax, values, [f"{name} = {cell}" for name, cell in zip(found.feature_names, cells, strict=True)]
    )
    ax.set_title(f"{subject}: {base + values.sum():.4g}{draw.bars_note(len(values))}", parse_math=False)
    ax.set_xlabel(f"added to {base:.4g}, the prediction for the average inputs")
    return ax


def calibration(model: Any, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """What happened against what was predicted, in ten groups of rows. Use rows that the fit did not see.

    For two classes it shows the probability of the second, and for more that of the predicted label.
    """
    if hasattr(model, "classes_"):
        probabilities = model.predict_proba(X)
        shown = probabilities.argmax(axis=1) if len(model.classes_) > 2 else np.ones(len(probabilities), int)
        predicted, true = probabilities[np.arange(len(shown)), shown], plain_labels("y", np.ravel(y))
        labels = "predicted probability", "share of rows where it came true"
    else:
        predicted, true, shown = model.predict(X), np.ravel(y), None
        labels = "mean prediction", "mean target"
    if len(true) != len(predicted) or not len(true):
        raise ValueError(mismatch("y's length", f"that of X ({len(predicted)}), and above 0", len(true)))
    happened = true.astype(float) if shown is None else label_indices(true, model.classes_) == shown
    groups = np.array_split(np.argsort(predicted), min(_GROUPS, len(predicted)))
    means = np.array([[predicted[rows].mean(), happened[rows].mean()] for rows in groups])
    ax = draw.axes(ax, 4.4, 4.2)
    ax.plot(*[[means.min(), means.max()]] * 2, color=draw.GREY, linestyle=":")
    ax.plot(*means.T, color=draw.BLUE, marker="o")
    ax.set(title="Calibration", xlabel=labels[0], ylabel=labels[1])
    ax.spines[["top", "right"]].set_visible(False)
    return ax
