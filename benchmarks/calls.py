"""Time single calls beside their usual peer: `python -m benchmarks.calls [NAME ...]`.

partial_fit     64 rows through 20-64-64-2 under Adam; PyTorch's step with fused Adam
own_step        `forward`, `backward` and `apply` on the same
residual_epoch  32-128, two blocks of LayerNorm-256-GELU-128, then 10; Adam, 12,800 rows by 128; one JAX scan
residual_row    one row through that network; ONNX Runtime
elu_row         one row through 48-512-256-128-12 with ELU; ONNX Runtime
jacobian        of 6-256-256-2000 with tanh, at one row; forward mode in NumPy
large_batch     2,048 rows through 2048-4096-4096-100 with tanh; the bare products in NumPy
large_blas      the same with backend="blas"
hashed_step     256 rows with 60 of 2^20 columns each, 64 hidden; PyTorch's EmbeddingBag with SparseAdam

Each side runs in fresh processes, in turn, on one thread and on all. Its better median counts.
"""

import argparse
import functools
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.worker import ROOT, environment
from mlpfast import MLP, Adam, info
from mlpfast._bench import Array, describe, machine_facts, seconds_per_call
from mlpfast._text import format_table
from mlpfast.layers import Dense, LayerNorm, Residual

Call = Callable[[], object]
SECONDS = 0.3
HASHED, ENTRIES, HASHED_BATCH, HASHED_STEPS = 2**20, 60, 256, 400


def _table(rows: int, columns: int, classes: int) -> tuple[Array, Array]:
    random = np.random.default_rng(0)
    return random.standard_normal((rows, columns), np.float32), random.integers(0, classes, rows)


def _torch_step(backward: Callable[[Any], None]) -> Call:
    import torch
    from torch import nn

    net = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2))
    adam, X = torch.optim.Adam(net.parameters(), fused=True), torch.tensor(_table(64, 20, 2)[0])

    def step() -> None:
        adam.zero_grad()
        backward(net(X))
        adam.step()

    return step


def partial_fit(ours: bool) -> Call:
    X, y = _table(64, 20, 2)
    if ours:
        net, adam = MLP([20, 64, 64, 2], seed=0), Adam()
        return lambda: net.partial_fit(X, y, optimizer=adam)
    import torch

    labels = torch.tensor(y)
    return _torch_step(lambda z: torch.nn.functional.cross_entropy(z, labels).backward())


def own_step(ours: bool) -> Call:
    X, d_outputs = _table(64, 20, 2)[0], _table(64, 2, 2)[0] / 64
    if ours:
        net, adam = MLP([20, 64, 64, 2], seed=0), Adam()
        return lambda: net.apply(net.forward(X).backward(d_outputs), adam)
    import torch

    given = torch.tensor(d_outputs)
    return _torch_step(lambda z: z.backward(given))


def _residual_network() -> MLP:
    block = Residual(LayerNorm(), Dense(256), "gelu", Dense(128))
    return MLP.from_layers(32, [Dense(128), block, block, Dense(10)], seed=0)


def residual_epoch(ours: bool) -> Call:
    net, (X, y) = _residual_network(), _table(12_800, 32, 10)
    if ours:
        return lambda: net.fit(X, y, epochs=1, batch_size=128, optimizer=Adam(), progress=False)
    import jax
    import optax

    adam = optax.adam(1e-3)

    def loss_of(parameters: Any, x: Any, labels: Any) -> Any:
        (first, *hidden, last), norms = parameters
        h = x @ first[0] + first[1]
        for (gain, bias), up, down in zip(norms, hidden[::2], hidden[1::2], strict=True):
            z = (jax.nn.standardize(h) * gain + bias) @ up[0] + up[1]
            h += jax.nn.gelu(z, approximate=False) @ down[0] + down[1]
        return optax.softmax_cross_entropy_with_integer_labels(h @ last[0] + last[1], labels).mean()

    @jax.jit
    def epoch(state: Any, X: Any, y: Any, order: Any) -> Any:
        def step(state: Any, rows: Any) -> Any:
            updates, moments = adam.update(jax.grad(loss_of)(state[0], X[rows], y[rows]), state[1])
            return (optax.apply_updates(state[0], updates), moments), None

        return jax.lax.scan(step, state, order.reshape(-1, 128))[0]

    dense = [(W.T.copy(), b.copy()) for W, b in zip(net.weights, net.biases, strict=True)]
    parameters, *data = jax.device_put(((dense, [(np.ones(128, "f4"), np.zeros(128, "f4"))] * 2), X, y))
    state, random = (parameters, adam.init(parameters)), np.random.default_rng(0)
    return lambda: jax.block_until_ready(epoch(state, *data, random.permutation(len(X))))


def _one_row(net: MLP, predict: Callable[[Array], Array], ours: bool) -> Call:
    x = _table(1, net.sizes[0], 2)[0]
    if ours:
        return lambda: predict(x)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = info()["threads"]
    with tempfile.TemporaryDirectory() as folder:
        net.to_onnx(path := Path(folder, "net.onnx"))
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    np.testing.assert_allclose(session.run(None, {"X": x})[0], predict(x), atol=1e-5)
    return lambda: session.run(["output"], {"X": x})


def residual_row(ours: bool) -> Call:
    return _one_row(net := _residual_network(), net.predict_proba, ours)


def elu_row(ours: bool) -> Call:
    net = MLP([48, 512, 256, 128, 12], activation="elu", output="identity", seed=0)
    return _one_row(net, net.predict, ours)


def jacobian(ours: bool) -> Call:
    net, x = MLP([6, 256, 256, 2000], activation="tanh", output="identity", seed=0), _table(1, 6, 2)[0][0]
    if ours:
        return lambda: net.jacobian(x)
    *hidden, last = [(W.copy(), b.copy()) for W, b in zip(net.weights, net.biases, strict=True)]

    def forward_mode() -> Array:
        a, tangents = x, np.eye(6, dtype=np.float32)
        for W, b in hidden:
            a = np.tanh(W @ a + b)
            tangents = (1 - a * a)[:, None] * (W @ tangents)
        return np.asarray(last[0] @ tangents)

    np.testing.assert_allclose(forward_mode(), net.jacobian(x), atol=1e-5)
    return forward_mode


def large_batch(ours: bool, backend: str = "auto") -> Call:
    net, X = (
        MLP([2048, 4096, 4096, 100], activation="tanh", seed=0, backend=backend),
        _table(2048, 2048, 2)[0],
    )
    if ours:
        return lambda: net.logits(X)
    matrices = [W.T.copy() for W in net.weights]
    return lambda: functools.reduce(np.matmul, matrices, X)


def large_blas(ours: bool) -> Call:
    return large_batch(ours, "blas")


def hashed_step(ours: bool) -> Call:
    """A call is an epoch of HASHED_STEPS."""
    rows, stride = HASHED_BATCH * HASHED_STEPS, HASHED // ENTRIES
    random = np.random.default_rng(0)
    columns, y = (
        random.integers(0, stride, (rows, ENTRIES)) + stride * np.arange(ENTRIES),
        _table(rows, 1, 2)[1],
    )
    if ours:
        from scipy.sparse import csr_array

        starts = np.arange(rows + 1) * ENTRIES
        X = csr_array((np.ones(columns.size, np.float32), columns.ravel(), starts), (rows, HASHED))
        net = MLP([HASHED, 64, 2], seed=0)
        return lambda: net.fit(
            X, y, epochs=1, batch_size=HASHED_BATCH, optimizer=Adam(lazy=True), progress=False
        )
    import torch

    bag, head = torch.nn.EmbeddingBag(HASHED, 64, mode="sum", sparse=True), torch.nn.Linear(64, 2)
    optimizers = torch.optim.SparseAdam(bag.parameters()), torch.optim.Adam(head.parameters(), fused=True)

    def epoch() -> None:
        for x, labels in zip(*(torch.tensor(part).split(HASHED_BATCH) for part in (columns, y)), strict=True):
            torch.nn.functional.cross_entropy(head(bag(x).relu()), labels).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()

    return epoch


CALLS = {
    call.__name__: call
    for call in (
        partial_fit,
        own_step,
        residual_epoch,
        residual_row,
        elu_row,
        jacobian,
        hashed_step,
        large_batch,
        large_blas,
    )
}


def measure(name: str, ours: bool) -> float:
    call = CALLS[name](ours)
    call()
    return seconds_per_call(lambda _: call(), [None], SECONDS) / (
        HASHED_STEPS if name == "hashed_step" else 1
    )


def _in_new_process(name: str, ours: bool, threads: int) -> float:
    code = f"from benchmarks.calls import measure; print(measure({name!r}, {ours}))"
    return float(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=environment(threads)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--processes", type=int, default=5, help="for each side and thread count")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in CALLS]:
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(CALLS)}")
    print(describe(machine_facts()), end="\n\n", flush=True)
    lines, counts = [("Call", "mlpfast, µs", "Peer, µs", "Ratio", "Range")], {1, info()["threads"]}
    for name in args.names or CALLS:
        sides = [(ours, threads) for ours in (True, False) for threads in counts]
        rounds = [{side: _in_new_process(name, *side) for side in sides} for _ in range(args.processes)]
        ours, peer = (
            min(([times[who, n] for times in rounds] for n in counts), key=median) for who in (True, False)
        )
        ratios = [theirs / own for theirs, own in zip(peer, ours, strict=True)]
        cells = (
            f"{median(ours) * 1e6:,.1f}",
            f"{median(peer) * 1e6:,.1f}",
            f"{median(peer) / median(ours):.2f}x",
        )
        lines.append((name, *cells, f"{min(ratios):.2f} to {max(ratios):.2f}"))
    print(format_table(lines, text_columns=1, markdown=True))


if __name__ == "__main__":
    main()
