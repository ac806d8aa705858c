"""Time mlpfast against its peers on random shapes, by the method in benchmarks/harness.py.

Inputs (2 to 2,000), widths (4 to 2,048), outputs (1 to 1,000) and batches (1 to 4,096) are log-uniform; the
layers (1 to 6) and the non-zero share of the inputs (5 to 100 %) are uniform. One or two outputs make a
regression under Adam; more make a classifier under SGD or Adam. An epoch has 4 to 500 steps, fewer when a
step is costly. A peer that takes 2.5 times as long as the fastest peer in the first round cannot set the
ratio, and is not timed again. mlpfast also runs under each backend on one thread and on all, to judge `auto`.

python -m benchmarks.sweep                                    # 50 fresh shapes
python -m benchmarks.sweep --seed 7 --only 3 12 --mode training    # two shapes of that sweep again
"""

import json
import math
import random
import sys
from dataclasses import replace
from itertools import pairwise
from statistics import geometric_mean

import mlpfast
from benchmarks import harness
from benchmarks.peers import OURS, PRECISIONS
from benchmarks.worker import EngineConfig
from mlpfast._bench import MODES, Workload, describe

# Loading and compiling every shape again in each round would take far longer than the timings.
PLAN = harness.TimingPlan(
    training_seconds=0.025, inference_seconds=0.009, max_epochs=10, fresh_processes=False, drop_beyond=2.5
)


def random_workloads(seed: int, count: int) -> list[Workload]:
    """The first shapes of a seed are the same for any `count`."""
    draw = random.Random(seed)

    def log_uniform(low: int, high: int) -> int:
        return round(math.exp(draw.uniform(math.log(low), math.log(high))))

    workloads = []
    for number in range(1, count + 1):
        hidden = [log_uniform(4, 2048) for _ in range(draw.randint(0, 5))]
        sizes = (log_uniform(2, 2000), *hidden, log_uniform(1, 1000))
        batch, density = log_uniform(1, 4096), draw.randint(5, 100) / 100
        weights = sum(inputs * outputs for inputs, outputs in pairwise(sizes))
        rough_step_seconds = 2e-5 + weights * (1e-9 + batch * 5e-11) + batch * sum(sizes) * 2e-9
        rows = batch * min(500, max(4, int(0.012 / rough_step_seconds)))
        # Small rates keep every shape stable, so that the engines' results can be compared.
        workload = Workload(f"#{number}", sizes, "adam", 1e-4, batch, rows, density=density)
        if sizes[-1] <= 2:  # scikit-learn would give two classes a single output
            workload = replace(workload, output="identity")
        elif draw.random() < 0.5:
            workload = replace(workload, optimizer="sgd", lr=1 / (100 + sum(sizes)))
        workloads += [workload, workload.for_inference(batch)]
    return workloads


def _own_times(row: harness.Row) -> dict[EngineConfig, float]:
    return {
        c: time for c, time in harness.medians(row).items() if c.engine == OURS and c.precision == "float32"
    }


def best_variant(row: harness.Row) -> tuple[EngineConfig, float]:
    """mlpfast's fastest setting, and the default's time over that setting's."""
    times = _own_times(row)
    best = min(times, key=times.__getitem__)
    return best, times[harness.DEFAULT] / times[best]


def _shape_cells(row: harness.Row) -> dict[str, str]:
    shape = f"{row['name']} {'-'.join(map(str, row['sizes']))}"
    return {
        "Shape": shape + f", {row['optimizer']}" * (row["mode"] == "training"),
        "Batch": str(row["batch"]),
        "Non-zero": f"{row['density']:.0%}",
    }


def _microseconds(row: harness.Row, seconds: float) -> str:
    steps = row["rows"] // row["batch"] if row["mode"] == "training" else 1
    return f"{seconds / steps * 1e6:,.1f}"


def peer_report(rows: list[harness.Row], worst: int, precision: str) -> str:
    lines = []
    for row in sorted(rows, key=lambda row: harness.ratio(row, precision))[:worst]:
        peer, times = harness.fastest_peer(row, precision), harness.medians(row)
        sides = {"mlpfast": harness.DEFAULT._replace(precision=precision), "Fastest peer": peer}
        line = _shape_cells(row) | {title: _microseconds(row, times[side]) for title, side in sides.items()}
        line |= {"Which": harness.title(peer), "Ratio": f"{harness.ratio(row, precision):.2f}x"}
        lines.append(line | {"Range": "{:.2f} to {:.2f}".format(*harness.ratio_range(row, precision))})
    ratios = [harness.ratio(row, precision) for row in rows]
    return (
        f"In {precision}, over the fastest peer: geometric mean {geometric_mean(ratios):.2f}x,"
        f" lowest {min(ratios):.2f}x; {sum(r < 0.9 for r in ratios)} of {len(rows)} shapes are below 0.9x."
        f"\n\n{harness.records_table(lines)}"
    )


def auto_report(rows: list[harness.Row], worst: int) -> str:
    lines = []
    for row in sorted(rows, key=lambda row: -best_variant(row)[1])[:worst]:
        line = _shape_cells(row)
        for (_, threads, backend, _), seconds in _own_times(row).items():
            line[f"{backend}, {threads}" if backend else "default"] = _microseconds(row, seconds)
        lines.append(line | {"Default over best": f"{best_variant(row)[1]:.2f}"})
    costs = [best_variant(row)[1] for row in rows]
    return (
        f"The default's time over the best backend and thread count:"
        f" geometric mean {geometric_mean(costs):.2f},"
        f" highest {max(costs):.2f}; {sum(c <= 1.15 for c in costs)} of {len(rows)} shapes are within 15 %."
        f"\n\n{harness.records_table(lines)}"
    )


def main() -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: a fresh one")
    parser.add_argument("--shapes", type=harness.positive, default=50, metavar="N", help="default: 50")
    parser.add_argument(
        "--only", type=harness.positive, nargs="+", metavar="K", help="only these shapes, from 1"
    )
    parser.add_argument(
        "--worst", type=harness.positive, default=10, metavar="N", help="rows to list (default: 10)"
    )
    parser.add_argument("--no-backends", action="store_true", help="time mlpfast with its defaults only")
    args = parser.parse_args()
    if args.load:
        run = json.loads(args.load.read_text())
    else:
        print(f"Seed {args.seed}", file=sys.stderr)
        workloads = random_workloads(args.seed, max(args.only) if args.only else args.shapes)
        workloads = [w for w in workloads if not args.only or int(w.name[1:]) in args.only]
        counts = sorted({1, mlpfast.info()["threads"]})
        variants = [
            EngineConfig(OURS, threads, backend) for backend in ("fused", "blas") for threads in counts
        ]
        variants = [] if args.no_backends else [EngineConfig(OURS, 1, "auto"), *variants]
        run = {"seed": args.seed} | harness.run_comparison(workloads, args, PLAN, variants)
        harness.save(run, args.output)

    print(f"{describe(run['machine'])}\nSeed {run['seed']}")
    for mode in MODES:
        if rows := [row for row in run["rows"] if row["mode"] == mode]:
            print(f"\n### {mode.capitalize()}: µs a {'step' if mode == 'training' else 'call'}, worst first")
            for precision in PRECISIONS:
                if harness.peer_times(rows[0]) and harness.own_time(rows[0], precision):
                    print(f"\n{peer_report(rows, args.worst, precision)}")
            if any(timing["backend"] for timing in rows[0]["timings"]):
                print(f"\n{auto_report(rows, args.worst)}")
    if failures := harness.failed_checks(run):
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
