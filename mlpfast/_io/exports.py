"""What the ONNX and C exports agree on: the types at their two ends, and the labels as plain values."""

from typing import Any

import numpy as np

from .._architecture import check_dtype
from .._model import Model

# An offset of this many spreads leaves a float32 input only 12 bits to tell rows apart.
FAR_OFFSET = 2**12


def input_type(model: Model, asked: Any) -> np.dtype[Any]:
    if asked is not None:
        return check_dtype(asked)
    scaling = model.schema.input_scaling
    is_far = scaling is not None and abs(scaling.offset * scaling.scale).max() > FAR_OFFSET
    return np.dtype(np.float64) if is_far else model.architecture.dtype


def output_type(model: Model) -> np.dtype[Any]:
    return model.architecture.dtype if model.schema.target_scaling is None else np.dtype(np.float64)


def plain_classes(model: Model) -> list[Any] | None:
    classes = model.schema.classes
    if classes is None:
        return None
    if classes.dtype.kind == "S":
        return [label.decode(errors="surrogateescape") for label in classes.tolist()]
    return list((classes.astype(np.float64) if classes.dtype.kind == "f" else classes).tolist())
