"""Rank the tabular estimators among TabArena's published methods.

python -m benchmarks.arena FOLDER [FOLDER ...] --published published.csv

A folder holds NAME.csv[.gz], with the target last, and NAME.test.txt, with the zero-based test rows.
published.csv has the columns table, method and error. docs/tables-recipe.md says where these come from.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from tqdm import tqdm

import mlpfast
from mlpfast._text import format_table
from mlpfast.tabular import TabularClassifier, TabularRegressor

OURS, ANCHOR, ANCHOR_ELO, BASELINE = "mlpfast", "RF (default)", 1000, "CAT (default)"
SHOWN = [
    "GBM (default)",
    "REALMLP_GPU (default)",
    "TABM_GPU (default)",
    BASELINE,
    "CAT (tuned + ensemble)",
    "TABM_GPU (tuned + ensemble)",
    "REALMLP_GPU (tuned + ensemble)",
    OURS,
]


def table_name(path):
    return path.name.partition(".csv")[0]


def load_split(path):
    """The training X and y, then the test X and y."""
    frame = pd.read_csv(path, keep_default_na=False, na_values=[""], low_memory=False)
    is_test = frame.index.isin(np.loadtxt(path.with_name(f"{table_name(path)}.test.txt"), int))
    return [
        part for rows in (frame[~is_test], frame[is_test]) for part in (rows.iloc[:, :-1], rows.iloc[:, -1])
    ]


def test_error(model, X, y):
    """TabArena's measures: RMSE, 1 - AUC for two classes, and log loss for more."""
    if isinstance(model, TabularRegressor):
        return root_mean_squared_error(y, model.predict(X))
    probabilities = model.predict_proba(X)
    if len(model.classes_) == 2:
        return 1 - roc_auc_score(y == model.classes_[1], probabilities[:, 1])
    return log_loss(y, probabilities, labels=model.classes_)


def measure(path, settings):
    X, y, X_test, y_test = load_split(path)
    estimator = TabularRegressor if pd.api.types.is_numeric_dtype(y) else TabularClassifier
    start = time.process_time()
    error = test_error(estimator(progress=False, **settings).fit(X, y), X_test, y_test)
    return {"error": float(error), "cpu_seconds": time.process_time() - start}


def elo(errors):
    """Bradley-Terry ratings from a frame of tables by methods. Each pair meets once on each table."""
    values, count = errors.to_numpy(), errors.shape[1]
    wins = (values[:, :, None] < values[:, None]).sum(0) + (values[:, :, None] == values[:, None]).sum(0) / 2
    winner, loser = np.nonzero(wins * (1 - np.eye(count)))
    pairs, weights = np.eye(count)[winner] - np.eye(count)[loser], wins[winner, loser]
    fit = LogisticRegression(C=1e6, fit_intercept=False, tol=1e-8, max_iter=1000).fit(
        np.vstack([pairs, -pairs]), np.repeat([1, 0], len(pairs)), np.tile(weights, 2)
    )
    ratings = pd.Series(fit.coef_[0] * 400 / np.log(10), errors.columns)
    return ratings - ratings[ANCHOR] + ANCHOR_ELO


def report(title, results, published):
    errors = published.loc[list(results)].assign(**{OURS: [each["error"] for each in results.values()]})
    errors = errors.dropna(axis=1, how="all")
    ratings, ratios = elo(errors), np.exp(np.log(errors.div(errors[BASELINE], axis=0)).mean())
    seconds = sum(each["cpu_seconds"] for each in results.values())
    rows = [
        [name, f"{ratings[name]:.0f}", f"{ratios[name]:.3f}"] for name in ratings[SHOWN].sort_values().index
    ]
    header = [f"{title}: {len(results)} tables, {seconds:.0f} CPU seconds", "Elo", f"Error over {BASELINE}"]
    return format_table([header, *rows], markdown=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--published", type=Path, required=True)
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument("--jobs", type=int, help="by default, one for each core")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--json", type=Path, default=Path("arena.json"), help="where to save each table's result"
    )
    arguments = parser.parse_args()
    published = pd.read_csv(arguments.published).pivot(index="table", columns="method", values="error")
    folders = {str(folder): sorted(folder.glob("*.csv*")) for folder in arguments.folders}
    for folder, paths in folders.items():
        if not paths or not {table_name(path) for path in paths} <= set(published.index):
            parser.error(f"{folder} must hold tables, each with errors in {arguments.published}")
    settings = {"effort": arguments.effort, "n_jobs": arguments.jobs, "random_state": arguments.seed}
    machine, results = mlpfast.info(), {}
    print(f"{machine['cpu']}, {machine['isa']}")
    for folder, paths in folders.items():
        for path in tqdm(paths, disable=None):
            results[table_name(path)] = measure(path, settings)
            arguments.json.write_text(json.dumps({"machine": machine, "tables": results}, indent=1))
        print(f"\n{report(folder, {name: results[name] for name in map(table_name, paths)}, published)}")
    if len(folders) > 1:
        print(f"\n{report('All', results, published)}")


if __name__ == "__main__":
    main()
