"""``mlpfast export``: write a saved model as ONNX or as C."""

import argparse
from functools import partial

from mlpfast import MLP
from mlpfast._text import printable

from . import _common, _output


def register(subparsers: _common.Subparsers) -> None:
    parser = _common.add_command(
        subparsers, "export", "write a model as ONNX or as one C file", "The file's ending picks the format."
    )
    _common.add_model_argument(parser)
    parser.add_argument("file", type=_common.user_path, metavar="FILE", help="a name ending in .onnx or .c")
    _common.add_force_option(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    writers = {"onnx": MLP.to_onnx, "c": MLP.to_c}
    kind = args.file.suffix.lower().removeprefix(".")
    if kind not in writers:
        raise ValueError(f"the file's name must end in .onnx or .c, got {args.file}")
    _output.check(args.file, args.force, args.model)
    _output.write(partial(writers[kind], _common.load_network(args.model)), args.file, args.force)
    _common.report(args, {"file": str(args.file), "format": kind}, [f"Wrote {printable(args.file)}"])
