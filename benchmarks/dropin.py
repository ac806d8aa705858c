"""Time the drop-in against scikit-learn's own estimators: `python -m benchmarks.dropin`.

- Both get the same constructor arguments, `random_state` and data, and the workloads but `wide`.
  All else is at its default, so `fit` includes validation, the L2 penalty and drawing the weights.
- Each round gives each library a new process, in turn, and the median counts.
- scikit-learn runs on one thread and on all in the first round, and goes on with whichever fits faster.
- The two loss curves and scores must agree, or the command fails.
"""

import argparse
import importlib
import json
import subprocess
import sys
import warnings
from statistics import geometric_mean, median
from typing import Any

import numpy as np

from benchmarks.harness import positive
from benchmarks.worker import ROOT, environment, seconds_of
from mlpfast._bench import TRAINING, Workload, describe, examples, machine_facts, seconds_per_call
from mlpfast._text import format_table

OURS, THEIRS = "mlpfast.sklearn", "sklearn.neural_network"
NAMES = [name for name in TRAINING if name != "wide"]
# Relative. Rounding sends float32 runs apart, as it does two runs of scikit-learn on different BLAS kernels.
TOLERANCE = {"float32": 0.1, "float64": 1e-6}
METHODS = {"fit": (1e3, "ms"), "predict": (1e6, "µs")}
Case = tuple[str, str]  # workload and dtype
Result = dict[str, Any]


def estimator(library: str, work: Workload, epochs: int) -> Any:
    name = "MLPClassifier" if work.output == "softmax" else "MLPRegressor"
    return getattr(importlib.import_module(library), name)(
        hidden_layer_sizes=work.sizes[1:-1],
        solver=work.optimizer,
        learning_rate_init=work.lr,
        momentum=0.0,
        batch_size=work.batch,
        max_iter=epochs,
        random_state=0,
    )


def measure(library: str, name: str, dtype: str, epochs: int) -> Result:
    work = TRAINING[name]
    X, y = examples(work)
    X = X.astype(dtype, copy=False)
    y = y if work.output == "softmax" else y.astype(dtype)
    estimator(library, work, 1).fit(X[:1000], y[:1000])  # warms up
    model = estimator(library, work, epochs)
    fit = seconds_of(model.fit, X, y)
    rows = [X[row : row + 1] for row in range(64)]
    predict = min(seconds_per_call(model.predict, rows, 0.02) for _ in range(3))
    return {"fit": fit, "predict": predict, "check": [*model.loss_curve_, model.score(X[:1000], y[:1000])]}


def serve(library: str, cases: list[Case], epochs: int) -> None:
    from sklearn.exceptions import ConvergenceWarning

    warnings.simplefilter("ignore", ConvergenceWarning)
    print(json.dumps([measure(library, *case, epochs) for case in cases]))


def in_new_process(library: str, threads: int | None, cases: list[Case], epochs: int) -> dict[Case, Result]:
    code = "import json, sys, benchmarks.dropin as dropin; dropin.serve(*json.loads(sys.argv[1]))"
    command = [sys.executable, "-c", code, json.dumps([library, cases, epochs])]
    output = subprocess.check_output(command, cwd=ROOT, env=environment(threads))
    return dict(zip(cases, json.loads(output), strict=True))


def time_both(
    cases: list[Case], threads: int, epochs: int, rounds: int
) -> dict[str, list[dict[Case, Result]]]:
    """Each library's results, round by round."""
    runs = {OURS: [in_new_process(OURS, None, cases, epochs)]}
    trials = {count: in_new_process(THEIRS, count, cases, epochs) for count in sorted({1, threads})}
    faster = {case: min(trials, key=lambda count: trials[count][case]["fit"]) for case in cases}
    runs[THEIRS] = [{case: trials[faster[case]][case] for case in cases}]
    for number in range(2, rounds + 1):
        print(f"Round {number} of {rounds}", file=sys.stderr)
        runs[OURS].append(in_new_process(OURS, None, cases, epochs))
        runs[THEIRS].append({})
        for count in set(faster.values()):
            chosen = [case for case in cases if faster[case] == count]
            runs[THEIRS][-1] |= in_new_process(THEIRS, count, chosen, epochs)
    return runs


def report(runs: dict[str, list[dict[Case, Result]]], names: list[str], dtype: str, method: str) -> str:
    scale, unit = METHODS[method]
    rows, ratios = [], []
    for name in names:
        theirs, ours = (median(run[name, dtype][method] for run in runs[side]) for side in (THEIRS, OURS))
        ratios.append(theirs / ours)
        rows.append([name, f"{theirs * scale:,.1f}", f"{ours * scale:,.1f}", f"{ratios[-1]:.1f}x"])
    rows.append(["geometric mean", "", "", f"{geometric_mean(ratios):.1f}x"])
    header = [f"`{method}`, {dtype}", f"scikit-learn, {unit}", f"mlpfast, {unit}", "Speed-up"]
    return format_table([header, *rows], markdown=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--workloads", nargs="+", choices=TRAINING, default=NAMES)
    parser.add_argument("--epochs", type=positive, default=3, help="in each fit (default: 3)")
    parser.add_argument("--rounds", type=positive, default=3, help="timings in a median (default: 3)")
    args = parser.parse_args()
    facts = machine_facts()
    facts["openblas_overrides"] = []  # they are unset in the timed processes
    print(describe(facts), flush=True)
    cases = [(name, dtype) for name in args.workloads for dtype in TOLERANCE]
    runs = time_both(cases, facts["threads"], args.epochs, args.rounds)
    print(f"\n`fit` runs {args.epochs} epochs, and `predict` takes one row.")
    for method in METHODS:
        for dtype in TOLERANCE:
            print("\n" + report(runs, args.workloads, dtype, method))
    for case in cases:
        ours, theirs = (runs[side][0][case]["check"] for side in (OURS, THEIRS))
        if not np.allclose(ours, theirs, rtol=TOLERANCE[case[1]], atol=0):
            sys.exit(f"FAILED CHECK: in {case}, our losses and score are {ours} and scikit-learn's {theirs}")


if __name__ == "__main__":
    main()
