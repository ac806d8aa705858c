"""A data set with its loss: what the engine trains on, differentiates or scores."""

from dataclasses import dataclass

import numpy as np

from . import _native
from ._checks import Array, choice, mismatch
from ._inputs import Inputs, dense_table
from ._model import Model
from ._settings import Huber, Loss, Quantile
from ._targets import Targets

# The first of each is the default.
LOSSES = {
    "softmax": ("cross_entropy",),
    "sigmoid": ("binary_cross_entropy",),
    "identity": ("squared", "absolute", "huber", "quantile"),
    "exp": ("poisson",),
}


def check_loss(loss: object, output: str) -> Loss:
    if loss is None:
        return LOSSES[output][0]
    if isinstance(loss, Huber | Quantile) and output == "identity":
        return loss
    name = choice(f'loss, for output="{output}",', loss, LOSSES[output])
    return Huber() if name == "huber" else Quantile() if name == "quantile" else name


@dataclass
class Lesson:
    x: Inputs
    targets: Targets
    objective: _native.Objective
    weights: Array | None
    rows: Array | None = None  # the rows that count; None for all
    # The engine sums a row's loss over the outputs.
    loss_scale: float = 1.0
    gradient_scale: float = 1.0
    divide_by_batch_weight: bool = False

    def __len__(self) -> int:
        return len(self.x if self.rows is None else self.rows)

    def all_rows(self) -> Array:
        return np.arange(len(self.x), dtype=np.int64) if self.rows is None else self.rows.copy()

    def pick(self, values: Array) -> Array:
        return values if self.rows is None else values[self.rows]


def make_lesson(
    model: Model,
    x: Inputs,
    targets: Targets,
    loss: Loss,
    weights: Array | None = None,
    rows: Array | None = None,
    smoothing: float = 0.0,
    cap: float = np.inf,
) -> Lesson:
    """A loss that is the mean over rows and, but for softmax, over outputs. `cap` limits each -log(p)."""
    output, outputs = model.architecture.output, model.architecture.sizes[-1]
    if smoothing and output not in ("softmax", "sigmoid"):
        raise ValueError(mismatch(f'label_smoothing, for output="{output}",', "0", smoothing))
    name, parameters = str(loss), None
    if isinstance(loss, Huber):
        scaling = model.knowledge.target_scaling
        name, parameters = "huber", loss.delta * (scaling.scale if scaling else np.ones(outputs))
    elif isinstance(loss, Quantile):
        name, parameters = "quantile", np.full(outputs, loss.q)
    values = targets.values
    as_indices = targets.are_labels and output == "softmax"
    given = values if as_indices else dense_table(values[:, None] if targets.are_labels else values)
    scale = 1 if output == "softmax" else 1 / outputs
    return Lesson(
        x, targets, _native.Objective(name, given, parameters, smoothing, cap), weights, rows, scale, scale
    )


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


def evaluate(model: Model, lesson: Lesson, with_loss: bool = True) -> tuple[float, float]:
    """The loss (NaN unless asked for) and the score: accuracy, or R² averaged over the targets."""
    output = model.architecture.output
    answer = {"softmax": _native.LABELS, "sigmoid": _native.LOGITS}.get(output, _native.OUTPUTS)
    losses = np.empty(len(lesson), model.architecture.dtype) if with_loss else None
    out = model.predict(
        lesson.x, answer, lesson.rows, objective=lesson.objective if with_loss else None, losses=losses
    )
    weights = None if lesson.weights is None else lesson.pick(lesson.weights)
    loss = (
        np.nan
        if losses is None
        else float(np.average(losses.astype(np.float64), weights=weights)) * lesson.loss_scale
    )
    if output == "softmax":
        right = out == lesson.pick(lesson.targets.class_indices())
    elif output == "sigmoid":
        right = ((out > 0) == (lesson.pick(lesson.targets.values).reshape(out.shape) > 0.5)).all(axis=1)
    else:
        return loss, _r_squared(out, lesson.pick(lesson.targets.values), weights)
    return loss, float(np.average(right, weights=weights))
