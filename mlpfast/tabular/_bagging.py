"""Training every recipe on every fold through joblib, and blending by the out-of-fold errors."""

import contextlib
import math
import os
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass

import joblib
import numpy as np
from scipy.optimize import minimize_scalar, nnls
from scipy.special import log_softmax
from tqdm import tqdm

from .._architecture import count_parameters
from .._checks import Array
from .._engine import default_threads
from .._io import from_state
from .._model import Model
from ._columns import Column
from ._encoder import TableEncoder, fit_table_encoder
from ._features import Targets
from ._member import RECIPES, Work, outputs, residuals, train_member

MOST_BYTES_IN_MEMORY = 1 << 30  # of encoded inputs; more go to a temporary file
BLEND_PRIOR_ROWS = 10  # pulls the recipes' shares towards equal ones
INVERSE_TEMPERATURE_RANGE = (0.3, 3.0)
TRAINING_SHARE = 0.9  # of the time left; the rest is for the out-of-fold predictions


def _log_calibrated(probabilities: Array, inverse_temperature: float) -> Array:
    return np.asarray(log_softmax(inverse_temperature * np.log(probabilities + 1e-9), axis=-1))


@dataclass
class Ensemble:
    encoder: TableEncoder
    members: list[Model]
    shares: Array  # of each member; they sum to 1
    inverse_temperature: float  # the power that calibrates probabilities, undoing the label smoothing

    def calibrated(self, values: Array) -> Array:
        return np.exp(_log_calibrated(values, self.inverse_temperature)) if values.shape[-1] > 1 else values

    def predict(self, columns: list[Column], with_spread: bool) -> tuple[Array, Array]:
        """The blend (rows, outputs) and, if asked for, the members' standard deviation."""
        shape = len(columns[0].cells), self.members[0].architecture.sizes[-1]
        blend, spread = np.empty(shape), np.empty(shape if with_spread else 0)
        for rows, inputs in self.encoder.blocks(columns):
            each = np.array([outputs(member, inputs) for member in self.members], np.float64)
            blend[rows] = self.calibrated(np.average(each, 0, self.shares))
            if with_spread:
                each = self.calibrated(each)
                spread[rows] = (
                    np.average((each - np.average(each, 0, self.shares)) ** 2, 0, self.shares) ** 0.5
                )
        return blend, spread


@contextlib.contextmanager
def _room(rows: int, width: int) -> Iterator[Array]:
    if rows * width * 4 <= MOST_BYTES_IN_MEMORY:
        yield np.empty((rows, width), np.float32)
        return
    with tempfile.TemporaryDirectory(prefix="mlpfast-") as folder:
        path = os.path.join(folder, "inputs")
        # Written out first: a full disk is then an OSError, where writing to a map would be a crash.
        with open(path, "wb") as file:
            for _ in range(-(-rows * width * 4 // 2**20)):
                file.write(bytes(2**20))
        yield np.memmap(path, np.float32, "r+", shape=(rows, width))


def _train_members(
    work: Work, random: np.random.Generator, n_jobs: int | None, deadline: float, progress: bool
) -> list[tuple[Model, Array]]:
    """Recipe by recipe, fold by fold."""
    backend, _ = joblib.parallel.get_active_backend(prefer="threads")
    if n_jobs is None:
        # Under a hint, joblib reports 1 whatever was configured.
        _, configured = joblib.parallel.get_active_backend(prefer=None, require=None)
        n_jobs = configured or (default_threads() if getattr(backend, "uses_threads", False) else -1)
    jobs = [(recipe, fold) for recipe in RECIPES for fold in range(work.targets.folds.max() + 1)]
    costs = np.array([count_parameters(tuple(work.sizes(recipe))) for recipe, _ in jobs])
    workers = min(backend.effective_n_jobs(n_jobs), len(jobs))
    # The longest that these jobs can take, in whatever order the workers pick them up.
    span = (costs.sum() - costs.max()) / max(1, workers) + costs.max()
    seconds = max(TRAINING_SHARE * (deadline - time.perf_counter()), 1e-9) * costs / span
    seeds = random.integers(2**63, size=len(jobs)).tolist()
    parallel = joblib.Parallel(
        n_jobs,
        prefer="threads",
        batch_size=1,
        return_as="generator" if backend.supports_return_generator else "list",
    )
    try:
        results = parallel(
            joblib.delayed(train_member)(work, *job, seed, limit)
            for job, seed, limit in zip(jobs, seeds, seconds.tolist(), strict=True)
        )
        results = tqdm(results, total=len(jobs), unit="member", disable=not progress)
        return [(from_state(version, header, arrays, 1), held) for (version, header, arrays), held in results]
    finally:
        work.abandoned = True


def _recipe_shares(errors: Array, n_rows: int) -> Array:
    """The shares, none negative and 1 in all, whose blend of the (recipes, n) errors is least."""
    products = errors @ errors.T
    products = (
        products / max(products.diagonal().min(), 1e-12) + np.eye(len(errors)) * BLEND_PRIOR_ROWS / n_rows
    )
    # Least squares with one more equation, for the sum, gives the right shares up to a factor.
    system = np.vstack([np.linalg.cholesky(products).T, np.ones(len(errors))])
    shares: Array = nnls(system, np.append(np.zeros(len(errors)), 1))[0]
    return np.asarray(shares / shares.sum())


def _inverse_temperature(probabilities: Array, targets: Targets, rows: Array) -> float:
    weights = None if targets.weights is None else targets.weights[rows]

    def log_loss(inverse_temperature: float) -> float:
        logs = _log_calibrated(probabilities, inverse_temperature)[np.arange(len(rows)), targets.values[rows]]
        return -float(np.average(logs, weights=weights))

    return float(minimize_scalar(log_loss, bounds=INVERSE_TEMPERATURE_RANGE, options={"xatol": 0.01}).x)


def assign_folds(values: Array, rows: Array, count: int, random: np.random.Generator) -> Array:
    """A fold for each of `rows`, and -1 elsewhere. Each fold gets its share of every class or range."""
    order = random.permutation(rows)
    order = order[np.argsort(values[order], kind="stable")]
    folds = np.full(len(values), -1, np.int16)
    folds[order] = np.arange(len(rows)) % count
    return folds


def fit_ensemble(
    columns: list[Column],
    targets: Targets,
    random: np.random.Generator,
    effort: float,
    n_jobs: int | None,
    time_limit: float | None,
    progress: bool,
) -> tuple[Ensemble, Array]:
    """The ensemble, and what it predicts for each row from the members that did not train on it, or NaN."""
    deadline = time.perf_counter() + (time_limit or math.inf)
    encoder, level_means = fit_table_encoder(columns, targets, random)
    with _room(len(targets.values), encoder.widths[-1]) as inputs:
        for rows, block in encoder.blocks(columns, level_means):
            inputs[rows] = block
        work = Work(inputs, encoder.widths, encoder.groups(), targets, effort)
        members, held_outputs = zip(*_train_members(work, random, n_jobs, deadline, progress), strict=True)

    n_folds = len(members) // len(RECIPES)
    held = targets.rows[np.argsort(targets.folds[targets.rows], kind="stable")]
    by_recipe = np.concatenate(held_outputs).reshape(len(RECIPES), len(held), -1)
    shares = _recipe_shares(
        residuals(by_recipe, targets, held).reshape(len(RECIPES), -1).astype(float), len(held)
    )
    blend = np.average(by_recipe, 0, shares)
    shares = np.repeat(shares, n_folds) / n_folds
    ensemble = Ensemble(
        encoder,
        [member for member, share in zip(members, shares, strict=True) if share > 0],
        shares[shares > 0],
        _inverse_temperature(blend, targets, held) if targets.n_classes else 1.0,
    )
    out_of_fold = np.full((len(targets.values), blend.shape[1]), np.nan)
    out_of_fold[held] = ensemble.calibrated(blend)
    return ensemble, out_of_fold
