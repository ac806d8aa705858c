"""The regressor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import neural_network
from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if

from .._checks import Array
from .._data import Targets, real_array
from .._engine import OUTPUTS
from ._base import ADDED_CONSTRAINTS, BaseMLP, is_stochastic


@dataclass(eq=False, repr=False)
class MLPRegressor(RegressorMixin, BaseMLP):  # type: ignore[misc]
    """A faster `sklearn.neural_network.MLPRegressor`, with the same parameters, methods and attributes.

    It adds:

    - dropout: the share of hidden units dropped at each step of sgd or adam.
    - n_jobs: the most threads to use. -1 means all usable cores, as does None unless joblib sets a count.
    - `X_val` and `y_val` in `fit`: your own validation set for `early_stopping`.
    """

    loss: str = "squared_error"
    hidden_layer_sizes: Sequence[int] | int = (100,)
    activation: str = "relu"

    _parameter_constraints: ClassVar[dict[str, Any]] = (
        neural_network.MLPRegressor._parameter_constraints | ADDED_CONSTRAINTS
    )
    _numeric_targets: ClassVar[bool] = True

    @available_if(is_stochastic)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One epoch over these rows, on from the present weights and optimizer state."""
        return self._fit(X, y, sample_weight, None, None, incremental=True)

    def predict(self, X: Any) -> Array:
        """Values (n,) for one target, else (n, targets)."""
        values = self._predict(self._current(), X, OUTPUTS)
        return values.ravel() if values.shape[1] == 1 else values

    def _read_targets(self, y: Any, fresh: bool, incremental: bool) -> Targets:
        values = real_array("y", y.toarray() if hasattr(y, "toarray") else y).reshape(y.shape[0], -1)
        if self.loss == "poisson" and values.min() < 0:
            row = np.argmax((values < 0).any(axis=1))
            raise ValueError(f"loss='poisson' needs y of at least 0, got {values[row].min()} at row {row}.")
        return Targets(values)

    def _last_layer(self, targets: Targets) -> tuple[int, str]:
        return targets.values.shape[1], "exp" if self.loss == "poisson" else "identity"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags
