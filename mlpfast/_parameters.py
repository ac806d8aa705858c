"""The user's handle on the parameters."""

from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np

from . import _engine
from ._checks import Array, mismatch
from ._data import real_array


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
