"""Choosing the candidates' shares and the calibration from out-of-fold outputs."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize, nnls

from .._checks import Array
from ._fitted import Calibration, as_logits
from ._targets import Targets

PRIOR_ROWS = 20  # pulls the shares towards equal ones
LEAST_SHARE = 0.02  # a smaller one is not worth its time in prediction
SLOPE_RANGE = (0.01, 3.0)
REWEIGHTINGS = 3
MOST_PARTS = 10
ROWS_PER_BLOCK = 4096


@dataclass
class Choice:
    shares: Array  # of each candidate
    calibration: Calibration


def _error_products(
    outputs: list[Array], targets: Targets, rows: Array, weights: Array, used: Array
) -> Array:
    """(candidates, candidates), over the `used` places of `rows`."""
    products = np.zeros((len(outputs), len(outputs)))
    for block in np.array_split(used, 1 + len(used) * targets.n_outputs // ROWS_PER_BLOCK):
        errors = targets.errors(np.array([each[block] for each in outputs], np.float64), rows[block])
        errors = (errors * np.sqrt(weights[block, None])).reshape(len(outputs), -1)
        products += errors @ errors.T
    return products


def _least_squares(products: Array) -> Array:
    # With one more equation, for the sum, least squares gives the right shares up to a factor.
    system = np.vstack([np.linalg.cholesky(products).T, np.ones(len(products))])
    shares = nnls(system, np.append(np.zeros(len(products)), 1), maxiter=100 * len(products))[0]
    return np.asarray(shares / shares.sum())


def _shares(products: Array, n_rows: int) -> Array:
    """None negative and 1 in all, such that the blend's squared error is least."""
    products = products / max(products.diagonal().min(), 1e-9 * products.max(), 1e-30)
    products = products + np.eye(len(products)) * PRIOR_ROWS / max(n_rows, 1)
    shares = _least_squares(products)
    kept = np.flatnonzero(shares >= min(LEAST_SHARE, shares.max() / 4))
    shares = np.zeros(len(products))
    shares[kept] = _least_squares(products[np.ix_(kept, kept)])
    return shares


def _blended(outputs: list[Array], shares: Array) -> Array:
    return np.asarray(sum(shares[place] * outputs[place] for place in np.flatnonzero(shares)))


def _calibration(blend: Array, targets: Targets, rows: Array) -> Calibration:
    """A slope of 0 would leave the best constant. A number may also be shifted."""
    if not len(rows):
        return Calibration(targets.output, 1.0, np.zeros(targets.n_outputs))
    constant, weights = targets.constant_logits(targets.rows), targets.weights_of(rows)[:, None]
    logits = as_logits(targets.output, blend) - constant
    start = targets.losses(constant + logits, rows)[0]

    def loss(line: Array) -> tuple[float, Array]:
        losses, slopes = targets.losses(constant + line[0] * logits + line[1], rows)
        slopes = slopes * weights
        return float(np.sum((losses - start) * weights)), np.array([np.sum(slopes * logits), slopes.sum()])

    bounds = [SLOPE_RANGE, (0, 0) if targets.n_classes else (-3, 3)]
    slope, shift = minimize(loss, [1, 0], jac=True, bounds=bounds, options={"maxfun": 20, "ftol": 1e-4}).x
    return Calibration(targets.output, float(slope), (1 - slope) * constant + shift)


def choose(outputs: list[Array], targets: Targets, rows: Array, parts: Array) -> tuple[Choice, list[Choice]]:
    """The choice by all the rows, and for each part the choice by the other parts, which may score it.

    Each candidate's outputs are for `rows`. Row `i` is in part `parts[i] % MOST_PARTS`.
    """
    count, parts = min(int(parts.max()) + 1, MOST_PARTS), parts[rows] % MOST_PARTS
    shares = np.full(len(outputs), 1 / len(outputs))
    for _ in range(1 if targets.n_classes or targets.loss == "squared" else REWEIGHTINGS):
        weights = targets.error_weights(_blended(outputs, shares), rows)
        products = [
            _error_products(outputs, targets, rows, weights, np.flatnonzero(parts == p)) for p in range(count)
        ]
        shares = _shares(np.sum(products, axis=0), len(rows))

    def without(part: int) -> Choice:
        others = parts != part
        shares = _shares(np.tensordot(np.arange(count) != part, products, 1), int(others.sum()))
        return Choice(shares, _calibration(_blended(outputs, shares)[others], targets, rows[others]))

    return without(-1), list(map(without, range(count)))
