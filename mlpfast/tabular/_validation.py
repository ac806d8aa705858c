"""Which rows each member trains on, and which rows score it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import column_or_1d

from .. import _checks
from .._checks import Array
from ._texts import as_text

MOST_FOLDS = 1000


@dataclass
class Splits:
    trained: list[Array]  # the rows, for each split
    held: list[Array]
    # For each row, which part of the held-out rows it is in, or -1. A part is scored by the others' choices.
    parts: Array

    def __len__(self) -> int:
        return len(self.held)

    @classmethod
    def of(cls, pairs: Iterable[tuple[Array, Array]], n_rows: int) -> Splits:
        usable = [(trained, np.unique(held)) for trained, held in pairs if len(trained) and len(held)]
        if not usable:
            raise ValueError("folds gives no split that has both training rows and held-out rows")
        parts = np.full(n_rows, -1, np.int16)
        for place, (_, held) in reversed(list(enumerate(usable))):
            parts[held] = place
        if parts.max() == 0:
            parts[usable[0][1][len(usable[0][1]) // 2 + 1 :]] = 1
        return cls([trained for trained, _ in usable], [held for _, held in usable], parts)

    @classmethod
    def of_folds(cls, folds: Array) -> Splits:
        """From each row's fold, or -1."""
        masks = (folds == fold for fold in range(folds.max() + 1))
        return cls.of(((np.flatnonzero((folds >= 0) & ~m), np.flatnonzero(m)) for m in masks), len(folds))

    def trains_on_all(self, rows: Array) -> bool:
        seen = np.zeros(len(self.parts), bool)
        for trained in self.trained:
            seen[trained] = True
        return bool(seen[rows].all())


def _group_codes(groups: Any, n_rows: int) -> Array:
    groups = column_or_1d(groups)
    if len(groups) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but groups has {len(groups)}")
    texts = np.array(list(map(as_text, groups.tolist())), object)
    for row in np.flatnonzero(texts == "")[:1]:
        raise ValueError(f"groups must name a group for every row, but row {row} has none")
    return np.unique(texts, return_inverse=True)[1]


def _folds_by_group(groups: Array, count: int, random: np.random.Generator) -> Array:
    """Largest first, the groups are dealt to the folds back and forth, which evens their sizes."""
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        raise ValueError("groups must have 2 or more different values, so that one can be held out")
    turns = np.argsort(np.lexsort([random.random(len(sizes)), -sizes])) % (2 * count)
    return np.asarray(np.minimum(turns, 2 * count - 1 - turns)[groups])


def _folds_by_target(values: Array, count: int, random: np.random.Generator) -> Array:
    """Each fold gets its share of every class or range."""
    return np.argsort(np.lexsort([random.random(len(values)), values])) % count


def _checked(pairs: Iterable[Any], counts: Array, groups: Array | None) -> Iterator[tuple[Array, Array]]:
    """A splitter's pairs, less the rows that do not count."""
    every = np.arange(len(counts))
    for place, pair in enumerate(pairs):
        if place == MOST_FOLDS:
            raise ValueError(f"folds must give at most {MOST_FOLDS:,} splits")
        try:
            trained, held = (every[np.asarray(rows) if len(rows) else every[:0]] for rows in pair)
        except (IndexError, TypeError, ValueError) as error:
            raise ValueError(f"split {place} of folds is not two lists of X's row numbers: {error}") from None
        if np.isin(held, trained).any():
            raise ValueError(f"split {place} of folds trains on rows that it holds out")
        if groups is not None and np.isin(groups[held], groups[trained]).any():
            raise ValueError(
                f"split {place} of folds trains on groups that it holds out; use a splitter for groups, "
                "such as GroupKFold, or leave groups out"
            )
        yield trained[counts[trained]], held[counts[held]]


def make_splits(
    folds: Any, X: Any, y: Array, groups: Any, values: Array, rows: Array, random: np.random.Generator
) -> Splits:
    """`values` are the targets as numbers, and `rows` those that count."""
    codes = None if groups is None else _group_codes(groups, len(y))
    if not isinstance(folds, str) and (hasattr(folds, "split") or isinstance(folds, Iterable)):
        pairs = folds.split(X, y, groups) if hasattr(folds, "split") else folds
        return Splits.of(_checked(pairs, np.isin(np.arange(len(y)), rows), codes), len(y))
    count, assigned = _checks.whole("folds", folds, 2, MOST_FOLDS), np.full(len(y), -1)
    if codes is None:
        assigned[rows] = _folds_by_target(values[rows], count, random)
    else:
        assigned[rows] = _folds_by_group(codes[rows], count, random)
    return Splits.of_folds(assigned)
