"""Time mlpfast against its peers on the fixed workloads, by the method in benchmarks/race.py.

python -m benchmarks.compare --output run.json --chart run.png
python -m benchmarks.compare --load run.json --chart run.svg       # tables and chart from a saved run
MLPFAST_ISA=avx2 python -m benchmarks.compare --engines mlpfast    # mlpfast alone, with shares of peak
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks import race
from benchmarks.peers import ENGINES, OURS
from mlpfast.bench.chart import Panel, draw_bars
from mlpfast.bench.machine import describe
from mlpfast.bench.report import listing
from mlpfast.bench.workloads import MODES, TRAINING, WORKLOADS

PACE = race.Pace(training_seconds=0.6, inference_seconds=0.045, max_epochs=5)
QUICK_PACE = race.Pace(training_seconds=0.2, inference_seconds=0.025, max_epochs=5)
UNITS = {"training": ("ms an epoch", 1e3), "inference": ("µs a call", 1e6)}
# The speed that mlpfast aims at, over the fastest peer's, by batch size.
TARGETS = {
    "training": {
        "mnist": {64: 4},
        "mnist-narrow": {32: 3},
        "fashion": {128: 2},
        "table": {200: 2.5},
        "surrogate": {64: 2},
        "wide": {256: 1.35},
    },
    "inference": {
        "mnist": {1: 4, 64: 2, 10_000: 2.5},
        "table": {1: 4, 64: 2, 10_000: 1.8},
        "surrogate": {1: 4, 64: 2, 10_000: 1.15},
        "wide": {1: 1.3, 64: 1.1, 10_000: 1.05},
    },
}


def engine_times(row: race.Row) -> dict[str, float]:
    times = {OURS: race.medians(row)[race.DEFAULT], **race.peer_times(row)}
    return {ENGINES[engine].title: seconds for engine, seconds in times.items()}


def mode_report(mode: str, rows: list[race.Row], facts: dict[str, Any]) -> str:
    unit, factor = UNITS[mode]
    lines = []
    for row in rows:
        times = {title: seconds * factor for title, seconds in engine_times(row).items()}
        line = {"Workload": row["label"]}
        line |= {title: f"{time:,.{(time < 100) + (time < 10)}f}" for title, time in times.items()}
        if len(times) > 1:
            target = TARGETS[mode][row["name"]][row["batch"]]
            line["Over fastest peer"] = f"{race.ratio(row):.2f}x"
            line["Target"] = f"{target}x {'met' if race.ratio(row) >= target else 'missed'}"
        gflops = row["dense_equivalent_flops"] / race.medians(row)[race.DEFAULT] / 1e9
        line["Dense-equivalent GFLOP/s"] = f"{gflops:,.0f}"
        line["Useful share of peak"] = f"{race.share_of_peak(row, facts):.1%}"
        lines.append(line)
    share = geometric_mean(race.share_of_peak(row, facts) for row in rows)
    return (
        f"### {mode.capitalize()}: {unit}\n\n{listing(lines)}\n\n"
        f"Useful share of the {facts['isa']} peak, geometric mean: {share:.1%}"
    )


def draw(run: dict[str, Any], path: Path) -> None:
    panels: dict[str, Panel] = {}
    for row in run["rows"]:
        times = engine_times(row)
        fastest_peer = min(race.peer_times(row).values())
        if row["mode"] == "training":
            detail = "-".join(map(str, row["sizes"]))
        else:
            detail = f"{row['batch']:,} row{'s' * (row['batch'] > 1)}"
        panel = panels.setdefault(row["mode"].capitalize(), {})
        panel[f"{row['name']}\n{detail}"] = {
            title: fastest_peer / seconds for title, seconds in times.items()
        }
    facts = run["machine"]
    note = (
        f"{facts['cpu']}, {facts['isa']}, threads: {facts['threads']}. float32, medians of {run['rounds']}."
        " Each peer at the faster of one thread and all."
    )
    series = [ENGINES[engine].title for engine in (OURS, *run["versions"])]
    draw_bars(path, "Speed relative to the fastest peer (longer is faster)", note, panels, series)


def main() -> None:
    parser = race.argument_parser(__doc__)
    parser.add_argument("--workloads", nargs="+", choices=TRAINING, default=list(TRAINING))
    parser.add_argument("--chart", type=Path, metavar="IMAGE", help="draw the ratios")
    args = parser.parse_args()
    if args.load:
        run = json.loads(args.load.read_text())
    else:
        workloads = [workload for workload in WORKLOADS if workload.name in args.workloads]
        run = race.race_all(workloads, args, QUICK_PACE if args.engines == [OURS] else PACE)
        race.save(run, args.output)

    print(describe(run["machine"]))
    print("Peers:", ", ".join(f"{ENGINES[name].title} {v}" for name, v in run["versions"].items()) or "none")
    for mode in MODES:
        if rows := [row for row in run["rows"] if row["mode"] == mode]:
            print(f"\n{mode_report(mode, rows, run['machine'])}")
    if failures := race.failed_checks(run):
        sys.exit("\n".join(failures))
    if args.chart:
        if not run["rows"] or not all(map(race.peer_times, run["rows"])):
            sys.exit("The chart shows ratios, so every row needs a peer.")
        draw(run, args.chart)


if __name__ == "__main__":
    main()
