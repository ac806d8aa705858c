"""Graphs that no exporter in the other tests writes."""

import random

import numpy as np
import pytest
from serving_cases import assert_matches, onnx_session, trained

from mlpfast import MLP

onnx = pytest.importorskip("onnx")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(4, 4)).astype(np.float32)
CONSTANTS = {"W": RANDOM.normal(size=(4, 4)), "b": RANDOM.normal(size=4), "by_row": np.eye(4, 1)}
CONSTANTS |= {"nought": np.zeros(()), "one": np.ones(())}


def graph(body, outputs="float[n, 4] y", inputs="float[n, 4] x"):
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 1]> net ({inputs}) => ({outputs}) {{ {body} }}'
    )
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(values.astype(np.float32), name) for name, values in CONSTANTS.items()
    )
    return model


@pytest.mark.parametrize(
    "body",
    [
        "z = MatMul(x, W) s = Add(b, z) a = Relu(s) m = Mul(a, b) d = Sub(b, m) y = MatMul(d, W)",
        "y = Gemm<alpha = 0.5, beta = 3.0>(x, W, b)",
        "T = Transpose(W) z = MatMul(x, T) a = Tanh(z) y = Div(a, b)",
        "zero = Sub(b, b) m = Mul(x, zero) s = Add(m, b) y = MatMul(s, W)",
        "z = MatMul(x, W) l, r = Split<axis = 1>(z) t = Tanh(l) y = Concat<axis = 1>(r, t)",
        "z = MatMul(x, W) s = Selu<gamma = 2.0>(z) y = Sub(s, x)",
        "z = MatMul(x, W) p = Sigmoid(z) t = Tanh(x) y = Add(p, t)",
        "z = MatMul(x, W) m = Min(z, nought) e = Exp(m) d = Sub(e, one) r = Relu(z) y = Add(r, d)",
        "z = MatMul(x, W) a = Abs(z) m = Neg(a) e = Exp(m) s = Add(e, one) "
        "l = Log(s) r = Relu(z) y = Add(r, l)",
        "z = MatMul(x, W) m = Neg(one) a = Max(z, m) y = Min(one, a)",
    ],
)
def test_forms_match_onnx_runtime(body):
    model = graph(body)
    expected = onnx_session(model.SerializeToString()).run(None, {"x": X})[0]
    assert_matches(MLP.from_onnx(model).predict(X), expected)


def test_a_label_from_logits_makes_a_classifier():
    net = MLP.from_onnx(graph("z = MatMul(x, W) y = ArgMax<axis = 1, keepdims = 0>(z)", "int64[n] y"))
    assert np.array_equal(net.predict(X), (X @ CONSTANTS["W"]).argmax(axis=1))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = Softsign(z)", "Softsign"),
        ("y = RandomNormalLike(z)", "RandomNormalLike"),
        ("y = ReduceMean<axes = [0]>(z)", "ReduceMean.*axis 0"),
        ("y = LayerNormalization<axis = 0>(z, b)", "LayerNormalization.*axis"),
        ("y, rest = Split(z)", "Split.*rows of the batch"),
        ("y = Concat<axis = 0>(z, z)", "Concat.*axis 0"),
        ("g = Greater(z, b) y = Where(g, z, x)", "Where.*softplus"),
        ("y = Erf(z)", "Erf.*GELU"),
        ("y = Mul(z, z)", "Mul.*no SiLU"),
        ("t = Tanh(z) y = Mul(z, t)", "Mul.*no SiLU"),
        ("y = Add(z, by_row)", "Add.*same for every example"),
        ("y = MatMul(W, z)", "MatMul.*first input"),
        ("y = Gemm<transA = 1>(z, W)", "Gemm.*transposes the batch"),
        ("y = Transpose(z)", "Transpose"),
        ("y = Div(b, z)", "Div"),
        ("y = Cast<to = 10>(z)", "Cast.*FLOAT16"),
        ("s = Shape<end = 1>(z) f = Cast<to = 1>(s) y = Div(z, f)", "Div.*size of the batch"),
        ("s = Softmax(z) y = Add(s, b)", "Softmax.*only end"),
        ("y = MatMul(z, nowhere)", "MatMul.*malformed"),
    ],
)
def test_refusals_name_the_node(body, cause):
    with pytest.raises(ValueError, match=rf"cannot import node \d \({cause}"):
        MLP.from_onnx(graph(f"z = MatMul(x, W) {body}", inputs="float[4, 4] x"))


def test_outputs_are_joined_in_order_or_kept_by_name():
    body = "z = MatMul(x, W) a = Relu(z) y = MatMul(a, W) noise = RandomNormalLike(y) draw = Add(y, noise)"
    model = graph(body, "float[n, 4] draw, float[n, 4] y, float[n, 4] a")
    y, a = onnx_session(model.SerializeToString()).run(["y", "a"], {"x": X})
    assert_matches(MLP.from_onnx(model, keep="y").predict(X), y)
    assert_matches(MLP.from_onnx(model, keep=["a", "y"]).predict(X), np.c_[a, y])
    assert_matches(MLP.from_onnx(graph(body, "float[n, 4] y, float[n, 4] a")).predict(X), np.c_[y, a])
    with pytest.raises(ValueError, match=r"RandomNormalLike.*keep=.*'draw', 'y', 'a'"):
        MLP.from_onnx(model)
    with pytest.raises(ValueError, match=r"keep must be.*'draw', 'y', 'a'"):
        MLP.from_onnx(model, keep="mean")


def test_a_second_input_may_only_pass_through():
    ports = "float[n, 4] y, float[n] state_out", "float[n] state, float[n, 4] x"
    net = MLP.from_onnx(graph("y = MatMul(x, W) state_out = Identity(state)", *ports))
    assert_matches(net.predict(X), X @ CONSTANTS["W"])
    with pytest.raises(ValueError, match=r"Add.*one input"):
        MLP.from_onnx(graph("z = MatMul(x, W) y = Add(z, more)", inputs="float[n, 4] x, float[n, 4] more"))


def test_missing_side_file_is_named(tmp_path):
    path = tmp_path / "net.onnx"
    onnx.save(graph("y = MatMul(x, W)"), path, save_as_external_data=True, location="side", size_threshold=0)
    assert MLP.from_onnx(path).sizes == (4, 4)
    (tmp_path / "side").unlink()
    with pytest.raises(ValueError, match="side file"):
        MLP.from_onnx(path)


def test_mutated_files_import_or_get_a_value_error(tmp_path):
    path, draw, refused = tmp_path / "net.onnx", random.Random(0), 0
    trained("gelu", "sigmoid", 1).to_onnx(path)
    whole = path.read_bytes()
    for _ in range(1000):
        data = bytearray(whole)
        data[draw.randrange(len(data))] ^= 1 << draw.randrange(8)
        path.write_bytes(data)
        try:
            MLP.from_onnx(path)
        except ValueError:
            refused += 1
    assert refused > 100  # ONNX has no checksum, so a flip in a weight goes through


ARGMAX = "i = ArgMax<axis = 1, keepdims = 0>(z)"
CUT = "p = Sigmoid(z) c = ai.onnx.ml.Binarizer<threshold = 0.5>(p) i = Cast<to = 7>(c)"


@pytest.mark.parametrize(
    ("body", "node"),
    [
        (f"{ARGMAX} y = Cast<to = 9>(i)", "Cast"),
        (f"{ARGMAX} y = Cast<to = 8>(i)", "Cast"),
        (f"{ARGMAX} t = Cast<to = 9>(i) j = Cast<to = 7>(t) y = Gather(b, j)", "Cast"),
        (f"{ARGMAX} k = Gather(b, i) y = Cast<to = 8>(k)", "Cast"),
        (f"{CUT} y = Gather(b, i)", "Gather"),
        (f"{CUT} y = ai.onnx.ml.ArrayFeatureExtractor(b, i)", "ArrayFeatureExtractor"),
        ("p = Sigmoid(z) d = Cast<to = 11>(p) y = ArgMax<axis = 1>(d)", "ArgMax"),
    ],
)
def test_labels_that_a_network_would_not_give_are_refused(body, node):
    with pytest.raises(ValueError, match=rf"cannot import node \d \({node}"):
        MLP.from_onnx(graph(f"z = MatMul(x, W) {body}"))


@pytest.mark.parametrize(
    ("body", "output"),
    [(f"{ARGMAX} y = Cast<to = 6>(i)", "int32[n] y"), (f"{CUT} y = Cast<to = 9>(i)", "bool[n, 4] y")],
)
def test_a_cast_that_keeps_the_labels_is_imported(body, output):
    model = graph(f"z = MatMul(x, W) {body}", output)
    expected = onnx_session(model.SerializeToString()).run(None, {"x": X})[0]
    assert np.array_equal(MLP.from_onnx(model).predict(X), expected)
