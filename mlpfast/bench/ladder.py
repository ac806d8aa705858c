"""The ladder: the same work through each backend, from textbook loops to the tuned path.

A training call is `fit` for one shuffled epoch; an inference call is `predict_proba`, or `predict` for
regression. Each rung's outputs are checked against the naive backend's, then it is warmed up and timed three
times, and the median counts. A rung that would take long gets fewer rows, so rungs are compared by examples
a second.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

import numpy as np

import mlpfast
from mlpfast.bench.timing import seconds_per_call
from mlpfast.bench.workloads import Array, Workload, examples

BACKENDS = {"naive": "naive", "sgemm": "blas", "fused": "fused", "auto": "auto"}
_FLOPS_PER_CALL = {"python": 2e6, "naive": 3e8}
_FLOPS_PER_FAST_CALL = 1e10


@dataclass(frozen=True)
class Rung:
    """`call(item)` for any item of `inputs` does `workload.examples_per_call` examples."""

    workload: Workload
    call: Callable[[Any], object]
    inputs: list[Any]
    useful_flops: Callable[[], float]


def shorten(workload: Workload, rung: str) -> Workload:
    """Cut the rows of one call to what this rung does in a fraction of a second, keeping a whole step."""
    rows = max(1, int(_FLOPS_PER_CALL.get(rung, _FLOPS_PER_FAST_CALL) / workload.flops()))
    if rows >= workload.examples_per_call:
        return workload
    if workload.mode == "inference" or rung == "python":
        return replace(workload, batch=rows, rows=rows)
    return replace(workload, rows=max(1, rows // workload.batch) * workload.batch)


def predictor(workload: Workload, net: mlpfast.MLP) -> Callable[[Array], Array]:
    return net.predict_proba if workload.output == "softmax" else net.predict


def probe_of(workload: Workload) -> Workload:
    """One small call to check a rung on. It uses SGD: Adam's first step is a sign that rounding can flip."""
    rows = min(workload.batch, 16)
    return replace(workload, optimizer="sgd", lr=0.01, batch=rows, rows=rows)


def check_outputs(name: str, outputs: Array, probe: Workload, X: Array, y: Array) -> None:
    """Hold what a new network gives for `X`, after one step if the probe trains, to the naive backend's."""
    expected = _first_outputs(probe, X, y, backend="naive")
    if not np.allclose(np.reshape(outputs, expected.shape), expected, rtol=1e-3, atol=1e-4):
        raise ValueError(f"on {probe.name}, {name} and the naive backend give different outputs")


def _first_outputs(workload: Workload, X: Array, y: Array, **settings: Any) -> Array:
    net = workload.network(standardize=False, **settings)
    if workload.mode == "training":
        workload.fit(net, X, y)
    return predictor(workload, net)(X)


def prepare(workload: Workload, rung: str, X: Array, y: Array, threads: int | None = None) -> Rung:
    """Check one backend on a few rows, and return its call."""
    work = shorten(workload, rung)
    X, y = X[: work.rows], y[: work.rows]
    settings: dict[str, Any] = {"backend": BACKENDS[rung], "threads": threads}
    probe = probe_of(work)
    few = X[: probe.rows], y[: probe.rows]
    check_outputs(rung, _first_outputs(probe, *few, **settings), probe, *few)

    net = work.network(**settings)
    if work.mode == "training":
        return Rung(work, lambda data: work.fit(net, *data), [(X, y)], lambda: work.useful_flops(net, X))
    return Rung(work, predictor(work, net), work.batches(X), lambda: work.useful_flops(net, X))


def result_row(workload: Workload, name: str, rung: Rung, seconds: float) -> dict[str, Any]:
    rate = rung.workload.examples_per_call / seconds
    return {
        "mode": workload.mode,
        "workload": workload.label,
        "rung": name,
        "examples_per_second": rate,
        "dense_equivalent_gflops": rate * workload.flops() / 1e9,
        "useful_gflops": rate * rung.useful_flops() / 1e9,
    }


def climb(workloads: Iterable[Workload], threads: int | None = None) -> Iterator[dict[str, Any]]:
    """Time the naive, sgemm and auto rungs of each workload."""
    for workload in workloads:
        X, y = examples(workload)
        for name in ("naive", "sgemm", "auto"):
            rung = prepare(workload, name, X, y, threads)
            _, *timings = (seconds_per_call(rung.call, rung.inputs, 0.03) for _ in range(4))
            yield result_row(workload, name, rung, median(timings))
