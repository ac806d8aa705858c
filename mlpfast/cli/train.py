"""``mlpfast train``: fit a new network or tabular model, and save it."""

import argparse
import contextlib
import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from mlpfast import MLP, SGD, Adam, Cosine, _engine
from mlpfast._checks import Array
from mlpfast._text import printable

from . import _common, _data, _output, _table_options

HIDDEN_UNITS = 128
FEW_CLASSES = 50
SGD_RATE = 0.1

_FOR_TABLES = ("task", "ignore", "categorical", "effort", "time_limit", "folds", *_table_options.READING)
_FOR_NETWORKS = (
    *("sizes", "activation", "head", "dropout", "epochs", "batch_size", "optimizer", "lr", "momentum"),
    *("weight_decay", "cosine", "validation", "patience"),
)


def _sizes(text: str) -> list[int]:
    if sizes := _common.parse_sizes(text):
        return sizes
    raise argparse.ArgumentTypeError(f"expected sizes from inputs to outputs, as in 784-128-10, got {text!r}")


def register(subparsers: _common.Subparsers) -> None:
    parser = _common.add_command(
        subparsers,
        "train",
        "train a model and save it",
        "Examples: mlpfast train houses.csv --target price; "
        "mlpfast train sample --sizes 784-128-10 -o digits.safetensors",
    )
    parser.add_argument(
        "data",
        metavar="DATA",
        help=f"a table (CSV, TSV, Parquet or xlsx), {_data.HELP} with X and y (and X_test and y_test)",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=_common.user_path,
        default="model.safetensors",
        metavar="MODEL",
        help="where to save the model (default: %(default)s)",
    )
    _common.add_force_option(parser)
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress on stderr")

    add = parser.add_argument
    add("--seed", type=int, default=0, metavar="N", help="seeds the weights and shuffling (default: 0)")
    add("--threads", type=int, metavar="N", help="the most to use (default: all cores)")

    add = _table_options.add_group(parser).add_argument
    add("--target", metavar="COLUMN", help="the column to predict")
    add("--task", choices=("classification", "regression"), help="(default: what the target suggests)")
    add("--ignore", action="append", metavar="COLUMN", help="leave this column out; may be repeated")
    add("--categorical", action="append", metavar="COLUMN", help="read it as codes; may be repeated")
    add("--effort", type=float, metavar="E", help="more is slower and more accurate (default: 1)")
    add("--time-limit", type=float, metavar="SECONDS", help="for the fit (default: none)")
    add("--folds", type=int, metavar="N", help="parts of the rows that are held out in turn")

    add = parser.add_argument_group("network").add_argument
    add("--sizes", type=_sizes, help=f"such as 784-32-32-10 (default: one hidden layer of {HIDDEN_UNITS})")
    add("--activation", choices=_engine.ACTIVATIONS, default="relu", help="in hidden layers (default: relu)")
    add(
        "--head",
        choices=_engine.OUTPUT_FUNCTIONS,
        help="the output function: softmax for classes (the default), sigmoid for yes or no, identity for "
        "regression, exp for counts",
    )
    add("--dropout", type=float, default=0.0, metavar="SHARE", help="of the hidden units (default: 0)")

    add = parser.add_argument_group("training a network").add_argument
    add("--epochs", type=int, metavar="N", help="passes over the data (default: 10, or 2,000 steps if more)")
    add("--batch-size", type=int, default=64, metavar="N", help="examples in a step (default: 64)")
    add("--optimizer", type=str.lower, choices=("adam", "sgd"), help="(default: Adam, at a rate that suits)")
    add(
        "--lr", type=float, metavar="RATE", help=f"(with --optimizer: {Adam.lr} for adam, {SGD_RATE} for sgd)"
    )
    add("--momentum", type=float, default=0.0, metavar="M", help="for sgd (default: 0)")
    add("--weight-decay", type=float, default=0.0, metavar="D", help="(default: 0)")
    add("--cosine", action="store_true", help="lower the rate to zero along a cosine")
    add("--validation", type=float, metavar="SHARE", help="hold out this share of the rows, such as 0.1")
    add("--patience", type=int, metavar="N", help="stop after N epochs without a lower validation loss")
    parser.set_defaults(run=run)


def _optimizer(args: argparse.Namespace) -> SGD | Adam | None:
    """None leaves it to the default recipe."""
    if args.optimizer == "sgd":
        return SGD(SGD_RATE if args.lr is None else args.lr, args.momentum, weight_decay=args.weight_decay)
    if args.momentum:
        raise ValueError("--momentum needs --optimizer sgd")
    if args.optimizer is None and args.lr is None and not args.weight_decay:
        return None
    return Adam(Adam.lr if args.lr is None else args.lr, weight_decay=args.weight_decay)


def _are_amounts(y: Array, may_guess: bool) -> bool:
    """Fractions are. So, at a guess, are many whole numbers that leave their range thinly covered."""
    if y.dtype.kind == "f" and (np.floor(y) < y).any():
        return True
    values = np.unique(y).tolist() if may_guess and y.dtype.kind in "iuf" else []
    return len(values) > FEW_CLASSES and len(y) < 2 * (values[-1] - values[0] + 1)


def _layer_sizes(args: argparse.Namespace, X: Array, y: Array) -> list[int]:
    inputs, outputs = math.prod(X.shape[1:]), math.prod(y.shape[1:])
    if args.head in (None, "softmax") and outputs == 1:
        if _are_amounts(y, may_guess=args.head is None):
            raise ValueError(
                f"the targets in {args.data} look like amounts, not classes; for regression pass "
                "--head identity, or --head softmax if they are whole numbers that name classes"
            )
        outputs = max(len(np.unique(y)), 2)
    sizes: list[int] = args.sizes or [inputs, HIDDEN_UNITS, outputs]
    if sizes[0] != inputs:
        raise ValueError(f"--sizes must start with {inputs}, the inputs in {args.data}, got {sizes[0]}")
    if sizes[-1] < outputs:
        raise ValueError(f"--sizes must end with {outputs}, the outputs for {args.data}, got {sizes[-1]}")
    return sizes


def _progress_lines() -> Callable[[MLP], None]:
    """For logs, where a bar is noise: the first epoch, then at most a line a second."""
    due = 0.0

    def after_epoch(net: MLP) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due, history = time.monotonic() + 1, net.history
            figures = ", ".join(f"{name} {curve[-1]:.4g}" for name, curve in history.items())
            print(f"epoch {len(history['loss'])}: {figures}", file=sys.stderr, flush=True)

    return after_epoch


@contextlib.contextmanager
def _sigterm_as_ctrl_c() -> Iterator[None]:
    """Containers and job schedulers stop a program with SIGTERM."""
    with contextlib.ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            undo.callback(
                signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler)
            )
        yield


@contextlib.contextmanager
def _saved_on_ctrl_c(net: MLP, path: Path) -> Iterator[None]:
    """An unfinished model replaces no file, even under --force."""
    try:
        yield
    except KeyboardInterrupt:
        if not net.biases[-1].any():  # they start at zero, so no step was taken
            raise
        saved = None
        while not saved:
            with contextlib.suppress(KeyboardInterrupt):  # people press it twice
                saved = _output.rescue(net.save, path)
        raise KeyboardInterrupt(f"interrupted; saved the model so far as {saved}") from None


def run(args: argparse.Namespace) -> None:
    _output.check(args.output, args.force, args.data)
    if args.target is not None:
        _common.refuse_options(args, _FOR_NETWORKS, "is for networks; a tabular model chooses its own")
        if _table_options.is_table(args.output):
            raise ValueError(f"-o names the model to write, but {args.output} is a table's name")
        from . import _tables

        return _tables.train(args)
    if _table_options.is_table(args.data) and not _common.user_path(args.data).is_dir():
        raise ValueError(f"{args.data} is a table: pass --target COLUMN to say what to predict")
    _common.refuse_options(args, _FOR_TABLES, "is for tables, which need --target COLUMN")
    optimizer = _optimizer(args)
    if args.patience is not None and args.validation is None:
        raise ValueError("--patience watches the validation loss: add --validation 0.1")
    data = _data.load(args.data)
    if data.train is None:
        raise ValueError(f"{args.data} holds only test data; training needs arrays named X and y")
    X, y = data.train
    net = MLP(
        _layer_sizes(args, X, y),
        activation=args.activation,
        output=args.head or "softmax",
        dropout=args.dropout,
        seed=args.seed,
        threads=args.threads,
    )
    on_terminal = sys.stderr.isatty()
    with _sigterm_as_ctrl_c(), _saved_on_ctrl_c(net, args.output):
        net.fit(
            X,
            y,
            epochs=args.epochs,
            batch_size=args.batch_size,
            optimizer=optimizer,
            schedule=Cosine() if args.cosine else None,
            validation=args.validation,
            patience=args.patience,
            callback=None if args.quiet or on_terminal else _progress_lines(),
            progress=on_terminal and not args.quiet,
        )
        _output.save(net.save, args.output, args.force)

    epochs = len(net.history["loss"])
    kept = f", kept epoch {net.best_epoch}" if net.best_epoch else ""
    lines = [str(net.summary()), f"Examples: {len(X):,}; epochs: {epochs:,}{kept}"]
    test = None
    if data.test:
        try:
            test, words = _common.measure(net, *data.test)
        except (ValueError, TypeError) as error:
            raise ValueError(f"saved {args.output}, but cannot score the test data: {error}") from None
        lines.append(f"Test {words}")
    facts = {
        "model": str(args.output),
        "sizes": net.sizes,
        "parameters": net.n_parameters,
        "epochs": epochs,
        "best_epoch": net.best_epoch,
        "history": net.history,
        "test": test,
    }
    _common.report(args, facts, [*lines, f"Saved {printable(args.output)}"])
