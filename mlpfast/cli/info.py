"""``mlpfast info``: what the engine found on this machine."""

import argparse
from typing import Any

import mlpfast


def register(subparsers: argparse._SubParsersAction[Any]) -> None:
    summary = "show the CPU, kernels, BLAS and threads in use"
    subparsers.add_parser("info", help=summary, description=summary).set_defaults(run=run)


def run(_args: argparse.Namespace) -> None:
    print(mlpfast.info())
