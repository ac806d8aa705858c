"""Writing a file's rows with their predictions, a block at a time."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from mlpfast._text import printable

from . import formats
from .reader import TableFile

SUFFIXES = (".csv", ".tsv", ".parquet")

# A block of the user's own cells, and the columns that we add to it.
Blocks = Iterator[tuple[pa.Table, pa.Table]]

# A bare sign and a signed number are harmless.
_MAY_BE_FORMULA = re.compile(r"\s*(?![-+][\d.,]*$)[-+=@]")
_IS_FORMULA = re.compile(r"\s*(=.|[-+@].*\w[(|])", re.DOTALL)


def write(path: Path, suffix: str, source: TableFile, blocks: Blocks) -> None:
    if suffix == ".parquet":
        _write_parquet(path, blocks)
        return
    encoding = "utf-8-sig" if source.dialect.byte_order_mark else "utf-8"
    separator = "\t" if suffix == ".tsv" else source.dialect.separator.replace("\t", ",")
    with path.open("w", encoding=encoding, newline="") as stream:
        write_text(stream, separator, source, blocks)


def _write_parquet(path: Path, blocks: Blocks) -> None:
    tables = (
        pa.Table.from_arrays(
            [*own.columns, *added.columns],
            schema=pa.schema([*own.schema, *added.schema], own.schema.metadata),
        )
        for own, added in blocks
    )
    first = next(tables)
    with path.open("wb") as stream, pq.ParquetWriter(stream, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def write_text(stream: TextIO, separator: str, source: TableFile, blocks: Blocks) -> None:
    writer, comma = csv.writer(stream, delimiter=separator), None
    for own, added in blocks:
        columns = list(map(formats.texts, own.columns))
        if not source.is_text:
            _refuse_formulas(source, itertools.chain(own.column_names, *columns))
        rows: Iterable[Iterable[str]] = []
        if comma is None:
            comma = source.dialect.decimal_comma and separator != ","
            rows = [own.column_names + added.column_names]
        columns += [_added_texts(column, comma) for column in added.columns]
        rows = itertools.chain(rows, zip(*columns, strict=True))
        writer.writerows((map(printable, row) for row in rows) if stream.isatty() else rows)


def _added_texts(column: pa.ChunkedArray, decimal_comma: bool) -> list[str]:
    cells = formats.texts(column)
    if pa.types.is_floating(column.type):
        return [cell.replace(".", ",") for cell in cells] if decimal_comma else cells
    quoted = {cell: f"'{cell}" for cell in set(cells) if _MAY_BE_FORMULA.match(cell)}
    return [quoted.get(cell, cell) for cell in cells]


def _refuse_formulas(source: TableFile, cells: Iterable[str]) -> None:
    """A workbook and Parquet mark text as text. CSV cannot, short of changing the user's cell."""
    if cell := next(filter(_IS_FORMULA.match, cells), None):
        raise ValueError(
            f"{source.path} has the text {cell[:60]!r}, which a spreadsheet would run as a formula if it "
            "were in a CSV file; write to a .parquet file with -o, or change the cell"
        )
