"""The one epoch loop, for `MLP.fit`, the scikit-learn estimators and the tabular members."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

from .. import _engine
from .._checks import Array
from .._data import OUTGROWN, Dataset, epoch_orders
from .._model import Model, Snapshot
from .._settings import SGD, Adam
from .failures import DivergenceError, require_finite_losses, require_moderate_inputs
from .objective import Objective

SECONDS_PER_RUN = 0.025  # of steps in C, between two looks at Ctrl-C
STREAM_STEPS = 512  # that a stream takes before it comes back for more rates


@dataclass
class BestEpoch:
    """The model as it was at the least validation error so far."""

    snapshot: Snapshot
    error: float = math.inf
    epoch: int = 0


@dataclass
class Hooks:
    """What a caller decides."""

    rates: Callable[[int, int], Array]  # (first step, count): the learning rate of each
    after_epoch: Callable[[float], float]  # from the mean loss to the validation error
    should_stop: Callable[[], object] = bool  # asked after each epoch
    row_order: Callable[[], Iterable[Array]] | None = None  # of an epoch; all but the last are whole batches
    after_steps: Callable[[Array], object] | None = None  # gets their rates; a true result ends the training
    steps_per_run: int | None = None  # by default, as many as take SECONDS_PER_RUN


class Trainer:
    """Trains a model under its present optimizer. The caller holds `model.writing()`.

    An epoch that overflows goes back to `checkpoint`, which moves forward after each good one. `overrides`
    replace arguments of the engine's optimizer.
    """

    def __init__(
        self,
        model: Model,
        data: Dataset,
        objective: Objective,
        batch_size: int,
        checkpoint: Snapshot | None = None,
        bfloat16: bool = False,
        **overrides: Any,
    ) -> None:
        self._model, self._data, self._objective = model, data, objective
        self._checkpoint, self._overrides = checkpoint or Snapshot(model), overrides
        # The user's own loss is bound anew for each batch, and summed here rather than in the engine.
        self._bound, self._own_loss = None if callable(objective.loss) else objective.bind(model, data), 0.0
        optimizer = model.train_state.optimizer
        if isinstance(optimizer, Adam):
            lazy = optimizer.lazy
        else:  # where a zero gradient changes nothing, skipping it is exact
            is_plain = optimizer == SGD(optimizer.lr) and not overrides
            lazy = is_plain and model.engine.multiplies_csr(data.x.matrix)
        if optimizer.clip_norm:
            overrides["gradient"] = model.engine.zeros()
        self.rows, self.batch_size = len(data), min(batch_size, len(data))
        self.steps_per_epoch = -(-len(data) // self.batch_size)
        self.epoch = self.steps = 0  # of this trainer
        self._workspace = model.workspace_for(data.x, self.batch_size, lazy, bfloat16)
        self._first_run = 1 + 20_000_000 // ((model.engine.parameters.size + 1) * (self.batch_size + 8))
        self._steps_per_run = self._first_run

    def row_order(self, shuffle: bool = True) -> Iterable[Array]:
        """The next epoch's, from the model's seed and its count of epochs."""
        data, model = self._data, self._model
        return epoch_orders(data.x, data.rows, self.batch_size, shuffle, model.seed, model.train_state.epochs)

    def train(self, epochs: int, hooks: Hooks, best: BestEpoch | None = None) -> None:
        """With `best`, the model ends as it was after its best epoch."""
        for self.epoch in range(epochs):
            self._take_loss()
            cut_short = self._run_epoch(hooks)
            # A first moment cannot overflow without its parameter doing so.
            buffers = self._model.engine.parameters, *self._model.train_state.moments[1:]
            if not all(map(self._workspace.is_finite, buffers)):
                self.fail()
            self._model.train_state.epochs += 1
            error = hooks.after_epoch(self._take_loss() / len(self._data))
            if best and error < best.error:
                best.error, best.epoch = error, self.epoch
                best.snapshot.retake(self._workspace.copy)
            if hooks.should_stop() or cut_short:
                break
            if self.epoch + 1 < epochs:
                self._checkpoint.retake(self._workspace.copy)
        if best:
            best.snapshot.restore()

    def _take_loss(self) -> float:
        built_in, own, self._own_loss = self._workspace.take_loss(), self._own_loss, 0.0
        return built_in if self._bound else own

    def _bind_batch(self, rows: Array) -> _engine.Dataset:
        model = self._model
        loss, bound = self._objective.call(model, self._data, rows, (model.seed, model.train_state.steps))
        self._own_loss += loss
        return bound

    def _run_epoch(self, hooks: Hooks) -> bool:
        """Returns whether a hook cut it short."""
        for order in (hooks.row_order or self.row_order)():
            while len(order):
                size = ((hooks.steps_per_run or self._steps_per_run) if self._bound else 1) * self.batch_size
                rows, order = order[:size], order[size:]
                try:
                    rates = hooks.rates(self.steps, -(-len(rows) // self.batch_size))
                    bound = self._bound or self._bind_batch(rows)
                except Exception:
                    self._checkpoint.restore()  # a schedule or loss that fails leaves whole epochs only
                    raise
                self._run_steps(bound, rows, rates)
                if hooks.after_steps and hooks.after_steps(rates):
                    return True
        return False

    def _run_steps(self, bound: _engine.Dataset, rows: Array, rates: Array) -> None:
        model, state, start = self._model, self._model.train_state, time.perf_counter()
        optimizer = model.engine_optimizer(**self._overrides)
        try:
            finite = self._workspace.train(optimizer, bound, rows, rates, (model.seed, state.steps))
        finally:
            # Ctrl-C lands right after the call, whose steps must still be counted.
            taken = optimizer.steps - state.optimizer_steps
            state.steps, state.optimizer_steps = state.steps + taken, optimizer.steps
        if not finite:
            self.fail()
        self.steps += taken
        # Timing sets how often Python gets a turn, never what is computed.
        self._steps_per_run = 1 + int(taken * SECONDS_PER_RUN / (time.perf_counter() - start + 1e-9))

    def stream(
        self, settings: tuple[object, ...], hooks: Hooks, batch_size: int, shuffle: bool
    ) -> _engine.Stream | None:
        """After `train`: what takes the next chunks, if they can need no more than their steps."""
        model, data = self._model, self._data
        drifts = model.schema.input_drift, model.schema.target_drift
        takes_any_number = model.architecture.output == "identity"
        if (
            not self._bound
            or self._first_run == 1  # so long a step needs no help, and must heed Ctrl-C
            or data.x.is_sparse
            or data.loss_weights is not None
            or not (takes_any_number or (data.targets.are_labels and model.labels is None))
            or any(drift and drift.is_pending for drift in drifts)
        ):
            return None
        # A chunk that is shorter than a batch has a workspace of its own size.
        most_rows = self.batch_size * (self._first_run if self.batch_size == batch_size else 1)
        engine_parts = self._workspace, model.engine_optimizer(**self._overrides), self._bound
        rates, limits = (
            hooks.rates(self.steps, STREAM_STEPS),
            (OUTGROWN * bool(drifts[0]), OUTGROWN * bool(drifts[1])),
        )
        return _engine.Stream(
            model, settings, *engine_parts, rates, self.batch_size, most_rows, shuffle, limits
        )

    def fail(self, validation: Dataset | None = None) -> NoReturn:
        """Go back, then blame a row that fails under the starting weights too, or else the rate."""
        model, rate, schema = self._model, self._model.train_state.optimizer.lr, self._model.schema
        self._checkpoint.restore()
        restored = model.schema
        try:
            model.set_schema(schema)
            model.require_finite_parameters()
            for data in filter(None, (self._data, validation) if self.epoch == 0 and self._bound else ()):
                require_finite_losses(model, data, self._objective.bind(model, data))
            require_moderate_inputs(model, self._data)
        finally:
            model.set_schema(restored)
        raise DivergenceError(
            f"training diverged in epoch {self.epoch + 1} with a learning rate of {rate:g}: the "
            "loss or the weights overflowed. The network keeps its weights from before that epoch. "
            "Try a lower rate, on a new network if the loss in `history` had already grown."
        )
