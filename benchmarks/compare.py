"""Time mlpfast against its peers on the fixed workloads, by the method in benchmarks/harness.py.

python -m benchmarks.compare --output run.json --chart run.png
python -m benchmarks.compare --load run.json --chart run.svg       # tables and chart from a saved run
MLPFAST_ISA=avx2 python -m benchmarks.compare --engines mlpfast    # mlpfast alone, with shares of peak
"""

import json
import sys
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks import harness
from benchmarks.peers import ENGINES, OURS, PRECISIONS
from mlpfast._bench import MODES, TRAINING, WORKLOADS, Panel, describe, draw_bars

PLAN = harness.TimingPlan(training_seconds=0.6, inference_seconds=0.045, max_epochs=5)
QUICK_PLAN = harness.TimingPlan(training_seconds=0.2, inference_seconds=0.025, max_epochs=5)
UNITS = {"training": ("ms an epoch", 1e3), "inference": ("µs a call", 1e6)}


def engine_times(row: harness.Row) -> dict[str, float]:
    times = {OURS: harness.medians(row)[harness.DEFAULT], **harness.peer_times(row)}
    return {ENGINES[engine].title: seconds for engine, seconds in times.items()}


def _figure(time: float) -> str:
    return f"{time:,.{(time < 100) + (time < 10)}f}"


def precision_report(mode: str, rows: list[harness.Row], precision: str) -> str:
    unit, factor = UNITS[mode]
    lines = []
    for row in rows:
        own, full = (
            harness.medians(row)[harness.DEFAULT._replace(precision=p)] for p in (precision, "float32")
        )
        line = {
            "Workload": row["label"],
            "mlpfast": _figure(own * factor),
            "Over its float32": f"{full / own:.2f}x",
        }
        if harness.peer_times(row):
            peer = harness.fastest_peer(row, precision)
            line |= {
                "Fastest peer": _figure(harness.medians(row)[peer] * factor),
                "Which": harness.title(peer),
            }
            line["Over fastest peer"] = f"{harness.ratio(row, precision):.2f}x"
            line["Range"] = "{:.2f} to {:.2f}".format(*harness.ratio_range(row, precision))
        lines.append(line)
    return f"### {mode.capitalize()} in {precision}: {unit}\n\n{harness.records_table(lines)}"


def mode_report(mode: str, rows: list[harness.Row], facts: dict[str, Any]) -> str:
    unit, factor = UNITS[mode]
    lines = []
    for row in rows:
        times = {title: seconds * factor for title, seconds in engine_times(row).items()}
        line = {"Workload": row["label"]}
        line |= {title: _figure(time) for title, time in times.items()}
        if len(times) > 1:
            line["Over fastest peer"] = f"{harness.ratio(row):.2f}x"
            line["Range"] = "{:.2f} to {:.2f}".format(*harness.ratio_range(row))
        gflops = row["dense_equivalent_flops"] / harness.medians(row)[harness.DEFAULT] / 1e9
        line["Dense-equivalent GFLOP/s"] = f"{gflops:,.0f}"
        line["Useful share of peak"] = f"{harness.share_of_peak(row, facts):.1%}"
        lines.append(line)
    share = geometric_mean(harness.share_of_peak(row, facts) for row in rows)
    return (
        f"### {mode.capitalize()}: {unit}\n\n{harness.records_table(lines)}\n\n"
        f"Useful share of the {facts['isa']} peak, geometric mean: {share:.1%}"
    )


def draw(run: dict[str, Any], path: Path) -> None:
    panels: dict[str, Panel] = {}
    for row in run["rows"]:
        times = engine_times(row)
        fastest_peer = min(harness.peer_times(row).values())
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
        f"{facts['cpu']}, {facts['isa']}, threads: {facts['threads']}. float32,"
        f" medians of {run['rounds']} fresh processes. Each peer at the faster of one thread and all."
    )
    series = list(dict.fromkeys(title for row in run["rows"] for title in engine_times(row)))
    draw_bars(path, "Speed relative to the fastest peer (longer is faster)", note, panels, series)


def main() -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--workloads", nargs="+", choices=TRAINING, default=list(TRAINING))
    parser.add_argument("--chart", type=Path, metavar="IMAGE", help="draw the ratios")
    args = parser.parse_args()
    if args.load:
        run = json.loads(args.load.read_text())
    else:
        workloads = [workload for workload in WORKLOADS if workload.name in args.workloads]
        run = harness.run_comparison(workloads, args, QUICK_PLAN if args.engines == [OURS] else PLAN)
        harness.save(run, args.output)

    print(describe(run["machine"]))
    print("Peers:", ", ".join(f"{name} {v}" for name, v in run["versions"].items()) or "none")
    print(f"Medians of {run['rounds']} fresh processes. The range is that of the ratio in single rounds.")
    for mode in MODES:
        if rows := [row for row in run["rows"] if row["mode"] == mode]:
            print(f"\n{mode_report(mode, rows, run['machine'])}")
            for precision in PRECISIONS[1:]:
                if harness.own_time(rows[0], precision):
                    print(f"\n{precision_report(mode, rows, precision)}")
    if failures := harness.failed_checks(run):
        sys.exit("\n".join(failures))
    if args.chart:
        if not run["rows"] or not all(map(harness.peer_times, run["rows"])):
            sys.exit("The chart shows ratios, so every row needs a peer.")
        draw(run, args.chart)


if __name__ == "__main__":
    main()
