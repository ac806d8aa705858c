"""The recipes, and the training of one network on all folds but one."""

import math
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._architecture import Architecture
from .._checks import Array
from .._data import prepare_data
from .._engine import OUTPUTS
from .._io import FORMAT_VERSION, to_state
from .._model import Model, Snapshot, TrainState
from .._settings import Adam, Cosine
from .._training import BestEpoch, Hooks, Objective, Trainer
from ._features import Targets


@dataclass(frozen=True)
class Recipe:
    hidden: tuple[int, ...]
    detail: int  # 0: no bins, 1: the coarse ones, 2: all
    input_lasso: float  # pulls each input's weights to zero
    column_lasso: float  # pulls all the weights of a column's inputs to zero together


RECIPES = (
    Recipe((128, 128), 1, 0.02, 0.03),
    Recipe((64, 64), 2, 0.04, 0.1),
    Recipe((128, 128, 128), 0, 0.01, 0.03),
    Recipe((64, 64), 1, 0.1, 0.2),
)
OPTIMIZER = Adam(lr=0.01, betas=(0.9, 0.95), weight_decay=0.2)
SCHEDULE = Cosine(warmup=0.05)
LABEL_SMOOTHING = 0.1
BALANCED_SHARE = 0.15  # of the rows outside the commonest class, from which smoothing is full
FIRST_LAYER_START, LAST_LAYER_START = 0.5, 0.1
BATCH = 128
EPOCHS = 40
LEAST_STEPS = 600
SMALL_ROWS = 3_000  # above this, the rows themselves regularise, and the penalties fade
LARGE_ROWS = 10_000  # above this, the epochs fall
LEAST_EPOCHS = 4
STEPS_PER_SHRINK = 32
MOST_CHECKED_ROWS = 10_000


@dataclass
class Work:
    """What all members of one fit share."""

    inputs: Array
    widths: tuple[int, ...]
    groups: Array
    targets: Targets
    effort: float
    abandoned: bool = False  # tells members on other threads that nobody waits for them any more

    def __sizeof__(self) -> int:
        """Told that this is large, joblib sends it to a Dask cluster once, not with every member."""
        return self.inputs.nbytes

    def sizes(self, recipe: Recipe) -> list[int]:
        return [self.widths[recipe.detail], *recipe.hidden, self.targets.n_classes or 1]


def outputs(member: Model, inputs: Array) -> Array:
    """(rows, classes) probabilities, or (rows, 1) standardised values."""
    return member.predict(inputs[:, : member.architecture.sizes[0]], OUTPUTS)


def residuals(predicted: Array, targets: Targets, rows: Array) -> Array:
    """Weighted, so that their squares sum to the squared error or the Brier score."""
    values = targets.values[rows, None]
    errors = predicted - (values == np.arange(targets.n_classes) if targets.n_classes else values)
    return np.asarray(errors if targets.weights is None else errors * np.sqrt(targets.weights[rows, None]))


def _shrink(weights: Array, groups: Array, by_input: float, by_column: float) -> None:
    """A step of the group lasso on the first layer, which is what rids it of uninformative columns."""
    squares = np.einsum("ij,ij->j", weights, weights) / len(weights) + 1e-12
    pull = by_input / np.sqrt(squares) + by_column / np.sqrt(np.bincount(groups, squares)[groups])
    # The floor keeps the weights clear of denormal numbers, which are slow.
    weights *= np.exp(-np.minimum(pull, 10)).astype(np.float32)


def _label_smoothing(targets: Targets) -> float:
    """Less where one class has nearly all the rows, since it would drown the rare ones."""
    others = 1 - np.bincount(targets.values[targets.rows]).max() / len(targets.rows)
    return LABEL_SMOOTHING * min(1.0, float(others) / BALANCED_SHARE)


def _new_member(sizes: list[int], classifies: bool, sample: Array, seed: int) -> Model:
    shape = Architecture.checked(sizes, "relu", 0.0, "softmax" if classifies else "identity", "float32")
    model = Model(shape, seed, threads=1)
    random = np.random.default_rng(seed)
    for weights in model.weights:  # He's start, which the recipes were tuned with
        gain = 1 if weights is model.weights[-1] else 2
        weights[...] = random.standard_normal(weights.shape, np.float32) * (gain / weights.shape[1]) ** 0.5
    model.weights[0] *= FIRST_LAYER_START / math.sqrt(float(np.square(sample).mean()) or 1.0)
    model.weights[-1] *= LAST_LAYER_START
    return model


def train_member(work: Work, recipe: Recipe, fold: int, seed: int, seconds: float) -> tuple[Any, Array]:
    """The network's state at its best epoch on the fold, which a worker can send, and its outputs there.

    The schedule follows the steps or the clock, whichever is ahead, so a member short of time still anneals.
    """
    start, targets, sizes = time.perf_counter(), work.targets, work.sizes(recipe)
    inputs, groups = work.inputs[:, : sizes[0]], work.groups[: sizes[0]]
    rows, held = targets.rows[targets.folds[targets.rows] != fold], np.flatnonzero(targets.folds == fold)
    checked = held[:: -(-len(held) // MOST_CHECKED_ROWS)]
    checked_inputs = inputs[checked]
    model = _new_member(sizes, bool(targets.n_classes), inputs[rows[:: 1 + len(rows) // 1000]], seed)

    per_epoch = -(-len(rows) // BATCH)
    batch = -(-len(rows) // per_epoch)  # so that no last batch is tiny
    epochs = max(LEAST_EPOCHS, EPOCHS * min(1, LARGE_ROWS / len(rows)) ** 0.5, LEAST_STEPS / per_epoch)
    epochs = math.ceil(epochs * work.effort)
    penalty = min(1, SMALL_ROWS / len(rows)) ** 0.5

    def rates(first: int, count: int) -> Array:
        by_steps = (first + 0.5 + np.arange(count)) / (epochs * per_epoch)
        progress = np.maximum(by_steps, (time.perf_counter() - start) / seconds)
        return np.asarray(OPTIMIZER.lr * SCHEDULE(np.minimum(progress, 1 if first else 0.95)))

    def after_steps(rates: Array) -> bool:
        pull = penalty * float(rates.sum())
        _shrink(model.weights[0], groups, pull * recipe.input_lasso, pull * recipe.column_lasso)
        return time.perf_counter() - start >= seconds or work.abandoned

    def held_out_error(_loss: float) -> float:
        return float(np.square(residuals(outputs(model, checked_inputs), targets, checked)).sum())

    data = prepare_data(model.architecture, model.schema, inputs, targets.values, targets.weights)[0]
    objective = Objective.checked(model, smoothing=_label_smoothing(targets) if targets.n_classes else 0.0)
    with model.writing():
        model.use_optimizer(replace(OPTIMIZER, weight_decay=OPTIMIZER.weight_decay * penalty))
        trainer = Trainer(model, replace(data.normalized(), rows=rows), objective, batch)
        hooks = Hooks(rates, held_out_error, after_steps=after_steps, steps_per_run=STEPS_PER_SHRINK)
        trainer.train(epochs, hooks, BestEpoch(Snapshot(model, with_train_state=False)))
    model.train_state = TrainState()  # without the moments it is a third of the size
    blocks = np.array_split(held, -(-len(held) // MOST_CHECKED_ROWS))
    return (FORMAT_VERSION, *to_state(model)), np.concatenate(
        [outputs(model, inputs[block]) for block in blocks]
    )
