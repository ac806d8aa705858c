"""Saved runs, and tables of them."""

import json
from pathlib import Path
from typing import Any

from .._text import format_table

Run = dict[str, Any]
_FORMAT = "mlpfast benchmark 2"
_FACTS = {"cpu": "CPU", "isa": "Kernels", "threads": "Threads", "blas_kernel": "BLAS kernel"}


def results_table(results: list[dict[str, Any]], peak_gflops: float) -> str:
    """A line for each workload: the default backend's figures, then each one's speed over the naive one."""
    workloads: dict[str, dict[str, Any]] = {}
    for row in results:
        verb = "fit" if row["mode"] == "training" else "predict"
        workloads.setdefault(f"{verb} {row['workload']}", {})[row["backend"]] = row
    backends = [name for name in dict.fromkeys(row["backend"] for row in results) if name != "naive"]
    lines = [["Workload", "Examples/s", "GFLOP/s*", "Of peak**", *backends]]
    for label, rows in workloads.items():
        rates, line = {name: row["examples_per_second"] for name, row in rows.items()}, [label, "", "", ""]
        if auto := rows.get("auto"):
            gflops, share = auto["dense_equivalent_gflops"], auto["useful_gflops"] / peak_gflops
            line[1:] = f"{rates['auto']:,.0f}", f"{gflops:,.1f}", f"{share:.1%}"
        ratios = [rates[name] / rates["naive"] if {name, "naive"} <= rates.keys() else 0 for name in backends]
        lines.append(line + [f"{ratio:.{1 if ratio >= 1 else 3}f}x" * bool(ratio) for ratio in ratios])
    return (
        f"{format_table(lines)}\n\n"
        "The first figures are the auto backend's, in float32. The others are speed-ups over naive C.\n"
        "* Skipped zeros count as done.  ** Only multiply-adds whose left operand is not zero count."
    )


def save_run(path: Path, facts: dict[str, Any], results: list[dict[str, Any]]) -> None:
    path.write_text(json.dumps({"format": _FORMAT, "machine": facts, "results": results}, indent=1) + "\n")


def load_run(path: Path) -> Run:
    """Read what a comparison needs: the machine, and examples a second on the auto backend."""
    try:
        saved = json.loads(path.read_bytes())
        if saved["format"] == "mlpfast ladder 1":  # version 0.1.0 had other names for two keys
            saved["results"] = [{**row, "backend": row["rung"]} for row in saved["ladder"]]
        elif saved["format"] != _FORMAT:
            raise ValueError(f"its format is {saved['format']!r}")
        return {key: str(saved["machine"][key]) for key in _FACTS} | {
            "name": path.stem,
            "peak_gflops": float(saved["machine"]["peak_gflops"]),
            "data": saved["machine"]["data"],
            "rates": {
                (str(row["mode"]), str(row["workload"])): float(row["examples_per_second"])
                for row in saved["results"]
                if row["backend"] == "auto"
            },
        }
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a run saved by `mlpfast bench` ({error!r})") from error


def shared_workloads(runs: list[Run]) -> list[tuple[str, str]]:
    shared = [key for key in runs[0]["rates"] if all(key in run["rates"] for run in runs)]
    if not shared:
        raise ValueError("the runs have no workload in common")
    return shared


def side_by_side(runs: list[Run]) -> str:
    rows = [[title, *(run[key] for run in runs)] for key, title in {"name": "", **_FACTS}.items()]
    rows.append(["Measured peak, GFLOP/s", *(f"{run['peak_gflops']:,.0f}" for run in runs)])
    for key in shared_workloads(runs):
        rates = [run["rates"][key] for run in runs]
        rows.append([": ".join(key), *(f"{rate:,.0f} ({rate / rates[0]:.2f}x)" for rate in rates)])
    text = format_table(rows, markdown=True)
    text += "\n\nExamples a second on the auto backend, and relative to the first run."
    if any(run["data"] != runs[0]["data"] for run in runs):
        text += "\nThe runs used different images, so their mnist and fashion rows did different work."
    return text
