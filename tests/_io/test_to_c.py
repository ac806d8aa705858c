import ctypes
import re
import shutil
import subprocess

import numpy as np
import pytest
from serving_cases import ACTIVATIONS, ENDINGS, assert_matches, graph_cases, raw_rows, results, trained

from mlpfast import MLP
from mlpfast.layers import Concat, Dense, LayerNorm, Residual

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror", "-O2"]


@pytest.fixture(params=["gcc", "clang"])
def build(request, tmp_path):
    if shutil.which(request.param) is None:
        pytest.skip(f"{request.param} is not installed")

    def build(nets):
        """One translation unit for all, which also shows that their names do not clash."""
        for name, net in nets.items():
            net.to_c(tmp_path / f"{name}.c", name=name)
        (tmp_path / "all.c").write_text("".join(f'#include "{name}.c"\n' for name in nets))
        command = [request.param, *STRICT, "-shared", "-fPIC", "all.c", "-o", "all.so", "-lm"]
        subprocess.run(command, cwd=tmp_path, check=True)
        return ctypes.CDLL(str(tmp_path / "all.so"))

    build.compiler = request.param
    return build


def predict(library, name, X, like):
    out = np.empty_like(like).reshape(len(X), -1)
    for x, y in zip(X, out, strict=True):
        library[f"{name}_predict"](x.ctypes, y.ctypes)
    return out.reshape(like.shape)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_activation_and_output_matches(build, dtype):
    cases = [(activation, *ending) for activation in ACTIVATIONS for ending in ENDINGS]
    nets = {f"net{number}": trained(*case, dtype=dtype) for number, case in enumerate(cases)}
    library, X = build(nets), raw_rows().astype(dtype)
    for name, net in nets.items():
        expected = results(net, X)
        assert_matches(predict(library, name, X, expected), expected, 1e-5 if dtype == "float32" else 1e-12)
        if net.classes is not None:
            indices = [library[f"{name}_classify"](x.ctypes) for x in X]
            assert np.array_equal(net.classes[indices], net.predict(X))


def test_quantized_weights_stay_narrow(build, tmp_path):
    net, X = MLP([50, 70, 60, 3], seed=0), np.random.default_rng(0).normal(size=(20, 50)).astype("f4")
    nets = {"full": net, "int8": net.quantize("int8"), "bfloat16": net.quantize("bfloat16")}
    library = build(nets)
    for name, each in nets.items():
        expected = each[:].predict_proba(X)
        assert_matches(predict(library, name, X, expected), expected, 1e-5)
    assert "signed char int8_layers_1_weight[4200]" in (tmp_path / "int8.c").read_text()
    assert "unsigned short bfloat16_layers_0_weight[3500]" in (tmp_path / "bfloat16.c").read_text()


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-12)])
def test_graphs_of_layers_match(build, dtype, tolerance):
    cases = graph_cases(dtype)
    library = build({name: net for name, (net, _) in cases.items()})
    for name, (net, X) in cases.items():
        expected = results(net, X)
        assert_matches(predict(library, name, X, expected), expected, tolerance)
        if net.classes is not None:
            indices = [library[f"{name}_classify"](x.ctypes) for x in X]
            assert np.array_equal(net.classes[indices], net.predict(X))


@pytest.mark.parametrize(
    ("block", "buffers"),
    [
        ([Dense(8), "relu", LayerNorm()], 2),
        ([Residual(LayerNorm(), Dense(8), "relu", Dense(8))], 3),
        ([Concat(Residual(Dense(8), "relu", Dense(8))), Dense(8)], 3),
    ],
)
def test_the_stack_does_not_grow_with_depth(tmp_path, block, buffers):
    MLP.from_layers(8, block * 40).to_c(tmp_path / "net.c")
    assert len(set(re.findall(r"\ba\d+\b", (tmp_path / "net.c").read_text()))) == buffers


def test_wide_shallow_extreme_and_far_inputs(build):
    random = np.random.default_rng(0)
    pixels, times = random.random((8, 784), np.float32), 1.7e9 + random.normal(size=(64, 2))
    cases = {
        "wide": (MLP([784, 32, 10], seed=0), pixels),
        "extreme": (MLP([6, 3], seed=0), raw_rows() * 1e4),
        "far": (MLP([2, 4, 2], seed=0).fit(times, times[:, 0] > 1.7e9, epochs=5), times),
    }
    library = build({name: net for name, (net, _) in cases.items()})
    for name, (net, X) in cases.items():
        assert_matches(predict(library, name, X, results(net, X)), results(net, X))


def test_names_stay_text(build):
    names = [
        '"}; int broken = ; //',
        "*/ #error /*",
        "back\\",
        "??/",
        "line\nbreak",
        "größe7😀",
        "@_$",
        "%s{0}",
    ]
    frame = pytest.importorskip("pandas").DataFrame(raw_rows(width=8), columns=names)
    library = build({"odd": MLP([8, 8], classes=names, seed=0).fit(frame, names * 8, epochs=1)})
    for table in ("odd_classes", "odd_columns"):
        assert [text.decode() for text in (ctypes.c_char_p * 8).in_dll(library, table)] == names


def test_file_serves_as_its_own_header(build, tmp_path):
    net = MLP([2, 3], classes=["a", "b", "c"], seed=0)
    net.to_c(tmp_path / "net.c")
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#define mlp_DECLARATIONS_ONLY\n#include "net.c"\n'
        "int main(void) { mlp_input x[mlp_N_INPUTS] = {1, 2}; puts(mlp_classes[mlp_classify(x)]); }\n"
    )
    subprocess.run(
        [build.compiler, *STRICT, "main.c", "net.c", "-o", "main", "-lm"], cwd=tmp_path, check=True
    )
    assert subprocess.check_output([tmp_path / "main"], text=True).strip() == net.predict([1, 2])


@pytest.mark.parametrize("name", ["", "1st", "a b", "a;b", "größe", "net\n", None])
def test_prefix_must_be_an_identifier(tmp_path, name):
    with pytest.raises(ValueError, match="name must be ASCII"):
        MLP([2, 2]).to_c(tmp_path / "net.c", name=name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("language", [["-xc"], ["-xc++", "-std=c++11"]], ids=["C", "C++"])
def test_the_file_may_be_included_again_and_in_cpp(build, tmp_path, language):
    nets = [trained(activation, *ending) for activation in ("gelu", "leaky_relu") for ending in ENDINGS]
    source = ""
    for name, net in {f"net{number}": net for number, net in enumerate(nets)}.items():
        net.to_c(tmp_path / f"{name}.c", name=name)
        twice = f'#include "{name}.c"\n' * 2
        source += f"#define {name}_DECLARATIONS_ONLY\n{twice}#undef {name}_DECLARATIONS_ONLY\n{twice}"
    (tmp_path / "all.c").write_text(source)
    flags = [*(STRICT if language == ["-xc"] else STRICT[1:]), *language, "-shared", "-fPIC"]
    subprocess.run([build.compiler, *flags, "all.c", "-o", "all.so", "-lm"], cwd=tmp_path, check=True)
    library, X = ctypes.CDLL(str(tmp_path / "all.so")), raw_rows().astype(np.float32)
    for number, net in enumerate(nets):
        assert_matches(predict(library, f"net{number}", X, results(net, X)), results(net, X))


def test_a_second_network_of_the_same_name_is_not_skipped(build, tmp_path):
    for seed in (0, 1):
        MLP([2, 2], seed=seed).to_c(tmp_path / f"{seed}.c")
    (tmp_path / "all.c").write_text('#include "0.c"\n#include "1.c"\n')
    done = subprocess.run([build.compiler, "-c", "all.c"], cwd=tmp_path, capture_output=True, text=True)
    assert "redefinition" in done.stderr


def test_what_is_not_finite_has_no_class(build):
    nets = {
        "many": MLP([2, 4, 3], activation="tanh", seed=0),
        "two": MLP([2, 4, 1], output="sigmoid", seed=0),
        "steep": MLP.from_weights(
            [np.full((2, 2), 1e30, "float32")], [np.zeros(2, "float32")], output="softmax"
        ),
    }
    library = build(nets)
    for name in nets:
        for value in (np.nan, np.inf, -np.inf):
            assert library[f"{name}_classify"](np.float32([1, value]).ctypes) == -1
    assert library.steep_classify(np.float32([1, 1e30]).ctypes) == -1
