"""The table in a file: its header, and its rows a block at a time."""

import argparse
import codecs
import dataclasses
import difflib
import itertools
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpfast._checks import Array

from . import formats
from .formats import Dialect, Row

BLOCK_CELLS = 2**17
MOST_TITLE_ROWS = 100

_TOTAL = re.compile(r"(grand )?(totals?|totale|totaal|sum|summe|somme|suma|gesamt|gesamtergebnis):?")
# "1,234" may be a thousand, so it is no evidence.
_DECIMAL_COMMA = r"^\s*-?([\d.]+,(\d\d?|\d{4,})|0,\d+)\s*$"
_THOUSANDS_POINTS = r"^\s*-?[1-9]\d{0,2}(\.\d{3})+\s*$"


@dataclass
class Block:
    cells: pa.Table  # as the file has them, under its own header
    numbers: Array  # each row's number in the file
    is_total: bool = False


def clean(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def folded(text: str) -> str:
    return clean(text).casefold()


def listed(names: Sequence[object], most: int = 12) -> str:
    shown = ", ".join(repr(name)[:60] for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _filled(cells: Iterable[object]) -> list[str]:
    return [text for cell in cells if (text := formats.sheet_text(cell).strip())]


def _find_header(rows: Iterator[Row], wanted: Sequence[str]) -> tuple[int, list[Row], Iterator[Row]]:
    """How many wanted names the header has, the rows down to it, and the rows after it.

    A title fills fewer cells than the table does, so the header is no lower than the fullest row.
    """
    top = list(itertools.islice((row for row in rows if _filled(row[1])), MOST_TITLE_ROWS + 1))
    if not top:
        return -1, [], rows
    filled, names = [_filled(cells) for _, cells in top], set(map(folded, wanted))
    fullest = max(filled, key=len)
    ranks = [
        (len(names.intersection(map(folded, cells))), 2 * len(cells) > len(fullest))
        for cells in filled[: filled.index(fullest) + 1]
    ]
    end = ranks.index(max(ranks)) + 1
    return ranks[end - 1][0], top[:end], itertools.chain(top[end:], rows)


def _is_total(last: Row, others: list[Row]) -> bool:
    """It opens with a word for "total" that no other row has, and holds no other words."""
    label, *rest = _filled(last[1])
    if not _TOTAL.fullmatch(label.lower()) or any(map(str.isalpha, "".join(rest))):
        return False
    return bool(others) and not any(label in cells for _, cells in others)


class TableFile:
    """`wanted` names tell the header from a title, and the table's sheet from others."""

    def __init__(self, path: Path, wanted: Sequence[str], args: argparse.Namespace) -> None:
        self.path, self.dialect = path, Dialect()
        self.notes: list[str] = []  # what was passed over, for the user to check
        self.is_text = path.suffix.lower() not in (".parquet", ".xlsx")
        if args.sheet is not None and path.suffix.lower() != ".xlsx":
            raise ValueError(f"--sheet is for .xlsx files, got {path}")
        if path.suffix.lower() == ".parquet":
            tables = formats.read_parquet(path, BLOCK_CELLS)
            self.header: list[str] = next(tables).column_names
            self._blocks = self._numbered(tables)
        else:
            above, rows = self._open_text(wanted, args) if self.is_text else self._open_sheet(wanted, args)
            if not above:
                raise ValueError(f"{path} is empty")
            if len(above) > 1:
                self.notes.append(f"Took row {above[-1][0]} as the header, and skipped the rows above it")
            self.header = list(map(formats.sheet_text, above[-1][1]))
            self._blocks = self._gathered(rows)
        # pandas saves its row numbers under no name in CSV, and under this one in Parquet.
        self.names = ["" if name.startswith("__index_level_") else clean(name) for name in self.header]

    def _open_text(self, wanted: Sequence[str], args: argparse.Namespace) -> tuple[list[Row], Iterator[Row]]:
        try:
            encoding = codecs.lookup(args.encoding or "utf-8").name
        except LookupError:
            raise ValueError(f"--encoding {args.encoding} is unknown; try cp1252 or utf-16") from None
        self.dialect, rows = formats.read_text(self.path, encoding, args.separator)
        return _find_header(rows, wanted)[1:]

    def _open_sheet(self, wanted: Sequence[str], args: argparse.Namespace) -> tuple[list[Row], Iterator[Row]]:
        self.dialect = Dialect(byte_order_mark=True)
        sheets = (
            (name, *_find_header(rows, wanted)) for name, rows in formats.read_sheets(self.path, args.sheet)
        )
        best = None
        for sheet in sheets:
            if best and sheet[1] == best[1] == len(wanted):
                raise ValueError(
                    f"{self.path} has such a table in both {best[0]!r} and {sheet[0]!r}; choose with --sheet"
                )
            if not best or sheet[1] > best[1]:
                best = sheet
        if not best:
            raise ValueError(f"{self.path} has no visible sheet; choose one with --sheet")
        self.notes.append(f"Read the sheet {best[0]!r}")
        return best[2:]

    def _numbered(self, tables: Iterator[pa.Table]) -> Iterator[Block]:
        first = 1
        for table in tables:
            yield Block(table, np.arange(first, first + len(table)))
            first += len(table)

    def _gathered(self, rows: Iterator[Row]) -> Iterator[Block]:
        # A sheet is in memory already, and as one block it has one type for each column.
        size = max(2, BLOCK_CELLS // len(self.header)) if self.is_text else None
        block: list[Row] = []
        for row in rows:
            number, cells = row
            if not ("".join(cells).strip() if self.is_text else _filled(cells)):
                continue
            if len(cells) != len(self.header):
                raise ValueError(
                    f"{self.path}, row {number}: split at {self.dialect.separator!r} it has {len(cells)} "
                    f"cell(s), but the header has {len(self.header)}; fix the row, or pass --separator"
                )
            if size and len(block) == 2 * size:  # half is kept, for the last row to be compared with
                yield self._block(block[:size])
                del block[:size]
            block.append(row)
        if not block:
            return
        whole = self._block(block)
        if _is_total(block[-1], block[:-1]):
            self.notes.append(f"Took row {block[-1][0]} as a total, not as data")
            yield Block(whole.cells[:-1], whole.numbers[:-1])
            yield Block(whole.cells[-1:], whole.numbers[-1:], is_total=True)
        else:
            yield whole

    def _block(self, rows: list[Row]) -> Block:
        columns = zip(*(cells for _, cells in rows), strict=True)
        arrays = [pa.array(c, pa.string()) if self.is_text else formats.sheet_column(c) for c in columns]
        table = pa.Table.from_arrays(arrays, self.header)
        if not self.is_text or self.dialect.separator != ",":
            self._note_decimal_commas(table)
        return Block(table, np.array([number for number, _ in rows]))

    def _note_decimal_commas(self, table: pa.Table) -> None:
        texts = (column for column in table.columns if column.type == pa.string())
        if any(pc.any(pc.match_substring_regex(column, _DECIMAL_COMMA)).as_py() for column in texts):
            self.dialect = dataclasses.replace(self.dialect, decimal_comma=True)

    def blocks(self) -> Iterator[Block]:
        """The rows, once. Blank ones are left out."""
        first = next(self._blocks, None)
        if first is None:
            raise ValueError(f"{self.path} has no rows below its header")
        return itertools.chain([first], self._blocks)

    def places(self, names: Sequence[str]) -> list[int]:
        """Where these columns are. Letter case counts only where it tells two of them apart."""
        exact: dict[str, list[int]] = {}
        loose: dict[str, list[int]] = {}
        asked = set(map(clean, names))
        for place, name in enumerate(self.names):
            (exact.setdefault(name, []) if name in asked else loose.setdefault(folded(name), [])).append(
                place
            )
        found = [exact.get(clean(name)) or loose.get(folded(name), []) for name in names]
        if missing := [name for name, places in zip(names, found, strict=True) if not places]:
            nearest = [
                self.names[loose[key][0]] for key in difflib.get_close_matches(folded(missing[0]), loose)
            ]
            hint = f"the nearest names are {listed(nearest)}" if nearest else f"it has {listed(self.names)}"
            raise ValueError(f"{self.path} has no column {listed(missing)}; {hint}")
        for name, places in zip(names, found, strict=True):
            if len(places) > 1:
                raise ValueError(f"{self.path} has {len(places)} columns named {name!r}; rename all but one")
        return [places[0] for places in found]

    def select(self, cells: pa.Table, places: Sequence[int], had_commas: Collection[int] = ()) -> pa.Table:
        """Columns that will be read as data. A column alone cannot show whether "1.234" is a thousand.

        `had_commas` are the places of those that had decimal commas in training.
        """
        for place in places:
            if cells[place].type == pa.string() and (self.dialect.decimal_comma or place in had_commas):
                dotted = cells[place].filter(pc.match_substring(cells[place], "."))
                if pc.all(pc.match_substring_regex(dotted, _THOUSANDS_POINTS)).as_py():
                    raise ValueError(
                        f"{self.path}: {dotted[0].as_py()!r} in the column {self.names[place]!r} can be read "
                        "in two ways; write numbers with decimal commas and no thousands separators"
                    )
        return cells.select(places)
