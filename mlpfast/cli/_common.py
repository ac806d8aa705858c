"""Arguments and output that several commands share."""

import argparse
import contextlib
import json
import re
from pathlib import Path
from typing import Any

import safetensors

from mlpfast import MLP
from mlpfast._checks import Array

type Subparsers = "argparse._SubParsersAction[Any]"


def add_command(subparsers: Subparsers, name: str, summary: str, details: str) -> argparse.ArgumentParser:
    description = f"{summary[0].upper()}{summary[1:]}. {details}"
    parser: argparse.ArgumentParser = subparsers.add_parser(name, help=summary, description=description)
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    parser.set_defaults(default_of=parser.get_default)
    return parser


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", type=user_path, metavar="MODEL", help="a file from 'train' or a model's save"
    )


def add_force_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-f", "--force", action="store_true", help="replace the file if it exists")


def user_path(text: str) -> Path:
    return Path(text).expanduser()


def refuse_options(args: argparse.Namespace, names: tuple[str, ...], reason: str) -> None:
    """An option that would have no effect is an error."""
    for name in names:
        if getattr(args, name) != args.default_of(name):
            raise ValueError(f"--{name.replace('_', '-')} {reason}")


def model_kind(path: Path) -> str:
    """The kind that a file claims. A damaged one passes as a network, whose loader names the fault."""
    faults = (OSError, ValueError, TypeError, KeyError, RecursionError, safetensors.SafetensorError)
    with contextlib.suppress(*faults), safetensors.safe_open(path, "np") as file:
        return str(json.loads(file.metadata()["mlpfast"])["kind"])
    return "mlp"


def is_tabular(path: Path) -> bool:
    return model_kind(path) in ("tabular_classifier", "tabular_regressor")


def parse_sizes(text: str) -> list[int] | None:
    """The layer sizes in text such as "784-128-10" or "[784, 128, 10]"; None for other text."""
    parts = re.split(r"\s*[-,x\u00d7\u2013]\s*|\s+", text.strip("[]() "))
    return [int(part) for part in parts] if len(parts) > 1 and all(map(str.isdecimal, parts)) else None


def measure(net: MLP, X: Array, y: Array) -> tuple[dict[str, Any], str]:
    """The network's score, for scripts and in words."""
    score, count = net.score(X, y), len(X)
    if net.output not in ("softmax", "sigmoid"):
        return {"examples": count, "r2": score}, f"R²: {score:.4f} ({count:,} examples)"
    errors = round((1 - score) * count)
    words = f"accuracy: {score:.4f} ({errors:,} errors in {count:,})"
    return {"examples": count, "accuracy": score, "errors": errors}, words


def report(args: argparse.Namespace, facts: dict[str, Any], lines: list[str]) -> None:
    # Labels may be bytes, which JSON lacks.
    print(json.dumps(facts, default=as_text) if args.json else "\n".join(lines))


def as_text(label: object) -> str:
    return label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label)
