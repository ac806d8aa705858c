"""``mlpfast export``: write a saved model as ONNX or as C."""

import argparse

from mlpfast import MLP

from . import _common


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
    _common.require_new_file(args.file, args.force)
    writers[kind](MLP.load(args.model), args.file)
    _common.report(args, {"file": str(args.file), "format": kind}, [f"Wrote {args.file}"])
