"""Text for people to read."""

import re
from collections.abc import Iterable, Sequence

# Control characters, line separators, changes of writing direction, and what UTF-8 or XML cannot hold.
_NOT_TEXT = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(value: object) -> str:
    """A label, name or message as one line that a terminal or an SVG file shows and does not obey."""
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    return _NOT_TEXT.sub(lambda match: ascii(match[0])[1:-1], text)


def format_table(rows: Iterable[Sequence[object]], text_columns: int = 1, markdown: bool = False) -> str:
    """Rows with their columns lined up: the first `text_columns` on the left, and the rest on the right."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(3 * markdown, *map(len, column)) for column in zip(*cells, strict=True)]
    if markdown:
        cells.insert(1, ["-" * (width - 1) + "-:"[i >= text_columns] for i, width in enumerate(widths)])
    padded = [[f"{cell:{'<>'[i >= text_columns]}{widths[i]}}" for i, cell in enumerate(row)] for row in cells]
    return "\n".join(f"| {' | '.join(row)} |" if markdown else "  ".join(row).rstrip() for row in padded)
