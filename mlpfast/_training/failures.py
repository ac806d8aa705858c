"""When training overflows: whether to blame a row of the data, the weights or the learning rate."""

import numpy as np

from .. import _engine
from .._data import Dataset, Summary, column_peaks
from .._model import Model


class DivergenceError(ValueError, FloatingPointError):
    """The loss or the weights overflowed. The network is back at its last finite epoch."""


def require_finite_losses(model: Model, data: Dataset, bound: _engine.Dataset) -> None:
    """Raise if a row gives no finite loss under the present weights."""
    rows = data.all_rows()
    losses = np.empty(len(rows), model.architecture.dtype)
    model.run(data.x, _engine.LOGITS, rows, dataset=bound, losses=losses)
    for row in rows[~np.isfinite(losses)][:1]:
        problem = f"the loss of row {row} overflows {model.architecture.dtype}"
        model.require_sound_parameters(problem)
        raise ValueError(f"{problem}: its inputs or targets are too large")


def require_moderate_inputs(model: Model, data: Dataset) -> None:
    """Raise for an input so large that its gradient, once squared, overflows at any rate."""
    x, scaling, dtype = data.x, model.schema.input_scaling, model.architecture.dtype
    sizes = column_peaks(Summary.of(x, None, model.engine), scaling)
    column = int(sizes.argmax())
    if sizes[column] > np.finfo(dtype).max ** 0.5 / 1000:
        values = x.column(column)
        row = int(abs(values).argmax())
        raise ValueError(
            f"{x.name} has {values[row]:.3g} at {x.place(row, column)}, which overflows {dtype} in training; "
            "fix or drop that row"
        )
