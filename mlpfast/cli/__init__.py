"""The ``mlpfast`` command.

Each subcommand is a module whose ``register(subparsers)`` adds a parser and sets ``run=function(args)``.
"""

import argparse
import errno
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from mlpfast._text import printable

from . import bench, demo, evaluate, export, info, inspect, predict, train

_SUBCOMMANDS = (demo, train, evaluate, predict, inspect, export, bench, info)
# What the library raises for bad input or a bad environment. Anything else is a bug and keeps its traceback.
_USER_ERRORS = (ValueError, TypeError, OSError, ImportError, MemoryError, FloatingPointError)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {printable(message)} (see '{self.prog} --help')\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv` (default: the process's arguments) and return its exit status."""
    parser = _Parser(prog="mlpfast", description="Train and run multilayer perceptrons on the CPU, fast.")
    parser.set_defaults(run=lambda _: parser.print_help())
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")
    for subcommand in _SUBCOMMANDS:
        subcommand.register(subparsers)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Windows would write to a pipe or a file in a code page that lacks most letters.
        sys.stdout.reconfigure(
            encoding="utf-8" if sys.platform == "win32" else None, errors="backslashreplace"
        )
    try:
        args = parser.parse_args(argv)
        args.run(args)
        sys.stdout.flush()
    except SystemExit as stop:
        if isinstance(stop.code, str):
            return _fail(stop.code)
        return stop.code or 0
    except KeyboardInterrupt as stop:
        return _fail(str(stop) or "interrupted", 128 + signal.SIGINT)
    except _USER_ERRORS as error:
        if _is_broken_pipe(error):
            # The reader, such as `head`, has left. Python flushes again at exit, which must not fail too.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 128 + 13  # SIGPIPE, which Windows has no name for
        return _fail(str(error) or type(error).__name__)
    return 0


def _is_broken_pipe(error: Exception) -> bool:
    is_invalid = isinstance(error, OSError) and error.errno == errno.EINVAL and error.filename is None
    return isinstance(error, BrokenPipeError) or (sys.platform == "win32" and is_invalid)


def _fail(message: str, status: int = 1) -> int:
    print("mlpfast: error:", printable(message), file=sys.stderr)
    return status
