"""The order in which an epoch visits rows."""

import collections

import numpy as np
import pytest
from networks import blobs, parameters, same_bits

import mlpfast
from mlpfast import _engine
from mlpfast._data import read_inputs, row_order

ROWS, BATCH, BLOCK_ROWS = 1003, 8, 32


@pytest.fixture
def mapped(tmp_path, monkeypatch):
    """A memory map that counts as large: blocks of 32 rows, five to a window."""
    X, y = blobs(ROWS, 16)
    np.save(tmp_path / "X.npy", X)
    monkeypatch.setattr(row_order, "BLOCK_BYTES", BLOCK_ROWS * 128)
    monkeypatch.setattr(row_order, "WINDOW_BYTES", 32_000)
    return np.load(tmp_path / "X.npy", mmap_mode="r"), y


def orders(X, shuffle=True, seed=0, epoch=0, rows=None):
    return list(
        row_order.epoch_orders(read_inputs("X", X, 16, None, None), rows, BATCH, shuffle, seed, epoch)
    )


def test_every_permutation_is_equally_likely():
    counts = collections.Counter()
    for draw in range(12_000):
        items = np.arange(4)
        _engine.shuffle(items, 0, draw)
        counts[tuple(items)] += 1
    assert len(counts) == 24
    assert all(400 < count < 600 for count in counts.values())


@pytest.mark.parametrize("container", [np.array, np.asarray], ids=["in memory", "mapped"])
@pytest.mark.parametrize("rows", [None, np.flatnonzero(np.arange(ROWS) % 7)], ids=["all", "some"])
def test_each_row_comes_once_in_whole_batches_and_an_order_set_by_seed_and_epoch(mapped, container, rows):
    X = container(mapped[0])
    expected, pieces = np.arange(ROWS) if rows is None else rows, orders(X, rows=rows)
    assert np.array_equal(np.sort(np.concatenate(pieces)), expected)
    assert all(len(piece) % BATCH == 0 for piece in pieces[:-1])
    assert np.array_equal(np.concatenate(orders(X, shuffle=False, rows=rows)), expected)
    assert same_bits(pieces, orders(X, rows=rows))
    for other in ({"seed": 1}, {"epoch": 1}):
        assert set(pieces[0][:100]) != set(orders(X, rows=rows, **other)[0][:100])


def test_a_large_map_is_shuffled_by_blocks_and_then_within_them(mapped):
    for piece in orders(mapped[0])[:-1]:
        blocks, counts = np.unique(piece // BLOCK_ROWS, return_counts=True)
        assert counts.tolist() == [BLOCK_ROWS] * 5
        assert np.ptp(blocks) > 4
        assert np.mean(np.diff(piece // BLOCK_ROWS) != 0) > 0.5


def test_a_map_trains_like_an_array(mapped):
    X, y = mapped

    def trained(X, **options):
        return mlpfast.MLP([16, 8, 3], seed=0).fit(
            X, y, epochs=10, batch_size=BATCH, validation=0.1, **options
        )

    options = {"shuffle": False, "schedule": mlpfast.Cosine()}
    assert same_bits(parameters(trained(X, **options)), parameters(trained(np.array(X), **options)))
    assert trained(X).score(X, y) > 0.99
