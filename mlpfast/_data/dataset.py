"""From the data arguments of a call to checked datasets, and what a model knows about its data."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._architecture import Architecture
from .._checks import Array, number
from .._engine import Network
from .._settings import Quantile
from .frames import Columns, column_names
from .inputs import Inputs, dense_matrix, in_known_order, read_inputs, row_major
from .row_order import split
from .scaling import Drift, Scaling
from .targets import Targets, given_targets, read_targets
from .weights import class_weights, read_sample_weights, row_weights, with_mean_one


@dataclass(frozen=True, eq=False)
class Schema:
    """What a model knows about its data."""

    classes: Array | None = None
    columns: Columns | None = None
    example_shape: tuple[int, ...] | None = None  # of images
    input_scaling: Scaling | None = None
    target_scaling: Scaling | None = None
    fitted: bool = False
    target_columns: Columns | None = None
    # Where a scaling, or its absence, was chosen from the data and follows it.
    input_drift: Drift | None = None
    target_drift: Drift | None = None


@dataclass
class Dataset:
    x: Inputs
    targets: Targets
    weights: Array | None = None
    rows: Array | None = None  # the rows that count; None for all
    outlier_weights: Array | None = None  # they weigh the loss, but not the score

    def __len__(self) -> int:
        return len(self.x if self.rows is None else self.rows)

    def all_rows(self) -> Array:
        return np.arange(len(self.x), dtype=np.int64) if self.rows is None else self.rows.copy()

    def pick(self, values: Array) -> Array:
        return values if self.rows is None else values[self.rows]

    @property
    def loss_weights(self) -> Array | None:
        if self.weights is None or self.outlier_weights is None:
            return self.outlier_weights if self.weights is None else self.weights
        return np.asarray(self.weights * self.outlier_weights)

    def row_major(self, engine: Network) -> Dataset:
        x, y = (row_major(values, engine) for values in (self.x.values, self.targets.values))
        if x is self.x.values and y is self.targets.values:
            return self
        inputs = self.x if x is self.x.values else replace(self.x, values=x, matrix=dense_matrix(x))
        return replace(self, x=inputs, targets=replace(self.targets, values=y))

    def normalized(self) -> Dataset:
        """With weights whose mean is 1."""
        return self if self.weights is None else replace(self, weights=with_mean_one(self.weights, self.rows))


def _read(
    shape: Architecture, schema: Schema, loss: object, prefix: str, X: Any, y: Any, weights: Any = None
) -> Dataset:
    x = read_inputs(f"{prefix}X", X, shape.inputs, schema.columns, schema.example_shape)
    y = in_known_order(f"{prefix}y", y, schema.target_columns)
    if callable(loss):
        targets = given_targets(f"{prefix}y", y, x)
    elif isinstance(loss, Quantile) and np.ndim(loss.q) and np.size(y) == len(x):
        one = read_targets(f"{prefix}y", y, x, shape.output, 1, None)
        targets = Targets(one.values.repeat(shape.outputs, axis=1))
    else:
        targets = read_targets(f"{prefix}y", y, x, shape.output, shape.outputs, schema.classes)
    name = f"{prefix}weights" if prefix else "sample_weight"
    return Dataset(x, targets, read_sample_weights(name, weights, len(x)))


def _extended(schema: Schema, data: Dataset, y: Any) -> Schema:
    if not schema.fitted:
        shape = data.x.values.shape[1:] if data.x.values.ndim > 2 else schema.example_shape
        schema = replace(schema, example_shape=shape, fitted=True)
    if schema.classes is None and data.targets.classes is not None:
        schema = replace(schema, classes=data.targets.classes)
    if data.x.columns and not schema.columns:
        schema = replace(schema, columns=data.x.columns)
    if not schema.target_columns and data.targets.given is None and len(names := column_names(y) or ()) > 1:
        schema = replace(schema, target_columns=names)
    return schema


def prepare_data(
    shape: Architecture,
    schema: Schema,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    class_weight: object = None,
    validation: Any = None,
    seed: int = 0,
    loss: object = None,
) -> tuple[Dataset, Dataset | None, Schema]:
    """The training data, the validation data, and the schema with the classes and names that they add."""
    data, held_out = _read(shape, schema, loss, "", X, y, sample_weight), None
    by_class = class_weights(class_weight, data.targets, data.weights)
    data.weights = row_weights(data.targets, data.weights, by_class)
    schema = _extended(schema, data, y)
    if isinstance(validation, tuple | list) and len(validation) in (2, 3):
        held_out = _read(shape, schema, loss, "validation ", *validation)
        held_out.weights = row_weights(held_out.targets, held_out.weights, by_class)
    elif validation is not None:
        share = number("validation", validation, "(X, y) or a fraction between 0 and 1", lambda s: 0 < s < 1)
        data, held_out = (replace(data, rows=rows) for rows in split(data.targets, share, seed))
    return data, None if held_out is None else held_out.normalized(), schema
