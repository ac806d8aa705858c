"""How a default fit's time and memory grow with the rows: `python -m benchmarks.tabular_growth`."""

import argparse
import json
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from sklearn.datasets import make_friedman1

from mlpfast._text import format_table
from mlpfast.tabular import TabularRegressor


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e6 / 1024
    )


def fit(rows):
    before = peak_megabytes()
    X, y = make_friedman1(rows, n_features=8, noise=1, random_state=0)
    wall, cpu = time.perf_counter(), time.process_time()
    model = TabularRegressor(random_state=0, progress=False).fit(X, y)
    return {
        "Rows": rows,
        "Seconds": round(time.perf_counter() - wall, 1),
        "CPU seconds": round(time.process_time() - cpu, 1),
        "Peak MB": round(peak_megabytes() - before),
        "Out-of-fold R²": round(model.oof_score_, 4),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[100_000, 200_000])
    parser.add_argument("--json", type=Path, help="also save the results here")
    arguments = parser.parse_args()
    # A process for each size, since a peak never falls.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        results = list(pool.map(fit, arguments.rows))
    rows = [[f"{value:,}" for value in result.values()] for result in results]
    print(format_table([list(results[0]), *rows], text_columns=0, markdown=True))
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
