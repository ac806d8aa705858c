"""Time a tabular model in use, beside LightGBM: `python -m benchmarks.tabular_serving [TABLE ...]`.

record   `predict` on one dict; LightGBM's on a one-row DataFrame
explain  `explain` on 1,000 rows; LightGBM's TreeSHAP
frame    the drop-in estimator's `predict` on a one-row DataFrame of the numeric columns; scikit-learn's

All are fitted once, with default settings, on up to 5,000 rows. A time is the median of five processes.
"""

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import lightgbm
import numpy as np
from pandas.api.types import is_numeric_dtype
from sklearn import neural_network

import mlpfast.sklearn
from mlpfast._bench import describe, machine_facts, seconds_per_call
from mlpfast._text import format_table
from mlpfast.tabular import TabularClassifier, TabularRegressor

from .tabular_peers import for_peers
from .tabular_tables import load
from .worker import ROOT, environment

ROWS, PROCESSES, SECONDS = 5000, 5, 0.1


def fit_all(X, y):
    kind = "Regressor" if is_numeric_dtype(y) else "Classifier"
    ours = (TabularRegressor if kind == "Regressor" else TabularClassifier)(random_state=0, progress=False)
    trees = getattr(lightgbm, f"LGBM{kind}")(verbose=-1).fit(for_peers(X), y)
    numbers = X.select_dtypes("number").fillna(0)
    with warnings.catch_warnings(action="ignore"):
        drop_ins = [
            getattr(each, f"MLP{kind}")(max_iter=1).fit(numbers, y)
            for each in (mlpfast.sklearn, neural_network)
        ]
    return X[:1000], for_peers(X)[:1000], numbers[:50], ours.fit(X, y), trees, drop_ins


def measure(path):
    """For each call, our seconds and the peer's."""
    X, for_trees, numbers, ours, trees, drop_ins = pickle.loads(Path(path).read_bytes())

    def seconds(call, inputs):
        call(inputs[0][:1] if len(inputs) == 1 else inputs[0])
        return seconds_per_call(call, inputs, SECONDS)

    def rows(frame):
        return [frame[row : row + 1] for row in range(50)]

    return {
        "record": [seconds(ours.predict, X[:50].to_dict("records")), seconds(trees.predict, rows(for_trees))],
        "frame": [seconds(model.predict, rows(numbers)) for model in drop_ins],
        "explain": [
            seconds(ours.explain, [X]),
            seconds(lambda X: trees.predict(X, pred_contrib=True), [for_trees]),
        ],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", default=["credit", "concrete", "penbased"])
    parser.add_argument(
        "--data", type=Path, help="a folder of NAME.csv[.gz]; by default $MLPFAST_DATA/tables"
    )
    arguments = parser.parse_args()
    folder = arguments.data or ("MLPFAST_DATA" in os.environ and Path(os.environ["MLPFAST_DATA"], "tables"))
    print(describe(machine_facts()), end="\n\n", flush=True)
    lines = [["Table", "Call", "mlpfast, µs", "Peer, µs", "Ratio", "Range"]]
    code = "import json, sys, benchmarks.tabular_serving as b; print(json.dumps(b.measure(sys.argv[1])))"
    for name in arguments.tables:
        X, y = load(name, folder)
        kept = np.random.default_rng(0).permutation(len(X))[:ROWS]
        with tempfile.TemporaryDirectory() as scratch:
            (path := Path(scratch, "models")).write_bytes(pickle.dumps(fit_all(X.iloc[kept], y.iloc[kept])))
            command = [sys.executable, "-c", code, path]
            runs = [
                json.loads(subprocess.check_output(command, cwd=ROOT, env=environment()))
                for _ in range(PROCESSES)
            ]
        for call in runs[0]:
            times = np.array([run[call] for run in runs]) * 1e6
            (ours, peer), ratios = np.median(times, axis=0), times[:, 1] / times[:, 0]
            cells = (
                f"{ours:,.0f}",
                f"{peer:,.0f}",
                f"{peer / ours:.1f}x",
                f"{min(ratios):.1f} to {max(ratios):.1f}",
            )
            lines.append([name, call, *cells])
    print(format_table(lines, text_columns=2, markdown=True))


if __name__ == "__main__":
    main()
