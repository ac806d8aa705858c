"""The kinds of network that a fit trains: a fixed few, and random ones for a search."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

PLAIN, COARSE, FINE = range(3)  # places in `TableEncoder.widths`
EMBEDDINGS, PAIRS = 1, 2  # places in `TableEncoder.sparse_widths`
LEAST_RECIPES = 3


@dataclass(frozen=True)
class Recipe:
    hidden: tuple[int, ...]
    bins: int
    input_lasso: float = 0.0  # pulls each input's weights to zero
    column_lasso: float = 0.0  # pulls all the weights of a column's inputs to zero together
    weight_decay: float = 0.2
    dropout: float = 0.0
    input_dropout: float = 0.0
    activation: str = "relu"
    whitened: bool = False  # it also reads the features with their correlations removed
    sparse: int = 0
    length: float = 1.0  # multiplies the epochs
    rate: float = 0.01
    start: float = 0.5  # multiplies the first layer's starting weights


# The most useful first: a low effort or a short time leaves out the last ones.
RECIPES = (
    Recipe((64, 64), FINE, 0.04, 0.1),
    Recipe((), COARSE, 0.02, 0.03),
    Recipe((64, 64), PLAIN, 0.15, whitened=True, length=2),
    Recipe((128, 128), COARSE, weight_decay=1, start=0.1),
    Recipe((128, 128, 128), PLAIN, weight_decay=0.05, length=2, rate=0.005, start=1.5),
    Recipe((64, 64), COARSE, 0.1, 0.2, whitened=True),
    Recipe((128, 128), COARSE, weight_decay=1, dropout=0.15, input_dropout=0.15),
    Recipe((64, 64), COARSE, 0.3, weight_decay=0.5, dropout=0.15, activation="silu", length=0.5),
)
# For a table that has sparse inputs.
SPARSE_RECIPES = (
    Recipe((), PLAIN, weight_decay=0.03, sparse=EMBEDDINGS, rate=0.15),
    Recipe((), PLAIN, weight_decay=2, sparse=PAIRS, rate=0.01),
    Recipe((64, 64), PLAIN, weight_decay=2, dropout=0.2, sparse=EMBEDDINGS, rate=0.02),
)
NOISE_RECIPE = Recipe((32, 32), PLAIN, 0.05, 0.05, length=0.5)


def _random_recipe(random: np.random.Generator, has_sparse: bool) -> Recipe:
    def between(low: float, high: float, chance: float = 1.0) -> float:
        return float(low * (high / low) ** random.random() * (random.random() < chance))

    sparse = EMBEDDINGS * (has_sparse and random.random() < 0.4)
    return Recipe(
        hidden=(int(random.choice([32, 64, 128, 192])),) * int(random.choice([1, 2, 2, 3])),
        bins=PLAIN if sparse else int(random.integers(3)),
        input_lasso=between(0.01, 0.3, 0.7),
        column_lasso=between(0.02, 0.3, 0.5),
        weight_decay=between(0.03, 2),
        dropout=between(0.05, 0.4, 0.6),
        input_dropout=between(0.03, 0.3, 0.4 * (not sparse)),
        activation=str(random.choice(["relu", "relu", "silu"])),
        whitened=not sparse and random.random() < 0.3,
        sparse=sparse,
        length=between(0.4, 2.5),
        rate=between(0.002, 0.02),
        start=between(0.1, 2),
    )


def rounds(effort: float, has_sparse: bool, random: np.random.Generator) -> Iterator[tuple[Recipe, ...]]:
    """The fixed recipes, then about as many random ones again for each further unit of effort."""
    count = max(LEAST_RECIPES, math.ceil(len(RECIPES) * min(effort, 1) ** 0.5))
    yield SPARSE_RECIPES * has_sparse + RECIPES[:count]
    for left in range(math.ceil(len(RECIPES) * (effort - 1)), 0, -len(RECIPES)):
        yield tuple(_random_recipe(random, has_sparse) for _ in range(min(left, len(RECIPES))))
