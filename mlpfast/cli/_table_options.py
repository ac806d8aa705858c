"""The options for table files, which need none of the packages that read them."""

import argparse
from pathlib import Path

_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")

READING = ("sheet", "encoding", "separator")


def is_table(path: str | Path) -> bool:
    return str(path).lower().removesuffix(".gz").endswith(_SUFFIXES)


def _separator(text: str) -> str:
    text = "\t" if text in ("tab", "\\t") else text
    if len(text) != 1 or text in '"\r\n':
        raise argparse.ArgumentTypeError(f"expected one character, such as ';', or 'tab', got {text!r}")
    return text


def add_group(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("tables")
    group.add_argument("--sheet", metavar="NAME", help="of an .xlsx file (default: the one with the columns)")
    group.add_argument("--encoding", metavar="NAME", help="of a text file, such as cp1252 (default: utf-8)")
    group.add_argument(
        "--separator", type=_separator, metavar="SIGN", help="between cells (default: detected)"
    )
    return group


def add_group_with_target(parser: argparse.ArgumentParser) -> None:
    add_group(parser).add_argument(
        "--target",
        metavar="COLUMN",
        help="the true values (default: the one column that the model does not read)",
    )
