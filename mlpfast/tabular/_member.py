"""The training of one network on one split. It never sees the targets of the rows that it holds out."""

import math
import time
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from .._architecture import Architecture, count_parameters
from .._checks import Array
from .._data import prepare_data
from .._model import Model
from .._settings import Adam, Cosine
from .._training import Hooks, Objective, Trainer
from ._encoder import Inputs
from ._fitted import Member
from ._recipes import Recipe
from ._targets import Targets
from ._validation import Splits

BETAS = (0.9, 0.95)
SCHEDULE = Cosine(warmup=0.03)
LAST_LAYER_START, BIAS_START = 0.1, 0.3
BATCH, LEAST_BATCH, LEAST_BATCHES = 128, 16, 5  # a small table gets smaller batches
EPOCHS, LEAST_EPOCHS, LEAST_STEPS = 30, 4, 600
SMALL_ROWS = 3_000  # above this, the rows themselves regularise, and the penalties fade
LARGE_ROWS = 5_000  # above this, the epochs fall
# Each checkpoint is the mean of the weights between two of these shares of the run.
CHECKPOINTS = (1 / 8, 1 / 4, 1 / 2, 0.95, 1)
MOST_EMBEDDING_WEIGHTS, LEAST_EMBEDDING = 1 << 20, 8
MOST_CHECKED_ROWS, MOST_CHECKED_OUTPUTS = 10_000, 1 << 18  # of one split, for choosing the blend

type Parameters = list[Array]  # the weights, then the biases


@dataclass
class Work:
    """What all members of one fit share."""

    whitened_and_dense: Array
    whitening: Array  # (features, features), or empty
    sparse: csr_array
    widths: tuple[int, ...]
    sparse_widths: tuple[int, ...]
    groups: Array
    targets: Targets
    splits: Splits
    length: float  # multiplies the epochs
    abandoned: bool = False  # tells members on other threads that nobody waits for them any more

    def __sizeof__(self) -> int:
        """Told that this is large, joblib sends it to a Dask cluster once, not with every member."""
        return self.whitened_and_dense.nbytes

    def inputs(self, rows: Array | slice, whitened: bool = False) -> Inputs:
        first = 0 if whitened else len(self.whitening)
        return Inputs(self.whitened_and_dense[rows, first:], self.sparse[rows])

    def checked_rows(self, split: int) -> Array:
        most, held = (
            min(MOST_CHECKED_ROWS, MOST_CHECKED_OUTPUTS // self.targets.n_outputs),
            self.splits.held[split],
        )
        return held if len(held) <= most else np.sort(np.random.default_rng(split).choice(held, most, False))

    def sizes(self, recipe: Recipe) -> list[int]:
        """The first hidden layer is the embedding, and is narrower where there are very many of those."""
        n_sparse, hidden = self.sparse_widths[recipe.sparse], list(recipe.hidden)
        if n_sparse and hidden:
            hidden[0] = min(hidden[0], max(LEAST_EMBEDDING, MOST_EMBEDDING_WEIGHTS // n_sparse // 8 * 8))
        elif n_sparse and self.targets.n_outputs > LEAST_EMBEDDING:
            hidden = [LEAST_EMBEDDING]
        return [self.widths[recipe.bins] + n_sparse, *hidden, self.targets.n_outputs]

    def cost(self, recipe: Recipe) -> float:
        """In proportion to the time that a member takes, roughly."""
        dense = self.widths[recipe.bins] * (3 if recipe.sparse else 1)
        return recipe.length * (count_parameters([dense, *self.sizes(recipe)[1:]]) + 5_000)

    def member(self, recipe: Recipe, parameters: Parameters) -> Member:
        shape = Architecture.checked(
            self.sizes(recipe), recipe.activation, 0.0, self.targets.output, "float32"
        )
        model = Model(shape, seed=0, threads=1)
        for own, values in zip(model.weights + model.biases, parameters, strict=True):
            own[...] = values
        return Member(model, self.sparse_widths[recipe.sparse])


def _shrink(weights: Array, groups: Array, recipe: Recipe, step: float) -> None:
    """A step of the lassos on the first layer, which rid it, or single units, of useless columns."""
    if recipe.weight_lasso:
        weights -= weights.clip(-step * recipe.weight_lasso, step * recipe.weight_lasso)
    if recipe.input_lasso or recipe.column_lasso:
        squares = np.einsum("ij,ij->j", weights, weights) / len(weights) + 1e-12
        by_column = np.bincount(groups, squares)[groups]
        pull = step * (recipe.input_lasso / np.sqrt(squares) + recipe.column_lasso / np.sqrt(by_column))
        # The floor keeps the weights clear of denormal numbers, which are slow.
        weights *= np.exp(-np.minimum(pull, 10)).astype(np.float32)


def _start_on_single_columns(
    weights: Array, biases: Array, groups: Array, random: np.random.Generator
) -> None:
    """As a tree's split does, each unit then reads one column, until others prove useful."""
    own = groups == np.resize(random.permutation(np.unique(groups)), len(weights))[:, None]
    weights *= own * np.sqrt(len(groups) / own.sum(axis=1, keepdims=True))
    biases[...] = random.normal(0, BIAS_START, len(biases))


def _new_network(work: Work, recipe: Recipe, groups: Array, rows: Array, seed: int) -> Model:
    n_dense, later = len(groups), work.sizes(recipe)[1:]
    inputs = n_dense + work.sparse_widths[recipe.sparse]
    shape = Architecture.checked(
        [inputs, *later], recipe.activation, recipe.dropout, work.targets.output, "float32"
    )
    model, random = Model(shape, seed, threads=1), np.random.default_rng(seed)
    # He's start, but embeddings start at zero, so that a level which these rows lack has no effect.
    for place, weights in enumerate([model.weights[0][:, :n_dense], *model.weights[1:]], 1):
        gain = LAST_LAYER_START**2 if place == len(later) else 2
        weights[...] = random.standard_normal(weights.shape, np.float32) * (gain / weights.shape[1]) ** 0.5
    sample = work.inputs(rows[:: 1 + len(rows) // 1000], recipe.whitened).dense[:, :n_dense]
    model.weights[0] *= recipe.start / math.sqrt(float(np.square(sample).mean()) or 1.0)
    if recipe.weight_lasso:
        _start_on_single_columns(model.weights[0][:, :n_dense], model.biases[0], groups, random)
    model.biases[-1][...] = work.targets.constant_logits(rows)
    return model


def _folded(model: Model, buffer: Array, whitening: Array) -> Parameters:
    """The whitened inputs are sums of the features, so their weights can be added to the features'."""
    weights, biases = model.engine.views(buffer)
    count = len(whitening)
    first = weights[0][:, count:].copy()
    first[:, :count] += np.einsum("hw,fw->hf", weights[0][:, :count], whitening)
    return [first, *(values.copy() for values in weights[1:] + biases)]


def train_member(
    work: Work, recipe: Recipe, split: int, seed: int, seconds: float
) -> list[tuple[Parameters, Array, bool]]:
    """Each checkpoint, its outputs for the split's checked rows, and whether the run had time for its steps.

    The schedule follows the steps or the clock, whichever is ahead, so a member short of time still anneals.
    """
    start, targets, rows = time.perf_counter(), work.targets, work.splits.trained[split]
    whitening = work.whitening[: None if recipe.whitened else 0, : None if recipe.whitened else 0]
    n_dense, n_sparse = len(whitening) + work.widths[recipe.bins], work.sparse_widths[recipe.sparse]
    groups = np.concatenate([work.groups[: len(whitening)], work.groups])[:n_dense]
    model = _new_network(work, recipe, groups, rows, seed)

    per_epoch = max(-(-len(rows) // BATCH), min(LEAST_BATCHES, len(rows) // LEAST_BATCH))
    batch = -(-len(rows) // per_epoch)  # so that no last batch is tiny
    per_epoch = -(-len(rows) // batch)
    epochs = max(LEAST_EPOCHS, EPOCHS * min(1, LARGE_ROWS / len(rows)) ** 0.7, LEAST_STEPS / per_epoch)
    epochs = math.ceil(epochs * recipe.length * work.length)
    steps, penalty = epochs * per_epoch, min(1, SMALL_ROWS / len(rows)) ** 0.5
    checkpoints: list[Parameters] = []
    total, count = model.engine.zeros(), 0

    def rates(first: int, count: int) -> Array:
        progress = np.maximum(
            (first + 0.5 + np.arange(count)) / steps, (time.perf_counter() - start) / seconds
        )
        return np.asarray(recipe.rate * SCHEDULE(np.minimum(progress, 1 if first else 0.95)))

    def after_steps(rates: Array) -> bool:
        nonlocal count
        np.add(total, model.engine.parameters, out=total)
        count += 1
        _shrink(model.weights[0][:, :n_dense], groups, recipe, penalty * float(rates.sum()))
        progress = max(trainer.steps / steps, (time.perf_counter() - start) / seconds, work.abandoned)
        if passed := sum(share <= progress for share in CHECKPOINTS) - len(checkpoints):
            checkpoints.extend([_folded(model, np.divide(total, count, out=total), whitening)] * passed)
            total[...], count = 0, 0
        return progress >= 1

    inputs = work.inputs(slice(None), recipe.whitened).leading(n_dense, n_sparse)
    data = prepare_data(model.architecture, model.schema, inputs, targets.values, targets.weights)[0]
    with model.writing():
        model.use_optimizer(
            Adam(recipe.rate, BETAS, weight_decay=recipe.weight_decay * penalty, lazy=n_sparse > 0)
        )
        trainer = Trainer(model, replace(data, rows=rows), Objective.checked(model, targets.loss), batch)
        per_run = int(np.clip(steps // 64, 4, 32))
        trainer.train(epochs, Hooks(rates, float, after_steps=after_steps, steps_per_run=per_run))
    checked = work.inputs(work.checked_rows(split))
    return [
        (each, work.member(recipe, each).outputs(checked), trainer.steps >= 0.9 * steps)
        for each in checkpoints[1:]
    ]
