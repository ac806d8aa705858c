"""Arrays past 32-bit indices, and memory over long use."""

import platform
import subprocess
import sys

import numpy as np
import pytest

import mlpfast

ROWS, COLUMNS = 2**19 + 64, 2**12


@pytest.fixture
def huge(tmp_path):
    """Over 2³¹ elements in a sparse file: zeros but for the last 64 rows."""
    X = np.memmap(tmp_path / "huge", np.uint8, "w+", shape=(ROWS, COLUMNS))
    X[-64:] = np.random.default_rng(0).integers(0, 2, (64, COLUMNS))
    yield X
    (tmp_path / "huge").unlink()


def test_rows_past_element_two_to_the_31_are_predicted_and_learnt(huge):
    net, tail, y = (
        mlpfast.MLP([COLUMNS, 2], standardize=False, seed=0),
        np.array(huge[-64:]),
        np.arange(ROWS) % 2,
    )
    np.testing.assert_allclose(net.logits(huge)[-64:], net.logits(tail), atol=1e-5)
    # Rows of zeros add nothing to the weights' gradient.
    expected = net.weights[0] - net.gradients(tail, y[-64:]).weights[0] * 64
    net.fit(huge, y, epochs=1, batch_size=ROWS, optimizer=mlpfast.SGD(ROWS))
    np.testing.assert_allclose(net.weights[0], expected, atol=1e-3)


@pytest.mark.parametrize("order", ["C", "F"])
def test_strides_that_span_over_two_to_the_31_elements(order, tmp_path):
    whole = np.memmap(tmp_path / "wide", np.float32, "w+", shape=(9, 2**28 + 16))
    X = whole[:, :9] if order == "C" else whole[:, :9].T
    X[...] = np.random.default_rng(0).random((9, 9))
    for backend in ("auto", "blas"):
        far, near = (mlpfast.MLP([9, 32, 2], backend=backend, seed=0) for _ in range(2))
        far.fit(X, np.arange(9) % 2, epochs=2)
        near.fit(np.array(X, order="C"), np.arange(9) % 2, epochs=2)
        np.testing.assert_allclose(far.logits(X), near.logits(np.array(X, order="C")), atol=1e-5)
    (tmp_path / "wide").unlink()


@pytest.mark.skipif(platform.system() != "Linux", reason="reads /proc")
def test_memory_is_flat_over_a_million_calls_and_a_thousand_fits_and_threads():
    script = """
import contextlib, re, threading, numpy, mlpfast
X = numpy.random.default_rng(0).random((64, 32), "float32")
y, row, bad = numpy.arange(64) % 2, X[0], X * numpy.nan
net = mlpfast.MLP([32, 64, 2])
for repeats in (100, 1000):
    for repeat in range(repeats):
        fresh = mlpfast.MLP([32, 64, 2], backend=("auto", "blas")[repeat % 2])
        fresh.fit(X, y, epochs=2, validation=0.25, patience=1).gradients(X, y)
        with contextlib.suppress(ValueError):
            net.predict(bad)
        thread = threading.Thread(target=fresh.predict, args=[X])
        thread.start()
        thread.join()
        for _ in range(1000):
            net.predict_proba(row)
    print(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    warm, after = map(int, subprocess.check_output([sys.executable, "-c", script], timeout=300).split())
    assert after - warm < 1000  # in kB: one byte a call, or 1 kB a fit


@pytest.mark.parametrize("rows", [257, 700, 2100])
def test_huge_layers_take_long_blocks(rows):
    """The first layer goes to BLAS, and the second skips its zeros."""
    net = mlpfast.MLP([2050, 2050, 2050, 3], output="identity", seed=0, threads=2)
    X = np.random.default_rng(0).standard_normal((rows, 2050), np.float32)
    some = np.r_[0:3, 255:257, rows - 3 : rows]
    np.testing.assert_allclose(net.predict(X)[some], net.predict(X[some]), atol=1e-5)
