"""Saved runs, and Markdown tables of them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

Run = dict[str, Any]
_FORMAT = "mlpfast ladder 1"
_FACTS = {"cpu": "CPU", "isa": "Kernels", "threads": "Threads", "blas_kernel": "BLAS kernel"}


def table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> str:
    """A Markdown table that also lines up in a terminal. Columns after `text_columns` align right."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * (width - 1) + "-:"[i >= text_columns] for i, width in enumerate(widths)])
    pads = [str.ljust if i < text_columns else str.rjust for i in range(len(widths))]
    return "\n".join(
        f"| {' | '.join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True))} |"
        for row in cells
    )


def listing(lines: list[dict[str, str]]) -> str:
    """A table whose header is the lines' keys."""
    return table(list(lines[0]), (list(line.values()) for line in lines))


def ladder_table(rows: list[dict[str, Any]], peak_gflops: float) -> str:
    naive = {row["workload"]: row["examples_per_second"] for row in rows if row["rung"] == "naive"}

    def cells(row: dict[str, Any]) -> list[str]:
        rate, baseline = row["examples_per_second"], naive.get(row["workload"])
        speed_up = f"{rate / baseline:.{1 if rate >= baseline else 3}f}x" if baseline else ""
        gflops, share = row["dense_equivalent_gflops"], row["useful_gflops"] / peak_gflops
        names = [row["mode"], row["workload"], row["rung"]]
        return [*names, f"{rate:,.0f}", f"{gflops:,.2f}", f"{share:.1%}", speed_up]

    header = ["Mode", "Workload", "Rung", "Examples/s", "GFLOP/s*", "Of peak**", "Over naive C"]
    return (
        f"{table(header, map(cells, rows), text_columns=3)}\n\n"
        "*  Dense-equivalent: zeros that were skipped count as done, so it can exceed the peak.\n"
        "** Useful work only: multiply-adds whose left operand is not zero, over the peak of all threads."
    )


def save_run(path: Path, facts: dict[str, Any], rows: list[dict[str, Any]]) -> None:
    path.write_text(json.dumps({"format": _FORMAT, "machine": facts, "ladder": rows}, indent=1) + "\n")


def load_run(path: Path) -> Run:
    """Read what a comparison needs: the machine, and examples a second on the auto rung."""
    try:
        saved = json.loads(path.read_bytes())
        if saved["format"] != _FORMAT:
            raise ValueError(f"its format is {saved['format']!r}")
        return {key: str(saved["machine"][key]) for key in _FACTS} | {
            "name": path.stem,
            "peak_gflops": float(saved["machine"]["peak_gflops"]),
            "data": saved["machine"]["data"],
            "rates": {
                (str(row["mode"]), str(row["workload"])): float(row["examples_per_second"])
                for row in saved["ladder"]
                if row["rung"] == "auto"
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
    rows = [[title, *(run[key] for run in runs)] for key, title in _FACTS.items()]
    rows.append(["Measured peak, GFLOP/s", *(f"{run['peak_gflops']:,.0f}" for run in runs)])
    for key in shared_workloads(runs):
        rates = [run["rates"][key] for run in runs]
        rows.append([": ".join(key), *(f"{rate:,.0f} ({rate / rates[0]:.2f}x)" for rate in rates)])
    text = table(["", *(run["name"] for run in runs)], rows)
    text += "\n\nExamples a second on the auto backend, and relative to the first run."
    if any(run["data"] != runs[0]["data"] for run in runs):
        text += "\nThe runs used different images, so their mnist and fashion rows did different work."
    return text
