"""What the ONNX and C exports of a tabular model start from."""

import math
from dataclasses import dataclass

from .._checks import Array
from ._encoder import TableEncoder
from ._fitted import Blend


@dataclass
class Export:
    encoder: TableEncoder
    blend: Blend
    classes: Array | None
    # A regression predicts max(value * unit + offset, floor).
    unit: float = 1.0
    offset: float = 0.0
    floor: float = -math.inf

    def __post_init__(self) -> None:
        if texts := [repr(column.name) for column in self.encoder.columns if column.words]:
            raise ValueError(
                f"an export cannot split free text into words, as the model does for {', '.join(texts)}; "
                "train without such a column, or with it as a category"
            )
