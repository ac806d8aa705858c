"""Products of int8 against an exact integer oracle, and of bfloat16 against float64, at every tile edge."""

import itertools
import subprocess

import c_driver
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlpfast
from mlpfast import MLP, _engine
from mlpfast._narrow import NarrowWeights

ISAS = mlpfast.info()["isas"]
# Around each height and width of a tile, a panel, a group, a block along k and a chunk of rows.
ROWS = [*range(1, 18), 23, 31, 33, 49, 97, 257]
INPUTS = [*range(32, 41), 47, 63, 64, 65, 127, 129, 255, 257, 511, 513, 1025, 1027]
OUTPUTS = [32, 33, 39, 41, 47, 48, 49, 56, 57, 63, 64, 65, 73, 81, 89, 97, 105, 113, 127, 128, 129, 257]
EDGES = list(itertools.islice(zip(*map(itertools.cycle, (ROWS, INPUTS, OUTPUTS)), strict=True), 69))
# With fewer than 32 inputs or outputs, which `quantize` multiplies narrow only on a CPU with dot products.
FEW_UNITS = [
    (rows, *shape) for rows in (1, 9, 29) for shape in [(13, 150), (17, 70), (31, 13), (300, 16), (4100, 17)]
]
# Threads share out the outputs of the first four, starting inside a panel, and the rows of the last.
THREADED = [(1, 700, 600), (2, 900, 600), (7, 1100, 530), (13, 1300, 490), (40, 600, 450)]


def through_python(isa, dot_products):
    def logits(net, X, threads):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("MLPFAST_ISA", isa)
            patch.setenv("MLPFAST_DOT_PRODUCTS", dot_products)
            return frozen(
                net._model.narrow_weights[0], net.biases[0], threads=threads, backend="fused"
            ).logits(X)

    return pytest.param(logits, id=f"{isa}-{dot_products}")


def through_c(precision, kernels):
    def logits(net, X, threads):
        w = net._model.narrow_weights[0]
        narrow = [part for part in (w.values, w.input_scales, w.output_scales) if part is not None]
        command = [*c_driver.build(**{precision: kernels}), "quantized"]
        try:
            out = c_driver.run(command, net, None, threads, _engine.PRECISIONS[precision], *narrow, len(X), X)
        except subprocess.CalledProcessError as error:
            raise ValueError("NaN or infinity" if error.returncode == 2 else error) from None
        return out.astype(np.float32).reshape(len(X), -1)

    return pytest.param(logits, id=f"driver-{kernels}")


def engines(precision, variants):
    native = [through_python(isa, "0") for isa in ISAS]
    native += [through_python(isa, "1") for isa in ISAS if _engine.has_dot_products(isa, precision)]
    return native + [through_c(precision, name) for name in variants if name != "portable"]


INT8, BFLOAT16 = engines("int8", c_driver.INT8), engines("bfloat16", c_driver.BFLOAT16)


def frozen(weights, bias, **settings):
    net = MLP(weights.values.shape[::-1], output="identity", **settings)
    net.biases = [bias]
    net._model.freeze(weights.precision, [weights])
    return net


def int8_layer(random, inputs, outputs, values=None):
    values = random.integers(-127, 128, (outputs, inputs)) if values is None else values
    scales = (random.uniform(0.5, 2, n).astype(np.float32) for n in (inputs, outputs))
    return frozen(NarrowWeights("int8", values.astype(np.int8), *scales), random.normal(size=outputs))


def unscaled(values):
    scales = (np.ones(n, np.float32) for n in values.shape[::-1])
    return frozen(NarrowWeights("int8", values.astype(np.int8), *scales), np.zeros(len(values)))


def exact_int8(net, X):
    """The float32 steps that docs/quantizing.md states, around a product of int64."""
    w = net._model.narrow_weights[0]
    scaled = X * w.input_scales
    span = scaled.max(1, keepdims=True).clip(min=0) - scaled.min(1, keepdims=True).clip(max=0)
    steps = np.rint(scaled * (np.float32(254) / np.where(span > 0, span, np.float32(1)))).astype(np.int64)
    sums = steps @ w.values.T.astype(np.int64)
    return sums.astype(np.float32) * (span / np.float32(254) * w.output_scales) + net.biases[0]


def inputs_of(random, rows, inputs, case):
    """Signed, positive or negative; full or mostly zero; each row of its own size, and one of zeros."""
    X = random.normal(size=(rows, inputs)) * 10 ** random.uniform(-3, 3, (rows, 1))
    X = [X, abs(X), -abs(X)][case % 3] * (random.random(X.shape) < [1, 0.03][case // 3 % 2])
    X[5:6] = 0
    return X.astype(np.float32)


@pytest.mark.parametrize("logits", INT8)
def test_int8_at_each_edge(logits):
    random = np.random.default_rng(0)
    for case, (rows, inputs, outputs) in enumerate(
        EDGES + FEW_UNITS + THREADED * 3 + [(7, 2047 + n, 33) for n in range(6)]
    ):
        net, X = int8_layer(random, inputs, outputs), inputs_of(random, rows, inputs, case)
        assert np.array_equal(logits(net, X, 1 + case % 4), exact_int8(net, X)), (rows, inputs, outputs)


@pytest.mark.parametrize("logits", INT8)
@pytest.mark.parametrize(("rows", "inputs"), [(4, 64), (8, 64), (5, 65_536)])
def test_int8_at_the_extremes(logits, rows, inputs):
    """Every product is the largest there can be: pairs would saturate 16 bits, and sums nearly fill 32."""
    signs = np.resize([1, -1], inputs)
    values = 127 * np.resize([np.ones(inputs), -np.ones(inputs), signs, -signs], (32, inputs))
    net = unscaled(values)
    # In the third row both ends round outwards, so it takes all 256 values of a byte.
    halves = np.where(signs > 0, 126.5 + 1, -126.5)
    X = np.resize([np.full(inputs, 254), np.full(inputs, -254), halves, 127 * signs], (rows, inputs)).astype(
        "f4"
    )
    expected = exact_int8(net, X)
    assert abs(expected).max() == np.float32(254 * 127 * inputs)
    assert np.array_equal(logits(net, X, 1), expected)


@pytest.mark.parametrize("logits", INT8)
@pytest.mark.parametrize("density", [1, 0.6])  # zeros, though too few to skip
def test_int8_at_each_edge_of_signed_bytes(logits, density):
    """AVX2 multiplies these as bytes but for a few large pairs, or gives up on meeting the flat rows."""
    random = np.random.default_rng(0)
    shapes = zip(
        [4, 5, 10, 19, 23, 48, 259, 273, 20],
        [256, 257, 258, 259, 287, 1023, 1025, 401, 2051],
        [128, 129, 207, 209, 225, 255, 256, 201, 1100],
        strict=True,
    )
    for case, (rows, inputs, outputs) in enumerate(shapes):
        net, X = int8_layer(random, inputs, outputs), inputs_of(random, rows, inputs, 0)
        X *= random.random(X.shape) < density
        if case == 5:
            X[30:] = np.sign(X[30:])
        assert np.array_equal(logits(net, X, 1), exact_int8(net, X)), (rows, inputs, outputs)


@pytest.mark.parametrize("logits", INT8)
@pytest.mark.parametrize(("rows", "inputs", "outputs", "threads"), [(4, 1101, 560, 2), (7, 1302, 660, 3)])
def test_int8_of_signed_bytes_where_a_thread_starts_inside_a_panel(logits, rows, inputs, outputs, threads):
    random = np.random.default_rng(0)
    net, X = int8_layer(random, inputs, outputs), random.standard_normal((rows, inputs), np.float32)
    assert np.array_equal(logits(net, X, threads), exact_int8(net, X))


@pytest.mark.parametrize("logits", INT8)
def test_int8_where_signed_pairs_begin_to_saturate(logits):
    values = 127 * np.resize([[1, 1], [-1, -1], [1, -1], [-1, 1]], (192, 2)).repeat(128, axis=0)
    net = unscaled(values.reshape(192, 256))
    sizes = [0, 1, 2, 63, 64, 65, 66, 126, 127, 128, 129, 254]
    pairs = np.array(list(itertools.product(sizes + [-size for size in sizes], repeat=2)))
    pairs = pairs[np.ptp(pairs, axis=1) <= 254]
    # Every row spans 254, so its steps are the values themselves.
    low = np.minimum(pairs.min(axis=1, keepdims=True), (pairs.max(axis=1, keepdims=True) - 254).clip(-127, 0))
    X = np.resize([1, -1, 0, 2], (len(pairs), 256)).astype(np.float32)
    X[:, :2], X[:, 2:4] = pairs, low + np.array([0, 254])
    X[:, 4:] = X[:, 4:].clip(low, low + 254)
    assert np.array_equal(logits(net, X, 1), X @ net.weights[0].T)


@pytest.mark.parametrize("logits", INT8)
def test_int8_where_unsigned_pairs_begin_to_saturate(logits):
    """Whole rows of one pair, among sparse rows that lead AVX2 to multiply bytes."""
    net = unscaled(np.resize([127, -127, 1, -1], (64, 1)).repeat(600, axis=1))
    sizes = [0, 1, 4, 5, 64, 65, 66, 128, 129, 130, 254]
    pairs = np.array(list(itertools.product(sizes, repeat=2)))
    X = np.resize([3, 0, 0, 0], (7 * len(pairs), 600)).astype(np.float32)
    X[3::7] = np.tile(pairs, 300)
    X[:, -1] = 254
    assert np.array_equal(logits(net, X, 1), exact_int8(net, X))


@pytest.mark.parametrize("least", [-np.inf, 0])
def test_int8_activations_of_many_rows_are_those_of_each_row(least):
    net = MLP([1100, 700, 2], activation="gelu", seed=0, threads=1).quantize("int8")
    X = np.random.default_rng(0).normal(size=(70, 1100)).astype(np.float32).clip(min=least)
    assert np.array_equal(net.activations(X)[0], [net.activations(row)[0] for row in X])


@settings(max_examples=60)
@given(
    st.integers(1, 300),
    st.integers(32, 1100),
    st.integers(32, 300),
    st.integers(0, 2**32),
    st.sampled_from(ISAS),
)
def test_int8_on_any_shape(rows, inputs, outputs, seed, isa):
    random = np.random.default_rng(seed)
    net, X = int8_layer(random, inputs, outputs), inputs_of(random, rows, inputs, seed)
    assert np.array_equal(through_python(isa, "1").values[0](net, X, 1 + seed % 3), exact_int8(net, X))


def bfloat16_layer(random, inputs, outputs):
    weights = NarrowWeights.of(random.normal(size=(outputs, inputs)).astype(np.float32), "bfloat16")
    return frozen(weights, np.zeros(outputs))


@pytest.mark.parametrize("logits", BFLOAT16)
def test_bfloat16_at_each_edge(logits):
    """Inputs that bfloat16 holds exactly leave only the sums' rounding."""
    random = np.random.default_rng(0)
    large = [(rows, 4200 + rows, outputs) for rows, outputs in zip(ROWS, OUTPUTS[::3], strict=False)]
    for case, (rows, inputs, outputs) in enumerate(EDGES[:46] + FEW_UNITS + large + THREADED * 2):
        net = bfloat16_layer(random, inputs, outputs)
        X = NarrowWeights.of(inputs_of(random, rows, inputs, case), "bfloat16").widened()
        W = net.weights[0].astype(np.float64)
        errors = abs(logits(net, X, 1 + case % 4) - X @ W.T)
        assert (errors <= 1e-6 * (abs(X) @ abs(W).T)).all(), (rows, inputs, outputs)


@pytest.mark.parametrize("logits", BFLOAT16)
@pytest.mark.parametrize(("rows", "density", "threads"), [(50, 0.3, 1), (50, 1, 1), (2, 0.3, 3)])
def test_bfloat16_weights_keep_their_places(logits, rows, density, threads):
    """A layer so large that its packed weights are always read. Small whole numbers make the sums exact."""
    random = np.random.default_rng(0)
    W = random.integers(-100, 100, (233, 2300)).astype(np.float32)
    X = (random.integers(1, 9, (rows, 2300)) * (random.random((rows, 2300)) < density)).astype(np.float32)
    assert np.array_equal(logits(frozen(NarrowWeights.of(W, "bfloat16"), np.zeros(233)), X, threads), X @ W.T)


@pytest.mark.parametrize("logits", BFLOAT16)
def test_bfloat16_inputs_round_to_the_nearest(logits):
    net = frozen(NarrowWeights.of(np.eye(64, dtype=np.float32), "bfloat16"), np.zeros(64))
    X = inputs_of(np.random.default_rng(0), 9, 64, 0)
    assert (abs(logits(net, X, 1) - X) <= abs(X) * 2.0**-8).all()


@pytest.mark.parametrize(
    ("layer", "logits"),
    [
        pytest.param(layer, *each.values, id=f"{layer.__name__}-{each.id}")
        for layer, group in ((int8_layer, INT8), (bfloat16_layer, BFLOAT16))
        for each in group
    ],
)
def test_no_nan_or_infinity_is_rounded_away(layer, logits):
    random = np.random.default_rng(0)
    net = layer(random, 77, 40)
    bad = np.array([0x7FC00000, 0xFFFFFFFF, 0x7FFFFFFF, 0x7F800001, 0x7F800000, 0xFF800000], np.uint32).view(
        "f4"
    )
    for value, (rows, column) in itertools.product(bad, [(1, 0), (3, 76), (19, 33)]):
        X = inputs_of(random, rows, 77, rows)
        X[-1, column] = value
        with pytest.raises(ValueError, match=r"NaN|infinity"), np.errstate(invalid="ignore"):
            logits(net, X, 1)
