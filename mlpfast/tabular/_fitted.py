"""A fitted model as plain data: the encoder, and blends of networks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from .._checks import Array
from .._engine import OUTPUTS
from .._model import Model
from ._columns import Column
from ._encoder import Inputs, TableEncoder

MOST_OUTPUTS_PER_BLOCK = 1 << 20
FLOOR = 1e-9  # added before a logarithm; saved models depend on it


@dataclass
class Member:
    model: Model
    n_sparse: int  # its last inputs

    @property
    def n_dense(self) -> int:
        return self.model.architecture.inputs - self.n_sparse

    def outputs(self, inputs: Inputs) -> Array:
        """(rows, classes) probabilities, or (rows, 1) scaled values."""
        return self.model.predict(inputs.leading(self.n_dense, self.n_sparse), OUTPUTS)


def as_logits(output: str, values: Array) -> Array:
    return values if output == "identity" else np.log(values + FLOOR)


@dataclass
class Calibration:
    """A straight line from the logits of a blend to better ones."""

    output: str  # the members' output function
    slope: float  # the inverse temperature
    offsets: Array  # (outputs,)

    def __call__(self, values: Array) -> Array:
        logits = self.slope * as_logits(self.output, values) + self.offsets
        if self.output == "identity":
            return logits
        return np.asarray(softmax(logits, axis=-1) if self.output == "softmax" else np.exp(logits))


@dataclass
class Blend:
    members: list[Member]
    shares: Array  # of each member; they sum to 1
    calibration: Calibration

    def predict(self, inputs: Inputs) -> Array:
        pairs = zip(self.shares, self.members, strict=True)
        return self.calibration(np.asarray(sum(share * member.outputs(inputs) for share, member in pairs)))

    def spread(self, inputs: Inputs) -> Array:
        """The members' standard deviation."""
        first, mean, squares = None, np.zeros(1), np.zeros(1)
        for share, member in zip(self.shares, self.members, strict=True):
            each = self.calibration(member.outputs(inputs).astype(np.float64))
            first = each if first is None else first
            mean, squares = mean + share * (each - first), squares + share * (each - first) ** 2
        return np.asarray(np.sqrt(np.maximum(squares - mean**2, 0)))


@dataclass
class Noise:
    """What conformal intervals need: the expected size of a row's error, and how real errors compared."""

    size: Blend
    ratios: Array  # sorted: out-of-fold errors over their expected sizes

    def bounds(self, coverage: float) -> tuple[float, float]:
        """Infinite if there were too few rows to promise that coverage."""
        outside = int((len(self.ratios) + 1) * (1 - coverage) / 2 + 1e-9)
        return (self.ratios[outside - 1], self.ratios[-outside]) if outside else (-np.inf, np.inf)


@dataclass
class Ensemble:
    encoder: TableEncoder
    blend: Blend
    noise: Noise | None = None

    def blocks(self, columns: list[Column]) -> Iterator[tuple[slice, Inputs]]:
        return self.encoder.blocks(columns, MOST_OUTPUTS_PER_BLOCK // len(self.blend.calibration.offsets))
