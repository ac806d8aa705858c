"""Checks of single arguments. Each error names the argument, what came and what was expected."""

import numbers
import reprlib
import sys
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

type Array = np.ndarray[Any, np.dtype[Any]]


def mismatch(name: str, expected: str, value: object) -> str:
    if isinstance(value, type):
        came = f"the class {value.__name__} itself"
    elif isinstance(value, np.ndarray) and value.size > 4:
        came = f"an array of shape {value.shape}"
    else:
        came = reprlib.repr(value.item() if isinstance(value, np.generic) else value)
    return f"{name} must be {expected}, got {came}"


def whole(name: str, value: object, least: int, most: int | None = None) -> int:
    expected = (
        f"an integer of at least {least:,}" if most is None else f"an integer from {least:,} to {most:,}"
    )
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(mismatch(name, expected, value))
    if value < least or (most is not None and value > most):
        raise ValueError(mismatch(name, expected, value))
    return int(value)


def number(name: str, value: object, expected: str, accepts: Callable[[float], bool]) -> float:
    if isinstance(value, bool) or not isinstance(value, float | numbers.Real):
        raise TypeError(mismatch(name, expected, value))
    size = abs(value if isinstance(value, int) else float(value))  # an int may be too large for a float
    if not (size <= sys.float_info.max and accepts(float(value))):
        raise ValueError(mismatch(name, expected, value))
    return float(value)


def finite(name: str, value: object) -> float:
    return number(name, value, "a finite number", lambda _: True)


def finite_numbers(name: str, value: Any) -> float | tuple[float, ...]:
    """One number, or a flat list of them."""
    values = np.array(value, object)
    if values.ndim > 1 or values.size == 0:
        raise ValueError(mismatch(name, "a number or a flat list of numbers", value))
    return tuple(finite(name, each) for each in values) if values.ndim else finite(name, values[()])


def non_negative(name: str, value: object) -> float:
    return number(name, value, "a finite number of at least 0", lambda x: x >= 0)


def positive(name: str, value: object) -> float:
    return number(name, value, "a finite number above 0", lambda x: x > 0)


def fraction(name: str, value: object) -> float:
    return number(name, value, "a number in [0, 1)", lambda x: 0 <= x < 1)


def flag(name: str, value: object) -> bool:
    if type(value) is not bool and not isinstance(value, np.bool_):
        raise TypeError(mismatch(name, "True or False", value))
    return bool(value)


def flag_or_auto(name: str, value: object) -> bool | None:
    """None stands for "auto"."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, str) and value == "auto":
        return None
    raise ValueError(mismatch(name, '"auto", True or False', value))


def choice(name: str, value: object, options: Collection[str]) -> str:
    if isinstance(value, str) and value in options:
        return value
    error = ValueError if isinstance(value, str) else TypeError
    raise error(mismatch(name, "one of " + ", ".join(map(repr, options)), value))


def check_fields(settings: object, **checks: Callable[[str, Any], object]) -> None:
    """Replace each field of a frozen dataclass by its checked, plain-Python value."""
    for field, check in checks.items():
        value = check(f"{type(settings).__name__}'s {field}", getattr(settings, field))
        object.__setattr__(settings, field, value)


def require_finite(name: str, values: Array) -> None:
    if not np.isfinite(values).all():
        place = np.argwhere(~np.isfinite(values))[0]
        raise ValueError(f"{name} has {values[tuple(place)]} at {place.tolist()}")
