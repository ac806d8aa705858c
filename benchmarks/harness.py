"""Check and time several engines on one workload: the method behind `compare` and `sweep`.

- Every engine gets the same float32 data and first weights, in a process of its own (see `worker`).
  OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE are unset there.
- Results are checked against NumPy before timing. Inference must give the same outputs. Training runs one
  unshuffled epoch, and must move the logits as NumPy's epoch does, within what rounding can grow to.
- A round times each engine once, in a new order and after a warm-up. The median of five rounds counts.
  With `fresh_processes`, each round starts new processes: a virtual machine's host moves the cores, and a
  process's timings are more like each other than like another process's.
- A training time is a shuffled fit from the first weights, divided by its epochs. Engines that are fast
  enough run several epochs. Building the model and compiling are left out.
- A peer runs on one thread and on all, and its faster median counts. mlpfast runs with its defaults.
- Each of mlpfast's precisions is set against the peers at that precision and at any higher one.
- The share of peak counts useful work only: multiply-adds whose left operand is not zero.
"""

import argparse
import json
import pickle
import random
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np

import mlpfast
from benchmarks.peers import ENGINES, OURS, PRECISIONS, Task, ours, with_numpy
from benchmarks.worker import CHECKED_ROWS, EngineConfig, WorkerProcess
from mlpfast._bench import MODES, Array, Workload, examples
from mlpfast._text import format_table

Row = dict[str, Any]
DEFAULT = EngineConfig(OURS)
# An error is relative to the outputs in inference, and to their change over the epoch in training.
TOLERANCE = {"inference": 1e-4, "training": 0.25}
NARROW_TOLERANCE = {"float32": 0, "bfloat16": 0.02, "int8": 0.1}  # on top of that


class TimingPlan(NamedTuple):
    training_seconds: float  # the length of one timing
    inference_seconds: float
    max_epochs: int
    fresh_processes: bool = True  # for each round; otherwise one set of processes runs all the rounds
    drop_beyond: float = float("inf")  # after one round, drop peers this much slower than the fastest peer


def make_task(workload: Workload) -> Task:
    layers = ours.layers_of(workload.network())
    if workload.mode == "inference":  # a new network's biases are zero, which would leave them unchecked
        layers = [(W, np.linspace(-0.1, 0.1, len(b), dtype=np.float32)) for W, b in layers]
    return Task(workload, *examples(workload), layers)


@cache
def reference(workload: Workload) -> tuple[Array, float]:
    """The result that engines must give, and the size that their errors are measured against."""
    task = make_task(workload)
    if workload.mode == "inference":
        expected = with_numpy.predictor(task, None)(task.X)
        return expected, float(np.linalg.norm(expected))
    model = with_numpy.trainer(task, None)()
    model.fit(1, False)
    before, after = (with_numpy.forward(L, task.X[:CHECKED_ROWS])[-1] for L in (task.layers, model.layers()))
    return after, float(np.linalg.norm(after - before))


def _wait_until_idle() -> None:
    """This process cannot be stopped, and its BLAS threads spin for a while after the reference."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.002:
            return


def _is_at_least(precision: str, other: str) -> bool:
    return PRECISIONS.index(precision) <= PRECISIONS.index(other)


def time_workload(
    workload: Workload, workers: dict[EngineConfig, WorkerProcess], plan: TimingPlan, rounds: range
) -> Row:
    expected, scale = reference(workload)
    _wait_until_idle()
    duration = plan.training_seconds if workload.mode == "training" else plan.inference_seconds
    running = [c for c in workers if c.precision in ENGINES[c.engine].precisions(workload.mode)]
    with tempfile.NamedTemporaryFile() as file:
        pickle.dump(make_task(workload), file, protocol=5)
        file.flush()
        results = {c: workers[c].call("load", Path(file.name), duration, plan.max_epochs) for c in running}
    errors = {c: float(np.linalg.norm(results[c] - expected)) / max(scale, 1e-12) for c in running}

    timings: dict[EngineConfig, list[float]] = {config: [] for config in running}
    for round_number in rounds:
        for config in random.Random(round_number).sample(running, len(running)):
            timings[config].append(workers[config].call("time"))
        if round_number == 0:
            peers = [c for c in running if c.engine != OURS]
            for config in peers:
                best = min(timings[c][0] for c in peers if _is_at_least(c.precision, config.precision))
                if timings[config][0] > plan.drop_beyond * best:
                    running.remove(config)
    return asdict(workload) | {
        "label": workload.label,
        "dense_equivalent_flops": workload.flops() * workload.examples_per_call,
        "useful_flops": workers[DEFAULT].call("useful_flops") * workload.examples_per_call,
        "timings": [c._asdict() | {"seconds": timings[c], "error": errors[c]} for c in timings],
    }


def run_comparison(
    workloads: list[Workload],
    args: argparse.Namespace,
    plan: TimingPlan,
    variants: Iterable[EngineConfig] = (),
) -> dict[str, Any]:
    """Time mlpfast, its `variants` and the chosen peers on each workload of the chosen mode."""
    workloads = [workload for workload in workloads if args.mode in (None, workload.mode)]
    modes = {workload.mode for workload in workloads}
    wanted = [
        (name, precision)
        for name, engine in ENGINES.items()
        for precision in PRECISIONS
        if name in (OURS, *args.engines) and precision in ("float32", *args.precisions)
        if any(precision in engine.precisions(mode) for mode in modes)
    ]
    peers = [name for name, _ in wanted if name != OURS]
    try:
        versions = {name: version(ENGINES[name].distribution) for name in peers}
    except PackageNotFoundError as error:
        sys.exit(f"{error.name} is not installed: pip install '.[peers]', or leave it out with --engines")
    counts = sorted({1, mlpfast.info()["threads"]})
    configs = [
        EngineConfig(name, threads, None, precision)
        for name, precision in wanted
        for threads in ([None] if name == OURS else counts)
    ] + list(variants)
    rounds = range(args.rounds)
    machines, repeats = [], []
    for these in [range(i, i + 1) for i in rounds] if plan.fresh_processes else [rounds]:
        with ExitStack() as stack:
            workers = {config: stack.enter_context(closing(WorkerProcess(config))) for config in configs}
            for worker in workers.values():
                worker.call("ready")
            machines.append(workers[DEFAULT].call("facts"))
            prefix = f"Round {these.stop} of {args.rounds} " if plan.fresh_processes else ""
            rows = []
            for number, work in enumerate(workloads, start=1):
                print(f"{prefix}[{number}/{len(workloads)}] {work.mode}: {work.label}", file=sys.stderr)
                rows.append(time_workload(work, workers, plan, these))
            repeats.append(rows)
    # A busy host can withhold a core while one round measures the peak.
    machine = max(machines, key=lambda facts: facts["peak_gflops"])
    run = {"machine": machine, "versions": versions, "rounds": args.rounds}
    return run | {"rows": [merged(rows) for rows in zip(*repeats, strict=True)]}


def merged(rows: Sequence[Row]) -> Row:
    """One workload's rows from several sets of processes, as one: all their timings, and the worst error."""
    timings = [
        same[0]
        | {
            "seconds": [seconds for timing in same for seconds in timing["seconds"]],
            "error": float(np.max([timing["error"] for timing in same])),  # unlike max, it keeps a NaN
        }
        for same in zip(*(row["timings"] for row in rows), strict=True)
    ]
    return rows[0] | {"timings": timings}


def _config(timing: dict[str, Any]) -> EngineConfig:
    return EngineConfig(timing["engine"], timing["threads"], timing["backend"], timing["precision"])


def medians(row: Row) -> dict[EngineConfig, float]:
    return {_config(timing): median(timing["seconds"]) for timing in row["timings"]}


def peer_times(row: Row) -> dict[str, float]:
    """Each float32 peer's median at its better thread count."""
    times: dict[str, float] = {}
    for (engine, _, _, precision), seconds in medians(row).items():
        if engine != OURS and precision == "float32":
            times[engine] = min(seconds, times.get(engine, seconds))
    return times


def own_time(row: Row, precision: str = "float32") -> float | None:
    """mlpfast's median with its defaults, if it ran at that precision."""
    return medians(row).get(DEFAULT._replace(precision=precision))


def fastest_peer(row: Row, precision: str = "float32") -> EngineConfig:
    """At that precision or a higher one."""
    times = medians(row)
    return min(
        (c for c in times if c.engine != OURS and _is_at_least(c.precision, precision)), key=times.__getitem__
    )


def title(config: EngineConfig) -> str:
    return ENGINES[config.engine].title + f" {config.precision}" * (config.precision != "float32")


def ratio(row: Row, precision: str = "float32") -> float:
    """mlpfast's speed over the fastest peer's."""
    return medians(row)[fastest_peer(row, precision)] / medians(row)[DEFAULT._replace(precision=precision)]


def ratio_range(row: Row, precision: str = "float32") -> tuple[float, float]:
    """The lowest and highest ratio in a single round, against the peer that has the best median."""
    seconds = {_config(timing): timing["seconds"] for timing in row["timings"]}
    peer, ours = seconds[fastest_peer(row, precision)], seconds[DEFAULT._replace(precision=precision)]
    ratios = [theirs / own for theirs, own in zip(peer, ours, strict=False)]
    return min(ratios), max(ratios)


def share_of_peak(row: Row, facts: dict[str, Any]) -> float:
    return float(row["useful_flops"] / medians(row)[DEFAULT] / 1e9 / facts["peak_gflops"])


def failed_checks(run: dict[str, Any]) -> list[str]:
    return [
        f"FAILED CHECK: {_config(t)} differs from NumPy"
        f" by {t['error']:.2g} in {row['mode']} of {row['label']}. That row's times do not count."
        for row in run["rows"]
        for t in row["timings"]
        if not t["error"] <= TOLERANCE[row["mode"]] + NARROW_TOLERANCE[t["precision"]]
    ]


def records_table(records: list[dict[str, str]]) -> str:
    """A Markdown table whose header is the records' keys."""
    return format_table([list(records[0]), *(list(record.values()) for record in records)], markdown=True)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--mode", choices=MODES, help="only training, or only inference")
    parser.add_argument(
        "--engines", nargs="+", choices=ENGINES, default=list(ENGINES), help="mlpfast always runs"
    )
    parser.add_argument(
        "--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS, help="float32 always runs"
    )
    parser.add_argument("--rounds", type=positive, default=5, help="timings in a median (default: 5)")
    parser.add_argument(
        "--output", type=Path, metavar="JSON", help="save here (default: a new temporary file)"
    )
    parser.add_argument("--load", type=Path, metavar="JSON", help="report on a saved run, and time nothing")
    return parser


def save(run: dict[str, Any], path: Path | None) -> None:
    if path is None:
        path = Path(tempfile.mkdtemp(prefix="mlpfast-"), "run.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(run, indent=1) + "\n")
    print(f"Saved {path}\n", file=sys.stderr)
