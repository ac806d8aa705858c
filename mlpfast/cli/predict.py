"""``mlpfast predict``: a model's answers for pictures of digits and for NumPy files."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from mlpfast import MLP
from mlpfast._checks import Array
from mlpfast._pictures import image_shape_of

from . import _common, _data

_NUMPY_SUFFIXES = (".npy", ".npz")


def register(subparsers: _common.Subparsers) -> None:
    parser = _common.add_command(
        subparsers,
        "predict",
        "read pictures of digits, or predict for arrays",
        "Prints a line for each example, with tabs between its file, the answer and a class's probability.",
    )
    _common.add_model_argument(parser)
    parser.add_argument(
        "files",
        type=_common.user_path,
        nargs="+",
        metavar="FILE",
        help="a drawing or photo of one digit (PNG, JPEG, ...), or an .npy or .npz with one example a row",
    )
    _data.add_divide_option(parser)
    parser.set_defaults(run=run)


def _read_picture(net: MLP, path: Path) -> Array:
    if [length for length in image_shape_of(net) or () if length > 1] != [28, 28]:
        raise ValueError(f"{path} is not an .npy or .npz, and pictures need a model of 28 x 28 images")
    from mlpfast.images import read_digit

    return _data.pixels_for(net, read_digit(path).reshape(1, -1))


def _answers(net: MLP, path: Path, divisor: float | None) -> list[dict[str, Any]]:
    is_array = path.suffix.lower() in _NUMPY_SUFFIXES
    X = (
        _data.array_for(net, _data.read_examples(path), divisor, path)
        if is_array
        else _read_picture(net, path)
    )
    X = net._model.read(X, str(path)).values  # one example alone becomes a batch of one
    columns = {"row": np.arange(len(X))} if is_array else {}
    columns["prediction"] = net.predict(X)
    if net.output in ("softmax", "sigmoid"):
        columns["probabilities"] = net.predict_proba(X)
    if net._model.architecture.n_classes:
        columns["probability"] = columns["probabilities"].max(axis=1)
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [{"file": str(path), **dict(zip(columns, row, strict=True))} for row in rows]


def _line(answer: dict[str, Any]) -> str:
    source = answer["file"] + (f"[{answer['row']}]" if "row" in answer else "")
    if "probability" in answer:
        return f"{source}\t{_common.as_text(answer['prediction'])}\t{answer['probability']:.4f}"
    return "\t".join([source, *(f"{value:.9g}" for value in np.atleast_1d(answer["prediction"]))])


def run(args: argparse.Namespace) -> None:
    net = MLP.load(args.model)
    answers = [answer for path in args.files for answer in _answers(net, path, args.divide)]
    facts = {"classes": None if net.classes is None else net.classes.tolist(), "predictions": answers}
    _common.report(args, facts, [] if args.json else list(map(_line, answers)))
