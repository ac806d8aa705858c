"""``mlpfast info``: what the engine found on this machine."""

import argparse

import mlpfast

from ._common import Subparsers


def register(subparsers: Subparsers) -> None:
    summary = "show the CPU, kernels, BLAS and threads in use"
    subparsers.add_parser("info", help=summary, description=summary).set_defaults(run=run)


def run(_args: argparse.Namespace) -> None:
    print(mlpfast.info())
