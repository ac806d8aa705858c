"""The engine behind an estimator's `coefs_` and `intercepts_`."""

from collections.abc import Sequence
from operator import is_
from typing import Any

import joblib
import numpy as np

from .._architecture import Architecture
from .._checks import Array, choice
from .._data import real_array
from .._engine import threads_for_jobs
from .._io import Entries, read_train_state, train_state_entries
from .._model import Model, TrainState

ACTIVATIONS = {"identity": "identity", "logistic": "sigmoid", "tanh": "tanh", "relu": "relu"}
OUTPUTS = {"softmax": "softmax", "logistic": "sigmoid", "identity": "identity", "exp": "exp"}

# The estimator's activation, out_activation_, dropout and n_jobs.
type Settings = tuple[str, str, float, int | None]


def _jobs(n_jobs: int | None) -> int | None:
    """None leaves it to `joblib.parallel_config`, whose hints would turn "not set" into 1."""
    return n_jobs or joblib.parallel.get_active_backend(prefer=None, require=None)[1]


def _read_layers(coefs: Sequence[Any], intercepts: Sequence[Any]) -> tuple[list[int], list[Array]]:
    """The layer sizes, and the coefficients followed by the intercepts."""
    if not len(coefs) == len(intercepts) > 0:
        raise ValueError(
            f"coefs_ and intercepts_ must hold one array a layer, got {len(coefs)} and {len(intercepts)}"
        )
    matrices = [real_array(f"coefs_[{layer}]", values) for layer, values in enumerate(coefs)]
    vectors = [real_array(f"intercepts_[{layer}]", values) for layer, values in enumerate(intercepts)]
    sizes = list(matrices[0].shape[:1])
    for layer, (matrix, vector) in enumerate(zip(matrices, vectors, strict=True)):
        if matrix.ndim != 2 or matrix.shape[0] != sizes[-1]:
            inputs = sizes[-1] if layer else "inputs"
            raise ValueError(f"coefs_[{layer}] must have shape ({inputs}, outputs), got {matrix.shape}")
        sizes.append(matrix.shape[1])
        if vector.shape not in ((sizes[-1],), (1, sizes[-1])):
            raise ValueError(f"intercepts_[{layer}] must have shape ({sizes[-1]},), got {vector.shape}")
    return sizes, matrices + vectors


class Network:
    """A model, and the live views of its parameters that the estimator hands out.

    The user may hold on to a view after putting another array in its place, so assigned arrays are never
    written over the views. Prediction copies them into a stand-in, and training moves to a new network.
    """

    def __init__(self, sizes: Sequence[int], dtype: np.dtype[Any], settings: Settings) -> None:
        activation, out_activation, dropout, n_jobs = self.settings = settings
        hidden = ACTIVATIONS[choice("activation", activation, ACTIVATIONS)]
        output = OUTPUTS[choice("out_activation_", out_activation, OUTPUTS)]
        architecture = Architecture.checked(sizes, hidden, dropout, output, dtype)
        self._jobs = _jobs(n_jobs)
        self.model = Model(architecture, seed=0, threads=threads_for_jobs(self._jobs))
        self.sizes, self.dtype = list(sizes), dtype
        self.arrays = self.views(self.model.engine.parameters)
        self._stand_in: Network | None = None

    @classmethod
    def copied(
        cls,
        coefs: Sequence[Any],
        intercepts: Sequence[Any],
        settings: Settings,
        spare: Network | None = None,
    ) -> Network:
        """A network with these values: `spare` if it is of the right kind, else a new one."""
        sizes, arrays = _read_layers(coefs, intercepts)
        dtype = np.dtype(np.float32 if all(values.dtype == np.float32 for values in arrays) else np.float64)
        if (
            spare is None
            or (spare.sizes, spare.dtype, spare.settings) != (sizes, dtype, settings)
            or spare.is_stale()
        ):
            spare = cls(sizes, dtype, settings)
        for view, values in zip(spare.arrays, arrays, strict=True):
            view[...] = values
        return spare

    def views(self, buffer: Array) -> list[Array]:
        """The (inputs, outputs) coefficients and then the intercepts, in a buffer like the parameters."""
        weights, biases = self.model.engine.views(buffer)
        return [matrix.T for matrix in weights] + biases

    def lists(self) -> tuple[list[Array], list[Array]]:
        layers = len(self.sizes) - 1
        return self.arrays[:layers], self.arrays[layers:]

    def holds(self, coefs: Sequence[Any], intercepts: Sequence[Any], settings: Settings) -> bool:
        given = [*coefs, *intercepts]
        return (
            settings == self.settings
            and len(given) == len(self.arrays)
            and all(map(is_, given, self.arrays, strict=True))
        )

    def is_stale(self) -> bool:
        """Whether joblib now asks for other threads than this network was made with."""
        return self._jobs != _jobs(self.settings[-1])

    def stand_in(self, coefs: Sequence[Any], intercepts: Sequence[Any], settings: Settings) -> Network:
        self._stand_in = stand_in = Network.copied(coefs, intercepts, settings, self._stand_in)
        return stand_in

    def draw(self, random: np.random.RandomState) -> None:
        """Glorot's uniform start, drawn in scikit-learn's order."""
        gain = 2 if self.settings[0] == "logistic" else 6
        for matrix, vector in zip(*self.lists(), strict=True):
            bound = np.sqrt(gain / sum(matrix.shape))
            matrix[...] = random.uniform(-bound, bound, matrix.shape)
            vector[...] = random.uniform(-bound, bound, vector.shape)

    def saved_train_state(self) -> tuple[dict[str, Any], list[list[Array]]]:
        """In a form that suits any memory layout: plain entries, and each moment layer by layer."""
        state = self.model.train_state
        return train_state_entries(state), list(map(self.views, state.moments))

    def load_train_state(self, entries: dict[str, Any], moments: list[list[Array]]) -> None:
        """Where the layers differ in shape, the same optimizer starts afresh."""
        self.model.train_state = state = read_train_state(Entries("the train state", entries))
        if moments and [values.shape for values in moments[0]] != [values.shape for values in self.arrays]:
            self.model.train_state = TrainState(state.optimizer)
            return
        state.moments = tuple(self.model.engine.zeros() for _ in moments)
        for buffer, arrays in zip(state.moments, moments, strict=True):
            for view, values in zip(self.views(buffer), arrays, strict=True):
                view[...] = values
