"""On awkward tables, the default scaling trains about as well as the best of the usual ones."""

from random import Random

import numpy as np
import pytest

import mlpfast

ROWS, CUT, CHUNK = 9000, 6000, 200

TRAITS = {
    "scale": [1, 1e-4, 0.015, 0.2, 3, 50, 1e5],
    "offset": [0, 1, 5, 2000],  # in scales
    "zeros": [0, 0, 0.2, 0.55, 0.9],
    "tail": [0, 0, 0.6, 1.2, 2],
    "typos": [0, 0, 1, 20],
}


def table(columns, seed):
    """The columns, and a signal that rises with the rank of each but the last, which is noise."""
    random, cells, signal = np.random.default_rng(seed), [], np.zeros(ROWS)
    for column in columns:
        z = random.normal(size=ROWS)
        values = (np.exp(column["tail"] * z) if column["tail"] else z) + column["offset"]
        values[random.random(ROWS) < column["zeros"]] = 0
        if column is not columns[-1]:
            # Beside zeros, no linear scaling resolves a narrow band that lies far from them.
            size = values != 0 if column["zeros"] and column["offset"] > 100 else values
            ranks = np.searchsorted(np.sort(size), size) / ROWS
            signal += (ranks - ranks.mean()) / ranks.std()
        values[random.integers(ROWS, size=column["typos"])] = 1e4 * (1 + column["offset"])
        cells.append(values * column["scale"])
    return np.column_stack(cells), signal


def usual_scalings(X):
    low, median, high = np.quantile(X[:CUT], [0.25, 0.5, 0.75], axis=0)
    deviation = X[:CUT].std(axis=0)
    return (
        X,
        (X - X[:CUT].mean(axis=0)) / deviation,
        (X - median) / np.where(high > low, high - low, deviation),
    )


def accuracy(X, y, streams, standardize):
    net = mlpfast.MLP([X.shape[1], 32, 2], standardize=standardize, seed=0, threads=1)
    for first in range(0, CUT, CHUNK) if streams else ():
        net.partial_fit(X[first : first + CHUNK], y[first : first + CHUNK], batch_size=8)
    return (net if streams else net.fit(X[:CUT], y[:CUT])).score(X[CUT:], y[CUT:])


@pytest.mark.parametrize("streams", [False, True], ids=["one fit", "stream"])
@pytest.mark.parametrize("seed", range(60))
def test_the_default_is_within_two_points_of_raw_z_scores_and_robust_scaling(seed, streams):
    # Not Hypothesis: training is noisy, so the tables must not change with a library's version.
    draw = Random(seed)
    columns = [
        {name: draw.choice(values) for name, values in TRAITS.items()} for _ in range(draw.randint(2, 6))
    ]
    X, signal = table(columns, seed)
    y = signal > np.median(signal)
    best = max(accuracy(scaled, y, streams, False) for scaled in usual_scalings(X))
    assert accuracy(X, y, streams, "auto") >= best - 0.02
