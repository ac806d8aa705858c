import json

import graphs
import numpy as np
import pytest
from serving_cases import (
    ACTIVATIONS,
    ENDINGS,
    assert_matches,
    graph_cases,
    onnx_session,
    raw_rows,
    results,
    trained,
)

from mlpfast import MLP
from mlpfast.layers import Concat, Dense, LayerNorm, Residual, Scale, flattened

onnx = pytest.importorskip("onnx")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.onnx"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("output", "width"), ENDINGS)
@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_graph_is_valid_matches_and_imports_again(path, activation, output, width, dtype):
    net, X = trained(activation, output, width, dtype=dtype), raw_rows().astype(dtype)
    assert net.input_scaling is not None
    net.to_onnx(path)
    onnx.checker.check_model(path, full_check=True)
    again = MLP.from_onnx(path)
    assert (again.sizes, again.output, again.dtype) == (net.sizes, net.output, net.dtype)
    assert np.array_equal(again.classes, net.classes)
    assert_matches(results(again, X), results(net, X))
    session = onnx_session(path)
    for rows in (X, X[:1]):
        (got,) = session.run(None, {"X": rows})
        assert got.dtype == results(net, rows).dtype
        assert_matches(got, results(net, rows))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_graphs_of_layers_match(path, dtype):
    for net, X in graph_cases(dtype).values():
        net.to_onnx(path)
        onnx.checker.check_model(path, full_check=True)
        (got,) = onnx_session(path).run(None, {"X": X})
        assert got.dtype == results(net, X).dtype
        all_in_float64 = dtype == "float64" and "gelu" not in flattened(net.layers)
        assert_matches(got, results(net, X), 1e-12 if all_in_float64 else 2e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_runtime_may_fuse_any_two_neighbours(path, dtype):
    layers = [Dense(6), LayerNorm(), Scale(0.7, 0.1), *graphs.ACTIVATIONS]
    pairs = [Concat(Dense(6), first, second) for first in layers for second in layers]
    net = MLP.from_layers(
        6, [Residual(pair, Dense(6), Scale(0.02)) for pair in pairs], output="identity", dtype=dtype, seed=0
    )
    net.to_onnx(path)
    X = (raw_rows() / 30 - 7).astype(dtype)
    assert_matches(onnx_session(path).run(None, {"X": X})[0], net.predict(X))


def test_network_without_scaling_or_hidden_layer(path):
    net, X = MLP([6, 3], seed=0), raw_rows() / 200
    net.to_onnx(path)
    assert [node.op_type for node in onnx.load(path).graph.node] == ["Gemm", "Softmax"]
    assert_matches(onnx_session(path).run(None, {"X": X})[0], net.predict_proba(X))


def test_timestamps_keep_their_precision_at_both_ends(path):
    X = 1.7e9 + np.random.default_rng(0).normal(size=(64, 2))
    net = MLP([2, 8, 1], output="identity", seed=0).fit(X, X[:, 0], epochs=20)
    net.to_onnx(path)
    for got in (onnx_session(path).run(None, {"X": X})[0], MLP.from_onnx(path).predict(X)):
        assert_matches(got - 1.7e9, net.predict(X) - 1.7e9)
    net.to_onnx(path, input_dtype="float32")
    assert onnx_session(path).get_inputs()[0].type == "tensor(float)"


def test_names_travel_as_metadata(path):
    frame = pytest.importorskip("pandas").DataFrame(raw_rows(width=2), columns=["größe", 'a"b'])
    MLP([2, 2], seed=0).fit(frame, ["no", "yes"] * 32, epochs=1).to_onnx(path)
    noted = {entry.key: json.loads(entry.value) for entry in onnx.load(path).metadata_props}
    assert noted == {"mlpfast.classes": ["no", "yes"], "mlpfast.columns": ["größe", 'a"b']}
    assert MLP.from_onnx(path).columns == ("größe", 'a"b')
