"""A fitted model as plain data: the encoder, and blends of networks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from .._checks import Array
from .._engine import OUTPUTS, TableBlend, allowed_threads, threads_for_jobs
from .._model import Model
from ._columns import Column
from ._encoder import Inputs, Rows, TableEncoder

Predictor = Callable[[Rows, int | None], Array]  # of the rows and n_jobs

MOST_OUTPUTS_PER_BLOCK = 1 << 20  # of all members together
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

    def on_differences(self, encoder: TableEncoder) -> Model:
        """The same function of the bins' differences, whose zeros the engine skips.

        A bin's rise is the sum of the differences from it to the end of its run.
        """
        old, first = self.model, encoder.widths[0]
        if self.n_dense == first:
            return old
        new = Model(old.architecture, seed=0, threads=1, backend=old.backend)
        new.engine.parameters[...] = old.engine.parameters
        weights, (*_, offset, factor) = (
            new.weights[0][:, first : self.n_dense],
            encoder.bins[:, : self.n_dense - first],
        )
        scaled = weights * factor
        new.biases[0] -= (scaled * offset).sum(axis=1)
        sums = np.hstack([np.zeros((len(scaled), 1)), scaled.cumsum(axis=1)])
        weights[...] = sums[:, 1:] - sums[:, encoder.run_starts[: len(factor)]]
        return new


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
        if self.output == "exp":
            return np.asarray(np.exp(logits))
        powers = np.exp(logits - logits.max(axis=-1, keepdims=True))  # SciPy's softmax is slow on one row
        return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


@dataclass
class Blend:
    members: list[Member]
    shares: Array  # of each member; they sum to 1
    calibration: Calibration

    def uncalibrated(self, inputs: Inputs) -> Array:
        pairs = zip(self.shares, self.members, strict=True)
        return np.asarray(sum(share * member.outputs(inputs) for share, member in pairs))

    def predict(self, inputs: Inputs) -> Array:
        return self.calibration(self.uncalibrated(inputs))

    def compiled(self, encoder: TableEncoder) -> Predictor:
        """`predict`, with the encoding and all the members in one call of the engine."""
        networks = [member.on_differences(encoder).engine for member in self.members]
        blend = TableBlend(
            encoder.compiled, networks, [(m.n_dense, m.n_sparse) for m in self.members], self.shares
        )
        threads = cache(lambda n_jobs: allowed_threads(threads_for_jobs(n_jobs)))
        return lambda rows, n_jobs: self.calibration(blend(*rows, threads(n_jobs)))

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
    importances: Array | None = None  # of each column

    @cached_property
    def predict(self) -> Predictor:
        return self.blend.compiled(self.encoder)

    @cached_property
    def predict_noise(self) -> Predictor:
        assert self.noise
        return self.noise.size.compiled(self.encoder)

    def spread(self, rows: Rows) -> Array:
        return self.blend.spread(self.encoder.inputs(rows))

    def blocks(self, columns: list[Column]) -> Iterator[tuple[slice, Rows]]:
        outputs = len(self.blend.members) * len(self.blend.calibration.offsets)
        return self.encoder.blocks(columns, MOST_OUTPUTS_PER_BLOCK // outputs)
