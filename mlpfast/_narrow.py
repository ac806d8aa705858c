"""A dense layer's weights in bfloat16 or int8."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ._checks import Array

LARGEST_INT8 = 127
LARGEST_BFLOAT16 = 0x7F7F  # as bits
BALANCED_INPUTS = 64  # neighbours whose rounding errors cancel


def _or_one(scales: Array) -> Array:
    return np.where(scales > 0, scales, 1)


def _input_sizes(weights: Array) -> Array:
    """How strongly each input acts, whatever the units of the inputs and of the outputs.

    Inputs are rounded in these units, so one that is small and heavily weighted loses no more than the rest.
    """
    squares, inputs = np.square(weights, dtype=np.float64), np.ones(weights.shape[1])
    for _ in range(4):
        # Not through BLAS, whose threads would spin on during the first predictions.
        outputs = np.einsum("ji,i->j", squares, 1 / _or_one(inputs))
        inputs = np.einsum("ji,j->i", squares, 1 / _or_one(outputs))
    return np.asarray(np.sqrt(inputs))


def _balanced_rounding(steps: Array) -> Array:
    """To the nearest integers, but for the few near a half that make each run's errors sum to about zero.

    Pixels and a ReLU's outputs share a sign, so the errors' sum would shift an output on every row.
    """
    values = np.rint(steps)
    for first in range(0, steps.shape[1], BALANCED_INPUTS):
        run = values[:, first : first + BALANCED_INPUTS]
        errors = run - steps[:, first : first + BALANCED_INPUTS]
        excess = np.rint(errors.sum(axis=1, keepdims=True))
        ranks = np.argsort(-errors * excess, kind="stable").argsort()
        run -= np.sign(excess) * (ranks < abs(excess))
    return np.asarray(values)


@dataclass(frozen=True, eq=False)
class NarrowWeights:
    """`values` are (outputs, inputs): the bits of bfloat16, or int8 that both scales multiply."""

    precision: str
    values: Array
    input_scales: Array | None = None
    output_scales: Array | None = None
    float_products: bool = False  # the layer's inputs are not rounded, on any CPU

    @classmethod
    def of(cls, weights: Array, precision: str) -> Self:
        """From finite float32 weights."""
        if precision == "bfloat16":
            bits = np.ascontiguousarray(weights).view(np.uint32)
            sizes = np.minimum(((bits & 0x7FFFFFFF) + 0x7FFF + (bits >> 16 & 1)) >> 16, LARGEST_BFLOAT16)
            return cls(precision, (bits >> 16 & 0x8000 | sizes).astype(np.uint16))
        inputs = _input_sizes(weights)
        peaks = (abs(weights) / _or_one(inputs)).max(axis=1)
        # A scaled input then has the size of what it adds to an output, and overflows only if that does.
        input_scales = (inputs * peaks.max()).clip(max=np.finfo(np.float32).max).astype(np.float32)
        output_scales = (peaks / _or_one(peaks.max()) / LARGEST_INT8).astype(np.float32)
        steps = weights / _or_one(input_scales) / _or_one(output_scales)[:, None]
        values = _balanced_rounding(steps).clip(-LARGEST_INT8, LARGEST_INT8).astype(np.int8, order="C")
        return cls(precision, values, input_scales, output_scales)

    def widened(self) -> Array:
        if self.input_scales is None or self.output_scales is None:
            return (self.values.astype(np.uint32) << 16).view(np.float32)
        with np.errstate(over="ignore"):
            return np.asarray(self.values * self.output_scales[:, None] * self.input_scales)
