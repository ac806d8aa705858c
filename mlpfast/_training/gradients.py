"""Gradients as the user sees them, and as the engine takes them back."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, Self

import numpy as np

from .._checks import Array, finite, mismatch
from .._model import PARAMETER_KINDS, Model
from .._parameters import Parameters


class Gradients:
    """Unpacks as `(weights, biases)`, shaped like the network's. They can be edited, added and scaled.

    `norm_gains` and `norm_biases` are for the layer norms, in order.
    """

    loss: float | None = None  # from `MLP.gradients`: the value that they are the gradient of
    inputs: Array | None = None  # from `Tape.backward(inputs=True)`: the gradient by X, in its units
    _source: tuple[Model, Array] | None = None

    def __init__(self, *groups: Sequence[Any]) -> None:
        self._groups: dict[Any, list[Any]] = {
            kind: list(group) for kind, group in zip_longest(PARAMETER_KINDS, groups, fillvalue=())
        }

    @classmethod
    def in_buffer(cls, model: Model, buffer: Array) -> Self:
        """Its arrays are made only if the user looks at them."""
        self = cls.__new__(cls)
        vars(self)["_source"] = model, buffer
        return self

    def __getattr__(self, name: str) -> Any:
        if name == "_groups" and self._source:
            self._groups = self._source[0].views(self._source[1])
            self._source = None  # the lists are the user's to change now
            return self._groups
        if name in PARAMETER_KINDS:
            return self._groups[name]
        raise AttributeError(f"gradients have no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in PARAMETER_KINDS:
            self._groups[name] = list(value)
        else:
            vars(self)[name] = value

    def __getstate__(self) -> dict[str, Any]:
        return {"_groups": self._groups, "loss": self.loss, "inputs": self.inputs}

    def __len__(self) -> int:
        return 2

    def __getitem__(self, index: Any) -> Any:
        return (self.weights, self.biases)[index]

    def __repr__(self) -> str:
        return f"Gradients({', '.join(f'{kind}={group}' for kind, group in self._groups.items() if group)})"

    def __add__(self, other: Gradients | int) -> Gradients:
        if not isinstance(other, Gradients):
            return self * 1 if other == 0 else NotImplemented  # `sum` starts from zero
        pairs = list(zip(self._groups.values(), other._groups.values(), strict=True))
        if any(list(map(np.shape, ours)) != list(map(np.shape, theirs)) for ours, theirs in pairs):
            raise ValueError("these gradients are of networks with different shapes")
        return Gradients(*(list(map(np.add, ours, theirs, strict=True)) for ours, theirs in pairs))

    def __mul__(self, factor: float) -> Gradients:
        factor = finite("the factor", factor)
        scaled = Gradients(*([values * factor for values in group] for group in self._groups.values()))
        scaled.inputs = None if self.inputs is None else self.inputs * factor
        return scaled

    def __truediv__(self, divisor: float) -> Gradients:
        return self * (1 / divisor)

    def __neg__(self) -> Gradients:
        return self * -1

    def __sub__(self, other: Gradients) -> Gradients:
        return self + -other

    __radd__, __rmul__, __array_ufunc__ = __add__, __mul__, None


def buffer_of(gradients: Any, model: Model) -> Array:
    """The gradients, laid out like the model's parameters."""
    if isinstance(gradients, Gradients) and gradients._source and gradients._source[0] is model:
        return gradients._source[1]
    if isinstance(gradients, tuple | list) and len(gradients) == 2 and not model.views()["norm_gains"]:
        gradients = Gradients(*gradients)
    if not isinstance(gradients, Gradients):
        raise TypeError(mismatch("gradients", "what `backward` or `gradients` returns", gradients))
    buffer = model.engine.zeros()
    for kind, views in model.views(buffer).items():
        for view, values in Parameters(f"gradients.{kind}", views, model.engine).checked(
            getattr(gradients, kind)
        ):
            view[...] = values
    return buffer
