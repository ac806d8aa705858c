"""`mlpfast bench`: time this CPU, or set saved runs side by side."""

import argparse
import os
from pathlib import Path
from typing import Any

import mlpfast
from mlpfast._text import printable

from . import _common, _output


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "bench",
        help="time this CPU, or compare saved runs",
        description="Time textbook loops, sgemm, the tuned path and each precision on this CPU, "
        "and save the run as JSON. Images come from MLPFAST_DATA, or else from the shipped sample.",
    )
    parser.add_argument("--isa", help="use these kernels: avx512, avx2, neon or portable (default: the best)")
    parser.add_argument("--threads", type=int, help="use this many threads (default: all)")
    parser.add_argument("--workloads", nargs="+", metavar="NAME", help="time only these (default: all)")
    parser.add_argument("--output", type=Path, help="save here (default: a new file in this folder)")
    _common.add_force_option(parser)
    parser.add_argument("--compare", type=Path, nargs="+", metavar="JSON", help="print these saved runs")
    parser.add_argument("--chart", type=Path, metavar="IMAGE", help="with --compare, draw a chart as well")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    if args.compare:
        _compare(args)
    elif args.chart:
        raise ValueError("--chart draws saved runs: name them with --compare")
    else:
        _measure(args)


def _compare(args: argparse.Namespace) -> None:
    from mlpfast._bench import draw_runs, load_run, side_by_side

    if args.isa or args.threads or args.workloads or args.output:
        raise ValueError("--compare reads saved runs: it takes no option but --chart")
    runs = [load_run(path) for path in args.compare]
    print(side_by_side(runs))
    if args.chart:
        _output.check(args.chart, True, *args.compare)
        texts = ("name", "cpu", "isa", "threads")
        draw_runs(args.chart, [run | {key: printable(run[key]) for key in texts} for run in runs])
        print(f"Drew {printable(args.chart)}")


def _measure(args: argparse.Namespace) -> None:
    from mlpfast import _bench

    known = _bench.TRAINING
    names = args.workloads or list(known)
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"--workloads got {', '.join(unknown)}; choose from {', '.join(known)}")
    if args.threads is not None:
        if args.threads < 1:
            raise ValueError(f"--threads must be at least 1, got {args.threads}")
        known["table"].network(threads=args.threads)  # refuses a count that is too large
    if args.isa:
        if args.isa not in (isas := mlpfast.info()["isas"]):
            raise ValueError(f"--isa got {args.isa}; this CPU runs {', '.join(isas)}")
        os.environ["MLPFAST_ISA"] = args.isa

    facts = _bench.machine_facts(args.threads)
    path = args.output or _output.free_name(Path(f"mlpfast-bench-{facts['isa']}-{facts['threads']}t.json"))
    _output.check(path, args.force)
    print(_bench.describe(facts), end="\n\n", flush=True)
    rows = list(
        _bench.time_backends(
            (w for w in _bench.WORKLOADS if w.name in names), facts["peak_gflops"], args.threads
        )
    )
    print(_bench.results_table(rows, facts["peak_gflops"]))
    if args.isa:
        print("--isa chose mlpfast's own kernels. sgemm kept the BLAS kernel named above.")
    _output.save(lambda file: _bench.save_run(file, facts, rows), path, args.force)
    print(f"Saved {printable(path)}")
