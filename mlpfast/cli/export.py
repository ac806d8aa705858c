"""``mlpfast export``: write a saved model as ONNX, as C or quantized."""

import argparse
from functools import partial

from mlpfast import MLP
from mlpfast._text import printable

from . import _common, _data, _output


def register(subparsers: _common.Subparsers) -> None:
    parser = _common.add_command(
        subparsers,
        "export",
        "write a model as ONNX, as one C file or quantized",
        "The file's ending picks the format.",
    )
    _common.add_model_argument(parser)
    parser.add_argument(
        "file", type=_common.user_path, metavar="FILE", help="a name ending in .onnx, .c or .safetensors"
    )
    parser.add_argument(
        "--quantize", choices=("bfloat16", "int8"), help="round the larger layers' weights to this"
    )
    parser.add_argument("--data", metavar="DATA", help=f"with --quantize, check the result on: {_data.HELP}")
    _data.add_divide_option(parser)
    _common.add_force_option(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    writers = {"onnx": MLP.to_onnx, "c": MLP.to_c, "safetensors": MLP.save}
    kind = args.file.suffix.lower().removeprefix(".")
    if kind not in writers:
        raise ValueError(f"the file's name must end in .onnx or .c, or in .safetensors, got {args.file}")
    if not args.quantize:
        _common.refuse_options(args, ("data", "divide"), "needs --quantize")
    _output.check(args.file, args.force, args.model, args.data)
    facts, lines = {"file": str(args.file), "format": kind, "precision": "float32"}, []
    if _common.is_tabular(args.model):
        _common.refuse_options(args, ("quantize",), "is for networks")
        if kind == "safetensors":
            raise ValueError(f"a tabular model is exported as .onnx or .c, got {args.file}")
        from . import _tables

        _tables.export(args, kind)
    else:
        net = MLP.load(args.model)
        if args.quantize:
            X = _data.load_for_scoring(net, args.data, args.divide)[1] if args.data else None
            net = net.quantize(args.quantize, X)
            lines.append(net.summary().describe_precision())
        _output.write(partial(writers[kind], net), args.file, args.force)
        facts["precision"] = net.precision
    _common.report(args, facts, [*lines, f"Wrote {printable(args.file)}"])
