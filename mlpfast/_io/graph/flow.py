"""The importers' common vocabulary: values that depend on a graph's input, and what may be done to them.

Reshaping never reorders, so such a value is always `rows` examples of `width` numbers, whatever its shape.
Each operation checks that it treats every example alike and alone.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from ..._architecture import MOST_UNITS
from ..._checks import Array, whole
from ..._settings import Activation


@contextlib.contextmanager
def importing(part: str) -> Iterator[None]:
    """Name the source's layer in any refusal."""
    try:
        with np.errstate(all="ignore"):  # `Network.build` refuses what is not finite
            yield
    except ValueError as error:
        raise ValueError(f"cannot import {part}: {error}") from None


class Step:
    """A node of the graph. Its `fork` is its dominator: the last step that every path to it goes through.

    The kinds are input, linear, affine, activate, norm, dropout, pick, mean, add, join and widen (to
    float64), and erf, abs, log, power, product and above, which only mean something in a formula.
    """

    def __init__(self, kind: str, node: str, width: int, sources: Sequence[Step], *values: Any) -> None:
        self.kind, self.node, self.sources, self.values = kind, node, sources, values
        self.width = whole("its width", width, 1, MOST_UNITS)
        self.fork: Step = reduce(last_shared, sources) if sources else self
        self.depth: int = self.fork.depth + 1 if sources else 0

    @property
    def narrow(self) -> Step:
        """The step before any widening, which changes no value."""
        step = self
        while step.kind == "widen":
            step = step.fork
        return step

    def applies(self, activation: Activation) -> bool:
        return self.kind == "activate" and self.values[0] == activation


def last_shared(one: Step, other: Step) -> Step:
    while one is not other:
        if one.depth == other.depth == 0:
            raise ValueError("it combines two inputs, and a network has one input")
        one, other = (one.fork, other) if one.depth > other.depth else (one, other.fork)
    return one


@dataclass(frozen=True)
class Flow:
    step: Step
    rows: int
    shape: tuple[int, ...]
    node: str = ""  # the one that is reading it
    classes: Array | None = None
    is_label: bool = False  # a class chosen from the step's values

    @classmethod
    def input(cls, example: Sequence[int], rows: int = 1) -> Flow:
        return cls(Step("input", "the input", math.prod(example), (), *example), rows, (rows, *example))

    @property
    def width(self) -> int:
        return self.step.width

    def then(
        self, kind: str, *values: Any, shape: Sequence[int] | None = None, others: Sequence[Flow] = ()
    ) -> Flow:
        shape = self.shape if shape is None else tuple(shape)
        sources = [flow.step for flow in (self, *others)]
        step = Step(kind, self.node, math.prod(shape) // self.rows, sources, *values)
        return replace(self, step=step, shape=shape)

    def reshaped(self, shape: list[int]) -> Flow:
        """One size may be -1."""
        total = math.prod(self.shape)
        if shape.count(-1) == 1 and 0 not in shape:
            shape = [total // -math.prod(shape) if size == -1 else size for size in shape]
        if math.prod(shape) != total or min(shape, default=1) < 1:
            raise ValueError("its shape does not fit the values of every batch")
        return replace(self, shape=tuple(shape))

    def require_examples_along(self, axis: int) -> None:
        rank = len(self.shape)
        apart = self.rows == 1 or (self.shape[0] == self.rows and axis not in (0, -rank))
        if not (apart and -rank <= axis < rank and self.shape[axis] == self.width):
            raise ValueError(
                f"its axis {axis} does not hold each example's {self.width} values, and no others"
            )

    @property
    def example(self) -> tuple[int, ...]:
        """The shape for a batch of one."""
        if self.rows > 1 and self.shape[0] != self.rows:
            raise ValueError("its input does not have one example along each index of the first axis")
        return self.shape if self.rows == 1 else (1, *self.shape[1:])

    def by_column(self, constant: Any) -> Array:
        """A constant that broadcasts against this value, as one number or one for each column."""
        if isinstance(constant, Flow):
            raise ValueError("only its first input may depend on the network's input")
        constant = np.asarray(constant)
        if constant.dtype not in (np.float32, np.float64):
            raise ValueError(f"it computes in {constant.dtype}, not in float32 or float64")
        if constant.size == 1 and constant.ndim <= len(self.shape):
            return np.asarray(constant, np.float64).reshape(())
        if constant.shape == self.shape and self.rows > 1 and (constant == constant[0]).all():
            constant = constant[:1]
        if np.broadcast_shapes(constant.shape, self.example) != self.example:
            raise ValueError(f"its constant of shape {constant.shape} is not the same for every example")
        return np.broadcast_to(constant.astype(np.float64), self.example)

    def affine(self, offset: Any = 0.0, scale: Any = 1.0, shift: Any = 0.0) -> Flow:
        """`(x - offset) * scale + shift`."""
        return self.then("affine", *map(self.by_column, (offset, scale, shift)))

    def linear(self, weights: Any, biases: Any = None) -> Flow:
        """`weights` has shape (outputs, inputs)."""
        self.require_examples_along(-1)
        if weights.dtype not in (np.float32, np.float64):
            raise ValueError(f"its weights must be float32 or float64, got {weights.dtype}")
        if weights.ndim != 2 or weights.shape[1] != self.width or not weights.size:
            raise ValueError(f"it multiplies {self.width} values by weights of shape {weights.shape[::-1]}")
        z = self.then("linear", weights, shape=(*self.shape[:-1], len(weights)))
        return z if biases is None else z.affine(shift=biases)

    def activate(self, activation: Activation) -> Flow:
        """A hidden activation, or "softmax" or "exp" at the very end."""
        return self if activation == "identity" else self.then("activate", activation)

    def softmax(self, axis: int) -> Flow:
        self.require_examples_along(axis)
        return self.activate("softmax")

    def batch_norm(self, gain: Any, bias: Any, mean: Any, variance: Any, epsilon: float) -> Flow:
        gain, bias, mean, variance = (
            self.by_column(np.reshape(part, (-1, *[1] * (len(self.shape) - 2))))
            for part in (gain, bias, mean, variance)
        )
        return self.affine(mean, gain / np.sqrt(variance + epsilon), bias)

    def layer_norm(self, axis: int, gain: Any, bias: Any, epsilon: float) -> Flow:
        """Over the axes from `axis` on."""
        self.reshaped([*self.shape[:axis], -1]).require_examples_along(-1)
        return self.then("norm", epsilon).affine(scale=gain, shift=bias)

    def mean(self, axes: Sequence[int] | None, keepdims: bool) -> Flow:
        if not axes or len(axes) > 1:
            raise ValueError("it must average along one axis, that of each example's values")
        self.require_examples_along(axes[0])
        shape = list(self.shape)
        shape[axes[0]] = 1
        if not keepdims:
            del shape[axes[0]]
        return self.then("mean", shape=shape)

    def pick(self, axis: int, index: Any) -> Flow:
        """`index` is a slice, a number or an array of numbers."""
        axis = range(len(self.shape))[axis]
        if axis == 0 and self.rows > 1:
            if isinstance(index, slice) and index.indices(2**31 - 1) == (0, 2**31 - 1, 1):
                return self
            raise ValueError("it picks rows of the batch")
        columns = np.arange(self.width).reshape(self.example)[(*[slice(None)] * axis, index)]
        shape = columns.shape if self.rows == 1 else (self.rows, *columns.shape[1:])
        return self.then("pick", columns.ravel(), shape=shape)

    def split(self, axis: int, sizes: Sequence[int]) -> list[Flow]:
        ends = np.cumsum(sizes)
        return [self.pick(axis, slice(end - size, end)) for size, end in zip(sizes, ends, strict=True)]

    def combined(self, kind: str, other: Flow) -> Flow:
        """Column by column. Either value may be one number an example."""
        wide, narrow = sorted((self, other), key=lambda flow: -flow.width)
        spreads = narrow.width == 1 and len(narrow.shape) == len(wide.shape)
        if self.shape != other.shape and not (spreads and narrow.example and wide.example):
            raise ValueError(f"it combines values of shapes {self.example} and {other.example}")
        return self.then(kind, shape=wide.shape, others=[other])

    @staticmethod
    def subtract(first: Any, second: Any) -> Flow:
        if not isinstance(second, Flow):
            return Flow.affine(first, offset=second)
        if not isinstance(first, Flow):
            return second.affine(offset=first, scale=-1.0)
        return first.combined("add", second.affine(scale=-1.0))

    @staticmethod
    def join(parts: Sequence[Any], axis: int) -> Flow:
        if not all(isinstance(part, Flow) for part in parts):
            raise ValueError("it joins a constant to the network's values")
        first: Flow = parts[0]
        if len(parts) == 1:
            return first
        for part in parts:
            part.require_examples_along(axis)
        shape = list(first.shape)
        shape[axis] = sum(part.width for part in parts)
        return first.then("join", shape=shape, others=parts[1:])
