"""CSV, TSV, Excel and Parquet files, as rows of cells. The libraries do the parsing."""

import contextlib
import csv
import gzip
import itertools
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import clevercsv
import pyarrow as pa
import pyarrow.parquet as pq
import python_calamine

SEPARATORS = ",;\t|"
SAMPLE_CHARACTERS = 2**15
MOST_WORKBOOK_BYTES = 2**31

type Row = tuple[int, Sequence[Any]]  # its number in the file, and its cells


@dataclass(frozen=True)
class Dialect:
    """How a file is spelt, so that results can be written for the program that saved it."""

    separator: str = ","
    byte_order_mark: bool = False
    decimal_comma: bool = False


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise ValueError(
            f"cannot decode {path}; save it as CSV UTF-8, or name its encoding: --encoding cp1252 for "
            "Western Windows, --encoding utf-16 for Excel's Unicode Text"
        ) from None
    except (
        EOFError,
        gzip.BadGzipFile,
        zlib.error,
        zipfile.BadZipFile,
        pa.ArrowException,
        python_calamine.CalamineError,
    ) as error:
        raise ValueError(f"cannot read {path}: {error}") from None


def read_text(path: Path, encoding: str, separator: str | None) -> tuple[Dialect, Iterator[Row]]:
    """Every cell stays text, so what a row means does not depend on the rows around it."""
    lines = _lines(path, encoding)
    top, size = [], 0
    while size < SAMPLE_CHARACTERS and (line := next(lines, "")):
        top.append(line)
        size += len(line)
    marked = bool(top) and top[0].startswith("\ufeff")
    if marked:
        top[0] = top[0][1:]
    if separator is None:
        sample = "".join(top)[: 2 * SAMPLE_CHARACTERS].replace("\0", "")
        found = clevercsv.Detector().detect(sample, delimiters=SEPARATORS)
        separator = (found and found.delimiter) or ("\t" if ".tsv" in path.name.lower() else ",")
    rows = _split(path, itertools.chain(top, lines), separator)
    return Dialect(separator, marked or encoding != "utf-8"), rows


def _lines(path: Path, encoding: str) -> Iterator[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with _reading(path), opener(path, "rt", encoding=encoding, newline="") as file:
        yield from file


def _split(path: Path, lines: Iterator[str], separator: str) -> Iterator[Row]:
    reader, line = csv.reader(lines, delimiter=separator, strict=True), 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, row {line}: {error}; check that row's quotation marks") from None


def read_sheets(path: Path, chosen: str | None) -> Iterator[tuple[str, Iterator[Row]]]:
    """The chosen sheet, or else each visible one. A blank cell is "", and a formula is its saved value."""
    with _reading(path):
        with zipfile.ZipFile(path) as archive:
            if (size := sum(member.file_size for member in archive.infolist())) > MOST_WORKBOOK_BYTES:
                raise ValueError(
                    f"{path} unpacks to {size:,} bytes, over the limit of {MOST_WORKBOOK_BYTES:,}"
                )
        with path.open("rb") as file:
            book = python_calamine.CalamineWorkbook.from_filelike(file)
        if chosen is not None and chosen not in book.sheet_names:
            raise ValueError(f"{path} has no sheet {chosen!r}; it has {book.sheet_names}")
        for sheet in book.sheets_metadata:
            visible = sheet.visible == python_calamine.SheetVisibleEnum.Visible
            if sheet.name == chosen or (chosen is None and visible):
                content = book.get_sheet_by_name(sheet.name, load_merged_cells=False)
                first = (content.start or (0, 0))[0] + 1
                yield sheet.name, enumerate(content.to_python(preserve_errors=True), first)


def sheet_text(cell: object) -> str:
    if isinstance(cell, python_calamine.CellError):
        return cell.value
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return str(cell).upper() if isinstance(cell, bool) else str(cell)


def sheet_column(cells: Sequence[Any]) -> pa.Array:
    """Numbers stay numbers, which no decimal mark can confuse, unless the column holds something else."""
    if {type(cell) for cell in cells if cell != ""} in ({float}, {int}, {int, float}):
        return pa.array([None if cell == "" else float(cell) for cell in cells], pa.float64())
    return pa.array(map(sheet_text, cells), pa.string())


def read_parquet(path: Path, block_cells: int) -> Iterator[pa.Table]:
    """An empty table with the columns, and then the rows in blocks."""
    with _reading(path), path.open("rb") as stream:
        file = pq.ParquetFile(stream, pre_buffer=False, buffer_size=2**16)
        yield file.schema_arrow.empty_table()
        for batch in file.iter_batches(max(1, block_cells // max(1, len(file.schema_arrow)))):
            yield pa.Table.from_batches([batch])


def texts(column: pa.ChunkedArray) -> list[str]:
    """Any column as a CSV file would spell it. A gap is ""."""
    if not pa.types.is_float64(column.type):  # Arrow would give a long whole number an exponent
        with contextlib.suppress(pa.ArrowException):  # lists and raw bytes have no such cast
            return list(column.cast(pa.string()).fill_null("").to_pylist())
    return ["" if cell is None else sheet_text(cell) for cell in column.to_pylist()]
