"""`quantize` and `fit(precision=...)`. Their kernels are in _engine/test_narrow_kernels.py."""

import copy
import ctypes
import pickle

import numpy as np
import pytest
from graphs import random_graph
from scipy import sparse

import mlpfast
from mlpfast import MLP, Adam, _io
from mlpfast.layers import Dense, LayerNorm, Residual

# The share of the labels that may change, and of a regression's spread that the error may reach.
LIMITS = {"int8": (0.005, 0.02), "bfloat16": (0.001, 0.01)}
each_precision = pytest.mark.parametrize("precision", LIMITS)


@pytest.fixture(autouse=True)
def round_small_layers_too(monkeypatch):
    """As a CPU with a dot product of int8 does."""
    monkeypatch.setattr("mlpfast._quantization.LEAST_REUSE", 0)


def error(small, net, X):
    exact = net.logits(X)
    return np.sqrt(np.mean((small.logits(X) - exact) ** 2) / exact.var(axis=0).mean())


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@pytest.fixture(scope="module")
def regression():
    X = np.random.default_rng(0).random((6000, 40)) * 50
    y = 10 * np.sin(X[:, 0] * X[:, 1] / 800) + (X[:, 2] - 25) ** 2 / 125 + X[:, 3] / 5
    return MLP([40, 96, 96, 1], output="identity", seed=0).fit(X, y, epochs=10), X, y


@each_precision
@pytest.mark.parametrize("stretch", [1, 10, -1000])
def test_a_regression_stays_right_far_outside_its_data(regression, precision, stretch):
    net, X, _ = regression
    assert 0 < error(net.quantize(precision), net, stretch * X) < LIMITS[precision][1]


@pytest.mark.parametrize("images", ["mnist", "fashion_mnist"])
def test_few_labels_change(images, request):
    (X, y), (X_test, _) = request.getfixturevalue(images)
    net = MLP([784, 128, 64, 10], seed=0).fit(X, y, epochs=2)
    for precision, (limit, _) in LIMITS.items():
        for rows in (X_test, 10.0 * X_test):
            assert np.mean(net.quantize(precision).predict(rows) != net.predict(rows)) <= limit


def test_the_units_of_inputs_and_neurons_do_not_matter():
    """Such a network comes from unscaled data. One step for a whole row would lose its small inputs."""
    net, X = MLP([60, 80, 80, 4], output="identity", seed=0), normal(500, 60)
    random = np.random.default_rng(1)
    columns, neurons = 10 ** random.uniform(-4, 4, 60), 10 ** random.uniform(-3, 3, 80)
    plain = error(net.quantize("int8"), net, X)
    net.weights[0] = net.weights[0] / columns * neurons[:, None]
    net.biases[0], net.weights[1] = net.biases[0] * neurons, net.weights[1] / neurons
    assert error(net.quantize("int8"), net, X * columns) < 1.3 * plain < 0.03


@each_precision
def test_every_kind_of_layer(precision):
    narrowed = 0
    for seed in range(60):
        net, X = random_graph(seed, dtype=["float32", "float64"][seed % 2])
        small = net.quantize(precision)
        narrowed += any(small._model.narrow_weights)
        assert small.layers == net.layers
        assert (small.dtype, small.precision) == (np.float32, precision)
        assert error(small, net, X) < 2 * LIMITS[precision][1], seed
    assert narrowed > 15


@each_precision
def test_a_row_s_answer_depends_on_that_row_alone(precision):
    block = Residual(LayerNorm(), Dense(700), "relu", Dense(400))
    net, X = MLP.from_layers(64, [Dense(400), block], output="identity", seed=0), normal(600, 64)
    X[::7] *= 1000
    small = net.quantize(precision)
    whole = small.predict(X)
    for rows in (slice(3, 4), slice(1, 4), slice(10, 50)):
        assert np.array_equal(small.predict(X[rows]), whole[rows])
    assert np.array_equal(small.predict(np.asfortranarray(X, np.float64)), whole)


@each_precision
def test_with_examples_it_keeps_what_would_be_too_coarse(precision):
    # The biases cancel a large offset, which leaves the first layer's weights too few digits.
    net, X = MLP([64, 64, 64, 3], output="identity", seed=0), normal(400, 64) + 300
    net.biases[0] = -300 * net.weights[0].sum(axis=1)
    assert error(net.quantize(precision), net, X) > 0.1
    small = net.quantize(precision, X)
    assert error(small, net, X) < LIMITS[precision][1]
    assert f"Layers in {precision}: 1." in repr(small.summary())
    assert np.array_equal(small.weights[0], net.weights[0])
    assert f"Layers in {precision}: none." in repr(net.quantize(precision, np.ones((5, 64))).summary())


@pytest.mark.parametrize("output", ["softmax", "sigmoid"])
def test_with_examples_it_keeps_the_labels_of_rows_near_the_boundary(output):
    net, X = MLP([64, 64, 2], output=output, seed=0), normal(20_000, 64)
    z = net.logits(X)
    margins = abs(z[:, 0] - z[:, 1]) if output == "softmax" else abs(z[:, 0])
    rows = X[np.r_[np.argsort(margins)[:100], :400]]
    assert np.mean(net.quantize("int8").predict(rows) != net.predict(rows)) > LIMITS["int8"][0]
    assert np.array_equal(net.quantize("int8", rows).predict(rows), net.predict(rows))


def test_with_examples_it_keeps_what_would_be_slower():
    net, X = MLP([500, 64, 64, 3], output="identity", seed=0), normal(300, 500)
    few = X * (np.random.default_rng(1).random(X.shape) < 0.03)
    assert "int8: 0, 1." in repr(net.quantize("int8", X).summary())
    for rows in (few, sparse.csr_array(few)):
        assert "int8: 1." in repr(net.quantize("int8", rows).summary())


@each_precision
def test_it_serves_as_the_original_does(precision):
    pd = pytest.importorskip("pandas")
    X = pd.DataFrame(normal(600, 70) * 30 + 5).add_prefix("c")
    y = np.where(X["c1"] > X["c2"], "yes", "no")
    net = MLP([70, 64, 2], seed=0).fit(X, y, epochs=10)
    before, small = net.predict_proba(X), net.quantize(precision)
    assert repr(small) == f"MLP([70, 64, 2], output='softmax').quantize('{precision}')"
    assert small.score(X[X.columns[::-1]], y) == pytest.approx(net.score(X, y), abs=0.01)
    assert set(small.predict(X)) == {"yes", "no"}
    rows = np.ascontiguousarray(X, np.float64)
    out, doubles = np.empty((600, 2)), ctypes.POINTER(ctypes.c_double)
    assert small.as_ctypes()(rows.ctypes.data_as(doubles), 600, out.ctypes.data_as(doubles)) == 0
    assert np.array_equal(out, small.predict_proba(X))
    assert np.array_equal(small.jacobian(rows[:3]), small[:].jacobian(rows[:3]))
    rows[17, 5] = np.inf
    with pytest.raises(ValueError, match="infinity at row 17, column 5"):
        small.predict(rows)
    assert np.array_equal(net.predict_proba(X), before)


def test_it_is_frozen(regression):
    net, X, y = regression
    small = net.quantize("int8")
    before = small.predict(X)
    for change in [
        lambda: small.fit(X, y),
        lambda: small.partial_fit(X, y),
        lambda: small.apply(net.gradients(X, y), Adam()),
        lambda: small.copy_from(net),
        lambda: setattr(small, "biases", net.biases),
        lambda: small.quantize("bfloat16"),
    ]:
        with pytest.raises(ValueError, match="quantized"):
            change()
    for values in (small.weights[0], small.biases[0], small.layers[0].weight):
        with pytest.raises(ValueError, match="read-only"):
            values[...] = 0
        with pytest.raises(ValueError, match="cannot set WRITEABLE"):
            values.flags.writeable = True
    assert np.array_equal(small.predict(X), before)
    assert small[:].fit(X, y, epochs=1).precision == "float32"


@pytest.mark.parametrize(("precision", "share"), [("int8", 0.28), ("bfloat16", 0.52)])
def test_files_are_small_and_open_on_any_cpu(precision, share, tmp_path, monkeypatch):
    net, X = MLP([300, 400, 200, 10], seed=0), normal(50, 300)
    small = net.quantize(precision)
    for each, name in [(net, "full"), (small, "small")]:
        each.save(tmp_path / name)
    assert (tmp_path / "small").stat().st_size < share * (tmp_path / "full").stat().st_size
    for same in (MLP.load(tmp_path / "small"), pickle.loads(pickle.dumps(small)), copy.deepcopy(small)):
        assert same.precision == precision
        assert np.array_equal(same.logits(X), small.logits(X))
    for isa in mlpfast.info()["isas"]:
        monkeypatch.setenv("MLPFAST_ISA", isa)
        assert error(MLP.load(tmp_path / "small"), small, X) < (1e-5 if precision == "int8" else 0.01)


@pytest.mark.parametrize(
    ("precision", "name", "value", "message"),
    [
        ("int8", "layers.0.weight", np.full((50, 50), -128, np.int8), "-127 to 127"),
        ("int8", "layers.0.weight", np.ones((50, 49), np.int8), "of shape"),
        ("int8", "layers.0.weight", np.ones((50, 50), np.uint16), "must be int8"),
        ("int8", "layers.0.input_scales", np.ones(49, np.float32), "of shape"),
        ("int8", "layers.0.output_scales", np.full(50, 3e38, np.float32), "has -?inf"),
        ("bfloat16", "layers.0.weight", np.full((50, 50), 0x7FC0, np.uint16), "has nan"),
        ("bfloat16", "layers.0.input_scales", np.ones(50, np.float32), "is unknown"),
    ],
)
def test_a_damaged_file_is_refused(precision, name, value, message, tmp_path):
    header, arrays = _io.to_state(MLP([50, 50], seed=0).quantize(precision)._model)
    _io.write_model_file(tmp_path / "net", "mlp", header, arrays | {name: value})
    with pytest.raises(ValueError, match=f"is damaged.*{message}"):
        MLP.load(tmp_path / "net")


@pytest.mark.parametrize(("precision", "share"), [("int8", 0.3), ("bfloat16", 0.55)])
def test_onnx_keeps_the_narrow_weights(precision, share, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    net, X = MLP([300, 200, 5], seed=0), normal(20, 300)
    net.to_onnx(tmp_path / "full")
    (small := net.quantize(precision)).to_onnx(tmp_path / "small")
    assert (tmp_path / "small").stat().st_size < share * (tmp_path / "full").stat().st_size
    given = onnxruntime.InferenceSession(tmp_path / "small").run(None, {"X": X})[0]
    np.testing.assert_allclose(given, small[:].predict_proba(X), atol=1e-6)


@each_precision
@pytest.mark.parametrize("size", [0, 1e-42, 1e-25, 1e30, 3.4e38])
def test_weights_of_any_size(precision, size):
    weights = np.sign(normal(50, 50)) * np.float32(size)
    weights[3], weights[:, 7] = 0, 0
    small = MLP.from_weights([weights], [np.zeros(50)]).quantize(precision)
    np.testing.assert_allclose(small.weights[0], weights, rtol=0.01, atol=1e-39)
    if size < 1e38:
        X = normal(9, 50) / max(size * 100, 1)
        assert abs(small.logits(X) - X @ weights.T).max() <= 0.03 * abs(X @ weights.T).max() + 1e-37


def test_a_layer_that_is_faster_in_floats_stays_so_on_every_cpu(monkeypatch):
    monkeypatch.undo()
    monkeypatch.setenv("MLPFAST_DOT_PRODUCTS", "0")
    X, (small, large) = normal(9, 70), (MLP([70, n], seed=0).quantize("int8") for n in (33, 200))
    monkeypatch.delenv("MLPFAST_DOT_PRODUCTS")
    assert np.array_equal(copy.deepcopy(small).logits(X), small[:].logits(X))
    assert not np.array_equal(copy.deepcopy(large).logits(X), large[:].logits(X))


@pytest.mark.parametrize("dot_products", ["0", "1"])
@pytest.mark.parametrize("sizes", [(600, 13), (13, 600), (600, 31), (600, 12), (12, 600)], ids=str)
def test_a_narrow_layer_rounds_its_inputs_only_with_dot_products(monkeypatch, sizes, dot_products):
    monkeypatch.setenv("MLPFAST_DOT_PRODUCTS", dot_products)
    X, small = normal(9, sizes[0]), MLP(sizes, seed=0).quantize("int8")
    rounds = "int8" in mlpfast.info()["dot_products"] and min(sizes) > 12
    assert np.array_equal(small.logits(X), small[:].logits(X)) != rounds
    assert abs(small.logits(X) - small[:].logits(X)).max() < 0.05 * small.logits(X).std()


def test_the_rounding_errors_of_neighbouring_int8_weights_cancel():
    W = normal(50, 200) * (normal(50, 200) > -1)
    w = MLP.from_weights([W], [np.zeros(50)]).quantize("int8")._model.narrow_weights[0]
    errors = (w.widened() - W) / w.input_scales / w.output_scales[:, None]
    assert abs(np.add.reduceat(errors, range(0, 200, 64), axis=1)).max() < 0.501
    assert abs(errors).max() < 1
    assert errors[W != 0].std() < 1.03 / 12**0.5  # next to that of the nearest integers
    assert not errors[W == 0].any()


def test_bad_arguments_are_named():
    net, X = MLP([4, 3]), normal(8, 4)
    for call, message in [
        (lambda: net.quantize("int4"), "precision must be one of 'bfloat16', 'int8'"),
        (lambda: net.quantize("int8", X[:1]), "at least two examples"),
        (lambda: net.quantize("int8", X * np.nan), "X has NaN"),
        (lambda: net.fit(X, [0, 1] * 4, precision="int8"), "must be one of 'float32', 'bfloat16'"),
        (lambda: MLP([4, 3], dtype="f8").fit(X, [0, 1] * 4, precision="bfloat16"), "for a float64 network"),
        (
            lambda: MLP.from_weights([np.full((3, 4), 1e60)], [np.ones(3)], dtype="f8").quantize("int8"),
            "finite in float32",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_training_takes_bfloat16_only_where_the_cpu_multiplies_it():
    X, y = normal(1024, 128), normal(1024, 128)[:, :3].argmax(1)
    full, narrow = (
        MLP([128, 128, 3], seed=0, threads=1).fit(X, y, epochs=3, batch_size=256, precision=p)
        for p in (None, "bfloat16")
    )
    assert np.array_equal(full.weights[0], narrow.weights[0]) != (
        "bfloat16" in mlpfast.info()["dot_products"]
    )
    assert narrow.history["loss"] == pytest.approx(full.history["loss"], rel=0.03)
