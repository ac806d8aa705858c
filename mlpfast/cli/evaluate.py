"""``mlpfast evaluate``: score a saved model."""

import argparse

from mlpfast import MLP

from . import _common, _data


def register(subparsers: _common.Subparsers) -> None:
    parser = _common.add_command(
        subparsers,
        "evaluate",
        "score a model on a data set",
        "Prints accuracy, or R² for regression, on the test part; without one, on X and y.",
    )
    _common.add_model_argument(parser)
    parser.add_argument("data", metavar="DATA", help=_data.HELP)
    _data.add_divide_option(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    net = MLP.load(args.model)
    part, X, y = _data.load_for_scoring(net, args.data, args.divide)
    facts, words = _common.measure(net, X, y)
    _common.report(args, {"part": part, **facts}, [f"{'Test' if part == 'test' else 'Overall'} {words}"])
