"""Compare the tabular estimators with scikit-learn's MLP and gradient boosting, all at their defaults.

python -m benchmarks.tabular
python -m benchmarks.tabular my-table --data my-folder
"""

import argparse
import json
import os
from pathlib import Path
from statistics import fmean, geometric_mean

from tqdm import tqdm

import mlpfast
from mlpfast._text import format_table
from mlpfast.tabular import TabularClassifier, TabularRegressor

from .tabular_peers import boosting, for_peers, measure, scaled_mlp
from .tabular_tables import TABLES, load

PEERS = {"MLP": scaled_mlp, "HGB": boosting}
MODELS = ("mlpfast", *PEERS)
FIGURES = {"error": "Error", "log_loss": "Log loss", "seconds": "Fit time", "cpu_seconds": "Fit CPU time"}


def ours(classifies, seed):
    return (TabularClassifier if classifies else TabularRegressor)(random_state=seed, progress=False)


def compare(X, y, splits):
    runs = {"mlpfast": [measure(ours, X, y, seed) for seed in range(splits)]}
    runs |= {
        name: [measure(make, for_peers(X), y, seed) for seed in range(splits)] for name, make in PEERS.items()
    }
    classes = y.nunique() if "log_loss" in runs["mlpfast"][0] else None
    return {"rows": len(X), "columns": X.shape[1], "classes": classes, "runs": runs}


def mean(result, model, figure):
    runs = result["runs"][model]
    return fmean(run[figure] for run in runs) if figure in runs[0] else None


def table_row(name, result):
    errors, losses, seconds = (
        [mean(result, model, figure) for model in MODELS] for figure in ("error", "log_loss", "seconds")
    )
    shown = [f"{e:.2%}" if result["classes"] else f"{e:,.0f}" if e >= 1000 else f"{e:#.4g}" for e in errors]
    return [
        name,
        f"{result['rows']:,} by {result['columns']}",
        f"{result['classes']} classes" if result["classes"] else "regression",
        *(f"**{text}**" if error == min(errors) else text for text, error in zip(shown, errors, strict=True)),
        " / ".join(f"{loss:.3f}" for loss in losses) if result["classes"] else "",
        " / ".join(f"{time:.2f}" for time in seconds),
    ]


def mean_ratio(results, peer, figure):
    pairs = [(mean(result, "mlpfast", figure), mean(result, peer, figure)) for result in results.values()]
    pairs = [pair for pair in pairs if None not in pair]
    if not pairs or not all(map(all, pairs)):  # a zero has no geometric mean
        return "undefined"
    return f"{geometric_mean(own / other for own, other in pairs):.3f}x"


def report(results):
    order = " / ".join(MODELS)
    header = [
        "Table",
        "Size",
        "Task",
        *(f"Error, {m}" for m in MODELS),
        f"Log loss, {order}",
        f"Seconds, {order}",
    ]
    ratios = [
        [label, *(mean_ratio(results, peer, figure) for peer in PEERS)] for figure, label in FIGURES.items()
    ]
    means = [["Geometric mean", *(f"mlpfast / {peer}" for peer in PEERS)], *ratios]
    details = [header, *(table_row(name, result) for name, result in results.items())]
    return f"{format_table(means, markdown=True)}\n\n{format_table(details, text_columns=3, markdown=True)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help="by default, all the listed ones")
    parser.add_argument(
        "--data", type=Path, help="a folder of NAME.csv[.gz]; by default $MLPFAST_DATA/tables"
    )
    parser.add_argument("--splits", type=int, default=3, help="how many 70/30 splits to average")
    parser.add_argument("--json", type=Path, default=Path("tabular.json"), help="where to save every run")
    arguments = parser.parse_args()
    folder = arguments.data or ("MLPFAST_DATA" in os.environ and Path(os.environ["MLPFAST_DATA"], "tables"))
    names = arguments.tables
    tables = {name: load(name, folder) for name in names}
    results = {name: compare(*tables[name], arguments.splits) for name in tqdm(names, disable=None)}
    machine = mlpfast.info()
    print(f"{machine['cpu']}, {machine['isa']}, threads: {machine['threads']}\n\n{report(results)}")
    arguments.json.write_text(json.dumps({"machine": machine, "tables": results}, indent=1))


if __name__ == "__main__":
    main()
