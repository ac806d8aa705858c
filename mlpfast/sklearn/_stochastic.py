"""scikit-learn's rates and stopping rules around the engine's epochs."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._checks import Array
from .._data import Dataset
from .._model import Model, Snapshot
from .._settings import SGD, Adam
from .._training import BestEpoch, DivergenceError, Hooks, Trainer, evaluate
from ._data import objective_for

if TYPE_CHECKING:
    from ._base import BaseMLP

NOT_FINITE = (
    "Solver produced non-finite parameter weights. The input data may contain large values and need to be "
    "preprocessed."
)
AUTO_BATCH = 200
SMALLEST_ADAPTIVE_RATE = 1e-6
# From a solver's function, past `_train`, `_fit` and `fit`, to the user's line.
CALLER = 5


@dataclass
class Solver:
    """The learning rate of sgd or adam, and its schedule. They hold until the next `fit`."""

    learning_rate: float
    first_rate: float
    power: float
    schedule: str
    overrides: dict[str, Any]  # where scikit-learn's optimizer differs from mlpfast's

    @classmethod
    def start(cls, estimator: BaseMLP, model: Model) -> Solver:
        """Also gives the model a fresh optimizer."""
        rate, momentum = float(estimator.learning_rate_init), float(estimator.momentum)
        model.train_state = replace(model.train_state, moments=(), optimizer_steps=0)
        if estimator.solver == "adam":
            model.use_optimizer(Adam(rate, (estimator.beta_1, estimator.beta_2), estimator.epsilon))
            return cls(rate, rate, estimator.power_t, "constant", {"epsilon_before_correction": True})
        # scikit-learn also takes a momentum of 1, which only the override can carry.
        nesterov = bool(estimator.nesterovs_momentum and momentum)
        model.use_optimizer(SGD(rate, min(momentum, math.nextafter(1, 0)), nesterov))
        return cls(rate, rate, estimator.power_t, estimator.learning_rate, {"beta1": momentum})

    def rates(self, first: int, count: int) -> Array:
        return np.full(count, self.learning_rate)

    def _set_rate(self, model: Model, rate: float) -> None:
        # scikit-learn's velocity has the rate in it. Ours is multiplied by the rate at each step.
        for velocity in model.train_state.moments:
            velocity *= self.learning_rate / rate
        self.learning_rate = rate

    def end_epoch(self, model: Model, rows_seen: int) -> None:
        if self.schedule == "invscaling":
            self._set_rate(model, self.first_rate / (rows_seen + 1) ** self.power)

    def meet_plateau(self, model: Model) -> tuple[bool, str]:
        """Whether to stop, and what to tell a verbose user."""
        if self.schedule != "adaptive":
            return True, "Stopping."
        if self.learning_rate <= SMALLEST_ADAPTIVE_RATE:
            return True, "Learning rate too small. Stopping."
        self._set_rate(model, self.learning_rate / 5)
        return False, f"Setting learning rate to {self.learning_rate:f}"


def _open_records(estimator: BaseMLP) -> None:
    """A warm start carries its records on, but may have come from another solver or stopping rule."""
    fitted = estimator.__dict__
    fitted.setdefault("loss_curve_", [])
    if estimator.early_stopping:
        if fitted.get("validation_scores_") is None:
            fitted.update(validation_scores_=[], best_validation_score_=-np.inf, _no_improvement_count=0)
        estimator.best_loss_ = None
    else:
        if fitted.get("best_loss_") is None:
            fitted.update(best_loss_=np.inf, _no_improvement_count=0)
        fitted.update(validation_scores_=None, best_validation_score_=None)
    estimator.n_iter_ = 0


def _record_loss(estimator: BaseMLP, loss: float, rows: int) -> None:
    estimator.n_iter_ += 1
    estimator.t_ += rows
    estimator.loss_ = loss
    estimator.loss_curve_.append(loss)
    if estimator.verbose:
        print(f"Iteration {estimator.n_iter_}, loss = {loss:.8f}")
    if not estimator.early_stopping:
        _count_epoch(estimator, loss <= estimator.best_loss_ - estimator.tol)
        estimator.best_loss_ = min(estimator.best_loss_, loss)


def _record_score(estimator: BaseMLP, score: float) -> None:
    estimator.validation_scores_.append(score)
    if estimator.verbose:
        print(f"Validation score: {score:f}")
    _count_epoch(estimator, score >= estimator.best_validation_score_ + estimator.tol)
    estimator.best_validation_score_ = max(estimator.best_validation_score_, score)


def _count_epoch(estimator: BaseMLP, improved: bool) -> None:
    estimator._no_improvement_count = 0 if improved else estimator._no_improvement_count + 1


def _score(model: Model, validation: Dataset) -> float:
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            return evaluate(model, validation)[1]
    except ValueError:  # the outputs overflow
        return math.nan


def _should_stop(estimator: BaseMLP, model: Model, solver: Solver) -> bool:
    if estimator._no_improvement_count <= estimator.n_iter_no_change:
        return False
    stop, action = solver.meet_plateau(model)
    if estimator.verbose:
        watched = "Validation score" if estimator.early_stopping else "Training loss"
        print(
            f"{watched} did not improve more than tol={estimator.tol:f} for {estimator.n_iter_no_change} "
            f"consecutive epochs. {action}"
        )
    if not stop:
        estimator._no_improvement_count = 0
    return stop


def run_stochastic(
    estimator: BaseMLP,
    model: Model,
    data: Dataset,
    validation: Dataset | None,
    random: np.random.RandomState,
    incremental: bool,
) -> None:
    """Run the epochs of sgd or adam, and keep the estimator's records of them."""
    if not incremental or estimator._optimizer is None:
        estimator._optimizer = Solver.start(estimator, model)
    solver, order, stopped = estimator._optimizer, data.all_rows(), False
    model.use_optimizer(model.train_state.optimizer)
    if estimator.dropout:
        model.seed = int(random.randint(2**63, dtype=np.int64))
    batch = AUTO_BATCH if estimator.batch_size == "auto" else int(estimator.batch_size)
    if estimator.batch_size != "auto" and batch > len(data):
        clipped = "Got `batch_size` less than 1 or larger than sample size. It is going to be clipped"
        warnings.warn(clipped, stacklevel=CALLER)
    trainer = Trainer(model, data, objective_for(model), batch, penalty=estimator.alpha, **solver.overrides)
    _open_records(estimator)
    best = BestEpoch(Snapshot(model, False), -estimator.best_validation_score_) if validation else None

    def row_order() -> list[Array]:
        if estimator.shuffle:
            random.shuffle(order)  # the same draws as `order[random.permutation(len(order))]`
        return [order]

    def after_epoch(loss: float) -> float:
        _record_loss(estimator, loss, len(data))
        if validation:
            _record_score(estimator, _score(model, validation))
        return -estimator.validation_scores_[-1] if validation else math.nan

    def should_stop() -> bool:
        nonlocal stopped
        solver.end_epoch(model, estimator.t_)
        stopped = _should_stop(estimator, model, solver) or incremental
        return stopped

    try:
        trainer.train(estimator.max_iter, Hooks(solver.rates, after_epoch, should_stop, row_order), best)
    except ValueError as error:
        problem = (
            f"{NOT_FINITE} The loss or the weights overflowed in epoch {estimator.n_iter_ + 1}, at a "
            f"learning rate of {solver.learning_rate:g}."
        )
        if best is None or best.error == math.inf:
            raise DivergenceError(problem) from error
        _record_loss(estimator, math.nan, len(data))
        _record_score(estimator, math.nan)
        warnings.warn(f"{problem} The best epoch is kept.", ConvergenceWarning, stacklevel=CALLER)
    except KeyboardInterrupt:
        warnings.warn("Training interrupted by user.", stacklevel=CALLER)
    else:
        if not stopped:
            message = f"Maximum iterations ({estimator.max_iter}) reached and the optimization hasn't"
            warnings.warn(
                f"Stochastic Optimizer: {message} converged yet.", ConvergenceWarning, stacklevel=CALLER
            )
    finally:
        if best:
            best.snapshot.restore()
