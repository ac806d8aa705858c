"""One call of `fit`: the loop over epochs, validation and early stopping."""

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _checks
from ._checks import Array, mismatch
from ._intake import read_lessons
from ._lesson import Lesson, evaluate
from ._model import Model, Snapshot, despite_ctrl_c
from ._orders import epoch_orders
from ._session import Session
from ._settings import SGD, Adam, Optimizer, Schedule, Step, rate_multipliers

DEFAULT_EPOCHS = 10
DEFAULT_STEPS = 2000


@dataclass
class Course:
    """The arguments of `fit` that are not data."""

    epochs: int | None
    batch_size: int
    optimizer: Optimizer | None
    schedule: Schedule | None
    shuffle: bool
    patience: int | None
    callback: Callable[[], object] | None
    progress: bool | str

    def __post_init__(self) -> None:
        self.epochs = None if self.epochs is None else _checks.whole("epochs", self.epochs, 0, 10**12)
        self.batch_size = _checks.whole("batch_size", self.batch_size, 1)
        self.patience = None if self.patience is None else _checks.whole("patience", self.patience, 1)
        _checks.flag("shuffle", self.shuffle)
        if not isinstance(self.optimizer, SGD | Adam | None):
            raise TypeError(mismatch("optimizer", "mlpfast.SGD(...) or mlpfast.Adam(...)", self.optimizer))
        schedule = self.schedule
        if isinstance(schedule, type) or not (isinstance(schedule, Step | None) or callable(schedule)):
            raise TypeError(
                mismatch("schedule", "Cosine(...), Step(...) or a function of progress", schedule)
            )
        self.progress = shows_progress(self.progress)


def shows_progress(progress: object) -> bool:
    shown = _checks.flag_or_auto("progress", progress)
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty()) if shown is None else shown


@contextlib.contextmanager
def _progress_bar(shown: bool, steps: int) -> Iterator[Any]:
    if not shown:
        yield None
        return
    from tqdm import tqdm

    with tqdm(total=steps, unit="step", unit_scale=True, dynamic_ncols=True) as bar:
        yield bar


def _record(model: Model, earlier: int, figures: dict[str, float]) -> None:
    """Every curve has one entry an epoch; NaN where it was not measured."""
    for key in {**model.history, **figures}:
        curve = model.history.setdefault(key, [])
        curve += [math.nan] * (earlier - len(curve))
        curve[earlier:] = [figures.get(key, math.nan)]


def _return_to(model: Model, best: Snapshot, epoch: int) -> None:
    best.restore()
    model.best_epoch = epoch


def _validate(model: Model, session: Session, validation: Lesson) -> dict[str, float]:
    with contextlib.suppress(ValueError), np.errstate(over="ignore", invalid="ignore"):
        loss, score = evaluate(model, validation)
        if math.isfinite(loss):
            return {"val_loss": loss, "val_score": score}
    session.fail(validation)


def _run_epochs(
    model: Model, session: Session, lesson: Lesson, validation: Lesson | None, course: Course
) -> None:
    per_epoch = session.steps_per_epoch
    epochs = max(DEFAULT_EPOCHS, -(-DEFAULT_STEPS // per_epoch)) if course.epochs is None else course.epochs
    rate = model.progress.optimizer.lr

    def rates(epoch: int, first: int, count: int) -> Array:
        return rate * rate_multipliers(
            course.schedule, epoch * per_epoch + first, count, per_epoch, epochs * per_epoch
        )

    best = Snapshot(model) if course.patience else None
    best_loss, best_epoch, earlier = math.inf, 0, len(model.history["loss"])
    with _progress_bar(bool(course.progress), epochs * per_epoch) as bar:
        for epoch in range(epochs):
            orders = epoch_orders(
                lesson, session.batch_size, course.shuffle, model.seed, model.progress.epochs
            )
            figures = {
                "loss": session.epoch(
                    orders, functools.partial(rates, epoch), None if bar is None else bar.update
                )
            }
            if validation is not None:
                figures |= _validate(model, session, validation)
            despite_ctrl_c(_record, model, earlier + epoch, figures)
            model.best_epoch = None
            if bar is not None:
                bar.set_description(f"epoch {epoch + 1}/{epochs}", refresh=False)
                bar.set_postfix(figures, refresh=False)
            if best is not None and figures["val_loss"] < best_loss:
                best_loss, best_epoch = figures["val_loss"], epoch
                best.retake()
            if epoch + 1 < epochs:
                session.keep()
            verdict = course.callback() if course.callback else None
            if (
                verdict is True
                or verdict is np.True_
                or (course.patience and epoch - best_epoch >= course.patience)
            ):
                break
    if best is not None:
        despite_ctrl_c(_return_to, model, best, earlier + best_epoch + 1)


def fit(model: Model, X: Any, y: Any, course: Course, validation: Any = None, **lesson_options: Any) -> None:
    if course.patience and validation is None:
        raise ValueError(
            "patience watches the validation loss: pass validation=(X, y) or a fraction such as 0.1"
        )
    with model.writing():
        before, epochs_before, steps_before = (
            Snapshot(model),
            len(model.history["loss"]),
            model.progress.steps,
        )
        try:
            lesson, held_out = read_lessons(model, X, y, validation=validation, settle=True, **lesson_options)
            if course.epochs == 0:
                before.restore()
                return
            model.use_optimizer(course.optimizer or model.progress.optimizer)
            session = Session(model, lesson, course.batch_size, before)
            _run_epochs(model, session, lesson, held_out, course)
        except KeyboardInterrupt:
            # It keeps the steps taken so far, unless they overflowed.
            buffers = model.engine.parameters, *model.progress.moments
            if model.progress.steps == steps_before or not all(np.isfinite(each).all() for each in buffers):
                before.restore()
            raise
        except Exception:
            if len(model.history["loss"]) == epochs_before:
                before.restore()
            raise
