"""Which rows an epoch visits, and in what order. All of it follows from the seed and a count."""

from collections.abc import Iterator

import numpy as np

from .. import _engine
from .._checks import Array
from .inputs import Inputs
from .targets import Targets

# A memory map above WINDOW_BYTES is read in contiguous blocks, a window of them at a time.
WINDOW_BYTES = 256 << 20
BLOCK_BYTES = 1 << 20
_SPLIT_DRAW = 2**63


def epoch_orders(
    x: Inputs, rows: Array | None, batch: int, shuffle: bool, seed: int, epoch: int
) -> Iterator[Array]:
    """The rows (None: all of x) once each, in pieces that are whole batches but for the last."""
    count = len(x if rows is None else rows)
    if not (x.is_mapped and x.values.nbytes > WINDOW_BYTES):
        order = np.arange(count, dtype=np.int64) if rows is None else rows.copy()
        if shuffle:
            _engine.shuffle(order, seed, epoch)
        yield order
        return
    row_bytes = x.values.nbytes // len(x)
    block = -(-BLOCK_BYTES // (row_bytes * batch)) * batch
    starts = np.arange(0, count, block, dtype=np.int64)
    if shuffle:
        _engine.shuffle(starts[:-1], seed, epoch)
    # The window's row numbers take memory too.
    per_window = max(1, WINDOW_BYTES // (block * (row_bytes + 64)))
    for first in range(0, len(starts), per_window):
        order = (starts[first : first + per_window, None] + np.arange(block)).ravel()
        order = order[order < count]
        if shuffle:
            _engine.shuffle(order, seed ^ (first + 1), epoch)
        yield order if rows is None else rows[order]


def split(targets: Targets, share: float, seed: int) -> tuple[Array, Array]:
    """Training and validation rows. Each class gives about that share of its rows, and keeps at least one."""
    count = len(targets.values)
    order = np.arange(count, dtype=np.int64)
    _engine.shuffle(order, seed, _SPLIT_DRAW)
    spare = np.arange(count) > 0
    if targets.classes is not None:
        labels = targets.class_indices()[order]
        order = order[np.argsort(labels, kind="stable")]
        spare = np.diff(np.sort(labels), prepend=-1) == 0
    candidates = order[spare]
    wanted = min(max(1, round(count * share)), len(candidates))
    if wanted == 0:
        raise ValueError(
            f"validation={share} needs more rows: there are {count}, and training needs one of each class"
        )
    held = np.zeros(count, bool)
    held[candidates[((np.arange(wanted) + 0.5) * len(candidates) / wanted).astype(np.int64)]] = True
    return np.flatnonzero(~held), np.flatnonzero(held)
