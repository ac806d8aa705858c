"""The user's handles on the parameters and their gradients."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any, Self, overload

import numpy as np

from . import _engine
from ._checks import Array, finite, mismatch
from ._data import real_array
from ._model import PARAMETER_KINDS, Model


class Parameters(Sequence[Array]):
    """One live array for each layer. Editing one in place, or assigning to its slot, changes the network."""

    def __init__(self, name: str, views: list[Array], network: _engine.Network) -> None:
        self._name, self._views, self._network = name, views, network

    def __len__(self) -> int:
        return len(self._views)

    def __iter__(self) -> Iterator[Array]:
        return (view.view() for view in self._views)

    @overload
    def __getitem__(self, layer: int) -> Array: ...
    @overload
    def __getitem__(self, layer: slice) -> list[Array]: ...
    def __getitem__(self, layer: int | slice) -> Array | list[Array]:
        return list(self)[layer] if isinstance(layer, slice) else self._views[layer].view()

    def __setitem__(self, layer: int, values: Any) -> None:
        self._write([(self._views[layer], self._checked(layer, values))])

    def __add__(self, other: Sequence[Array]) -> list[Array]:
        return [*self, *other]

    def __repr__(self) -> str:
        return repr(self._views)

    def assign(self, arrays: Any) -> None:
        """Replace every layer's values, or none."""
        self._write(self.checked(arrays))

    def checked(self, arrays: Any) -> list[tuple[Array, Array]]:
        """Each live array with its new values."""
        if not isinstance(arrays, Sequence | np.ndarray) or len(arrays) != len(self):
            raise ValueError(
                mismatch(self._name, f"a list of {len(self)} arrays, one for each layer", arrays)
            )
        return [(view, self._checked(layer, arrays[layer])) for layer, view in enumerate(self._views)]

    def _write(self, pairs: list[tuple[Array, Array]]) -> None:
        """As in a fit, a prediction on another thread is refused rather than given mixed weights."""
        with _engine.Writing(self._network, reentrant=True):
            for view, values in pairs:
                view[...] = values

    def _checked(self, layer: int, given: Any) -> Array:
        name, view = f"{self._name}[{layer}]", self._views[layer]
        values = real_array(name, given)
        if values.shape != view.shape:
            hint = " (outputs, inputs); transpose it" if values.shape == view.shape[::-1] else ""
            raise ValueError(f"{name} has shape {values.shape} but must have shape {view.shape}{hint}")
        with np.errstate(over="ignore"):
            narrowed = values.astype(view.dtype)
        if not np.isfinite(narrowed).all():
            place = np.argwhere(~np.isfinite(narrowed))[0]
            raise ValueError(
                f"{name} has {values[tuple(place)]} at {place.tolist()}; it must be finite in {view.dtype}"
            )
        return narrowed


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
        self._source = model, buffer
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

    def __add__(self, other: "Gradients | int") -> "Gradients":
        if not isinstance(other, Gradients):
            return self * 1 if other == 0 else NotImplemented  # `sum` starts from zero
        pairs = list(zip(self._groups.values(), other._groups.values(), strict=True))
        if any(list(map(np.shape, ours)) != list(map(np.shape, theirs)) for ours, theirs in pairs):
            raise ValueError("these gradients are of networks with different shapes")
        return Gradients(*(list(map(np.add, ours, theirs)) for ours, theirs in pairs))

    def __mul__(self, factor: float) -> "Gradients":
        factor = finite("the factor", factor)
        return Gradients(*([values * factor for values in group] for group in self._groups.values()))

    __radd__, __rmul__, __array_ufunc__ = __add__, __mul__, None


def buffer_of(gradients: Any, model: Model) -> Array:
    """The gradients, laid out like the model's parameters."""
    if isinstance(gradients, tuple | list) and len(gradients) == 2:
        gradients = Gradients(*gradients)
    if not isinstance(gradients, Gradients):
        raise TypeError(mismatch("gradients", "what `backward` or `gradients` returns", gradients))
    if gradients._source and gradients._source[0] is model:
        return gradients._source[1]
    buffer = model.engine.zeros()
    for kind, views in model.views(buffer).items():
        for view, values in Parameters(f"gradients.{kind}", views, model.engine).checked(
            getattr(gradients, kind)
        ):
            view[...] = values
    return buffer
