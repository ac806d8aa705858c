"""``mlpfast inspect``: a model's summary and pictures, or the counts for bare sizes."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mlpfast import MLP
from mlpfast._architecture import Architecture, check_sizes, count_classes
from mlpfast._inspection import Summary, reads_inputs
from mlpfast._text import printable

from . import _common, _data, _output, _table_options

_TABLE_OPTIONS = ("target", *_table_options.READING)


def register(subparsers: _common.Subparsers) -> None:
    parser = _common.add_command(
        subparsers,
        "inspect",
        "show a model's layers and draw what it has learnt",
        "Bare sizes, such as 784-32-32-32-10, give the counts of a network that does not exist yet. "
        "A tabular model shows how it reads each column, and its out-of-fold scores.",
    )
    parser.add_argument("model", metavar="MODEL|SIZES", help="a saved model, or layer sizes")
    parser.add_argument(
        "--plots",
        type=_common.user_path,
        metavar="FOLDER",
        help="write PNGs here: the parameters' shares, templates and learning curves, or the importances",
    )
    parser.add_argument(
        "--data",
        metavar="DATA",
        help=f"with --plots, add an explanation and pictures of the errors on: a table file, {_data.HELP}",
    )
    _data.add_divide_option(parser)
    _table_options.add_group_with_target(parser)
    parser.set_defaults(run=run)


def _draw(args: argparse.Namespace, shape: Architecture, net: MLP | None) -> list[Path]:
    from mlpfast import plot

    drawings: dict[str, Callable[[], Any]] = {}
    if shape.n_parameters:
        drawings["parameter_shares"] = lambda: plot.parameter_shares(net or shape.sizes)
    if net:
        if reads_inputs(shape):
            drawings["templates"] = lambda: plot.templates(net)
        if net.history["loss"]:
            drawings["learning_curves"] = lambda: plot.learning_curves(net)
        if args.data:
            _, X, y = _data.load_for_scoring(net, args.data, args.divide)
            if shape.dense_ops:
                drawings["explanation"] = lambda: plot.explanation(net.explain(X[:1]))
            if count_classes(net.output, net.n_outputs):
                drawings["confusion_matrix"] = lambda: plot.confusion_matrix(net, X, y)
                drawings["mistakes"] = lambda: plot.mistakes(net, X, y)
    if not drawings:
        raise ValueError(f"{args.model} has no parameters and no history, so --plots has nothing to draw")
    return _output.save_plots(drawings, args.plots, args.model, args.data)


def run(args: argparse.Namespace) -> None:
    path, net = _common.user_path(args.model), None
    if _common.is_tabular(path):
        _common.refuse_options(args, ("divide",), "is for networks")
        if not args.data:
            _common.refuse_options(args, _TABLE_OPTIONS, "needs --data")
        if not args.plots:
            _common.refuse_options(args, ("data",), "needs --plots FOLDER")
        from . import _tables

        return _tables.inspect(args)
    _common.refuse_options(args, _TABLE_OPTIONS, "is for tabular models")
    if not path.is_file() and (bare := _common.parse_sizes(args.model)):
        output = "softmax" if check_sizes(bare)[-1] > 1 else "identity"
        summary = Summary(Architecture.checked(bare, "relu", 0.0, output, "float32"))
    else:
        net = MLP.load(path)
        summary = net.summary()
    if args.data and not (args.plots and net):
        raise ValueError("--data adds pictures of a saved model: it needs a MODEL and --plots FOLDER")
    shape = summary.architecture
    plots = _draw(args, shape, net) if args.plots else []
    facts = {
        "sizes": shape.sizes,
        "outputs": shape.outputs,
        "output": shape.output,
        "precision": summary.precision or shape.dtype.name,
        "parameters": summary.n_parameters,
        "layers": [{"weights": op.inputs * op.outputs, "biases": op.outputs} for op in shape.dense_ops],
        "norms": [{"gains": op.outputs, "biases": op.outputs} for op in shape.ops if op.kind == "norm"],
        "plots": list(map(str, plots)),
    }
    _common.report(args, facts, [str(summary), *(f"Drew {printable(path)}" for path in plots)])
