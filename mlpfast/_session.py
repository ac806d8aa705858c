"""Running the engine's steps: in calls short enough for Ctrl-C, and with a way back when one fails."""

import time
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np

from . import _native
from ._checks import Array
from ._lesson import Lesson
from ._model import Model, Snapshot
from ._scaling import column_extremes

SECONDS_PER_CALL = 0.025


class DivergenceError(ValueError, FloatingPointError):
    """The loss or the weights overflowed. The network is back at its last finite epoch."""


def _run(
    trainer: _native.Trainer,
    rule: _native.Rule,
    model: Model,
    lesson: Lesson,
    order: Array,
    rates: Array,
    dropout: bool,
) -> bool:
    return trainer.run(
        rule,
        lesson.x.table,
        lesson.objective,
        order,
        rates,
        lesson.weights,
        lesson.divide_by_batch_weight,
        lesson.loss_scale,
        lesson.gradient_scale,
        dropout,
        model.seed,
        model.progress.steps,
    )


def _require_usable_rows(model: Model, lesson: Lesson) -> None:
    """Raise if a row gives no finite loss under the present weights."""
    rows = lesson.all_rows()
    losses = np.empty(len(rows), model.architecture.dtype)
    model.predict(lesson.x, _native.LOGITS, rows, objective=lesson.objective, losses=losses)
    for row in rows[~np.isfinite(losses)][:1]:
        problem = f"the loss of row {row} overflows {model.architecture.dtype}"
        model.require_sound_parameters(problem)
        raise ValueError(f"{problem}: its inputs or targets are too large")


def _require_moderate_inputs(model: Model, lesson: Lesson) -> None:
    """Raise for an input so large that its gradient, once squared, overflows at any rate."""
    x, scaling, dtype = lesson.x, model.knowledge.input_scaling, model.architecture.dtype
    low, high = column_extremes(x, model.isa)
    with np.errstate(all="ignore"):
        sizes = np.maximum(-low, high)
        if scaling is not None:
            sizes = np.maximum(scaling.offset - low, high - scaling.offset) * scaling.scale
    column = int(sizes.argmax())
    if sizes[column] > np.finfo(dtype).max ** 0.5 / 1000:
        values = x.column(column)
        row = int(abs(values).argmax())
        raise ValueError(
            f"{x.name} has {values[row]:.3g} at {x.place(row, column)}, which overflows {dtype} in training; "
            "fix or drop that row"
        )


class FullBatch:
    """The loss and the gradient over a whole lesson, without dropout, at the model's present parameters."""

    def __init__(self, model: Model, lesson: Lesson) -> None:
        self._model, self._lesson = model, lesson
        self._rows = lesson.all_rows()
        self._trainer = _native.Trainer(model.engine, lesson.x.table, len(lesson))
        self.gradient = model.engine.zeros()  # laid out like the parameters
        self._rule = _native.Rule(model.engine, "gradient", self.gradient)

    def compute(self) -> float:
        """Fill `gradient` and return the loss."""
        self._trainer.take_loss()
        if not _run(
            self._trainer, self._rule, self._model, self._lesson, self._rows, np.zeros(1), dropout=False
        ):
            _require_usable_rows(self._model, self._lesson)
            raise ValueError(f"the loss overflows {self._model.architecture.dtype}")
        return self._trainer.take_loss() / len(self._rows)


class Session:
    """Epochs of one lesson under the model's optimizer.

    `before` is the state to go back to if an epoch fails; `keep` moves it forward. `rule` overrides
    arguments of `_native.Rule`. The caller holds `model.writing()`.
    """

    def __init__(self, model: Model, lesson: Lesson, batch_size: int, before: Snapshot, **rule: Any) -> None:
        self._model, self._lesson, self._before = model, lesson, before
        self.batch_size = min(batch_size, len(lesson))
        self.steps_per_epoch = -(-len(lesson) // self.batch_size)
        self._rule = {**model.progress.optimizer.rule(), **rule}
        moments = len(model.progress.moments)
        plan = (self.batch_size, moments, model.engine.stays_compressed(lesson.x.table))
        spare = model.spare_trainer
        if spare is None or spare[0] != plan:
            model.spare_trainer = spare = (
                plan,
                _native.Trainer(model.engine, lesson.x.table, self.batch_size, moments),
            )
        self._trainer = spare[1]
        self._steps_per_call = 1 + 20_000_000 // (model.engine.parameters.size * (self.batch_size + 8))
        self._epochs_kept = 0

    def epoch(
        self,
        orders: Iterable[Array],
        rates: Callable[[int, int], Array],
        advance: Callable[[int], object] | None = None,
    ) -> float:
        """Train on the int64 rows in `orders` and return the mean loss.

        Every order but the last is a whole number of batches. `rates(first, count)` gives the rates of
        that many steps of this epoch, and `advance` hears how many have been taken.
        """
        model, progress, batch = self._model, self._model.progress, self.batch_size
        moments: dict[str, Any] = dict(zip(("first", "second"), progress.moments, strict=False))
        rule = _native.Rule(model.engine, steps=progress.optimizer_steps, **moments, **self._rule)
        self._trainer.take_loss()
        done = 0
        for order in orders:
            while len(order):
                rows, order = order[: self._steps_per_call * batch], order[self._steps_per_call * batch :]
                count = -(-len(rows) // batch)
                try:
                    call_rates, start = rates(done, count), time.perf_counter()
                except Exception:
                    self._before.restore()  # a schedule that fails leaves whole epochs only
                    raise
                try:
                    finite = _run(self._trainer, rule, model, self._lesson, rows, call_rates, dropout=True)
                finally:
                    # Ctrl-C lands right after the call, whose steps must still be counted.
                    taken = rule.steps - progress.optimizer_steps
                    progress.steps, progress.optimizer_steps = progress.steps + taken, rule.steps
                if not finite:
                    self.fail()
                # Timing sets how often Python gets a turn, never what is computed.
                self._steps_per_call = 1 + int(
                    count * SECONDS_PER_CALL / (time.perf_counter() - start + 1e-9)
                )
                done += count
                if advance is not None:
                    advance(count)
        # A first moment cannot overflow without its parameter doing so.
        if not all(map(self._trainer.is_finite, (model.engine.parameters, *progress.moments[1:]))):
            self.fail()
        progress.epochs += 1
        return self._trainer.take_loss() / len(self._lesson)

    def keep(self) -> None:
        """Make the present state the one to go back to."""
        self._before.retake(self._trainer.copy)
        self._epochs_kept += 1

    def fail(self, validation: Lesson | None = None) -> NoReturn:
        """Go back, then blame a row that fails under the starting weights too, or else the rate."""
        model, rate = self._model, self._model.progress.optimizer.lr
        knowledge = model.knowledge
        self._before.restore()
        restored = model.knowledge
        try:
            model.know(knowledge)
            model.require_finite_parameters()
            for lesson in (self._lesson, validation):
                if lesson is not None and not self._epochs_kept:
                    _require_usable_rows(model, lesson)
            _require_moderate_inputs(model, self._lesson)
        finally:
            model.know(restored)
        raise DivergenceError(
            f"training diverged in epoch {self._epochs_kept + 1} with a learning rate of {rate:g}: the "
            "loss or the weights overflowed. The network keeps its weights from before that epoch. "
            "Try a lower rate, on a new network if the loss in `history` had already grown."
        )
