"""Arguments and output that several commands share."""

import argparse
import json
import re
from pathlib import Path
from typing import Any, TypeAlias

from mlpfast import MLP
from mlpfast._checks import Array

Subparsers: TypeAlias = "argparse._SubParsersAction[Any]"


def add_command(subparsers: Subparsers, name: str, summary: str, details: str) -> argparse.ArgumentParser:
    description = f"{summary[0].upper()}{summary[1:]}. {details}"
    parser: argparse.ArgumentParser = subparsers.add_parser(name, help=summary, description=description)
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    return parser


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=user_path, metavar="MODEL", help="a file from 'train' or MLP.save")


def add_force_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-f", "--force", action="store_true", help="replace the file if it exists")


def user_path(text: str) -> Path:
    return Path(text).expanduser()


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
    print(json.dumps(facts, default=_as_text) if args.json else "\n".join(lines))


def _as_text(label: object) -> str:
    return label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label)
