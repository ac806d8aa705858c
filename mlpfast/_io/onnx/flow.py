"""The values of an ONNX graph that depend on its input, and what may be done to them.

Reshaping never reorders, so such a value is always `rows` examples of `width` numbers, whatever its shape.
Each operation checks that it treats every example alike and alone.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._checks import Array

_LONGEST_GATE = 8


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    before: "Step | None"
    node: str
    kind: str  # "input", "linear", "affine", "activate", "widen", "erf" or "both_classes"
    values: tuple[Any, ...] = ()

    def history(self, most: float = math.inf) -> list["Step"]:
        """This step, then the earlier ones."""
        steps = [self]
        while steps[-1].before is not None and len(steps) < most:
            steps.append(steps[-1].before)
        return steps

    def applies(self, activation: str) -> bool:
        return self.kind == "activate" and self.values[0] == activation


@dataclass(frozen=True)
class Flow:
    step: Step
    rows: int
    shape: tuple[int, ...]
    node: str = ""  # the one that is reading it
    classes: Array | None = None
    is_label: bool = False  # a class chosen from the step's values

    @property
    def width(self) -> int:
        return math.prod(self.shape) // self.rows

    def then(self, kind: str, *values: Any) -> "Flow":
        return replace(self, step=Step(self.step, self.node, kind, values))

    def reshaped(self, shape: list[int]) -> "Flow":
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

    def by_column(self, constant: Array) -> Array:
        """A constant that broadcasts against this value, as one number or one for each column."""
        if constant.dtype not in (np.float32, np.float64):
            raise ValueError(f"it computes in {constant.dtype}, not in float32 or float64")
        if constant.size == 1 and constant.ndim <= len(self.shape):
            return constant.astype(np.float64).reshape(())
        if self.rows > 1 and self.shape[0] != self.rows:
            raise ValueError("its input does not have one example along each index of the first axis")
        example = self.shape if self.rows == 1 else (1, *self.shape[1:])
        if np.broadcast_shapes(constant.shape, example) != example:
            raise ValueError(f"its constant of shape {constant.shape} is not the same for every example")
        return np.broadcast_to(constant.astype(np.float64), example)

    def affine(self, offset: Any = 0.0, scale: Any = 1.0, shift: Any = 0.0) -> "Flow":
        return self.then("affine", self.width, *map(np.asarray, (offset, scale, shift)))

    def linear(self, weights: Array) -> "Flow":
        """`weights` has shape (outputs, inputs)."""
        self.require_examples_along(-1)
        if weights.ndim != 2 or weights.shape[1] != self.width or not weights.size:
            raise ValueError(f"it multiplies {self.width} values by weights of shape {weights.shape[::-1]}")
        return replace(self.then("linear", weights), shape=(*self.shape[:-1], len(weights)))


def _uniform_affine(steps: list[Step]) -> tuple[float, float]:
    """Take leading steps that treat all columns alike off the list; together they are `x * gain + bias`."""
    gain, bias = 1.0, 0.0
    while steps and steps[0].kind == "affine" and all(part.ndim == 0 for part in steps[0].values[1:]):
        offset, scale, shift = map(float, steps.pop(0).values[1:])
        gain, bias = gain * scale, (bias - offset) * scale + shift
    return gain, bias


def _branches(first: Flow, second: Flow) -> tuple[Step, list[Step], list[Step]]:
    """The last step that two values share, and each one's steps since."""
    ones, others = first.step.history(_LONGEST_GATE), second.step.history(_LONGEST_GATE)
    for fork in ones:
        if fork in others and first.shape == second.shape:
            one, other = (
                [step for step in reversed(steps[: steps.index(fork)]) if step.kind != "widen"]
                for steps in (ones, others)
            )
            return fork, one, other
    raise ValueError("it joins two branches, and a network is one chain of layers")


def gated(first: Flow, second: Flow) -> Flow:
    """The product of two values: SiLU as `x * sigmoid(x)`, or GELU as `x * (1 + erf(x / √2)) / 2`."""
    fork, *branches = _branches(first, second)
    plain, gate = sorted(branches, key=lambda steps: any(step.kind != "affine" for step in steps))
    (gain, bias), (inner_gain, inner_bias) = _uniform_affine(plain), _uniform_affine(gate)
    curve = gate.pop(0) if gate else None
    outer_gain, outer_bias = _uniform_affine(gate)
    if curve and not (plain or gate or bias or inner_bias):
        start = replace(first, step=fork)
        if curve.applies("sigmoid") and inner_gain == 1 and outer_bias == 0:
            return start.then("activate", "silu").affine(scale=gain * outer_gain)
        # The root of two comes rounded to float32.
        if (
            curve.kind == "erf"
            and math.isclose(inner_gain, 0.5**0.5, rel_tol=1e-7)
            and outer_gain == outer_bias
        ):
            return start.then("activate", "gelu").affine(scale=2 * gain * outer_gain)
    raise ValueError("it multiplies two branches that form neither SiLU nor the erf form of GELU")


def both_classes(no: Flow, yes: Flow, axis: int) -> Flow:
    """The concatenation of `1 - p` and `p`."""
    yes.require_examples_along(axis)
    _, complement, extra = _branches(no, yes)
    if _uniform_affine(complement) != (-1, 1) or complement or extra or yes.width != 1:
        raise ValueError("it joins two branches that are not 1 - p and p")
    if not yes.step.applies("sigmoid"):
        raise ValueError("it joins 1 - p and p, but p is not a sigmoid")
    shape = list(yes.shape)
    shape[axis] = 2
    return replace(yes.then("both_classes"), shape=tuple(shape))
