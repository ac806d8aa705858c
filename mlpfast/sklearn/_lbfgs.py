"""SciPy's L-BFGS-B on the engine's loss and gradient."""

import math
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from .._checks import Array
from .._data import Dataset
from .._training import DivergenceError, FullBatch
from ._data import objective_for
from ._network import Network
from ._stochastic import CALLER, NOT_FINITE

if TYPE_CHECKING:
    from ._base import BaseMLP

BLOW_UP = 1e6  # times the loss at the start: a trial step beyond that counts as an overflow


class _Objective:
    def __init__(self, network: Network, data: Dataset, alpha: float) -> None:
        model = network.model
        self._parameters, self._batch = model.engine.parameters, FullBatch(model, data, objective_for(model))
        # Where each of SciPy's variables lies in the padded buffer; the coefficients come first.
        self.places = np.concatenate([v.ravel() for v in network.views(np.arange(self._parameters.size))])
        self._n_coefs = len(self.places) - sum(network.sizes[1:])
        self._penalty = alpha / (len(data) if data.weights is None else data.weights.sum())
        self.restart()

    def restart(self) -> None:
        self.first_loss, self.overflowed = math.inf, False

    def __call__(self, values: Array) -> tuple[float, Array]:
        self._parameters[self.places] = values
        try:
            loss = self._batch.compute()
        except ValueError:
            loss = math.inf
        if loss >= BLOW_UP * (abs(self.first_loss) + 1):
            # The line search stepped too far. A low wall turns it back; a high one would end the search.
            self.overflowed = True
            return 2 * abs(self.first_loss) + 1, np.zeros_like(values)
        gradient = self._batch.gradient[self.places].astype(np.float64, copy=False)
        coefs = values[: self._n_coefs]
        gradient[: self._n_coefs] += self._penalty * coefs
        loss += self._penalty / 2 * np.square(coefs).sum()
        if self.first_loss == math.inf:
            self.first_loss = loss
        return loss, gradient


def _search(objective: _Objective, values: Array, estimator: BaseMLP) -> tuple[Any, int, str | None]:
    """SciPy's last result, the iterations in all, and why it has not converged, if so.

    After an overflow, the steps can be so short that SciPy takes them for convergence. A restart tells.
    """
    iterations = calls = 0
    while True:
        objective.restart()
        limits = {"maxiter": estimator.max_iter - iterations, "maxfun": estimator.max_fun - calls}
        result = minimize(
            objective, values, method="L-BFGS-B", jac=True, options=limits | {"gtol": estimator.tol}
        )
        if not (np.isfinite(result.fun) and np.isfinite(result.x).all()):
            raise DivergenceError(NOT_FINITE)
        values, iterations, calls = result.x, iterations + result.nit, calls + result.nfev
        if not objective.overflowed or abs(result.jac).max() <= estimator.tol:
            return result, iterations, result.message if result.status else None
        if (
            result.fun >= objective.first_loss
            or iterations >= estimator.max_iter
            or calls >= estimator.max_fun
        ):
            return result, iterations, result.message if result.status else "The loss overflows nearby."


def run_lbfgs(estimator: BaseMLP, network: Network, data: Dataset) -> None:
    parameters, objective = network.model.engine.parameters, _Objective(network, data, estimator.alpha)
    kept = parameters[objective.places].astype(np.float64)
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            result, iterations, failure = _search(objective, kept, estimator)
        kept = result.x
    finally:
        parameters[objective.places] = kept
    estimator.n_iter_, estimator.loss_ = min(iterations, estimator.max_iter), result.fun
    if failure:
        warnings.warn(
            f"lbfgs failed to converge after {estimator.n_iter_} iteration(s) (status={result.status}):\n"
            f"{failure}\nRaise max_iter or max_fun if one was reached, or scale the data.",
            ConvergenceWarning,
            stacklevel=CALLER,
        )
