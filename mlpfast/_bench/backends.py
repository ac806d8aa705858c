"""Time the same work through each backend, from textbook loops to the tuned path.

A training call is `fit` for one shuffled epoch; an inference call is `predict_proba`, or `predict` for
regression. A slow backend gets fewer rows, so backends are compared by examples a second.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from mlpfast import MLP, info

from .workloads import Array, Workload, examples

MOST_FLOPS = 1e10  # in one timed call
BACKENDS = {"naive": "naive", "sgemm": "blas", "fused": "fused", "auto": "auto"}
PRECISIONS = {"bfloat16": 0.005, "int8": 0.02}  # on the auto backend, with the tolerance of each


class TimedCall(NamedTuple):
    """`call(item)` for any item of `inputs` does `workload.examples_per_call` examples."""

    workload: Workload
    call: Callable[[Any], object]
    inputs: list[Any]
    useful_flops: Callable[[], float]


def seconds_per_call(function: Callable[[Any], object], inputs: Sequence[Any], duration: float) -> float:
    """The mean time of a call, cycling through `inputs` for at least `duration` seconds and one pass."""
    calls, start = 0, time.perf_counter()
    while True:
        for item in inputs:
            function(item)
        calls += len(inputs)
        if (elapsed := time.perf_counter() - start) >= duration:
            return elapsed / calls


def check_outputs(name: str, outputs: Array, workload: Workload, X: Array, y: Array) -> None:
    """Require the naive backend's outputs for `X` from a new network, after one epoch if it trains."""
    expected = _first_outputs(workload, X, y, backend="naive")
    tolerance = 1e-4 + PRECISIONS.get(name, 0)
    if not np.allclose(np.reshape(outputs, expected.shape), expected, rtol=1e-3, atol=tolerance):
        raise ValueError(f"on {workload.name}, {name} and the naive backend give different outputs")


def _network(workload: Workload, precision: str | None, **settings: Any) -> MLP:
    net = workload.network(**settings)
    return net.quantize(precision) if precision and workload.mode == "inference" else net


def _first_outputs(
    workload: Workload, X: Array, y: Array, precision: str | None = None, **settings: Any
) -> Array:
    net = _network(workload, precision, standardize=False, **settings)
    if workload.mode == "training":
        workload.fit(net, X, y, precision=precision)
    return workload.predictor(net)(X)


def prepare(
    workload: Workload,
    backend: str,
    X: Array,
    y: Array,
    threads: int | None = None,
    flops: float = MOST_FLOPS,
) -> TimedCall:
    """Check a backend or precision on a few rows, and return a call that takes a fraction of a second."""
    work = workload.shortened(flops * (0.03 if backend == "naive" else 1))
    X, y = X[: work.rows], y[: work.rows]
    settings: dict[str, Any] = {"backend": BACKENDS.get(backend, "auto"), "threads": threads}
    precision = backend if backend in PRECISIONS else None
    check = work.for_checking()
    few = X[: check.rows], y[: check.rows]
    check_outputs(backend, _first_outputs(check, *few, precision, **settings), check, *few)

    net = _network(work, precision, **settings)
    if work.mode == "training":
        return TimedCall(
            work,
            lambda data: work.fit(net, *data, precision=precision),
            [(X, y)],
            lambda: work.useful_flops(net, X),
        )
    return TimedCall(work, work.predictor(net), work.batches(X), lambda: work.useful_flops(net, X))


def result_row(workload: Workload, backend: str, timed: TimedCall, seconds: float) -> dict[str, Any]:
    rate = timed.workload.examples_per_call / seconds
    return {
        "mode": workload.mode,
        "workload": workload.label,
        "backend": backend,
        "examples_per_second": rate,
        "dense_equivalent_gflops": rate * workload.flops() / 1e9,
        "useful_gflops": rate * timed.useful_flops() / 1e9,
    }


def time_backends(
    workloads: Iterable[Workload], peak_gflops: float, threads: int | None = None
) -> Iterator[dict[str, Any]]:
    """A row for each workload and backend: the median of three timings, after one that warms up."""
    for workload in workloads:
        X, y = examples(workload)
        # Without a dot product of bfloat16, training in it is training in float32.
        narrow = [*PRECISIONS] if workload.mode == "inference" else {"bfloat16"} & {*info()["dot_products"]}
        for backend in ("naive", "sgemm", "auto", *narrow):
            timed = prepare(workload, backend, X, y, threads, min(MOST_FLOPS, peak_gflops * 1e9 / 4))
            _, *timings = (seconds_per_call(timed.call, timed.inputs, 0.03) for _ in range(4))
            yield result_row(workload, backend, timed, median(timings))
