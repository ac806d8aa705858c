"""Training every recipe on every split through joblib, and blending the checkpoints."""

import contextlib
import itertools
import os
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import joblib
import numpy as np
from scipy import sparse
from tqdm import tqdm

from .._checks import Array
from .._engine import default_threads
from ._blending import MOST_PARTS, Choice, choose
from ._columns import Column
from ._encoder import FEATURE_SIZE, TableEncoder, fit_table_encoder
from ._explanations import importances
from ._fitted import MOST_OUTPUTS_PER_BLOCK, Blend, Ensemble, Noise
from ._member import Parameters, Work, train_member
from ._recipes import NOISE_RECIPE, Recipe, rounds
from ._targets import Targets, weighted_quantiles
from ._validation import Splits

MOST_BYTES_IN_MEMORY = 1 << 30  # of dense inputs; more go to a temporary file
MOST_WHITENED = 256  # features; a wider table is not whitened
LEAST_VARIANCE = 1e-3  # of a feature's; whitening stretches no direction further than one of that variance
TRAINING_SHARE = 0.85  # of the time left; the rest is for blending
REFITS = 4  # members of each recipe, where the splits leave rows that none has trained on
ROWS_PER_BLOCK = 2048
MOST_RATIOS = 20_000


@dataclass
class Budget:
    """What a fit may spend, and where its randomness comes from."""

    effort: float
    n_jobs: int | None
    seconds: float
    progress: bool
    random: np.random.Generator


@dataclass
class Candidate:
    """One checkpoint of one recipe, on every split."""

    recipe: Recipe
    checkpoint: int
    parameters: Sequence[Parameters]
    outputs: Array  # for the checked rows, split by split
    is_whole: bool  # the clock cut no run short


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


@contextlib.contextmanager
def _encoded(
    encoder: TableEncoder, columns: list[Column], targets: Targets, splits: Splits, length: float
) -> Iterator[Work]:
    count = n if (n := encoder.scalings.shape[1]) <= MOST_WHITENED else 0
    with _room(len(targets.values), count + encoder.widths[-1]) as matrix:
        entries = []
        for rows, read in encoder.blocks(columns):
            inputs = encoder.inputs(read)
            matrix[rows, :count], matrix[rows, count:] = 0, inputs.dense
            entries.append(inputs.sparse)
        blocks, features = (
            np.array_split(targets.rows, 1 + len(targets.rows) // ROWS_PER_BLOCK),
            slice(count, 2 * count),
        )
        products = sum((x := matrix[rows, features].astype(np.float64)).T @ x for rows in blocks)
        variances, axes = np.linalg.eigh(products / len(targets.rows) / FEATURE_SIZE**2)
        whitening = (axes / np.sqrt(variances + LEAST_VARIANCE)) @ axes.T
        for block in blocks:
            matrix[block, :count] = matrix[block, features] @ whitening
        sums = sum(matrix[block, count:].sum(axis=0, dtype=np.float64) for block in blocks)
        encoder.input_means = np.asarray(sums) / len(targets.rows)
        widths = encoder.widths, encoder.sparse_widths
        yield Work(
            matrix,
            whitening,
            sparse.vstack(entries, "csr"),
            *widths,
            encoder.groups(),
            targets,
            splits,
            length,
        )


def _train(work: Work, recipes: Sequence[Recipe], budget: Budget, deadline: float) -> list[Candidate]:
    """Past the deadline, no further recipe starts."""
    backend, n_jobs = joblib.parallel.get_active_backend(prefer="threads")[0], budget.n_jobs
    if n_jobs is None:
        # Under a hint, joblib reports 1 whatever was configured.
        _, configured = joblib.parallel.get_active_backend(prefer=None, require=None)
        n_jobs = configured or (default_threads() if getattr(backend, "uses_threads", False) else -1)
    n_splits, costs = len(work.splits), np.array(list(map(work.cost, recipes)))
    workers = min(backend.effective_n_jobs(n_jobs), len(recipes) * n_splits)
    # The longest that these jobs can take, in whatever order the workers pick them up.
    span = (costs.sum() * n_splits - costs.max()) / max(1, workers) + costs.max()
    seconds = max(TRAINING_SHARE * (deadline - time.perf_counter()), 1e-9) * costs / span
    seeds = budget.random.integers(2**63, size=(len(recipes), n_splits)).tolist()
    jobs = (
        joblib.delayed(train_member)(work, recipes[place], split, seed, float(seconds[place]))
        for place in itertools.takewhile(
            lambda p: not p or time.perf_counter() < deadline, range(len(recipes))
        )
        for split, seed in enumerate(seeds[place])
    )
    parallel = joblib.Parallel(
        n_jobs,
        prefer="threads",
        batch_size=1,
        return_as="generator" if backend.supports_return_generator else "list",
    )
    try:
        results = list(tqdm(parallel(jobs), total=np.size(seeds), unit="member", disable=not budget.progress))
    except BaseException:
        work.abandoned = True
        raise
    candidates = []
    for recipe, first in zip(recipes, range(0, len(results), n_splits), strict=False):
        for checkpoint, splits in enumerate(zip(*results[first : first + n_splits], strict=True)):
            parameters, outputs, are_whole = zip(*splits, strict=True)
            candidates.append(
                Candidate(recipe, checkpoint, parameters, np.concatenate(outputs), all(are_whole))
            )
    return candidates


def _out_of_fold(work: Work, candidates: list[Candidate], choices: list[Choice]) -> Array:
    """Each row's outputs from members, shares and a calibration that its target had no say in; else NaN."""
    splits, n_outputs = work.splits, work.targets.n_outputs
    shares = np.array([choice.shares for choice in choices])
    outputs, counts = (
        np.zeros((len(splits.parts), n_outputs), np.float32),
        np.zeros(len(splits.parts), np.float32),
    )
    for split, held in enumerate(splits.held):
        for part in np.unique(splits.parts[held] % MOST_PARTS):
            used, own = np.flatnonzero(shares[part]), held[splits.parts[held] % MOST_PARTS == part]
            members = [work.member(candidates[i].recipe, candidates[i].parameters[split]) for i in used]
            blend = Blend(members, shares[part, used], choices[part].calibration)
            step = min(ROWS_PER_BLOCK, MOST_OUTPUTS_PER_BLOCK // n_outputs)
            for rows in np.array_split(own, -(-len(own) // step)):
                outputs[rows] += blend.predict(work.inputs(rows))
        counts[held] += 1
    outputs /= np.where(counts, counts, np.nan)[:, None]
    return outputs


def _search(
    work: Work, batches: Iterable[Sequence[Recipe]], budget: Budget, deadline: float
) -> tuple[list[Candidate], Choice, Array]:
    """The candidates, the choice among them, and the out-of-fold outputs."""
    rows = np.concatenate([work.checked_rows(split) for split in range(len(work.splits))])
    candidates: list[Candidate] = []
    for recipes in batches:
        start = time.perf_counter()
        candidates += _train(work, recipes, budget, deadline)
        choice, by_part = choose([each.outputs for each in candidates], work.targets, rows, work.splits.parts)
        # The others are dropped, so that memory does not grow with the effort.
        used = np.flatnonzero(sum(each.shares for each in [choice, *by_part]))
        candidates = [candidates[place] for place in used]
        choice, *by_part = (replace(each, shares=each.shares[used]) for each in [choice, *by_part])
        if (now := time.perf_counter()) + (now - start) / 2 > deadline:
            break
    return candidates, choice, _out_of_fold(work, candidates, by_part)


def _fit_blend(
    work: Work, batches: Iterable[Sequence[Recipe]], budget: Budget, deadline: float
) -> tuple[Blend, Array, Iterator[Blend]]:
    """The blend, its out-of-fold outputs, and the part of it that each split trained.

    Splits in time leave the latest rows untrained on, so the chosen recipes then train again on all.
    The shares, calibration and scores describe a refit only if neither it nor the first run was cut short.
    """
    rows = work.targets.rows
    refits = not work.splits.trains_on_all(rows)
    candidates, choice, out_of_fold = _search(work, batches, budget, _sooner(deadline, 0.5 if refits else 1))
    chosen = [(each, share) for each, share in zip(candidates, choice.shares, strict=True) if share]
    by_split = _by_split(work, [each for each, _ in chosen], choice)
    if refits:
        whole = replace(work, splits=Splits([rows] * REFITS, [rows[:1]] * REFITS, work.splits.parts))
        ranked = sorted(chosen, key=lambda pair: -pair[1])
        recipes = list(dict.fromkeys(each.recipe for each, _ in ranked if each.is_whole))
        trained = _train(whole, recipes, budget, deadline) if recipes else []
        again = {(each.recipe, each.checkpoint): each for each in trained if each.is_whole}
        chosen = [(again.get((each.recipe, each.checkpoint), each), share) for each, share in chosen]
    members = [work.member(each.recipe, own) for each, _ in chosen for own in each.parameters]
    shares = np.array([share / len(each.parameters) for each, share in chosen for _ in each.parameters])
    return Blend(members, shares, choice.calibration), out_of_fold, by_split


def _by_split(work: Work, chosen: list[Candidate], choice: Choice) -> Iterator[Blend]:
    for split in range(len(work.splits)):
        members = [work.member(each.recipe, each.parameters[split]) for each in chosen]
        yield Blend(members, choice.shares[choice.shares > 0], choice.calibration)


def _sooner(deadline: float, share: float) -> float:
    now = time.perf_counter()
    return now + share * (deadline - now)


def _fit_noise(work: Work, predicted: Array, budget: Budget, deadline: float) -> Noise | None:
    """Small networks learn the size of the out-of-fold errors. None if the rows are too few to split."""
    errors = work.targets.values - predicted
    parts = np.where(work.splits.parts < 0, -1, work.splits.parts % MOST_PARTS)
    rows = np.flatnonzero(parts >= 0)
    if parts.max() < 1:
        return None
    sizes = np.minimum(np.nan_to_num(abs(errors)), np.quantile(abs(errors[rows]), 0.995, method="lower"))
    unit = float(sizes[rows].mean()) or 1.0
    targets = Targets(sizes / unit + 0.01, 0, work.targets.weights, rows, "poisson")
    blend, expected, _ = _fit_blend(
        replace(work, targets=targets, splits=Splits.of_folds(parts)), [[NOISE_RECIPE]], budget, deadline
    )
    count = min(len(rows), MOST_RATIOS)
    ratios = errors[rows] / expected[rows, 0].astype(np.float64)
    return Noise(
        blend, weighted_quantiles(ratios, targets.weights_of(rows), (np.arange(count) + 0.5) / count)
    )


def fit_ensemble(
    columns: list[Column], targets: Targets, splits: Splits, budget: Budget
) -> tuple[Ensemble, Array]:
    """The ensemble, and its out-of-fold outputs."""
    deadline = time.perf_counter() + budget.seconds
    encoder = fit_table_encoder(columns, targets.rows, budget.random)
    with _encoded(encoder, columns, targets, splits, min(budget.effort, 1)) as work:
        batches = rounds(budget.effort, encoder.sparse_widths[-1] > 0, budget.random)
        blend, out_of_fold, by_split = _fit_blend(
            work, batches, budget, _sooner(deadline, 0.95 if targets.n_classes else 0.8)
        )
        ensemble = Ensemble(encoder, blend, None, importances(encoder, work, by_split))
        if not targets.n_classes:
            quiet = replace(budget, progress=False)
            ensemble.noise = _fit_noise(work, out_of_fold[:, 0], quiet, _sooner(deadline, 0.7))
    return ensemble, out_of_fold
