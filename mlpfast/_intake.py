"""From the data arguments of a call to lessons, and what a first fit learns from them."""

from dataclasses import replace
from typing import Any

import numpy as np

from . import _checks
from ._checks import Array
from ._inputs import Inputs, dense_table, frame_columns, in_known_order
from ._lesson import Lesson, check_loss, make_lesson
from ._model import Knowledge, Model
from ._orders import split
from ._scaling import LARGE, SMALL, input_scaling, target_scaling
from ._settings import Loss
from ._targets import Targets, class_weights, read_sample_weights, read_targets, row_weights, with_mean_one


def _first_knowledge(model: Model, x: Inputs, targets: Targets, rows: Array | None, loss: Loss) -> Knowledge:
    known, standardize = model.knowledge, model.standardize
    shape = x.values.shape[1:] if x.values.ndim > 2 else known.example_shape
    known = replace(known, classes=targets.classes, example_shape=shape, fitted=True)
    if standardize is False or (standardize is None and model.drawn_checksum is None):
        return known
    inputs, outputs = input_scaling(x, rows, model.isa, bool(standardize)), None
    if model.architecture.output == "identity":
        y = Inputs("y", targets.values, dense_table(targets.values))
        outputs = target_scaling(y, rows, model.isa, bool(standardize), loss != "squared")
    log_means = _far_log_means(targets, rows) if model.architecture.output == "exp" else None
    # The checksum reads every weight, so it comes last.
    untouched = bool(inputs or outputs or log_means is not None) and model.drawn_checksum == model.checksum()
    if untouched and log_means is not None:
        model.biases[-1][...] = log_means
    return replace(known, input_scaling=inputs, target_scaling=outputs) if standardize or untouched else known


def _far_log_means(targets: Targets, rows: Array | None) -> Array | None:
    """Counts cannot be scaled, so where they are far from one the last biases start at their size."""
    means = (targets.values if rows is None else targets.values[rows]).mean(axis=0, dtype=np.float64)
    means = np.where(means > 0, means, 1)
    return np.log(means) if ((means > LARGE) | (means < SMALL)).any() else None


def _training_weights(model: Model, weights: Array | None, rows: Array | None, streams: bool) -> Array | None:
    """Weights with a mean of 1 over this call's rows or, in a stream, over all its rows so far."""
    if weights is None:
        return None
    counted = weights if rows is None else weights[rows]
    before, seen = model.progress.mean_weight if streams else (0.0, 0)
    mean, scaled = 0.0, weights
    if counted.any() or not before:
        scaled = np.asarray(with_mean_one(weights, rows))
        mean = float(counted.max() * (counted / counted.max()).mean())
    overall = before + (mean - before) * (len(counted) / (seen + len(counted)))
    model.progress.mean_weight = overall, seen + len(counted)
    return np.asarray(scaled * (mean / overall))


def _read_targets(model: Model, name: str, y: Any, x: Inputs, classes: Array | None) -> Targets:
    y = in_known_order(name, y, model.knowledge.target_columns)
    return read_targets(name, y, x, model.architecture, classes)


def read_lesson(
    model: Model, X: Any, y: Any, loss: object, sample_weight: Any, class_weight: object, smoothing: object
) -> Lesson:
    """A lesson for the model as it is."""
    return read_lessons(model, X, y, loss, sample_weight, class_weight, smoothing, None, settle=False)[0]


def read_lessons(
    model: Model,
    X: Any,
    y: Any,
    loss: object,
    sample_weight: Any,
    class_weight: object,
    smoothing: object,
    validation: Any,
    settle: bool,
    streams: bool = False,
) -> tuple[Lesson, Lesson | None]:
    """The training and validation lessons. With `settle`, a first fit's knowledge is fixed here."""
    architecture = model.architecture
    loss, smoothing = check_loss(loss, architecture.output), _checks.fraction("label_smoothing", smoothing)
    x = model.read(X)
    targets = _read_targets(model, "y", y, x, model.knowledge.classes)
    sample_weights = read_sample_weights("sample_weight", sample_weight, len(x))
    by_class = class_weights(class_weight, targets, sample_weights)
    weights = row_weights(targets, sample_weights, by_class)

    rows = held_rows = None
    if not (validation is None or (isinstance(validation, tuple | list) and len(validation) in (2, 3))):
        share = _checks.number(
            "validation", validation, "(X, y) or a fraction between 0 and 1", lambda s: 0 < s < 1
        )
        rows, held_rows = split(targets, share, model.seed)
    if settle and not model.knowledge.fitted:
        model.know(_first_knowledge(model, x, targets, rows, loss))
    if settle and x.columns and not model.knowledge.columns:
        model.know(replace(model.knowledge, columns=x.columns))
    if (
        settle
        and not model.knowledge.target_columns
        and targets.values.ndim == 2
        and architecture.sizes[-1] > 1
    ):
        model.know(replace(model.knowledge, target_columns=frame_columns(y)))
    scaled = _training_weights(model, weights, rows, streams) if settle else with_mean_one(weights)
    lesson = make_lesson(model, x, targets, loss, scaled, rows, smoothing)
    if validation is None:
        return lesson, None
    if held_rows is None:
        x = model.read(validation[0], "validation X")
        targets = _read_targets(model, "validation y", validation[1], x, targets.classes)
        given = read_sample_weights(
            "validation weights", validation[2] if len(validation) > 2 else None, len(x)
        )
        weights = row_weights(targets, given, by_class)
    return lesson, make_lesson(
        model, x, targets, loss, with_mean_one(weights, held_rows), held_rows, smoothing
    )
