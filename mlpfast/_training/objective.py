"""What training minimises, and its value, gradient and score on a dataset."""

import math
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from .. import _engine
from .._checks import Array, choice, fraction, mismatch
from .._data import Dataset, Inputs, dense_matrix, real_array
from .._model import Model
from .._settings import Cosine, Huber, Loss, LossFunction, Quantile
from .failures import require_finite_losses

# The first of each is the default.
LOSSES = {
    "softmax": ("cross_entropy",),
    "sigmoid": ("binary_cross_entropy",),
    "identity": ("squared", "absolute", "huber", "quantile"),
    "exp": ("poisson",),
}
LARGEST = {4: float(np.finfo(np.float32).max), 8: float(np.finfo(np.float64).max)}


@dataclass(frozen=True)
class Objective:
    loss: Loss
    smoothing: float
    # The engine sums a row's loss over the outputs. These multiply what it reports and what it descends.
    loss_scale: float
    gradient_scale: float
    cap: float = math.inf  # on each -log(probability)
    divide_by_batch_weight: bool = False

    @classmethod
    def checked(cls, model: Model, loss: object = None, smoothing: object = 0.0) -> Objective:
        """The mean over rows and, but for softmax, over outputs."""
        output = model.architecture.output
        outputs = model.architecture.outputs
        if callable(loss) and not isinstance(loss, type | Cosine):
            if fraction("label_smoothing", smoothing):
                raise ValueError(mismatch("label_smoothing, with a loss function,", "0", smoothing))
            return cls(loss, 0, 1, 1)
        if isinstance(loss, Quantile) and np.ndim(loss.q) and np.size(loss.q) != outputs:
            raise ValueError(
                f"{np.size(loss.q)} quantiles need as many outputs, but the network has {outputs}"
            )
        if not (isinstance(loss, Huber | Quantile) and output == "identity"):
            names = LOSSES[output]
            name = names[0] if loss is None else choice(f'loss, for output="{output}",', loss, names)
            loss = Huber() if name == "huber" else Quantile() if name == "quantile" else name
        if (smoothing := fraction("label_smoothing", smoothing)) and output not in ("softmax", "sigmoid"):
            raise ValueError(mismatch(f'label_smoothing, for output="{output}",', "0", smoothing))
        scale = 1 if output == "softmax" else 1 / outputs
        return cls(loss, smoothing, scale, scale)

    def bind(self, model: Model, data: Dataset) -> _engine.Dataset:
        """The data and a built-in loss, as the engine takes them."""
        name, parameters, outputs = str(self.loss), None, model.architecture.outputs
        if isinstance(self.loss, Huber):
            scaling = model.schema.target_scaling
            name, parameters = "huber", self.loss.delta * (scaling.scale if scaling else np.ones(outputs))
        elif isinstance(self.loss, Quantile):
            name, parameters = "quantile", np.full(outputs, self.loss.q)
        values = data.targets.values
        as_indices = data.targets.are_labels and model.architecture.output == "softmax"
        targets = values if as_indices else dense_matrix(values.reshape(len(values), -1))
        return _engine.Dataset(data.x.matrix, targets, data.loss_weights, name, parameters, self)

    def call(
        self, model: Model, data: Dataset, rows: Array, dropout: tuple[int, int] | None = None
    ) -> tuple[float, _engine.Dataset]:
        """For the user's function: the sum of those rows' losses, and the data bound to its derivatives."""
        function, y = cast(LossFunction, self.loss), cast(Array, data.targets.given)
        # An earlier fit may have scaled the targets, but the function compares z with y as it was given.
        scaling, dtype = model.schema.target_scaling, model.architecture.dtype
        z = model.run(data.x, _engine.OUTPUTS if scaling else _engine.LOGITS, rows, dropout=dropout)
        result = function(z, y[rows])
        if not isinstance(result, tuple | list) or len(result) != 2:
            expected = "a pair: the loss of each row, and its derivative by z"
            raise TypeError(mismatch("what the loss function returns", expected, result))
        losses = checked_rows("the loss function's losses", result[0], (len(z), 1), dtype, rows)[:, 0]
        derivative = checked_rows("the loss function's derivatives", result[1], z.shape, dtype, rows)
        derivative, weights = derivative / scaling.scale if scaling else derivative, data.loss_weights
        total = losses.sum(dtype=np.float64) if weights is None else losses @ weights[rows]
        return float(total), self.bind_gradient(data.x, derivative, weights)

    def bind_gradient(self, x: Inputs, derivative: Array, weights: Array | None = None) -> _engine.Dataset:
        return _engine.Dataset(x.matrix, dense_matrix(derivative), weights, "given_gradient", None, self)


def checked_rows(name: str, given: Any, shape: tuple[int, ...], dtype: Any, rows: Array | range) -> Array:
    """What the user computed for those rows. A single column may come flat."""
    values = real_array(name, given)
    if values.shape == shape and _engine.is_plainly_finite(values, LARGEST[dtype.itemsize]):
        return values
    if values.shape != shape and (shape[1] > 1 or values.shape != shape[:1]):
        raise ValueError(f"{name} must have shape {shape if shape[1] > 1 else shape[:1]}, got {values.shape}")
    values = values.reshape(shape)
    sizes = abs(values)
    if sizes.size and not sizes.item(worst := sizes.argmax()) <= LARGEST[dtype.itemsize]:
        row, column = divmod(int(worst), shape[1])
        raise ValueError(f"{name} must be finite in {dtype}, got {values[row, column]} for row {rows[row]}")
    return values


class FullBatch:
    """The loss and the gradient over a whole dataset, without dropout, at the model's present parameters."""

    def __init__(self, model: Model, data: Dataset, objective: Objective) -> None:
        self._model, self._data, self._objective = model, data, objective
        self._bound = None if callable(objective.loss) else objective.bind(model, data)
        self._rows, self._workspace = (
            data.all_rows(),
            _engine.Workspace(model.engine, data.x.matrix, len(data)),
        )
        self.gradient = model.engine.zeros()  # laid out like the parameters
        self._sink = _engine.Optimizer.sink(model.engine, self.gradient)

    def compute(self) -> float:
        """Fill `gradient` and return the loss."""
        self._workspace.take_loss()
        total, bound = (
            (None, self._bound) if self._bound else self._objective.call(self._model, self._data, self._rows)
        )
        if not self._workspace.train(self._sink, bound, self._rows, np.zeros(1)):
            require_finite_losses(self._model, self._data, bound)
            raise ValueError(f"the loss overflows {self._model.architecture.dtype}")
        return (self._workspace.take_loss() if total is None else total) / len(self._rows)


def _r_squared(predicted: Array, true: Array, weights: Array | None) -> float:
    # Measured from the first target in units of the range, so that no square overflows or vanishes.
    true = true.astype(np.float64)
    origin, unit = true[0], np.ptp(true, axis=0)
    unit = np.where(unit > 0, unit, 1)
    predicted, true = (predicted - origin) / unit, (true - origin) / unit
    errors = np.average((predicted - true) ** 2, axis=0, weights=weights)
    spreads = np.average((true - np.average(true, axis=0, weights=weights)) ** 2, axis=0, weights=weights)
    # A constant target scores 1 if it is met exactly, else 0.
    return float(np.mean(np.where(spreads > 0, 1 - errors / np.where(spreads > 0, spreads, 1), errors == 0)))


def evaluate(model: Model, data: Dataset, objective: Objective | None = None) -> tuple[float, float]:
    """The loss (NaN without an objective) and the score: accuracy, or R² averaged over the targets."""
    output, loss = model.architecture.output, math.nan
    kind = {"softmax": _engine.LABELS, "sigmoid": _engine.LOGITS}.get(output, _engine.OUTPUTS)
    weights = None if data.weights is None else data.pick(data.weights)
    if objective is None:
        out = model.run(data.x, kind, data.rows)
    else:
        losses = np.empty(len(data), model.architecture.dtype)
        out = model.run(data.x, kind, data.rows, dataset=objective.bind(model, data), losses=losses)
        factors = 1.0 if data.outlier_weights is None else data.pick(data.outlier_weights)
        loss = float(np.average(losses.astype(np.float64) * factors, weights=weights)) * objective.loss_scale
    if output == "softmax":
        right = out == data.pick(data.targets.class_indices())
    elif output == "sigmoid":
        right = ((out > 0) == (data.pick(data.targets.values).reshape(out.shape) > 0.5)).all(axis=1)
    else:
        return loss, _r_squared(out, data.pick(data.targets.values), weights)
    return loss, float(np.average(right, weights=weights))
