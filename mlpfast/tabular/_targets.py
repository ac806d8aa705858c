"""What the members learn, and the loss by which they are trained and blended."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets

from .. import _checks
from .._checks import Array
from .._data import label_indices, plain_labels
from .._settings import Huber, Quantile

MOST_CLASSES = 10_000
TRIMMED = 0.01  # of the rows at each end, whose size does not set a robust loss's units

RegressionLoss = str | Huber | Quantile


def weighted_quantiles(values: Array, weights: Array | None, shares: Array | float) -> Array:
    order = np.argsort(values)
    below = np.arange(1, len(order) + 1) if weights is None else np.cumsum(weights[order])
    return np.asarray(values[order[np.searchsorted(below[:-1], np.multiply(shares, below[-1]))]])


@dataclass
class Targets:
    """The rows that count in a fit. The other arrays have one entry for each row of the table."""

    values: Array  # class indices, or scaled numbers
    n_classes: int  # 0 for regression
    weights: Array | None
    rows: Array
    loss: RegressionLoss = "cross_entropy"  # in the units of `values`

    @property
    def output(self) -> str:
        return "softmax" if self.n_classes else "exp" if self.loss == "poisson" else "identity"

    @property
    def n_outputs(self) -> int:
        return self.n_classes or 1

    def weights_of(self, rows: Array) -> Array:
        return np.ones(len(rows)) if self.weights is None else self.weights[rows]

    def constant_logits(self, rows: Array) -> Array:
        """The best for those rows, knowing nothing of X."""
        values, weights = self.values[rows], self.weights_of(rows)
        if self.n_classes:
            logs = np.log(np.bincount(values, weights, self.n_classes) + 0.5)
            return np.asarray(logs - logs.mean())
        if self.loss not in ("squared", "poisson"):
            return weighted_quantiles(values, weights, np.array([getattr(self.loss, "q", 0.5)])).astype(float)
        mean = np.array([np.average(values, weights=weights)])
        return np.log(mean + 1e-9) if self.loss == "poisson" else mean

    def losses(self, logits: Array, rows: Array) -> tuple[Array, Array]:
        """Each row's loss, up to a constant, and its derivative by the (rows, outputs) logits."""
        values = self.values[rows, None]
        if self.n_classes:
            logs = log_softmax(logits, axis=1)
            return -np.take_along_axis(logs, values, 1), np.exp(logs) - (values == np.arange(self.n_classes))
        if self.loss == "poisson":
            means = np.exp(np.minimum(logits, 30))
            return means - values * logits, means - values
        errors = logits - values
        if self.loss == "squared":
            return errors**2 / 2, errors
        if isinstance(self.loss, Huber):
            slopes = np.clip(errors, -self.loss.delta, self.loss.delta)
            return slopes * (errors - slopes / 2), slopes
        slopes = (errors > 0) - np.float64(getattr(self.loss, "q", 0.5))
        return slopes * errors, slopes

    def errors(self, outputs: Array, rows: Array) -> Array:
        """Their squares sum to the squared error or the Brier score."""
        values = self.values[rows, None]
        return np.asarray(outputs - (values == np.arange(self.n_classes) if self.n_classes else values))

    def error_weights(self, outputs: Array, rows: Array) -> Array:
        """Near those outputs, squared errors with these weights fall as the loss does."""
        weights = self.weights_of(rows)
        if self.loss == "poisson":
            return np.asarray(weights / np.maximum(outputs[:, 0], 1e-2))
        if self.n_classes or self.loss == "squared":
            return weights
        slopes, errors = self.losses(outputs, rows)[1], self.errors(outputs, rows)
        return np.asarray(weights * ((abs(slopes) + 1e-9) / (abs(errors) + 1e-3))[:, 0])


def read_labels(y: Array) -> tuple[Array, Array]:
    """The class indices and the classes. A blank label or a stray space would silently make another class."""
    labels = plain_labels("y", y)
    check_classification_targets(labels)
    classes = np.unique(labels)
    if not 2 <= len(classes) <= MOST_CLASSES:
        raise ValueError(f"y must have from 2 to {MOST_CLASSES:,} classes, got {len(classes):,} class(es)")
    seen: dict[str, str] = {}
    for label in classes.tolist() if classes.dtype.kind == "U" else ():
        if not label.strip():
            raise ValueError(f"y has the blank label {label!r}; drop those rows, or name their class")
        if (twin := seen.setdefault(label.strip(), label)) != label:
            raise ValueError(
                f"y has the labels {twin!r} and {label!r}, which differ only in spaces; strip them"
            )
    return label_indices(labels, classes), classes


def check_loss(loss: object) -> RegressionLoss:
    if isinstance(loss, Quantile) and np.ndim(loss.q):
        raise ValueError("loss takes one quantile; fit a model for each, or use predict_interval")
    if isinstance(loss, Huber | Quantile):
        return loss
    if not (isinstance(loss, str) and loss in ("squared", "absolute", "poisson")):
        expected = '"squared", "absolute", "poisson", mlpfast.Huber(delta) or mlpfast.Quantile(q)'
        raise ValueError(_checks.mismatch("loss", expected, loss))
    return loss


def read_numbers(y: Array) -> Array:
    if y.dtype.kind in "mM":
        raise TypeError(f"y must hold numbers, got {y.dtype}")
    return np.asarray(check_array(y, dtype=np.float64, ensure_2d=False, input_name="y"))


def scaled_targets(
    y: Array, rows: Array, weights: Array | None, loss: RegressionLoss
) -> tuple[Targets, float, float]:
    """The targets, and the offset and unit that lead back to `y`. A constant has the unit 0."""
    size = float(np.abs(y[rows]).max()) or 1.0  # keeps the squares within range
    scaled, row_weights = y[rows] / size, None if weights is None else weights[rows]
    usual = scaled
    if loss not in ("squared", "poisson"):
        ends = np.quantile(scaled, TRIMMED, method="higher"), np.quantile(scaled, 1 - TRIMMED, method="lower")
        usual = np.clip(scaled, *ends) if ends[0] < ends[1] else scaled
    offset = float(np.average(usual, weights=row_weights))
    unit = float(np.average((usual - offset) ** 2, weights=row_weights)) ** 0.5
    if loss == "poisson":
        for row in rows[scaled < 0][:1]:
            raise ValueError(f'with loss="poisson", y must be at least 0, but row {row} is {y[row]:g}')
        offset, unit = 0.0, offset
    values = np.zeros(len(y), np.float32)
    values[rows] = np.clip((scaled - offset) / (unit or 1), -1e9, 1e9)
    if isinstance(loss, Huber):
        loss = Huber(float(np.clip(loss.delta / size / (unit or 1), 1e-4, 1e9)))
    return Targets(values, 0, weights, rows, loss), offset * size, unit * size
