"""`pytest --benchmark`: the ladder of mlpfast.bench.ladder, with Python loops and NumPy as further rungs.

A round makes as many calls as fill some 40 ms, on fewer rows for slow rungs. So pytest-benchmark's own times
cannot be compared across rungs: the closing table turns them into examples a second.
"""

from dataclasses import replace
from functools import lru_cache
from itertools import cycle, islice

import numpy as np
import pytest

from benchmarks import python_loops
from benchmarks.peers import Task, ours, with_numpy
from mlpfast.bench import ladder
from mlpfast.bench.timing import seconds_per_call
from mlpfast.bench.workloads import TRAINING, WORKLOADS, examples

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


def prepare_outsider(workload, name, X, y):
    calls = {"python": python_calls, "numpy": numpy_calls}[name]
    work, net = ladder.shorten(workload, name), workload.network()

    def task_of(job):
        return Task(job, X[: job.rows], y[: job.rows], ours.layers_of(net))

    probe = task_of(ladder.probe_of(work))
    call, inputs, outputs = calls(probe)
    call(inputs[0])
    ladder.check_outputs(name, outputs(), probe.workload, probe.X, probe.y)
    call, inputs, _ = calls(task_of(work))
    return ladder.Rung(work, call, inputs, lambda: work.useful_flops(net, X))


@pytest.mark.parametrize(
    ("workload", "name"),
    [
        pytest.param(case, name, id=f"{case.mode}-{case.name}-{case.batch}-{name}")
        for case in CASES
        for name in ("python", "naive", "numpy", "sgemm", "fused", "auto")
        if name != "python" or (case.name == "mnist" and case.batch == 64)
    ],
)
def test_ladder(benchmark, ladder_rows, workload, name):
    prepare = ladder.prepare if name in ladder.BACKENDS else prepare_outsider
    rung = prepare(workload, name, *cached_examples(workload))
    # The warm-up also outlasts the spinning of the last rung's threads.
    calls = max(1, int(0.04 / seconds_per_call(rung.call, rung.inputs, 0.1)))
    inputs = list(islice(cycle(rung.inputs), calls))

    benchmark.group = f"{workload.mode}: {workload.label}"
    benchmark.pedantic(seconds_per_call, (rung.call, inputs, 0), rounds=5)
    if benchmark.stats:  # None under --benchmark-disable
        row = ladder.result_row(workload, name, rung, benchmark.stats.stats.median / calls)
        benchmark.extra_info.update(row, calls_per_round=calls)
        ladder_rows.append(row)
