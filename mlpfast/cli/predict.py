"""``mlpfast predict``: a model's predictions for tables, pictures of digits and NumPy files."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from mlpfast import MLP
from mlpfast._architecture import count_classes
from mlpfast._checks import Array
from mlpfast._data import read_inputs
from mlpfast._inspection import image_shape_of
from mlpfast._text import printable

from . import _common, _data, _table_options

_NUMPY_SUFFIXES = (".npy", ".npz")


def register(subparsers: _common.Subparsers) -> None:
    parser = _common.add_command(
        subparsers,
        "predict",
        "predict for a table or for arrays, or read pictures of digits",
        "A tabular model writes the table's rows with a prediction column and probabilities. A network "
        "prints a line for each example, with tabs between its file, the answer and a class's probability.",
    )
    _common.add_model_argument(parser)
    parser.add_argument(
        "files",
        type=_common.user_path,
        nargs="+",
        metavar="FILE",
        help="a table, a drawing or photo of one digit (PNG, JPEG, ...), "
        "or an .npy or .npz with one example a row",
    )
    _data.add_divide_option(parser)
    _table_options.add_group(parser).add_argument(
        "-o",
        "--output",
        type=_common.user_path,
        metavar="OUT",
        help="a .csv, .tsv or .parquet (default: stdout)",
    )
    _common.add_force_option(parser)
    parser.set_defaults(run=run)


def _read_picture(net: MLP, path: Path) -> Array:
    if [length for length in image_shape_of(net) or () if length > 1] != [28, 28]:
        raise ValueError(f"{path} is not an .npy or .npz, and pictures need a model of 28 x 28 images")
    from mlpfast.images import read_digit

    return _data.pixels_for(net, read_digit(path).reshape(1, -1))


def _predictions(net: MLP, path: Path, divisor: float | None) -> list[dict[str, Any]]:
    is_array = path.suffix.lower() in _NUMPY_SUFFIXES
    X = (
        _data.array_for(net, _data.read_examples(path), divisor, path)
        if is_array
        else _read_picture(net, path)
    )
    X = read_inputs(str(path), X, net.sizes[0], None, net.example_shape).values  # one example becomes a batch
    columns = {"row": np.arange(len(X))} if is_array else {}
    columns["prediction"] = net.predict(X)
    if net.output in ("softmax", "sigmoid"):
        columns["probabilities"] = net.predict_proba(X)
    if count_classes(net.output, net.n_outputs):
        columns["probability"] = columns["probabilities"].max(axis=1)
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [{"file": str(path), **dict(zip(columns, row, strict=True))} for row in rows]


def _line(result: dict[str, Any]) -> str:
    source = printable(result["file"]) + (f"[{result['row']}]" if "row" in result else "")
    if "probability" in result:
        return f"{source}\t{printable(result['prediction'])}\t{result['probability']:.4f}"
    return "\t".join([source, *(f"{value:.9g}" for value in np.atleast_1d(result["prediction"]))])


def run(args: argparse.Namespace) -> None:
    if _common.is_tabular(args.model):
        _common.refuse_options(args, ("divide",), "is for networks")
        from . import _tables

        return _tables.predict(args)
    net = MLP.load(args.model)
    _common.refuse_options(args, ("output", "force", *_table_options.READING), "is for tabular models")
    predictions = [result for path in args.files for result in _predictions(net, path, args.divide)]
    facts = {"classes": None if net.classes is None else net.classes.tolist(), "predictions": predictions}
    _common.report(args, facts, [] if args.json else list(map(_line, predictions)))
