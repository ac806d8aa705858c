"""Every way of sharing a step or a prediction between threads gives the oracle's result."""

import os
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import (
    TOLERANCES,
    assert_close,
    assert_predicts_like_oracle,
    assert_trains_like_oracle,
    one_numpy_thread,  # noqa: F401
    parameters,
    random_data,
    random_network,
    same_bits,
)
from oracle import ACTIVATIONS, OBJECTIVES, Oracle
from scipy import sparse

import mlpfast
from mlpfast import _engine

ISAS = mlpfast.info()["isas"]
THREADS = [1, 2, 3, 16]
OPTIMIZERS = [
    mlpfast.SGD(0.02),
    mlpfast.Adam(0.003, eps=1e-2, weight_decay=0.1),
    mlpfast.SGD(0.01, 0.9, True),
]
# Sizes, batch, and the inputs' density; below 0.02 they are passed as CSR.
CASES = [
    ([33, 65, 31, 3], 255, 1.0),
    ([33, 65, 31, 3], 513, 1.0),
    ([20, 33, 3], 4097, 1.0),
    ([785, 127, 10], 63, 0.2),
    ([785, 10], 130, 0.2),
    ([2049, 12, 2], 65, 1.0),
    ([15, 1025, 17, 2], 33, 1.0),
    ([47, 257, 513, 5], 17, 1.0),
    ([300, 300, 2], 2, 1.0),
    ([63, 4001, 2], 9, 1.0),
    ([33, 8001, 2], 40, 1.0),
    ([129, 8001, 2], 5, 1.0),
    ([9, 15, 4001, 3], 7, 1.0),
    ([129, 257, 2], 40, 1.0),
    ([401, 33, 3], 800, 0.01),
    ([401, 5, 3], 300, 0.01),
    ([401, 300, 300, 3], 31, 0.01),
]


def plan_of(net, X, batch, optimizer):
    """The features of the plan for batches of X."""
    engine, matrix = net._model.engine, net._model.read(X).matrix
    workers, grids = _engine.Workspace(engine, matrix, batch, optimizer.n_moments).plan()
    if workers == 1:
        return {"one worker"}
    names = {(0, 0): "rows", (1, 0): "inputs", (0, 1): "outputs", (1, 1): "grid"}
    features = {
        f"{'later' if op else 'first'} op by {names[inputs > 1, outputs > 1]}"
        for op, (inputs, outputs) in enumerate(grids)
    }
    if set(grids) == {(1, 1)} and batch > 256 * workers:
        features.add("micro-batches")
    return features | ({"csr"} if engine.multiplies_csr(matrix) else set())


def container_for(density):
    return sparse.csr_array if density < 0.02 else np.asarray


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=["sgd", "adam", "momentum"])
def test_the_cases_reach_every_kind_of_plan(optimizer, dtype):
    reached = set()
    for sizes, batch, density in CASES:
        for threads in THREADS:
            net = random_network(sizes, threads=threads, dtype=dtype)
            reached |= plan_of(
                net, container_for(density)(random_data(net, 50, density)[0]), batch, optimizer
            )
    kinds = ("rows", "inputs", "outputs", "grid")
    ops = {f"{place} op by {kind}" for place in ("first", "later") for kind in kinds}
    assert reached == {"one worker", "micro-batches", "csr", *ops}


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize(("sizes", "batch", "density"), CASES, ids=str)
def test_steps(sizes, batch, density, threads, monkeypatch):
    """Every optimizer and float type, since the plan depends on both. The kernels and backends rotate."""
    for index, optimizer in enumerate(OPTIMIZERS):
        monkeypatch.setenv("MLPFAST_ISA", ISAS[(index + threads) % len(ISAS)])
        # ReLU's kink makes float32 gradients jump.
        for dtype, activation in (("float64", "relu"), ("float32", "tanh")):
            backend = ["fused", "blas", "auto"][(index + batch + (dtype == "float32")) % 3]
            net = random_network(sizes, activation=activation, dtype=dtype, threads=threads, backend=backend)
            # The last batch has fewer rows than there are threads.
            X, y = random_data(net, batch + 1, density)
            assert_trains_like_oracle(net, X, y, batch, optimizer, activation, container_for(density))


@pytest.mark.parametrize("threads", [1, 2, 3, 16])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("sizes", [[40, 70, 5], [450, 449, 130, 3]], ids=["cached", "large"])
def test_predictions_around_the_edges_of_row_blocks(sizes, dtype, threads):
    net = random_network(sizes, dtype=dtype, threads=threads, activation="tanh")
    X, _ = random_data(net, 577)
    oracle = Oracle(net, "tanh")
    logits, jacobian = oracle.logits(X), oracle.jacobian(X[:97])
    for rows in (1, 2, 4, 5, 19, 20, 85, 86, 95, 96, 97, 192, 193, 255, 256, 257, 512, 513, 577):
        assert_close(net.logits(X[:rows]), logits[:rows], TOLERANCES[dtype])
        if rows <= len(jacobian):
            assert_close(net.jacobian(X[:rows]), jacobian[:rows], TOLERANCES[dtype])
    assert_predicts_like_oracle(net, X, "tanh", np.asfortranarray)


@pytest.mark.parametrize("threads", [1, 3])
def test_rows_so_wide_that_blocks_shrink_and_calls_split(threads):
    net = random_network([20, 30_000, 2], threads=threads)
    X = random_data(net, 50)[0]
    assert_close(net.logits(np.tile(X, (45, 1))), np.tile(Oracle(net).logits(X), (45, 1)), 1e-4)


@pytest.mark.parametrize("threads", [2, 16])
def test_the_first_bad_row_is_named_whichever_thread_meets_it(threads):
    net = random_network([40, 70, 5], threads=threads)
    X, _ = random_data(net, 5000)
    X[[1234, 1300, 4999], 7] = np.nan
    with pytest.raises(ValueError, match="row 1234, column 7"):
        net.predict(X)


@pytest.mark.parametrize("threads", [2, 3, 16])
@pytest.mark.parametrize(("sizes", "batch", "density"), CASES[1::2], ids=str)
def test_threads_repeat_their_bits_and_drop_the_same_units(sizes, batch, density, threads):
    def trained(threads):
        net = random_network(sizes, threads=threads, dropout=0.3, dtype="float64")
        X, y = random_data(net, 2 * batch + 1, density)
        net.fit(container_for(density)(X), y, epochs=1, batch_size=batch, optimizer=OPTIMIZERS[2])
        return parameters(net)

    assert same_bits(trained(threads), trained(threads))
    assert_close(trained(threads), trained(1), 1e-11)


def sizes_up_to(largest):
    """As many small ones as large ones."""
    return st.integers(0, 1000).map(lambda power: round(largest ** (power / 1000)))


@given(
    data=st.data(),
    isa=st.sampled_from(ISAS),
    objective=st.sampled_from(OBJECTIVES),
    widths=st.lists(sizes_up_to(700), min_size=1, max_size=4),
    backend=st.sampled_from(["auto", "blas", "fused"]),
    threads=st.sampled_from([1, 2, 3, 5, 16]),
    batch=sizes_up_to(300),
    container=st.sampled_from([np.asarray, np.asfortranarray, sparse.csr_array]),
    density=st.sampled_from([1, 0.3, 0.01]),
    optimizer=st.sampled_from([mlpfast.SGD(1e-3), OPTIMIZERS[1], mlpfast.SGD(1e-3, 0.9, True, 0.1)]),
)
@settings(max_examples=200)
def test_random_networks(
    data, isa, objective, widths, backend, threads, batch, container, density, optimizer
):
    output, loss = objective
    sizes = [*widths, data.draw(sizes_up_to(40)) + (output == "softmax")]
    activation = [data.draw(st.sampled_from(ACTIVATIONS)) for _ in sizes[2:]]
    options = {"activation": activation, "output": output, "backend": backend, "threads": threads}
    with mock.patch.dict(os.environ, MLPFAST_ISA=isa):
        net = random_network(sizes, dtype="float64", **options)
    X, y = random_data(net, batch + data.draw(sizes_up_to(2 * batch)), density)
    X /= 4
    assert_predicts_like_oracle(net, X, activation, container)
    assert_close(net.jacobian(container(X[:7])), Oracle(net, activation).jacobian(X[:7]), 1e-11)
    weights = np.random.default_rng(0).random(len(X))
    assert_trains_like_oracle(
        net, X, y, batch, optimizer, activation, container, loss=loss, sample_weight=weights
    )


@pytest.mark.parametrize("threads", [2, 3])
def test_scans_of_the_data_give_the_bits_of_one_thread(threads):
    X = np.random.default_rng(0).normal(3, 2, (30_001, 53)).astype(np.float32)

    def scans(threads):
        model = random_network([53, 2], threads=threads)._model
        engine, matrix = model.engine, model.read(np.asfortranarray(X)).matrix
        return (
            engine.column_statistics(matrix, None),
            engine.row_peaks(matrix, None),
            engine.row_major(matrix, False),
        )

    statistics, peaks, copy = scans(threads)
    assert same_bits([statistics, peaks, copy], scans(1))
    assert_close(statistics[2], X.mean(axis=0, dtype=np.float64), 1e-5)
    assert np.array_equal(peaks, abs(X).max(axis=1))
    assert np.array_equal(copy, X)


def test_a_worker_with_no_weights_of_an_op_copies_none():
    """Sixteen workers share the four granules of these inputs."""
    net = random_network([60, 12, 3000, 2], threads=16)
    X = sparse.csr_array(random_data(net, 2000, 0.01)[0])
    engine = net._model.engine
    workspace = _engine.Workspace(engine, net._model.read(X).matrix, 2000, 0)
    assert workspace.plan()[0] > 4
    copy = engine.zeros()
    for _ in range(300):  # a stray write shows only if it comes after the owner's
        workspace.copy(copy, engine.parameters)
        assert np.array_equal(copy, engine.parameters)
