"""Text for people to read."""

from collections.abc import Iterable, Sequence


def format_table(rows: Iterable[Sequence[object]], text_columns: int = 1, markdown: bool = False) -> str:
    """Rows with their columns lined up: the first `text_columns` on the left, and the rest on the right."""
    cells = [list(map(str, row)) for row in rows]
    widths = [max(3 * markdown, *map(len, column)) for column in zip(*cells, strict=True)]
    if markdown:
        cells.insert(1, ["-" * (width - 1) + "-:"[i >= text_columns] for i, width in enumerate(widths)])
    padded = [[f"{cell:{'<>'[i >= text_columns]}{widths[i]}}" for i, cell in enumerate(row)] for row in cells]
    return "\n".join(f"| {' | '.join(row)} |" if markdown else "  ".join(row).rstrip() for row in padded)
