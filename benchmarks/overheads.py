"""Measure what surrounds the matrix products: `python -m benchmarks.overheads [NAME ...]`.

import      `import mlpfast` in a new interpreter that has NumPy loaded; the median of nine
memory      growth of a new process's resident peak in a fit and a prediction of `mnist`, by input type
denormals   early and late epochs of 200 under Adam, when most inputs stop receiving any gradient
interrupt   from SIGINT to KeyboardInterrupt in a long fit; the worst of five
threads     an epoch on 16 threads, however few the cores, over an epoch on one
options     the `table` epoch under each activation, loss and dropout, over plain ReLU's

Each measurement has a new process. Epochs that are compared alternate, and medians of seven count.
"""

import argparse
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.worker import ROOT, seconds_of
from mlpfast._bench import OPENBLAS_OVERRIDES, TRAINING, Array, Workload, describe, examples, machine_facts
from mlpfast._text import format_table

Lines = Iterator[tuple[str, str]]
MNIST, TABLE = TRAINING["mnist"], TRAINING["table"]


def in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    # A spawned child would start with its parent's resident peak; the fork server's is small.
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        return pool.submit(function, *args).result()


def import_time() -> Lines:
    code = "import numpy, time; t = time.perf_counter(); import mlpfast; print(time.perf_counter() - t)"
    times = [float(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT)) for _ in range(9)]
    yield "`import mlpfast` after NumPy", f"{median(times) * 1e3:.1f} ms"


def _resident_peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e6 / 1024
    )


def _memory_added(path: Path, y: Array) -> tuple[float, float]:
    X = np.load(path)  # read straight into place, so the peak so far is what the process holds
    before = _resident_peak()
    net = MNIST.network()
    MNIST.fit(net, X, y, 2)
    trained = _resident_peak()
    net.predict_proba(X)
    return trained - before, _resident_peak() - before


def memory() -> Lines:
    X, y = examples(MNIST)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "X.npy")
        for dtype in ("float32", "float64", "uint8"):
            np.save(path, (np.rint(X * 255) if dtype == "uint8" else X).astype(dtype))
            fit, both = in_new_process(_memory_added, path, y)
            label = f"Memory added to {path.stat().st_size / 1e6:.0f} MB of {dtype} input"
            yield label, f"{fit:.1f} MB by fit, {both:.1f} MB with predict_proba"


def denormals() -> Lines:
    work = replace(MNIST, optimizer="adam", lr=1e-3, rows=6400)
    X, y = examples(work)
    net = work.network()
    work.fit(net, X + np.float32(0.01), y)  # every weight gets moments, which blank pixels then let decay
    times = [seconds_of(work.fit, net, X, y) for _ in range(200)]
    early, late = median(times[:5]), median(times[-10:])
    slowest = max(median(times[start : start + 10]) for start in range(0, 200, 10))
    yield "Adam epoch: first 5, last 10, slowest 10 of 200", _milliseconds(early, late, slowest)


def _milliseconds(*times: float) -> str:
    return ", ".join(f"{seconds * 1e3:.1f}" for seconds in times) + " ms"


def _interrupt_latency(work: Workload, X: Array, y: Array, delay: float) -> float:
    net, due = work.network(), time.perf_counter() + delay
    # Counted from when the signal is due, so a fit that keeps the GIL from the timer is charged for it.
    threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        work.fit(net, X, y, 100_000)
    except KeyboardInterrupt:
        return time.perf_counter() - due
    raise RuntimeError("the fit was not interrupted")


def interrupt() -> Lines:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    for work in (MNIST, replace(TRAINING["wide"], rows=100_000)):
        X, y = examples(work)
        worst = max(_interrupt_latency(work, X, y, 0.3 + 0.037 * attempt) for attempt in range(5))
        yield f"Ctrl-C in a fit of {work.name}", _milliseconds(worst)


def _relative_epochs(fits: dict[str, Callable[[], object]]) -> Lines:
    """Each fit's time over the first's. One round warms up."""
    rounds = [[seconds_of(fit) for fit in fits.values()] for _ in range(8)]
    times = np.median(rounds[1:], axis=0)
    for name, seconds in zip(fits, times, strict=True):
        yield name, f"{_milliseconds(seconds)} ({seconds / times[0]:.2f}x)"


def threads() -> Lines:
    for work in (Workload("4-8-3", (4, 8, 3), "adam", 1e-3, 32, 100_000), MNIST):
        X, y = examples(work)
        yield from _relative_epochs(
            {
                f"{work.name} epoch, threads={n}": partial(work.fit, work.network(threads=n), X, y)
                for n in (1, 16)
            }
        )


def options() -> Lines:
    X, labels = examples(TABLE)
    values = X[:, : TABLE.sizes[-1]].copy()

    def epoch(y: Array = labels, output: Any = "softmax", loss: str | None = None, **settings: Any) -> Any:
        return partial(TABLE.fit, replace(TABLE, output=output).network(**settings), X, y, loss=loss)

    fits = {"relu, cross_entropy": epoch(loss="cross_entropy")}
    for name in ("leaky_relu", "tanh", "sigmoid", "gelu", "silu", "identity"):
        fits[f"activation {name}"] = epoch(activation=name)
    fits["loss binary_cross_entropy"] = epoch(np.float32(values > 0), "sigmoid", "binary_cross_entropy")
    for name in ("squared", "absolute", "huber", "quantile"):
        fits[f"loss {name}"] = epoch(values, "identity", name)
    fits["loss poisson"] = epoch(np.rint(np.abs(values)), "exp", "poisson")
    for rate in (0.1, 0.5):
        fits[f"dropout {rate}"] = epoch(dropout=rate)
    yield from _relative_epochs({f"table epoch, {name}": fit for name, fit in fits.items()})


MEASUREMENTS = {
    "import": import_time,
    "memory": memory,
    "denormals": denormals,
    "interrupt": interrupt,
    "threads": threads,
    "options": options,
}


def _measure(name: str) -> list[tuple[str, str]]:
    return list(MEASUREMENTS[name]())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    names = parser.parse_args().names or list(MEASUREMENTS)
    if unknown := [name for name in names if name not in MEASUREMENTS]:
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(MEASUREMENTS)}")
    for variable in OPENBLAS_OVERRIDES:
        os.environ.pop(variable, None)
    print(describe(in_new_process(machine_facts)), end="\n\n", flush=True)
    lines = [line for name in names for line in in_new_process(_measure, name)]
    print(format_table([("Measurement", "Result"), *lines], text_columns=2, markdown=True))


if __name__ == "__main__":
    main()
