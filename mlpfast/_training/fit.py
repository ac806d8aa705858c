"""What `MLP.fit` adds to the trainer: the data's scaling, the schedule, the history and patience."""

import contextlib
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _checks, _data
from .._checks import Array, mismatch
from .._data import Dataset
from .._model import Model, Snapshot, despite_ctrl_c
from .._settings import Adam, Loss, Optimizer, Schedule, Step, check_optimizer, scheduled_rates
from .objective import Objective, evaluate
from .recipe import Recipe, default_optimizer
from .rescaling import rescale
from .trainer import BestEpoch, Hooks, Trainer

DEFAULT_EPOCHS = 10
DEFAULT_STEPS = 2000


@dataclass
class FitConfig:
    """The arguments of `fit` that are not data."""

    batch_size: int
    optimizer: Optimizer | None
    loss: Loss | None
    label_smoothing: float
    shuffle: bool
    precision: str | None = None
    epochs: int | None = 1
    schedule: Schedule | None = None
    patience: int | None = None
    callback: Callable[[], object] | None = None
    progress: bool | str = False
    stream_settings: tuple[object, ...] | None = None  # for `partial_fit`: its settings as they were given

    @property
    def streams(self) -> bool:
        return self.stream_settings is not None

    def __post_init__(self) -> None:
        self.epochs = None if self.epochs is None else _checks.whole("epochs", self.epochs, 0, 10**12)
        self.batch_size = _checks.whole("batch_size", self.batch_size, 1)
        self.patience = None if self.patience is None else _checks.whole("patience", self.patience, 1)
        _checks.flag("shuffle", self.shuffle)
        check_optimizer(self.optimizer)
        schedule = self.schedule
        if isinstance(schedule, type) or not (isinstance(schedule, Step | None) or callable(schedule)):
            raise TypeError(
                mismatch("schedule", "Cosine(...), Step(...) or a function of progress", schedule)
            )
        self.progress = shows_progress(self.progress)


def shows_progress(progress: object) -> bool:
    shown = _checks.flag_or_auto("progress", progress)
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty()) if shown is None else shown


def _choose_optimizer(model: Model, config: FitConfig) -> None:
    state = model.train_state
    if state.default_recipe and (config.optimizer or config.schedule):
        state.default_recipe = False
        model.use_optimizer(config.optimizer or Adam())
    elif state.default_recipe and not state.moments:
        model.drew_weights &= model.is_as_drawn(0) or model.is_as_drawn(-1)
        model.use_optimizer(default_optimizer(model))
    else:
        model.use_optimizer(config.optimizer or state.optimizer)


def _record(model: Model, earlier: int, figures: dict[str, float]) -> None:
    """Every curve has one entry an epoch; NaN where it was not measured."""
    for key in {**model.history, **figures}:
        curve = model.history.setdefault(key, [])
        curve += [math.nan] * (earlier - len(curve))
        curve[earlier:] = [figures.get(key, math.nan)]


def _train(
    model: Model, trainer: Trainer, validation: Dataset | None, objective: Objective, config: FitConfig
) -> None:
    per_epoch, rate, earlier = (
        trainer.steps_per_epoch,
        model.train_state.optimizer.lr,
        len(model.history["loss"]),
    )
    epochs = config.epochs or max(DEFAULT_EPOCHS, -(-DEFAULT_STEPS // per_epoch))
    best = BestEpoch(Snapshot(model)) if config.patience else None

    is_default = model.train_state.default_recipe
    recipe = (
        Recipe(
            model, trainer.rows, epochs * per_epoch, config.patience, config.streams, callable(objective.loss)
        )
        if is_default
        else None
    )

    def rates(first: int, count: int) -> Array:
        return scheduled_rates(rate, config.schedule, first, count, per_epoch, epochs * per_epoch)

    def after_epoch(loss: float) -> float:
        figures = {"loss": loss}
        if validation and callable(objective.loss):
            figures["val_loss"] = objective.call(model, validation, validation.all_rows())[0] / len(
                validation
            )
        elif validation:
            with contextlib.suppress(ValueError), np.errstate(over="ignore", invalid="ignore"):
                figures["val_loss"], figures["val_score"] = evaluate(model, validation, objective)
            if not math.isfinite(figures.get("val_loss", math.nan)):
                trainer.fail(validation)
        despite_ctrl_c(_record, model, earlier + trainer.epoch, figures)
        model.best_epoch = None
        if recipe:
            recipe.after_epoch(not best or figures["val_loss"] < best.error)
        if config.progress:
            bar.set_description(f"epoch {trainer.epoch + 1}/{epochs}", refresh=False)
            bar.set_postfix(figures, refresh=False)
        return figures.get("val_loss", math.nan)

    def should_stop() -> bool:
        verdict = config.callback() if config.callback else None
        waited = best and config.patience and trainer.epoch - best.epoch >= config.patience
        return verdict is True or verdict is np.True_ or bool(waited)

    hooks = Hooks(
        recipe.rates if recipe else rates, after_epoch, should_stop, lambda: trainer.row_order(config.shuffle)
    )
    with contextlib.ExitStack() as stack:
        if config.progress:
            from tqdm import tqdm

            bar = tqdm(total=epochs * per_epoch, unit="step", unit_scale=True, dynamic_ncols=True)
            stack.enter_context(bar)
            hooks.after_steps = lambda rates: bar.update(len(rates)) and None
        trainer.train(epochs, hooks, best)
    if best:
        model.best_epoch = earlier + best.epoch + 1
    if config.stream_settings and not validation:
        model.stream = trainer.stream(config.stream_settings, hooks, config.batch_size, config.shuffle)


def fit(
    model: Model, config: FitConfig, X: Any, y: Any, sample_weight: Any, class_weight: Any, validation: Any
) -> None:
    if config.patience and validation is None:
        raise ValueError(
            "patience watches the validation loss: pass validation=(X, y) or a fraction such as 0.1"
        )
    if config.precision is not None:
        dtype = model.architecture.dtype.name
        _checks.choice(
            f"precision, for a {dtype} network,",
            config.precision,
            [dtype, *["bfloat16"] * (dtype == "float32")],
        )
    objective = Objective.checked(model, config.loss, config.label_smoothing)
    with model.writing():
        model.stream = None
        data, held_out, schema = _data.prepare_data(
            model.architecture,
            model.schema,
            X,
            y,
            sample_weight,
            class_weight,
            validation,
            model.seed,
            objective.loss,
        )
        before, epochs_before, steps_before = (
            Snapshot(model, memory=model.spare_copies),
            len(model.history["loss"]),
            model.train_state.steps,
        )
        try:
            data = data.row_major(model.engine) if config.shuffle else data
            _choose_optimizer(model, config)
            rescale(
                model,
                schema,
                data,
                held_out,
                config.streams * steps_before * min(config.batch_size, len(data)),
            )
            if data.weights is not None:
                mean = model.train_state.mean_weight if config.streams else (0.0, 0)
                data.weights, model.train_state.mean_weight = _data.stream_weights(
                    data.weights, data.rows, *mean
                )
            if config.epochs == 0:
                before.restore()
                return
            trainer = Trainer(
                model, data, objective, config.batch_size, before, config.precision == "bfloat16"
            )
            _train(model, trainer, held_out, objective, config)
        except KeyboardInterrupt:
            # It keeps the steps taken so far, unless they overflowed.
            buffers = model.engine.parameters, *model.train_state.moments
            if model.train_state.steps == steps_before or not all(np.isfinite(b).all() for b in buffers):
                before.restore()
            raise
        except Exception:
            if len(model.history["loss"]) == epochs_before:
                before.restore()
            raise
        finally:
            if not config.streams:
                model.spare_workspace, model.spare_copies = None, []
