"""The recipes, and the training of one network on all folds but one."""

import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from .._checks import Array
from .._intake import read_lesson
from .._lesson import Lesson
from .._model import Snapshot
from .._network import MLP
from .._orders import epoch_orders
from .._session import Session
from .._settings import Adam, Cosine
from ._signals import Targets


@dataclass(frozen=True)
class Recipe:
    hidden: tuple[int, ...]
    detail: int  # 0: no ramps, 1: the coarse ones, 2: all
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


def outputs(net: MLP, inputs: Array) -> Array:
    """(rows, classes) probabilities, or (rows, 1) standardised values."""
    own = inputs[:, : net.sizes[0]]
    return net.predict_proba(own) if net.output == "softmax" else net.logits(own)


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


def _pieces(lesson: Lesson, batch: int, seed: int) -> Iterator[tuple[Array, bool]]:
    """Endless short runs of rows, each with whether it ends an epoch."""
    size = batch * STEPS_PER_SHRINK
    for epoch in itertools.count():
        left = len(lesson)
        for order in epoch_orders(lesson, batch, True, seed, epoch):
            for first in range(0, len(order), size):
                piece = order[first : first + size]
                left -= len(piece)
                yield piece, left == 0


def _label_smoothing(targets: Targets) -> float:
    """Less where one class has nearly all the rows, since it would drown the rare ones."""
    others = 1 - np.bincount(targets.values[targets.rows]).max() / len(targets.rows)
    return LABEL_SMOOTHING * min(1.0, float(others) / BALANCED_SHARE)


def _new_network(sizes: list[int], classifies: bool, sample: Array, seed: int) -> MLP:
    net = MLP(
        sizes,
        output="softmax" if classifies else "identity",
        standardize=False,
        seed=seed,
        threads=1,
    )
    power = float(np.square(sample[:, : sizes[0]]).mean()) or 1.0
    net.weights[0][...] *= FIRST_LAYER_START / math.sqrt(power)
    net.weights[-1][...] *= LAST_LAYER_START
    return net


def train_member(work: Work, recipe: Recipe, fold: int, seed: int, seconds: float) -> tuple[MLP, Array]:
    """The network at its best epoch on the fold, and its outputs there.

    The schedule follows the steps or the clock, whichever is ahead, so a member short of time still anneals.
    """
    start, targets, sizes = time.perf_counter(), work.targets, work.sizes(recipe)
    inputs, groups = work.inputs[:, : sizes[0]], work.groups[: sizes[0]]
    rows, held = targets.rows[targets.folds[targets.rows] != fold], np.flatnonzero(targets.folds == fold)
    checked = held[:: -(-len(held) // MOST_CHECKED_ROWS)]
    checked_inputs = inputs[checked]
    net = _new_network(sizes, bool(targets.n_classes), inputs[rows[:: 1 + len(rows) // 1000]], seed)

    per_epoch = -(-len(rows) // BATCH)
    batch = -(-len(rows) // per_epoch)  # so that no last batch is tiny
    epochs = max(LEAST_EPOCHS, EPOCHS * min(1, LARGE_ROWS / len(rows)) ** 0.5, LEAST_STEPS / per_epoch)
    steps = math.ceil(epochs * work.effort) * per_epoch
    penalty = min(1, SMALL_ROWS / len(rows)) ** 0.5

    # `MLP.fit` would need a copy of the rows, and gives no turn within an epoch for the lasso or the clock.
    model, first_layer = net._model, net.weights[0]
    smoothing = _label_smoothing(targets) if targets.n_classes else 0.0
    lesson = replace(
        read_lesson(model, inputs, targets.values, None, targets.weights, None, smoothing), rows=rows
    )
    best_error, done = math.inf, 0
    with model.writing():
        model.use_optimizer(replace(OPTIMIZER, weight_decay=OPTIMIZER.weight_decay * penalty))
        best = Snapshot(model)
        session = Session(model, lesson, batch, best)
        for piece, ends_epoch in _pieces(lesson, batch, seed):
            count = -(-len(piece) // batch)
            progress = np.maximum(
                (done + 0.5 + np.arange(count)) / steps, (time.perf_counter() - start) / seconds
            )
            rates = OPTIMIZER.lr * SCHEDULE(np.minimum(progress, 0.95 if done == 0 else 1))
            session.epoch([piece], lambda first, n, rates=rates: rates[first : first + n])  # type: ignore[misc]
            pull = penalty * float(rates.sum())
            _shrink(first_layer, groups, pull * recipe.input_lasso, pull * recipe.column_lasso)
            done += count
            finished = done >= steps or time.perf_counter() - start >= seconds or work.abandoned
            if ends_epoch or finished:
                error = np.square(residuals(outputs(net, checked_inputs), targets, checked)).sum()
                if error < best_error:
                    best_error = error
                    best.retake()
            if finished:
                break
        best.restore()
    # A copy without the optimizer's state is a third of the size.
    net = MLP.from_weights(
        net.weights, net.biases, output=net.output, standardize=False, seed=seed, threads=1
    )
    blocks = np.array_split(held, -(-len(held) // MOST_CHECKED_ROWS))
    return net, np.concatenate([outputs(net, inputs[block]) for block in blocks])
