"""scikit-learn's rates and stopping rules around the engine's epochs."""

import math
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._checks import Array
from .._lesson import Lesson, evaluate
from .._model import Model, Snapshot
from .._session import DivergenceError, Session
from .._settings import SGD, Adam, Optimizer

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


class Descent:
    """The settings of sgd or adam, and the present rate. They hold until the next `fit`."""

    def __init__(self, estimator: "BaseMLP") -> None:
        self.learning_rate = self._first_rate = float(estimator.learning_rate_init)
        self._power, self._schedule = estimator.power_t, "constant"
        self.optimizer: Optimizer
        self.rule: dict[str, float | bool]
        if estimator.solver == "adam":
            self.optimizer = Adam(self.learning_rate, (estimator.beta_1, estimator.beta_2), estimator.epsilon)
            self.rule = {"epsilon_before_correction": True}
            return
        self._schedule, momentum = estimator.learning_rate, float(estimator.momentum)
        # scikit-learn also takes a momentum of 1, which only the rule can carry.
        nesterov = bool(estimator.nesterovs_momentum and momentum)
        self.optimizer = SGD(self.learning_rate, min(momentum, math.nextafter(1, 0)), nesterov)
        self.rule = {"beta1": momentum}

    def rates(self, first: int, count: int) -> Array:
        return np.full(count, self.learning_rate)

    def _set_rate(self, model: Model, rate: float) -> None:
        # scikit-learn's velocity has the rate in it. Ours is multiplied by the rate at each step.
        for velocity in model.progress.moments:
            velocity *= self.learning_rate / rate
        self.learning_rate = rate

    def end_epoch(self, model: Model, rows_seen: int) -> None:
        if self._schedule == "invscaling":
            self._set_rate(model, self._first_rate / (rows_seen + 1) ** self._power)

    def meet_plateau(self, model: Model) -> tuple[bool, str]:
        """Whether to stop, and what to tell a verbose user."""
        if self._schedule != "adaptive":
            return True, "Stopping."
        if self.learning_rate <= SMALLEST_ADAPTIVE_RATE:
            return True, "Learning rate too small. Stopping."
        self._set_rate(model, self.learning_rate / 5)
        return False, f"Setting learning rate to {self.learning_rate:f}"


def _open_records(estimator: "BaseMLP") -> None:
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


def _record_loss(estimator: "BaseMLP", loss: float, rows: int) -> None:
    estimator.n_iter_ += 1
    estimator.t_ += rows
    estimator.loss_ = loss
    estimator.loss_curve_.append(loss)
    if estimator.verbose:
        print(f"Iteration {estimator.n_iter_}, loss = {loss:.8f}")
    if not estimator.early_stopping:
        _count_epoch(estimator, loss <= estimator.best_loss_ - estimator.tol)
        estimator.best_loss_ = min(estimator.best_loss_, loss)


def _record_score(estimator: "BaseMLP", score: float) -> bool:
    """Returns whether it is the best so far."""
    estimator.validation_scores_.append(score)
    if estimator.verbose:
        print(f"Validation score: {score:f}")
    _count_epoch(estimator, score >= estimator.best_validation_score_ + estimator.tol)
    if score > estimator.best_validation_score_:
        estimator.best_validation_score_ = score
        return True
    return False


def _count_epoch(estimator: "BaseMLP", improved: bool) -> None:
    estimator._no_improvement_count = 0 if improved else estimator._no_improvement_count + 1


def _score(model: Model, validation: Lesson) -> float:
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            return evaluate(model, validation, with_loss=False)[1]
    except ValueError:  # the outputs overflow
        return math.nan


def _should_stop(estimator: "BaseMLP", model: Model, descent: Descent) -> bool:
    if estimator._no_improvement_count <= estimator.n_iter_no_change:
        return False
    stop, action = descent.meet_plateau(model)
    if estimator.verbose:
        watched = "Validation score" if estimator.early_stopping else "Training loss"
        print(
            f"{watched} did not improve more than tol={estimator.tol:f} for {estimator.n_iter_no_change} "
            f"consecutive epochs. {action}"
        )
    if not stop:
        estimator._no_improvement_count = 0
    return stop


def descend(
    estimator: "BaseMLP",
    model: Model,
    lesson: Lesson,
    validation: Lesson | None,
    random: np.random.RandomState,
    incremental: bool,
) -> None:
    """Run the epochs of sgd or adam, and keep the estimator's records of them."""
    if not incremental or estimator._optimizer is None:
        estimator._optimizer = Descent(estimator)
        model.progress = replace(model.progress, moments=(), optimizer_steps=0)
    descent = estimator._optimizer
    model.use_optimizer(descent.optimizer)
    if estimator.dropout:
        model.seed = int(random.randint(2**63, dtype=np.int64))
    batch = AUTO_BATCH if estimator.batch_size == "auto" else int(estimator.batch_size)
    if estimator.batch_size != "auto" and batch > len(lesson):
        warnings.warn(
            "Got `batch_size` less than 1 or larger than sample size. It is going to be clipped",
            stacklevel=CALLER,
        )
    session = Session(model, lesson, batch, Snapshot(model), penalty=estimator.alpha, **descent.rule)
    parameters, order = model.engine.parameters, lesson.all_rows()
    best = None if validation is None else parameters.copy()
    _open_records(estimator)
    try:
        for _ in range(estimator.max_iter):
            if estimator.shuffle:
                # The draws, and so the order, are those of `order[random.permutation(len(order))]`.
                random.shuffle(order)
            try:
                loss = session.epoch([order], descent.rates)
            except ValueError as error:
                problem = (
                    f"{NOT_FINITE} The loss or the weights overflowed in epoch {estimator.n_iter_ + 1}, at a "
                    f"learning rate of {descent.learning_rate:g}."
                )
                if best is None or estimator.best_validation_score_ == -np.inf:
                    raise DivergenceError(problem) from error
                _record_loss(estimator, math.nan, len(lesson))
                _record_score(estimator, math.nan)
                warnings.warn(f"{problem} The best epoch is kept.", ConvergenceWarning, stacklevel=CALLER)
                return
            _record_loss(estimator, loss, len(lesson))
            if validation is not None and _record_score(estimator, _score(model, validation)):
                best = parameters.copy()
            descent.end_epoch(model, estimator.t_)
            if _should_stop(estimator, model, descent) or incremental:
                return
            session.keep()
        warnings.warn(
            f"Stochastic Optimizer: Maximum iterations ({estimator.max_iter}) reached and the optimization "
            "hasn't converged yet.",
            ConvergenceWarning,
            stacklevel=CALLER,
        )
    except KeyboardInterrupt:
        warnings.warn("Training interrupted by user.", stacklevel=CALLER)
    finally:
        if best is not None:
            parameters[...] = best
