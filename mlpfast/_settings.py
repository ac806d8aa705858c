"""Frozen settings: optimizers, schedules, and the activations and losses that take a number."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._checks import (
    Array,
    check_fields,
    finite,
    flag,
    fraction,
    mismatch,
    non_negative,
    number,
    positive,
    whole,
)


def _clip_norm(name: str, value: object) -> float | None:
    return None if value is None else positive(name, value)


@dataclass(frozen=True)
class SGD:
    """Stochastic gradient descent, as PyTorch's `SGD`: `weight_decay` is added to the gradient."""

    lr: float
    momentum: float = 0.0
    nesterov: bool = False
    weight_decay: float = 0.0
    clip_norm: float | None = None  # the whole gradient is scaled down to at most this length

    def __post_init__(self) -> None:
        check_fields(self, lr=non_negative, momentum=fraction, nesterov=flag, weight_decay=non_negative)
        check_fields(self, clip_norm=_clip_norm)
        if self.nesterov and not self.momentum:
            raise ValueError("SGD's nesterov=True needs a momentum above 0")

    @property
    def n_moments(self) -> int:
        return int(self.momentum > 0)

    def engine_settings(self) -> dict[str, Any]:
        settings = {"beta1": self.momentum, "nesterov": self.nesterov, "coupled_decay": self.weight_decay}
        return {"kind": "sgd", "clip_norm": self.clip_norm or 0, **settings}


def _betas(name: str, value: object) -> tuple[float, float]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError(mismatch(name, "a pair of numbers in [0, 1)", value))
    return fraction(f"{name}[0]", value[0]), fraction(f"{name}[1]", value[1])


@dataclass(frozen=True)
class Adam:
    """Adam, as PyTorch's `AdamW`: each step multiplies the parameters by `1 - lr * weight_decay`."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    clip_norm: float | None = None  # the whole gradient is scaled down to at most this length
    lazy: bool = False  # with CSR input, a step touches only the first weights of the columns in its batch

    def __post_init__(self) -> None:
        check_fields(self, lr=non_negative, betas=_betas, eps=positive, weight_decay=non_negative)
        check_fields(self, clip_norm=_clip_norm, lazy=flag)
        if self.lazy and self.clip_norm:
            raise ValueError(
                "Adam takes lazy=True or a clip_norm, not both: clipping needs the whole gradient"
            )

    @property
    def n_moments(self) -> int:
        return 2

    def engine_settings(self) -> dict[str, Any]:
        betas = dict(zip(("beta1", "beta2"), self.betas, strict=True))
        settings = {
            "epsilon": self.eps,
            "decoupled_decay": self.weight_decay,
            "clip_norm": self.clip_norm or 0,
        }
        return {"kind": "adam", **betas, **settings}


@dataclass(frozen=True)
class Cosine:
    """Rise from zero over the first `warmup` share of the steps, then fall to zero along a cosine."""

    warmup: float = 0.0

    def __post_init__(self) -> None:
        check_fields(self, warmup=fraction)

    def __call__(self, progress: float | Array) -> Any:
        falling = (1 + np.cos(np.pi * (progress - self.warmup) / (1 - self.warmup))) / 2
        return np.where(progress < self.warmup, progress / (self.warmup or 1), falling)[()]


@dataclass(frozen=True)
class Step:
    """Multiply the rate by `factor` after every `every` epochs."""

    every: int
    factor: float = 0.1

    def __post_init__(self) -> None:
        check_fields(
            self, every=lambda name, value: whole(name + " (epochs)", value, 1, 2**62), factor=positive
        )


@dataclass(frozen=True)
class LeakyReLU:
    """`z` above zero and `slope * z` below."""

    slope: float = 0.01

    def __post_init__(self) -> None:
        check_fields(self, slope=finite)


@dataclass(frozen=True)
class ELU:
    """`z` above zero and `alpha * (exp(z) - 1)` below."""

    alpha: float = 1.0

    def __post_init__(self) -> None:
        check_fields(self, alpha=positive)


@dataclass(frozen=True)
class Clip:
    """`z`, but no lower than `low` and no higher than `high`."""

    low: float = -1.0
    high: float = 1.0

    def __post_init__(self) -> None:
        check_fields(self, low=finite, high=finite)
        if self.low >= self.high:
            raise ValueError(f"Clip's low must be below its high, got {self.low:g} and {self.high:g}")


@dataclass(frozen=True)
class Huber:
    """Half the squared error up to `delta`, in the target's own units, and linear beyond."""

    delta: float = 1.0

    def __post_init__(self) -> None:
        check_fields(self, delta=positive)


def _quantiles(name: str, value: Any) -> float | tuple[float, ...]:
    def one(q: object) -> float:
        return number(name, q, "between 0 and 1", lambda q: 0 < q < 1)

    several = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)
    return tuple(map(one, value)) if several and len(value) else one(value)


@dataclass(frozen=True)
class Quantile:
    """The pinball loss, whose minimum is the `q` quantile. A list has one for each output."""

    q: float | Sequence[float] = 0.5

    def __post_init__(self) -> None:
        check_fields(self, q=_quantiles)


Optimizer = SGD | Adam  # plain unions, which isinstance takes
Activation = str | LeakyReLU | ELU | Clip
type Schedule = Cosine | Step | Callable[[float], float]
type LossFunction = Callable[[Array, Array], tuple[Any, Any]]
type Loss = str | Huber | Quantile | LossFunction


def check_optimizer(optimizer: object) -> None:
    if not (optimizer is None or isinstance(optimizer, Optimizer)):
        raise TypeError(mismatch("optimizer", "mlpfast.SGD(...) or mlpfast.Adam(...)", optimizer))


def _multiplier(schedule: Callable[[float], Any], progress: float) -> float:
    value = schedule(progress)
    if getattr(value, "shape", None) == ():
        value = value.item()
    return non_negative(f"schedule({progress:.4g})", value)


def scheduled_rates(
    rate: float, schedule: Schedule | None, first: int, count: int, per_epoch: int, total: int
) -> Array:
    """The rate at `count` steps from step `first` of a call that takes `total`."""
    if schedule is None:
        return np.full(count, rate, np.float64)
    steps = np.arange(first, first + count)
    if isinstance(schedule, Step):
        return np.asarray(rate * schedule.factor ** (steps // per_epoch // schedule.every))
    if isinstance(schedule, Cosine):
        return np.asarray(rate * schedule(steps / total))
    return np.array([rate * _multiplier(schedule, progress) for progress in (steps / total).tolist()])
