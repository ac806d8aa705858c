"""Keeping a model's scalings in step with the data that it is trained on."""

from dataclasses import replace

import numpy as np

from .. import _data
from .._checks import Array
from .._data import Dataset, Inputs, Scaling, Schema
from .._model import Model

FAR = 64.0  # times the spread that a column was trained on; what its weights make of more is worth nothing
MOST_EVIDENCE = 1000


def _may_scale(model: Model, layer: int) -> bool:
    """Weights that the user gave act on data as it is, so the side of such a layer gets no scaling."""
    wanted, is_scalable = model.standardize, model.architecture.is_scalable(layer)
    if wanted is None:
        wanted = is_scalable and model.is_as_drawn(layer)
    return not model.schema.fitted and wanted and (is_scalable or layer == 0)


def deferred(model: Model, schema: Schema) -> Schema:
    """For training that judges no scaling: data that outgrows order one still gets one from a later fit."""
    shape = model.architecture
    if not schema.input_drift and _may_scale(model, 0):
        schema = replace(schema, input_drift=_data.Drift(*np.zeros((2, shape.inputs))))
    if not schema.target_drift and shape.output == "identity" and _may_scale(model, -1):
        schema = replace(schema, target_drift=_data.Drift(*np.zeros((2, shape.outputs))))
    return schema


def _change(old: Scaling | None, new: Scaling) -> tuple[Array, Array]:
    """The factor and shift that lead from newly scaled values to what the old scaling made of them."""
    offset, scale = (old.offset, old.scale) if old else (0, 1)
    return scale / new.scale, (new.offset - offset) * scale


def _follow_inputs(model: Model, old: Scaling | None, new: Scaling, before: _data.Drift) -> None:
    """The first layer keeps its function, but for columns that are new or far beyond what it has seen."""
    factor, shift = _change(old, new)
    weights = model.weights[0]
    norms = np.linalg.norm(weights, axis=0)
    kept = np.minimum(1, 2 * norms.max() / np.maximum(norms * factor, 1e-30))
    was_trained = before.evidence >= 0
    kept[was_trained & (factor <= FAR)] = 1
    # A clock outgrows one scaling after another, and each would multiply weights that nothing has trained.
    moves_again = was_trained & (before.centre != 0) & (factor > 1)
    kept[moves_again & (norms > 2 * norms[~moves_again].max(initial=0))] = 0
    # What a column's weights would make of a far shift is as untrained as they are.
    model.biases[0] += weights @ np.where(abs(shift) <= _data.OUTGROWN, shift * kept, 0)
    weights *= np.where(factor < 1, 1, factor * kept)  # only an untrained column is ever magnified


def _follow_targets(model: Model, old: Scaling | None, new: Scaling) -> None:
    """The last layer keeps its predictions, unless they are far outside the new range."""
    factor, shift = _change(old, new)
    model.weights[-1] /= np.maximum(factor, 1)[:, None]
    model.biases[-1][...] = np.clip(
        (model.biases[-1] - shift) / np.maximum(factor, 1), -_data.OUTGROWN, _data.OUTGROWN
    )


def _scale_inputs(model: Model, schema: Schema, data: Dataset, rows: Array | None, evidence: int) -> Schema:
    x, old, drift, engine = data.x, schema.input_scaling, schema.input_drift, model.engine
    if drift:
        if (x.is_sparse or not drift.is_pending) and _data.row_peaks(x, engine, old).max() <= _data.OUTGROWN:
            return schema
    elif not _may_scale(model, 0):
        return schema
    summary = _data.Summary.of(x, rows, engine)
    if drift:
        can_follow, before = model.architecture.starts_dense, drift
        limit = _data.OUTGROWN if can_follow else FAR
        new, drift = _data.later_scaling(x, rows, summary, old, drift, limit, evidence)
        if new and new is not old and can_follow:
            _follow_inputs(model, old, new, before)
    else:
        new, drift = _data.first_scaling(x, rows, summary, model.standardize is True)
    if _data.column_peaks(summary, new).max() > _data.EXTREME:
        data.outlier_weights = _data.outlier_weights(x, engine, new)
    return replace(schema, input_scaling=new, input_drift=drift)


def _scale_targets(model: Model, schema: Schema, data: Dataset, rows: Array | None, evidence: int) -> Schema:
    old, drift, engine = schema.target_scaling, schema.target_drift, model.engine
    if not (drift or _may_scale(model, -1)):
        return schema
    y = Inputs("y", data.targets.values, _data.dense_matrix(data.targets.values))
    if drift and not drift.is_pending and _data.row_peaks(y, engine, old).max() <= _data.OUTGROWN:
        return schema
    summary = _data.Summary.of(y, rows, engine)
    if drift:
        new, drift = _data.later_scaling(y, rows, summary, old, drift, _data.OUTGROWN, evidence)
        if new and new is not old:
            _follow_targets(model, old, new)
    else:
        new, drift = _data.first_scaling(y, rows, summary, model.standardize is True)
    return replace(schema, target_scaling=new, target_drift=drift)


def _weighed_rows(data: Dataset) -> Array | None:
    """A weight of zero often masks a row of junk."""
    if data.weights is None or (counts := data.pick(data.weights) > 0).all() or not counts.any():
        return data.rows
    return np.asarray(data.all_rows()[counts])


def rescale(model: Model, schema: Schema, data: Dataset, held_out: Dataset | None, earlier_rows: int) -> None:
    """Give the model `schema`, with scalings that suit the data. Rows that stay extreme get less weight.

    A stream passes how many rows it has trained on, so that a short burst of bad ones does not outweigh them.
    """
    rows, evidence = _weighed_rows(data), min(max(earlier_rows // 8, _data.EVIDENCE), MOST_EVIDENCE)
    schema = _scale_inputs(model, schema, data, rows, evidence)
    if held_out and schema.input_drift:
        held_out.outlier_weights = _data.outlier_weights(held_out.x, model.engine, schema.input_scaling)
    output, targets = model.architecture.output, data.targets
    if targets.given is not None:
        schema = deferred(model, schema)
    elif output == "identity":
        schema = _scale_targets(model, schema, data, rows, evidence)
    elif output == "exp" and _may_scale(model, -1) and model.is_as_drawn(-1):
        model.biases[-1] += _data.far_log_means(targets.values if rows is None else targets.values[rows])
    if schema is not model.schema:
        model.set_schema(schema)
