"""Functions that a source spells differently: in several steps where we have one, or the other way round."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import permutations
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from ..._settings import ELU, Clip, LeakyReLU
from .flow import Flow, Step

_LONGEST_FORMULA = 8
_UNBOUNDED = float(np.finfo(np.float32).max)
_GELU_TANH = math.sqrt(2 / math.pi) * np.array([0, 1, 0, 0.044715])


def celu(x: Flow, alpha: float) -> Flow:
    return x.affine(scale=1 / alpha).activate(ELU()).affine(scale=float(alpha))


def selu(x: Flow, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Flow:
    return x.activate(ELU(alpha)).affine(scale=gamma)


def prelu(x: Flow, slopes: Any) -> Flow:
    if slopes.min() != slopes.max():
        raise ValueError("its units have different slopes")
    return x.activate(LeakyReLU(float(slopes.min())))


def softplus(x: Flow, beta: float = 1.0, threshold: float = 20.0) -> Flow:
    if threshold < 20:  # from there on, softplus is within 2e-9 of the line
        raise ValueError(f"it turns into a line at {threshold:g}, and mlpfast's softplus does not")
    if beta == 1:
        return x.activate("softplus")
    return x.affine(scale=float(beta)).activate("softplus").affine(scale=1 / beta)


def clip(x: Flow, low: Any = None, high: Any = None) -> Flow:
    low = np.maximum(x.by_column(-np.inf if low is None else low), -_UNBOUNDED)
    high = np.minimum(x.by_column(np.inf if high is None else high), _UNBOUNDED)
    if not (np.ptp(low) or np.ptp(high)):
        bounds = float(low.min()), float(high.min())
        return x.activate("relu" if bounds == (0, _UNBOUNDED) else Clip(*bounds))
    if not ((low < high) & (low > -_UNBOUNDED) & (high < _UNBOUNDED)).all():
        raise ValueError("its bounds differ by column, and some are missing or leave no room")
    middle, half = (high + low) / 2, (high - low) / 2
    return x.affine(middle, 1 / half).activate(Clip()).affine(scale=half, shift=middle)


def _peeled(step: Step, stop: Step | None = None) -> tuple[Step, float, float]:
    """An earlier step `x`, and the numbers for which this one is `x * gain + bias`."""
    gain, bias = 1.0, 0.0
    while step is not stop and step.kind in ("affine", "widen") and not any(map(np.ndim, step.values)):
        offset, scale, shift = map(float, step.values or (0, 1, 0))
        step, gain, bias = step.fork, gain * scale, bias + gain * (shift - offset * scale)
    return step, gain, bias


def _polynomial(step: Step, x: Step, most: int = _LONGEST_FORMULA) -> Any:
    """The step as a polynomial of `x`. It has NaN where it is none."""
    step, gain, bias = _peeled(step, x)
    inner = Polynomial([0, 1] if step is x else [np.nan])
    if step is not x and most and step.kind in ("add", "product", "power"):
        first, *rest = (_polynomial(source, x, most - 1) for source in step.sources)
        if rest:
            inner = first + rest[0] if step.kind == "add" else first * rest[0]
        elif step.values[0] in (2, 3) and first.degree() == 1:
            inner = first ** int(step.values[0])
    return inner * gain + bias


def _is(step: Step, x: Step, coefficients: Any) -> bool:
    """Constants come rounded to float32."""
    found = _polynomial(step, x).coef
    return len(found) == len(coefficients) and np.allclose(found, coefficients, rtol=2e-7, atol=0)


def _gated(x: Flow, plain: Step, gate: Step) -> Flow | None:
    """SiLU, Mish and both GELUs are each `x` times a curve of `x`."""
    (base, gain, bias), (curve, height, lift) = _peeled(plain, x.step), _peeled(gate, x.step)
    inner = curve.fork
    if base is not x.step or bias or curve is x.step:
        return None
    start, slope, shift = _peeled(inner, x.step)
    if curve.applies("sigmoid") and start is x.step and slope and not (lift or shift):
        scaled = x if slope == 1 else x.affine(scale=slope)
        return scaled.activate("silu").affine(scale=gain * height / slope)
    if curve.applies("tanh") and inner.applies("softplus") and not lift and _is(inner.fork, x.step, [0, 1]):
        return x.activate("mish").affine(scale=gain * height)
    if curve.kind == "erf" and lift == height and _is(inner, x.step, [0, 0.5**0.5]):
        return x.activate("gelu").affine(scale=2 * gain * height)
    if curve.applies("tanh") and lift == height and _is(inner, x.step, _GELU_TANH):
        return x.activate("gelu_tanh").affine(scale=2 * gain * height)
    return None


def _uncentred(step: Step) -> Step | None:
    """The `x` of `x - mean(x)`."""
    if step.kind == "add" and step.sources[0] is step.fork:
        mean, *line = _peeled(step.sources[1], step.fork)
        if mean.kind == "mean" and mean.fork is step.fork and line == [-1, 0]:
            return step.fork
    return None


def _normalised(x: Flow, centred: Step, factor: Step) -> Flow | None:
    """A layer norm is `d * (mean(d ** 2) + epsilon) ** -0.5`, where `d` is `x - mean(x)`."""
    exponents: list[float] = []
    while factor.kind == "power":
        exponents, factor = [*exponents, *factor.values], factor.fork
    variance, gain, epsilon = _peeled(factor)
    square, source = variance.fork, _uncentred(centred)
    is_variance = variance.kind == "mean" and _is(square, square.fork, [0, 0, 1])
    if source and is_variance and _uncentred(square.fork) is source and gain == 1:
        return replace(x, step=source).then("norm", epsilon) if math.prod(exponents) == -0.5 else None
    return None


def _rectified(x: Flow, positive: Step, rest: Step) -> Flow | None:
    """ELU is `relu(x) + alpha * (exp(min(x, 0)) - 1)`, and softplus `relu(x) + log(1 + exp(-abs(x)))`."""
    if not (positive.applies("relu") and positive.fork is x.step):
        return None
    curve, gain, bias = _peeled(rest)
    if curve.applies("exp") and gain == -bias > 0:
        is_negative_part = curve.fork.applies(Clip(-_UNBOUNDED, 0)) and curve.fork.fork is x.step
        return x.activate(ELU(gain)) if is_negative_part else None
    small, *line = _peeled(rest.fork)
    size, *flip = _peeled(small.fork)
    is_log = rest.kind == "log" and small.applies("exp") and (line, flip) == ([1, 1], [-1, 0])
    return x.activate("softplus") if is_log and size.kind == "abs" and size.fork is x.step else None


def _recognised(x: Flow, kind: str, other: Flow, *formulas: Callable[[Flow, Step, Step], Any]) -> Flow:
    """Two values combined: as one of the formulas of the step where they part, if they are one."""
    combined = x.combined(kind, other)
    fork = replace(combined, step=combined.step.fork)
    found = (formula(fork, *pair) for formula in formulas for pair in permutations((x.step, other.step)))
    return next(filter(None, found), combined)


def add(first: Any, second: Any) -> Flow:
    x, other = (first, second) if isinstance(first, Flow) else (second, first)
    return (
        _recognised(x, "add", other, _rectified) if isinstance(other, Flow) else Flow.affine(x, shift=other)
    )


def multiply(first: Any, second: Any) -> Flow:
    x, other = (first, second) if isinstance(first, Flow) else (second, first)
    if isinstance(other, Flow):
        return _recognised(x, "product", other, _gated, _normalised)
    return Flow.affine(x, scale=other)


def divide(first: Any, second: Any) -> Flow:
    if isinstance(second, Flow):
        return multiply(first, second.then("power", -1.0))
    return Flow.affine(first, scale=1 / first.by_column(second))


def power(x: Flow, exponent: Any) -> Flow:
    return x.then("power", float(np.asarray(exponent).item()))


def where(condition: Flow, above: Flow, below: Flow) -> Flow:
    """Only as PyTorch writes softplus: `where(beta * x > threshold, x, softplus(beta * x) / beta)`."""
    if all(isinstance(part, Flow) for part in (condition, above, below)) and condition.step.kind == "above":
        (x, beta, shift), (curve, gain, bias) = _peeled(condition.step.fork, above.step), _peeled(below.step)
        is_curve = curve.applies("softplus") and _is(curve.fork, x, [0, beta])
        if (
            x is above.step
            and is_curve
            and math.isclose(gain * beta, 1, rel_tol=2e-7)
            and not (shift or bias)
        ):
            return softplus(above, beta, float(condition.step.values[0].min()))
    raise ValueError("it chooses between values, and is not part of a softplus")


def without_complement(step: Step) -> Step:
    """The sigmoid `p` of `[1 - p, p]`, the probabilities of two classes. Any other step is itself."""
    p = step.fork
    is_pair = step.kind == "join" and step.width == 2 and step.sources[1] is p and p.applies("sigmoid")
    return p if is_pair and _peeled(step.sources[0], p) == (p, -1, 1) else step
