"""Checking a saved header and its tensors, which nothing trusts."""

import contextlib
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from .._checks import Array, mismatch, require_finite


class StateError(ValueError):
    """The header and tensors describe no model."""


@contextlib.contextmanager
def validating() -> Iterator[None]:
    """Any complaint inside is about the saved state, not about the caller's arguments."""
    try:
        yield
    except (ValueError, TypeError, OverflowError) as error:
        raise StateError(str(error)) from None


class Entries:
    """Named values, each to be taken once. Any that is left at the end of a `with` block is refused."""

    def __init__(self, name: str, values: object) -> None:
        if not isinstance(values, Mapping):
            raise TypeError(mismatch(name, "a mapping", values))
        self._name, self._left = name, dict(values)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if self._left and not error:
            raise ValueError(f"{reprlib.repr(list(self._left))} is unknown in {self._name}")

    def __contains__(self, key: str) -> bool:
        return key in self._left

    def peek(self, key: str) -> Any:
        return self._left[key]

    def take(self, key: str) -> Any:
        if key not in self._left:
            raise ValueError(f"{reprlib.repr(key)} is missing from {self._name}")
        return self._left.pop(key)

    def take_list(self, key: str, nullable: bool = False) -> Any:
        items = self.take(key)
        if not (isinstance(items, list) or (nullable and items is None)):
            raise TypeError(mismatch(key, "a list", items))
        return items

    def take_finite(self, key: str, dtype: Any, *shape: int | None) -> Array:
        """None in `shape` allows any length."""
        values: Array = self.take(key)
        fits = values.ndim == len(shape) and all(
            n in (None, m) for n, m in zip(shape, values.shape, strict=True)
        )
        if not fits or values.dtype != dtype:
            expected = f"{np.dtype(dtype)} of shape {shape}"
            raise ValueError(f"{key} is {values.dtype} of shape {values.shape}, but must be {expected}")
        require_finite(key, values)
        return values

    def take_prefixed(self, prefix: str) -> dict[str, Any]:
        return {
            key.removeprefix(prefix): self.take(key) for key in list(self._left) if key.startswith(prefix)
        }
