"""`pytest --benchmark`: the backends of `mlpfast bench`, with the fused kernels, Python loops and NumPy too.

A round makes as many calls as fill some 40 ms, on fewer rows for slow backends. So pytest-benchmark's own
times cannot be compared across backends: the closing table turns them into examples a second.
"""

from dataclasses import replace
from functools import lru_cache
from itertools import cycle, islice

import numpy as np
import pytest

from benchmarks import python_loops
from benchmarks.peers import Task, ours, with_numpy
from mlpfast._bench import (
    BACKENDS,
    TRAINING,
    WORKLOADS,
    TimedCall,
    check_outputs,
    examples,
    prepare,
    result_row,
    seconds_per_call,
)

CASES = [*(replace(TRAINING["mnist"], batch=batch) for batch in (16, 256)), *WORKLOADS]
CASES.sort(key=lambda case: (case.mode != "training", list(TRAINING).index(case.name), case.batch))
cached_examples = lru_cache(maxsize=1)(examples)


def python_calls(task):
    """The timed call, its inputs, and the network's present outputs. `numpy_calls` gives the same."""
    work, layers = task.workload, [(W.tolist(), b.tolist()) for W, b in task.layers]

    def predict(rows):
        return [python_loops.forward(layers, row)[-1] for row in rows]

    def outputs():
        return np.array(predict(task.X.tolist()))

    if work.mode == "inference":
        return predict, [X.tolist() for X in work.batches(task.X)], outputs
    return (
        lambda data: python_loops.step(layers, *data, work.lr),
        [(task.X.tolist(), task.y.tolist())],
        outputs,
    )


def numpy_calls(task):
    model = with_numpy.trainer(task, None)()

    def outputs():
        return with_numpy.predictor(replace(task, layers=model.layers()), None)(task.X)

    if task.workload.mode == "inference":
        return with_numpy.predictor(task, None), task.workload.batches(task.X), outputs
    return lambda epochs: model.fit(epochs, True), [1], outputs


def prepare_baseline(workload, name, X, y):
    calls = {"python": python_calls, "numpy": numpy_calls}[name]
    work = workload.shortened(2e6, whole_steps=False) if name == "python" else workload.shortened(1e10)
    net = workload.network()

    def task_of(job):
        return Task(job, X[: job.rows], y[: job.rows], ours.layers_of(net))

    check = task_of(work.for_checking())
    call, inputs, outputs = calls(check)
    call(inputs[0])
    check_outputs(name, outputs(), check.workload, check.X, check.y)
    call, inputs, _ = calls(task_of(work))
    return TimedCall(work, call, inputs, lambda: work.useful_flops(net, X))


@pytest.mark.parametrize(
    ("workload", "name"),
    [
        pytest.param(case, name, id=f"{case.mode}-{case.name}-{case.batch}-{name}")
        for case in CASES
        for name in ("python", "naive", "numpy", "sgemm", "fused", "auto")
        if name != "python" or (case.name == "mnist" and case.batch == 64)
    ],
)
def test_backend(benchmark, results, workload, name):
    timed = (prepare if name in BACKENDS else prepare_baseline)(workload, name, *cached_examples(workload))
    # The warm-up also outlasts the spinning of the last backend's threads.
    calls = max(1, int(0.04 / seconds_per_call(timed.call, timed.inputs, 0.1)))
    inputs = list(islice(cycle(timed.inputs), calls))

    benchmark.group = f"{workload.mode}: {workload.label}"
    benchmark.pedantic(seconds_per_call, (timed.call, inputs, 0), rounds=5)
    if benchmark.stats:  # None under --benchmark-disable
        row = result_row(workload, name, timed, benchmark.stats.stats.median / calls)
        benchmark.extra_info.update(row, calls_per_round=calls)
        results.append(row)
