"""Files, pickles and copies keep everything."""

import copy
import json
import os
import pickle
import signal
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from serving_cases import ACTIVATIONS, ENDINGS, assert_matches, raw_rows, results, targets, trained

import mlpfast
from mlpfast import MLP, SGD, Adam

X = raw_rows()
VERSION_1 = Path(__file__).parents[1] / "data" / "version_1.safetensors"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.safetensors"


@pytest.fixture(params=["file", "pickle", "deepcopy", "copy"])
def clone(request, path):
    def through_file(net):
        net.save(path)
        return MLP.load(path)

    ways = {"file": through_file, "pickle": lambda net: pickle.loads(pickle.dumps(net))}
    return ways.get(request.param) or getattr(copy, request.param)


def assert_same_bits(one, other):
    for first, second in zip(one.weights + one.biases, other.weights + other.biases, strict=True):
        assert first.tobytes() == second.tobytes()
    np.testing.assert_equal(one.history, other.history)
    assert one.best_epoch == other.best_epoch


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "optimizer", [SGD(0.01), SGD(0.01, 0.9, True, 0.01), Adam(0.01, (0.8, 0.9), 1e-6, 0.1)]
)
@pytest.mark.parametrize(("output", "width"), ENDINGS[::2])
def test_training_resumes_with_the_same_bits(clone, output, width, optimizer, dtype):
    y = targets(X, output, width)
    straight, stopped = (
        MLP(
            [6, *[13] * 7, width],
            activation=ACTIVATIONS,
            output=output,
            dropout=0.1,
            dtype=dtype,
            seed=2**64 - 1,
        )
        for _ in range(2)
    )
    straight.fit(X, y, epochs=5, batch_size=10, optimizer=optimizer)
    resumed = clone(stopped.fit(X, y, epochs=2, batch_size=10, optimizer=optimizer))
    assert_same_bits(resumed.fit(X, y, epochs=3, batch_size=10), straight)
    assert np.array_equal(results(resumed, X), results(straight, X))
    assert_same_bits(stopped.fit(X, y, epochs=3, batch_size=10), straight)


def test_the_default_recipe_and_a_stream_s_scaling_go_on_as_they_would_have(clone):
    net, y = MLP([6, 4, 2]).partial_fit(X * [1, 1, 1, 1, 1, 0], X[:, 0] > 200), X[:, 0] > 200
    twin = clone(net.partial_fit(X[:4] * [1, 1, 1, 1, 99, 0], y[:4]))
    for each in (net, twin):
        each.partial_fit(X[:7] * [1, 1, 1, 1, 99, 1], y[:7]).fit(X, y, epochs=3)
    assert_same_bits(twin, net)


@pytest.mark.parametrize(
    ("standardize", "edited", "scaled"),
    [("auto", False, True), ("auto", True, False), (False, False, False), (True, True, True)],
)
def test_first_fit_decides_as_it_would_have(clone, standardize, edited, scaled):
    net, y = MLP([6, 4, 2], standardize=standardize), X[:, 0] > 200
    net.weights[0][0, 0] += edited
    twin = clone(net).fit(X, y, epochs=1)
    assert (twin.input_scaling is not None) == scaled
    assert_same_bits(twin, net.fit(X, y, epochs=1))


@pytest.mark.parametrize(
    "classes",
    [
        np.array(["", "größe 😀\n\ud800"], "U30"),
        np.array([b"\xff\0a", b"b"]),
        np.array([True, False]),
        np.array([2**64 - 1, 3], np.uint64),
        np.array([-3, 5], np.int8),
        *(np.array([1, 2], kind) / kind(3) for kind in (np.float16, np.float32, np.float64, np.longdouble)),
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_classes_of_every_dtype(clone, classes):
    kept = clone(MLP([2, 2], classes=classes)).classes
    assert kept.dtype == classes.dtype
    assert np.array_equal(kept, classes)


def test_columns_image_shape_and_history(clone):
    y = X[:, 0] > 200
    assert clone(MLP([6, 2]).fit(X.reshape(-1, 2, 3), y, epochs=1)).logits(X[0].reshape(2, 3)).shape == (2,)
    frame = pytest.importorskip("pandas").DataFrame(X, columns=[0, "0", "größe", '"', "", 7])
    net = MLP([6, 2], seed=0).fit(frame, y, epochs=1).fit(frame, y, epochs=4, validation=0.2, patience=2)
    assert np.isnan(net.history["val_loss"][0])
    assert net.best_epoch is not None
    assert_same_bits(clone(net), net)
    assert clone(net).columns == (0, "0", "größe", '"', "", 7)


@pytest.mark.parametrize("isa", mlpfast.info()["isas"])
@pytest.mark.parametrize(("backend", "threads"), [("naive", 1), ("fused", 3), ("blas", 2)])
def test_bytes_do_not_depend_on_the_machine(path, monkeypatch, isa, backend, threads):
    trained("relu", "softmax", 3).save(path)
    first = path.read_bytes()
    monkeypatch.setenv("MLPFAST_ISA", isa)
    net = copy.copy(MLP.load(path, threads=threads, backend=backend))
    assert (net._model.backend, net._model.threads) == (backend, threads)
    net.save(path)
    assert path.read_bytes() == first


def test_other_tools_can_follow_the_documented_format(path):
    net = trained("relu", "softmax", 3)
    net.save(path)
    tensors = safetensors.numpy.load_file(path)
    assert np.array_equal(tensors["layers.0.weight"], net.weights[0])
    with safetensors.safe_open(path, "np") as file:
        covered = file.metadata()["mlpfast"].encode()
    assert json.loads(covered)["header"]["sizes"] == [6, 20, 9, 3]
    stored = tensors.pop("mlpfast.crc32")
    for name, values in sorted(tensors.items()):
        shape = " ".join(map(str, values.shape))
        covered += f"\n{name} {values.dtype.kind}{values.itemsize} {shape}\n".encode() + values.tobytes()
    assert stored.tolist() == [zlib.crc32(covered)]


def test_version_1_opens_in_every_release():
    """Never write this file again. What it must compute is worked out here from its plain tensors."""
    net, tensors = MLP.load(VERSION_1), safetensors.numpy.load_file(VERSION_1)
    assert (net.sizes, net.columns, net.classes.tolist()) == (
        (2, 4, 3, 3),
        ("größe", 7),
        ["ant", "bee", "cat"],
    )
    assert (len(net.history["val_loss"]), net.best_epoch) == (4, 4)
    progress = net._model.train_state
    assert (net._model.seed, progress.optimizer, progress.steps, progress.epochs) == (1, Adam(0.01), 16, 4)
    assert np.array_equal(
        net._model.engine.views(progress.moments[1])[0][0], tensors["moments.1.layers.0.weight"]
    )
    a = (X[:, :2] - tensors["input_scaling.offset"]) * tensors["input_scaling.scale"]
    for layer, activate in enumerate([lambda z: np.maximum(z, 0.2 * z), np.tanh, np.exp]):
        a = activate(a @ tensors[f"layers.{layer}.weight"].T + tensors[f"layers.{layer}.bias"])
    assert_matches(net.predict_proba(X[:, :2]), a / a.sum(axis=1, keepdims=True))
    assert len(net.fit(X[:, :2], targets(X, "softmax", 3), epochs=1).history["loss"]) == 5


def test_a_callback_can_save_but_another_thread_cannot(path):
    def checkpoint(net):
        with ThreadPoolExecutor(1) as pool, pytest.raises(RuntimeError, match="being trained"):
            pool.submit(net.save, path).result()
        net.save(path)

    net = MLP([6, 2]).fit(X, X[:, 0] > 200, epochs=2, callback=checkpoint)
    assert_same_bits(MLP.load(path), net)


@pytest.mark.posix
@pytest.mark.parametrize("killed", [False, True])
def test_a_write_cut_short_leaves_the_old_file(path, killed):
    MLP([2, 2]).save(path)
    old = path.read_bytes()
    code = f"""
import resource, signal, sys, mlpfast._io
signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if killed else "SIG_IGN"})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
mlpfast.MLP([100, 100]).save(sys.argv[1])
"""
    command = [sys.executable, "-c", code, path]
    run = subprocess.run(command, cwd=VERSION_1.parents[1], capture_output=True, text=True)
    assert path.read_bytes() == old
    if killed:
        assert run.returncode == -signal.SIGXFSZ
    else:
        assert f"File too large: '{path}'" in run.stderr
        assert list(path.parent.iterdir()) == [path]


def test_weights_that_are_not_finite_do_not_replace_a_good_file(path):
    net = MLP([2, 2])
    net.save(path)
    net.weights[0][1, 0] = np.nan
    with pytest.raises(ValueError, match=r"weights\[0\] has nan at \[1, 0\]"):
        net.save(path)
    assert np.isfinite(MLP.load(path).weights[0]).all()


@pytest.mark.posix
def test_saving_keeps_links_and_permissions(path, tmp_path):
    path.touch(0o600)
    link = tmp_path / "größe link"
    link.symlink_to(path)
    MLP([2, 3]).save(link)
    assert link.is_symlink()
    assert (os.stat(path).st_mode & 0o777, MLP.load(link).sizes) == (0o600, (2, 3))
    with pytest.raises(FileNotFoundError, match="nowhere/net"):
        MLP([2, 3]).save(tmp_path / "nowhere" / "net")
    with pytest.raises(IsADirectoryError):
        MLP([2, 3]).save(tmp_path)
