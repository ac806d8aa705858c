"""Random lists of all the layers, against PyTorch."""

import pickle

import numpy as np
import pytest
from graphs import Twin, arrays, gradient_arrays, random_graph
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from mlpfast import MLP, SGD, Adam, info

BACKENDS = ["auto", "blas", "fused", "naive"]


@pytest.fixture(autouse=True)
def each_isa_in_turn(seed, monkeypatch):
    isas = info()["isas"]
    monkeypatch.setenv("MLPFAST_ISA", isas[seed // 12 % len(isas)])


def options(seed):
    return {"backend": BACKENDS[seed % 4], "threads": 1 + seed % 3, "standardize": False}


def assert_close(ours, theirs, tolerance):
    theirs = np.zeros_like(ours) if theirs is None else theirs.detach().numpy()
    assert_allclose(ours, theirs, rtol=0, atol=tolerance * max(1, abs(theirs).max()))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-9)])
@pytest.mark.parametrize("seed", range(60))
def test_outputs_gradients_and_jacobians(seed, dtype, tolerance):
    torch = pytest.importorskip("torch")
    net, X = random_graph(seed, dtype=dtype, **options(seed))
    twin, x = Twin(net), torch.tensor(X.astype(float), requires_grad=True)
    z, tape = twin(x), net.forward(X)
    assert_close(tape.outputs, z, tolerance)
    assert_close(net.logits(X[3]), z[3], tolerance)
    z.sin().sum().backward()
    for gradients in (tape.backward(z.cos().detach().numpy(), inputs) for inputs in (False, True)):
        for ours, theirs in zip(gradient_arrays(gradients), twin.parameters, strict=True):
            assert_close(ours, theirs.grad, tolerance)
    assert_close(gradients.inputs, x.grad, tolerance)
    assert_close(net.jacobian(X[:3])[2], torch.func.jacrev(twin)(x[2].detach()), tolerance)


@pytest.mark.parametrize("seed", range(100, 180))
def test_optimizer_steps(seed):
    torch = pytest.importorskip("torch")
    net, _ = random_graph(seed, dtype="float64", **options(seed))
    twin, random, clip = Twin(net), np.random.default_rng(seed), 0.1 if seed % 5 < 2 else None
    batch = [5, 64, 700][seed // 3 % 3]  # the last is worth several threads
    X, y = (random.normal(size=(2 * batch + 3, width)) for width in (net.sizes[0], net.n_outputs))
    X *= random.random(X.shape) < (0.1 if seed % 7 == 0 else 1)
    parameters = twin.parameters or [torch.zeros(1, requires_grad=True)]
    if seed // 4 % 2:
        ours, theirs = (
            Adam(0.01, eps=1e-4, weight_decay=0.1, clip_norm=clip),
            torch.optim.AdamW(parameters, 0.01, eps=1e-4, weight_decay=0.1),
        )
    else:
        ours, theirs = SGD(0.01, 0.9, clip_norm=clip), torch.optim.SGD(parameters, 0.01, 0.9)
    total = 0
    for x, target in zip(
        torch.tensor(X, requires_grad=True).split(batch), torch.tensor(y).split(batch), strict=True
    ):
        theirs.zero_grad()
        loss = (twin(x) - target).square().mean()
        loss.backward()
        total += loss.item() * len(x)
        if clip:
            torch.nn.utils.clip_grad_norm_(parameters, clip)
        theirs.step()
    net.fit(
        sparse.csr_array(X) if seed % 7 == 0 else X,
        y,
        epochs=1,
        batch_size=batch,
        optimizer=ours,
        shuffle=False,
    )
    assert net.history["loss"] == pytest.approx([total / len(X)])
    for values, parameter in zip(arrays(net), twin.parameters, strict=True):
        assert_close(values, parameter, 1e-8)


@pytest.mark.parametrize("seed", range(200, 240))
def test_a_tape_with_dropout_matches_its_finite_differences(seed):
    def tape(X):  # the first tape of each copy drops the same units
        return random_graph(seed, dropout=True, dtype="float64", **options(seed))[0].forward(X)

    X, random = random_graph(seed, dropout=True, dtype="float64")[1], np.random.default_rng(seed)
    direction, d_outputs = random.normal(size=X.shape), random.normal(size=tape(X).outputs.shape)
    change = (tape(X + 1e-7 * direction).outputs - tape(X - 1e-7 * direction).outputs) / 2e-7
    slope = (tape(X).backward(d_outputs, inputs=True).inputs * direction).sum()
    assert slope == pytest.approx((change * d_outputs).sum(), rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("seed", range(300, 330))
def test_files_and_pickles_keep_everything(seed, tmp_path):
    net, X = random_graph(seed, dropout=True)
    y = np.ones((len(X), net.n_outputs))
    net.fit(X, y, epochs=1, optimizer=Adam(clip_norm=1)).save(tmp_path / "net")
    copies = MLP.load(tmp_path / "net"), pickle.loads(pickle.dumps(net))
    net.fit(X, y, epochs=2)
    for copy in copies:
        assert copy.layers == net.layers
        assert_array_equal(copy.fit(X, y, epochs=2).predict(X), net.predict(X))
        assert f"{net.n_parameters:,} parameters" in repr(copy.summary())
