"""Arrays that touch an unreadable page: a kernel that reads one byte outside them ends the process."""

import ctypes
import mmap
import sys

import numpy as np
import pytest
from networks import parameters, random_data, random_network, same_bits
from scipy import sparse

import mlpfast

PAGE = mmap.PAGESIZE


def guarded(array, at_end):
    """A copy with an unreadable page right after it, or right before it."""
    room = -(-array.nbytes // PAGE) * PAGE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * PAGE), np.uint8)
    for guard in (0, PAGE + room):
        place = ctypes.c_void_p(memory.ctypes.data + guard)
        if sys.platform == "win32":
            assert ctypes.windll.kernel32.VirtualProtect(
                place, ctypes.c_size_t(PAGE), 1, (ctypes.c_ulong * 1)()
            )
        else:
            assert ctypes.CDLL(None).mprotect(place, ctypes.c_size_t(PAGE), 0) == 0
    start = PAGE + (room - array.nbytes) * at_end
    copy = np.ndarray(array.shape, array.dtype, memory, start, order="F" if array.flags.fnc else "C")
    copy[...] = array
    return copy


def results(sizes, options, X, y):
    net = random_network(sizes, output="identity", **options)
    results = [net.predict(X), net.jacobian(X)]
    net.fit(X, y, epochs=1, batch_size=8)
    return results + parameters(net)


@pytest.fixture(params=mlpfast.info()["isas"])
def isa(request, monkeypatch):
    monkeypatch.setenv("MLPFAST_ISA", request.param)


@pytest.mark.parametrize("backend", ["fused", "blas", "naive"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rows_read_in_place(isa, dtype, backend):
    options = {"dtype": dtype, "backend": backend}
    for index, columns in enumerate([1, 2, 3, 5, 7, 9, 15, 17, 31, 63, 65, 129]):
        # One output, dot products, dense tiles and sparse tiles.
        for rest, density in ([1], 1), ([3], 1), ([17, 2], 1), ([130, 1], 0.05):
            sizes = [columns, *rest]
            X, y = random_data(
                random_network(sizes, output="identity", **options), [1, 5, 9, 17, 25][index % 5], density
            )
            expected = results(sizes, options, X, y)
            for at_end in (True, False):
                assert same_bits(results(sizes, options, guarded(X, at_end), guarded(y, at_end)), expected)


@pytest.mark.parametrize(
    "kind", ["f2", "f4", ">f4", "f8", "g", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8"]
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_converted_and_scaled_rows(isa, kind, order):
    X = np.random.default_rng(0).integers(0, 100, (11, 19))
    y = np.arange(11) % 3

    def trained(X, y):
        net = mlpfast.MLP([19, 9, 3], seed=0, standardize=True)
        before = net.logits(X)
        net.fit(X, y, epochs=1, batch_size=4)
        return [before, net.logits(X)]

    for at_end in (True, False):
        given = guarded(X.astype(kind, order), at_end), guarded(y.astype(np.int32), at_end)
        results = trained(*given)
        assert same_bits(results, trained(X.astype(kind, order), y))
        assert same_bits(results[:1], trained(X.astype(np.float64), y)[:1])


@pytest.mark.parametrize("density", [0.01, 0.2])
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_csr_rows(isa, density, index_type):
    sizes = [131, 17, 2]
    X, y = random_data(random_network(sizes, output="identity"), 21, density)
    plain, fenced = sparse.csr_array(X), sparse.csr_array(X)
    fenced.data = guarded(plain.data, True)
    fenced.indices = guarded(plain.indices.astype(index_type), True)
    fenced.indptr = guarded(plain.indptr.astype(index_type), True)
    assert same_bits(results(sizes, {}, fenced, y), results(sizes, {}, plain, y))
