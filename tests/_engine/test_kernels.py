"""Every backend, instruction set and float type against the oracle, around the edges of tiles and blocks."""

import numpy as np
import pytest
from networks import (
    TOLERANCES,
    assert_close,
    assert_predicts_like_oracle,
    assert_trains_like_oracle,
    one_numpy_thread,  # noqa: F401
    random_data,
    random_network,
)
from oracle import ACTIVATIONS, OBJECTIVES, Oracle, activate, log_softmax, sigmoid
from scipy import sparse

import mlpfast

# A wide epsilon keeps Adam from magnifying the rounding of gradients near zero.
OPTIMIZERS = [
    mlpfast.SGD(0.05),
    mlpfast.Adam(0.01, eps=1e-2, weight_decay=0.1),
    mlpfast.SGD(0.02, momentum=0.9),
    mlpfast.SGD(0.02, momentum=0.8, nesterov=True, weight_decay=0.1),
    mlpfast.SGD(0.05, weight_decay=0.1),
]
# Up to 17: register tiles, and the narrow layers that are stored transposed. Then whole vectors and panels of
# each instruction set, words of the zero mask, blocks of the inner dimension, and chunks of rows.
EDGES = [
    *range(1, 18),
    *(edge + off for edge in (20, 24, 32, 48, 64, 96, 112, 128, 256) for off in (-1, 0, 1)),
]


@pytest.fixture(params=mlpfast.info()["isas"])
def isa(request, monkeypatch):
    monkeypatch.setenv("MLPFAST_ISA", request.param)


@pytest.fixture(params=["float32", "float64"])
def dtype(request, isa):
    return request.param


@pytest.fixture(params=["auto", "blas", "fused", "naive"])
def engine(request, dtype):
    return {"backend": request.param, "dtype": dtype, "threads": 1}


@pytest.mark.parametrize("density", [1.0, 0.05])
def test_each_edge_as_inputs_width_outputs_and_batch(engine, density):
    random = np.random.default_rng(0)
    shapes = np.transpose([random.permutation(EDGES) for _ in range(4)]).tolist()
    for seed, (*sizes, batch) in enumerate(shapes):
        # A ReLU near zero may round to the other side in float32, which changes a gradient outright.
        activation = "relu" if engine["dtype"] == "float64" or sizes[1] * batch < 2000 else "tanh"
        output = "softmax" if sizes[-1] > 1 and seed % 3 else "identity"
        net = random_network(sizes, seed, output=output, activation=activation, **engine)
        X, y = random_data(net, batch + 1, density, seed)
        assert_predicts_like_oracle(net, X[:batch], activation)
        assert_trains_like_oracle(net, X, y, batch, OPTIMIZERS[seed % len(OPTIMIZERS)], activation, epochs=1)


@pytest.mark.parametrize("width", [255, 256, 257, 511, 512, 513])
def test_layers_wider_than_a_block(engine, width):
    net = random_network([width, width, 3], **engine)
    X, y = random_data(net, 5)
    assert_predicts_like_oracle(net, X)
    assert_trains_like_oracle(net, X, y, 5, OPTIMIZERS[0], epochs=1)


@pytest.mark.parametrize("density", [1.0, 0.2])
def test_many_rows_against_weights_whose_rows_lie_a_page_apart(engine, density):
    net = random_network([270, 1030, 3], activation="tanh", **engine)
    X, y = random_data(net, 131, density)
    assert_predicts_like_oracle(net, X, "tanh")
    assert_trains_like_oracle(net, X, y, 131, OPTIMIZERS[1], "tanh", epochs=1)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_batches_so_small_that_the_update_works_out_the_gradient(dtype, optimizer):
    for batch in range(1, 6):
        net = random_network([37, 131, 25, 3], batch, dtype=dtype, backend="fused", threads=1)
        X, y = random_data(net, 3 * batch, 0.4, batch)
        assert_trains_like_oracle(net, X, y, batch, optimizer, epochs=1)


@pytest.mark.parametrize("density", [1.0, 0.2])
@pytest.mark.parametrize("rows", [1, 2, 7, 33, 257])
def test_weights_large_enough_to_be_prefetched(dtype, density, rows):
    net = random_network([391, 701, 3], activation="tanh", dtype=dtype, backend="fused", threads=1)
    X, y = random_data(net, rows, density)
    assert_predicts_like_oracle(net, X, "tanh")
    assert_trains_like_oracle(net, X, y, rows, OPTIMIZERS[1], "tanh", epochs=1)


@pytest.mark.parametrize("activation", ["identity", "tanh"])
@pytest.mark.parametrize(("rows", "density"), [(3, 0.2), (70, 0.2), (300, 0.2), (4, 1), (31, 1), (128, 1)])
def test_rows_across_several_bands_of_large_weights(dtype, activation, rows, density):
    net = random_network([131, 2101, 2], activation=activation, dtype=dtype, backend="fused", threads=1)
    X, y = random_data(net, rows, density)
    X[1, 64:128] = 0  # a block that its row skips
    assert_predicts_like_oracle(net, X, activation)
    assert_trains_like_oracle(net, X, y, rows, OPTIMIZERS[1], activation, epochs=1)


@pytest.mark.parametrize("inputs", [40, 128, 131])
def test_few_dense_rows_of_wide_layers_round_as_they_do_alone(dtype, inputs):
    """Their tiles take many panels in a call, and large weights in bands and in the order stored."""
    for rows, width in zip([2, 3, 4, 5, 6, 11, 17, 32], range(2080, 2200, 9), strict=False):
        net = random_network([inputs, width], output="identity", dtype=dtype, backend="fused", threads=1)
        X, _ = random_data(net, rows)
        assert_predicts_like_oracle(net, X)
        np.testing.assert_array_equal(net.logits(X), [net.logits(row) for row in X])


@pytest.mark.parametrize(("inputs", "outputs"), [(3, 1025), (17, 257), (64, 256), (65, 4099), (1100, 263)])
def test_rows_that_stream_the_weights_round_as_they_do_among_many(dtype, inputs, outputs):
    net = random_network([inputs, outputs], output="identity", dtype=dtype, backend="fused", threads=1)
    for density in (1, 0.5, 0.03):
        X, _ = random_data(net, 40, density)
        X[7] = 0
        assert_predicts_like_oracle(net, X[:2])
        for rows in (1, 2, 5):
            in_parts = [net.logits(part) for part in np.split(X, len(X) // rows)]
            np.testing.assert_array_equal(np.concatenate(in_parts), net.logits(X))


@pytest.mark.parametrize("inputs", [64, 150])
def test_sparse_rows_of_unequal_density_round_as_they_do_alone(dtype, inputs):
    random = np.random.default_rng(0)
    for outputs in range(13, 140, 7):
        net = random_network([inputs, outputs], output="identity", dtype=dtype, backend="fused", threads=1)
        X, _ = random_data(net, 20 + outputs % 2)
        densities = random.choice([0, 0.1, 0.5], (len(X), 1))
        densities[[0, -1]] = 0.7  # these two decide whether rows go in pairs
        X[random.random(X.shape) >= densities] = 0
        assert_predicts_like_oracle(net, X)
        np.testing.assert_array_equal(net.logits(X), [net.logits(row) for row in X])


@pytest.mark.parametrize("output", ["softmax", "sigmoid", "identity"])
def test_no_block_of_outputs_overwrites_the_next(dtype, output):
    for outputs in (2, 3, 7, 9, 17, 35):
        net = random_network([30, 100, outputs], output=output, dtype=dtype, threads=2)
        assert_predicts_like_oracle(net, random_data(net, 1001)[0])


def test_narrow_layers_around_where_they_are_stored_transposed(engine):
    for outputs in range(1, 14):
        for inputs in (4 * outputs - 1, 4 * outputs, 4 * outputs + 1):
            net = random_network([inputs, outputs, inputs, outputs], output="identity", **engine)
            X, y = random_data(net, 5)
            assert_predicts_like_oracle(net, X[: 1 + inputs % 5])
            assert_trains_like_oracle(net, X, y, 4, mlpfast.SGD(0.003, momentum=0.5), epochs=1)


@pytest.mark.parametrize("width", [1, 12, 17, 33])
@pytest.mark.parametrize(("density", "direct"), [(0.1, False), (0.01, True)])
def test_csr_rows(engine, width, density, direct):
    net = random_network([130, width, 3], **engine)
    X, y = random_data(net, 40, density)
    assert net._model.engine.multiplies_csr(net._model.read(sparse.csr_array(X)).matrix) == direct
    assert_predicts_like_oracle(net, X, container=sparse.csr_array)
    assert_close(net.jacobian(sparse.csr_array(X)), Oracle(net).jacobian(X), TOLERANCES[engine["dtype"]])
    assert_trains_like_oracle(net, X, y, 17, OPTIMIZERS[width % 5], container=sparse.csr_array)


def test_each_activation_with_each_loss(engine):
    weights = np.random.default_rng(0).random(21)
    for index, activation in enumerate([*ACTIVATIONS, mlpfast.LeakyReLU(-0.3), ["gelu", "relu"]]):
        for output, loss in OBJECTIVES:
            outputs = [2, 17, 1][index % (2 if output == "softmax" else 3)]
            net = random_network([5, 19, 9, outputs], output=output, activation=activation, **engine)
            X, y = random_data(net, 21)
            X /= 2
            assert_predicts_like_oracle(net, X, activation)
            assert_close(net.jacobian(X), Oracle(net, activation).jacobian(X), TOLERANCES[engine["dtype"]])
            options = {"loss": loss}
            if index % 2:
                options |= {
                    "sample_weight": weights,
                    "label_smoothing": 0.2 * (output in ("softmax", "sigmoid")),
                }
            assert_trains_like_oracle(net, X, y, 8, OPTIMIZERS[1], activation, epochs=1, **options)


@pytest.mark.parametrize(("output", "loss"), OBJECTIVES[1:])
def test_the_loss_of_a_single_output_on_many_rows(dtype, output, loss):
    for batch, weights in ((64, None), (65, np.arange(150.0) % 7), (131, None)):
        net = random_network([5, 1], output=output, dtype=dtype)
        X, y = random_data(net, 150)
        options = {} if weights is None else {"sample_weight": weights}
        assert_trains_like_oracle(net, X / 2, y, batch, OPTIMIZERS[0], epochs=1, loss=loss, **options)


@pytest.mark.parametrize(("output", "outputs"), [("softmax", 17), ("sigmoid", 3), ("sigmoid", 1)])
def test_soft_targets(dtype, output, outputs):
    net = random_network([5, 7, outputs], output=output, dtype=dtype)
    y = np.random.default_rng(0).dirichlet(np.ones(17), 20)[:, :outputs]
    assert_trains_like_oracle(net, random_data(net, 20)[0], y, 8, OPTIMIZERS[0], label_smoothing=0.1)


def arguments(dtype, largest):
    sizes = np.concatenate([np.geomspace(1e-20, largest, 500), np.linspace(0, 20, 2001)])
    return np.concatenate([sizes, -sizes]).astype(dtype)[:, None]


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_are_accurate_over_their_whole_range(dtype, activation):
    net = mlpfast.MLP.from_weights([[[1]], [[1]]], [[0], [0]], activation=activation, dtype=dtype)
    z, close = arguments(dtype, 1e30), 8 * np.finfo(dtype).eps
    value, slope = activate(activation, z.astype(np.float64))
    np.testing.assert_allclose(net.activations(z)[0], value, rtol=close, atol=close)
    np.testing.assert_allclose(net.jacobian(z)[:, 0], slope, rtol=0, atol=4 * close)


def test_outputs_keep_their_relative_accuracy_in_the_tails(dtype):
    z, close = arguments(dtype, 80), 100 * np.finfo(dtype).eps
    exact = z.astype(np.float64)

    def network(output):
        return mlpfast.MLP.from_weights([[[1], [0]]], [[0, 0]], output=output, dtype=dtype)

    np.testing.assert_allclose(network("exp").predict(z)[:, :1], np.exp(exact), rtol=close)
    for net in map(network, ("sigmoid", "softmax")):
        np.testing.assert_allclose(net.predict_proba(z)[:, :1], sigmoid(exact), rtol=close)
        expected = log_softmax(np.hstack([exact, 0 * exact]))[:, :1]
        np.testing.assert_allclose(net.predict_log_proba(z)[:, :1], expected, rtol=close, atol=close)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_no_kernel_hides_a_value_that_is_not_finite(engine, bad):
    for activation in ACTIVATIONS:
        net = random_network([70, 130, 3], activation=activation, **engine)
        net.weights[0][...] = abs(net.weights[0])  # so that minus infinity reaches every unit as such
        X, y = random_data(net, 20, 0.05)
        X[13, 66] = bad
        for call in (net.predict, net.jacobian, lambda X, net=net, y=y: net.fit(X, y, epochs=1)):
            with pytest.raises(ValueError, match="row 13, column 66"):
                call(X)


@pytest.mark.parametrize("outputs", [1, 3, 21])
def test_the_first_row_that_is_not_finite_is_named(dtype, outputs):
    net = random_network([3, outputs], output="identity", dtype=dtype)
    X, _ = random_data(net, 19)
    for row in reversed(range(len(X))):
        X[row, 1] = np.nan
        with pytest.raises(ValueError, match=f"row {row}, column 1"):
            net.predict(X)
