"""``mlpfast demo``: train the reference network and report its accuracy and speed."""

import argparse
import os
import statistics
import time
import timeit

import mlpfast
from mlpfast import datasets
from mlpfast._text import printable

from . import _common, _data

HIDDEN_UNITS = 128
LEARNING_RATE = 0.5
BATCH_SIZE = 64
EPOCHS = 30
_PREDICTION_RUNS = 9


def register(subparsers: _common.Subparsers) -> None:
    parser = subparsers.add_parser(
        "demo",
        help="train 784-128-10 on handwritten digits",
        description="Train 784-128-10 on handwritten digits; print its summary, test accuracy and speed.",
    )
    parser.add_argument(
        "--data",
        default="sample",
        metavar="NAME|FOLDER",
        help="sample (the default: part of MNIST, needs no network), mnist or fashion-mnist (read from "
        "MLPFAST_DATA, or downloaded once), or a folder of IDX files",
    )
    parser.add_argument(
        "--epochs", type=int, default=EPOCHS, help="passes over the data (default: %(default)s)"
    )
    parser.add_argument("--seed", type=int, default=0, help="seeds the weights and shuffling (default: 0)")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    title, ((X, y), (X_test, y_test)) = _load(args.data)
    n_classes = int(max(y.max(), y_test.max())) + 1
    net = mlpfast.MLP([X.shape[1], HIDDEN_UNITS, n_classes], seed=args.seed)
    print(f"Data: {printable(title)}")
    print(f"      {len(X):,} training and {len(X_test):,} test images", flush=True)

    start = time.perf_counter()
    net.fit(X, y, epochs=args.epochs, batch_size=BATCH_SIZE, optimizer=mlpfast.SGD(lr=LEARNING_RATE))
    fit_seconds = time.perf_counter() - start
    _, accuracy = _common.measure(net, X_test, y_test)
    predict_seconds = statistics.median(
        timeit.repeat(lambda: net.predict_proba(X_test), number=1, repeat=_PREDICTION_RUNS)
    )

    print(f"\n{net.summary()}\n")
    print(f"Test {accuracy}")
    print(
        f"Training:      {args.epochs * len(X) / fit_seconds:,.0f} examples/s "
        f"({fit_seconds:.2f} s; epochs {args.epochs}, batch {BATCH_SIZE}, SGD at {LEARNING_RATE})"
    )
    print(f"Prediction:    {len(X_test) / predict_seconds:,.0f} examples/s")


def _load(data: str) -> tuple[str, datasets.Splits]:
    if named := _data.named(data):
        title, load = named
        return title, load()
    if not os.path.exists(os.path.expanduser(data)):
        raise ValueError(f"--data must be {', '.join(_data.NAMED)} or a folder that exists, got {data!r}")
    return data, datasets.load_idx_folder(data)
