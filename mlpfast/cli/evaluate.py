"""``mlpfast evaluate``: score a saved model."""

import argparse

from mlpfast import MLP

from . import _common, _data, _table_options


def register(subparsers: _common.Subparsers) -> None:
    parser = _common.add_command(
        subparsers,
        "evaluate",
        "score a model on a data set",
        "Prints accuracy, or R² for regression, on the test part; without one, on X and y. "
        "A tabular model is scored on every row of a table, beside a baseline.",
    )
    _common.add_model_argument(parser)
    parser.add_argument("data", metavar="DATA", help=f"a table file, {_data.HELP}")
    _data.add_divide_option(parser)
    _table_options.add_group_with_target(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    if _common.is_tabular(args.model):
        _common.refuse_options(args, ("divide",), "is for networks")
        from . import _tables

        return _tables.evaluate(args)
    net = MLP.load(args.model)
    _common.refuse_options(args, ("target", *_table_options.READING), "is for tabular models")
    part, X, y = _data.load_for_scoring(net, args.data, args.divide)
    facts, words = _common.measure(net, X, y)
    _common.report(args, {"part": part, **facts}, [f"{'Test' if part == 'test' else 'Overall'} {words}"])
