"""Every container, type and layout of X gives the same result as a clean array, without being copied."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import assert_close, blobs, parameters, random_network, same_bits
from oracle import Oracle
from scipy import sparse

import mlpfast

DTYPES = ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "g"]


def unaligned(X):
    moved = np.ndarray(X.shape, X.dtype, bytearray(X.nbytes + 1), 1)
    moved[...] = X
    return moved


def read_only(X):
    return np.frombuffer(X.tobytes(), X.dtype).reshape(X.shape)


LAYOUTS = [
    np.asarray,
    np.asfortranarray,
    unaligned,
    read_only,
    np.ma.masked_array,
    lambda X: X.astype(X.dtype.newbyteorder()),
    lambda X: X[::-1].copy()[::-1],
    lambda X: X[:, ::-1].copy()[:, ::-1],
    lambda X: X.repeat(2, axis=0)[::2],
    lambda X: X.repeat(3, axis=1)[:, ::3],
    lambda X: np.hstack([X, X])[:, : X.shape[1]],
    lambda X: X.reshape(len(X), 1, X.shape[1]),
    lambda X: np.asfortranarray(X.reshape(len(X), X.shape[1] // 2, 2)) if X.shape[1] % 2 == 0 else X,
    lambda X: X.astype(object),
]


@pytest.mark.parametrize("dtype", list(map(np.dtype, DTYPES)), ids=str)
@given(
    rows=st.sampled_from([0, 1, 2, 17, 100]),
    width=st.integers(1, 35),
    real=st.sampled_from(["float32", "float64"]),
    standardize=st.booleans(),
)
@settings(max_examples=8)
def test_any_type_and_layout_gives_the_oracles_result(dtype, rows, width, real, standardize):
    random = np.random.default_rng(0)
    values = random.normal(0, 20, (rows, width))
    X = (values > 0 if dtype.kind == "b" else abs(values) if dtype.kind == "u" else values).astype(dtype)
    clean, y = X.astype(np.float64), random.integers(3, size=rows)
    options = {"seed": 0, "dtype": real, "standardize": standardize}

    def trained(X):
        return parameters(mlpfast.MLP([width, 5, 3], **options).fit(X, y, epochs=2, batch_size=8))

    net = mlpfast.MLP([width, 5, 3], **options)
    for layout in LAYOUTS:
        assert_close(net.logits(layout(X)), Oracle(net).logits(clean), 1e-5)
        assert_close(net.jacobian(layout(X)), net.jacobian(clean), 0)
        if rows:
            assert_close(trained(layout(X)), trained(clean), 0)
        else:
            with pytest.raises(ValueError, match="at least one example"):
                trained(layout(X))


def test_every_half_precision_number_is_read_exactly():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)]
    assert np.array_equal(mlpfast.MLP.from_weights([[[1]]], [[0]]).predict(halves), halves)


def with_wide_indices(X):
    matrix = sparse.csr_array(X)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def with_repeated_entries(X):
    matrix = sparse.csr_array(X)
    return sparse.csr_array((matrix.data.repeat(2) / 2, matrix.indices.repeat(2), 2 * matrix.indptr), X.shape)


@pytest.mark.parametrize("density", [0.01, 0.3])
@pytest.mark.parametrize(
    "container",
    [
        np.ndarray.tolist,
        pd.DataFrame,
        lambda X: pd.DataFrame(X).convert_dtypes(),
        lambda X: pd.DataFrame(X).astype(object),
        lambda X: pytest.importorskip("polars").DataFrame(X),
        lambda X: sparse.csr_array(X.astype(np.int8)),
        sparse.csr_matrix,
        sparse.csc_array,
        sparse.coo_array,
        sparse.lil_array,
        with_wide_indices,
        with_repeated_entries,
    ],
)
def test_containers(container, density):
    random = np.random.default_rng(0)
    X, y = random.integers(1, 4, (50, 30)) * 1.0 * (random.random((50, 30)) < density), np.arange(50) % 3
    plain, net = (
        random_network([30, 7, 3], dtype="float64").fit(data, y, epochs=2) for data in (X, container(X))
    )
    assert_close(parameters(net), parameters(plain), 1e-9)
    assert_close(net.logits(container(X)), plain.logits(X), 1e-9)


def test_a_damaged_sparse_matrix_is_refused():
    matrix = sparse.csr_array(np.eye(4))
    matrix.indices[2] = 4
    with pytest.raises(ValueError, match="damaged"):
        random_network([4, 3]).predict(matrix)


@pytest.mark.parametrize("method", ["predict", "predict_proba", "predict_log_proba", "logits", "jacobian"])
def test_one_example_alone_gives_one_result(method):
    X, y = blobs(30, 20)
    call = getattr(random_network([20, 7, 3]).fit(X.reshape(30, 4, 5), y, epochs=1), method)
    for example in (X[3], X[3].tolist(), X[3].reshape(4, 5), sparse.coo_array(X[3]), pd.Series(X[3])):
        assert_close(call(example), call(X)[3], 1e-5)


def test_one_example_trains_and_one_input_takes_a_vector_as_its_column():
    net = random_network([4, 7, 2], output="identity").partial_fit([1, 2, 3, 4], [0, 1])
    assert net.activations([1, 2, 3, 4])[0].shape == (7,)
    net = random_network([1, 7, 1], output="identity")
    assert same_bits([net.predict([1, 2, 3])], [net.predict([[1], [2], [3]])])
    assert net.predict(2.0).shape == ()


@pytest.mark.parametrize("dtype", [object, "string[python]", "string[pyarrow]"])
def test_names_are_the_same_however_pandas_keeps_them(dtype):
    X, y = blobs()
    frame = pd.DataFrame(X, columns=pd.Index(["a", "süd", "", "1"], dtype))
    assert random_network([4, 7, 3]).fit(frame, y, epochs=1).columns == ("a", "süd", "", "1")


@pytest.mark.parametrize("names", [list("abcd"), [3, 0, 2, 1], [0, 1, 2, 3]])
def test_columns_are_matched_by_name(names):
    X, y = blobs()
    frame = pd.DataFrame(X, columns=names)
    mixed = frame.iloc[:, [2, 0, 3, 1]]
    net, twin = (random_network([4, 7, 3]).fit(frame, y, epochs=1) for _ in range(2))
    assert net.columns == tuple(names)
    assert same_bits([net.logits(mixed), net.logits(mixed.iloc[5])], [net.logits(X), net.logits(X[5])])
    net.fit(mixed, y, epochs=1, validation=(mixed, y))
    assert net.history == twin.fit(X, y, epochs=1, validation=(X, y)).history
    with pytest.raises(ValueError, match=rf"lacks \[{names[0]!r}\] and has the unknown \['z'\]"):
        net.predict(frame.rename(columns={names[0]: "z"}))


@pytest.mark.parametrize(("library", "maker"), [("pyarrow", "table"), ("polars", "DataFrame")])
def test_other_tables_are_matched_by_name_too(library, maker):
    table, (X, y) = getattr(pytest.importorskip(library), maker), blobs()
    net = random_network([4, 7, 3]).fit(table(dict(zip("abcd", X.T, strict=True))), y, epochs=1)
    assert same_bits([net.logits(table(dict(zip("dcba", X.T[::-1], strict=True))))], [net.logits(X)])


def test_a_frame_of_mixed_types_never_becomes_python_objects():
    values = np.random.default_rng(0).random((20_000, 30))
    frame = pd.DataFrame(values).astype({0: "Float64", 1: bool, 2: "float32"})
    net = random_network([30, 3])
    net.predict(frame[:2])
    tracemalloc.start()
    logits = net.logits(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * values.nbytes
    assert_close(logits, net.logits(frame.to_numpy(float)), 1e-6)


def test_the_first_frame_to_be_fitted_names_the_columns():
    X, y = blobs()
    frame = pd.DataFrame(X, columns=list("abcd"))
    net = random_network([4, 7, 3]).partial_fit(X, y).partial_fit(frame, y)
    assert same_bits([net.logits(frame[list("dcba")])], [net.logits(X)])


def test_repeated_names_cannot_be_reordered():
    X, y = blobs()
    net = random_network([4, 3]).partial_fit(pd.DataFrame(X, columns=list("aabc")), y)
    with pytest.raises(ValueError, match="'a' names several"):
        net.predict(pd.DataFrame(X, columns=list("baac")))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones((4, 9)), r"X must have 4 values .* got shape \(4, 9\)"),
        (np.ones((2, 2)), r"got shape \(2, 2\)"),
        (sparse.csr_array(np.ones((2, 5))), r"4 columns.* got shape \(2, 5\)"),
        ([[1, 2, 3, 4], [1]], "X cannot be read as a rectangular array"),
        (np.ones((2, 4), complex), "real numbers, got an array of complex128"),
        ("table.csv", "real numbers, got str"),
        (np.array([[1, 2, "x", 4]], object), r"got 'x' at \[0, 2\]"),
        ([[1, 2, None, 4]], "NaN at row 0, column 2"),
        (np.ma.masked_equal([[1, 2, 3, 4]], 2), r"masked value at \[0, 1\]"),
        (pd.DataFrame({"a": [1], "b": [1], "c": [1], "town": ["Rome"]}), "column 'town'"),
        (
            pd.DataFrame({"a": [1], "b": [True], "c": pd.array([None], "Int64"), "d": [1]}),
            r"column 2 \('c'\)",
        ),
    ],
)
def test_unusable_inputs_are_explained(X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        random_network([4, 3]).predict(X)


@pytest.mark.parametrize(
    "container",
    [
        np.asarray,
        np.uint8,
        sparse.csr_array,
        lambda X: np.tile(X.reshape(-1, 20, 25), 2)[..., :25],
    ],
)
def test_arrays_and_csr_rows_are_read_in_place(container):
    values = np.random.default_rng(0).integers(-1000, 256, (12_000, 500)).clip(0) * 1.0
    X, y, net = container(values), np.arange(12_000) % 3, mlpfast.MLP([500, 8, 3], seed=0)
    tracemalloc.start()
    net.fit(X, y, epochs=1, validation=0.1).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.size / 2  # in bytes
