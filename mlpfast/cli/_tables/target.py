"""What a file's target column means: classes or amounts, and which rows have one."""

import contextlib
import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from mlpfast._checks import Array
from mlpfast.tabular import NumberForm, are_codes, number_form

from .reader import TableFile, clean, folded, listed

MOST_NUMBERED_CLASSES = 10

_GAPS = {"", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_CODE = re.compile(r"0\d+")
_AMOUNT = re.compile(r"[\W_]*\d[\d\W]*")  # with signs and marks, but no letters


def _label_key(text: str) -> str | float:
    """The same for TRUE and True, and for 1 and 1.0, which programs change as they save a file."""
    if text.removeprefix("-").isdecimal() and not _CODE.fullmatch(text):
        return int(text)
    is_number = _NUMBER.fullmatch(text) and not _CODE.fullmatch(text)
    return float(text.replace(",", ".")) if is_number else folded(text)


class Target:
    """The cells that hold a value. `rows` says which of those given they are."""

    def __init__(
        self, file: TableFile, name: str, cells: list[str], numbers: Array, classes: Sequence[str] = ()
    ) -> None:
        self._file, self.name = file, name
        cells, gaps = list(map(clean, cells)), _GAPS.difference(classes)
        self.rows = np.flatnonzero([cell not in gaps for cell in cells])
        if not len(self.rows):
            raise ValueError(f"{file.path} has no values in the column {name!r}")
        if skipped := len(cells) - len(self.rows):
            spellings = listed(sorted(gaps.intersection(cells)))
            file.notes.append(f"Left out {skipped:,} row(s) with a gap in {name!r}: {spellings}")
        self._cells, self._numbers = [cells[row] for row in self.rows], numbers[self.rows]
        self._counts = Counter(self._cells)
        if self._ends_in_a_sum():
            file.notes.append(f"Took row {self._numbers[-1]} as a total: its {name!r} is the others' sum")
            self.rows, self._cells, self._numbers = self.rows[:-1], self._cells[:-1], self._numbers[:-1]
            self._counts = Counter(self._cells)

    def _ends_in_a_sum(self) -> bool:
        """Finds a total row under any label, or none."""
        if len(self._cells) < 10 or self._counts[self._cells[-1]] > 1:
            return False
        try:
            amounts = self.amounts()
        except ValueError:
            return False
        return amounts[-1] not in amounts[:-1] and math.isclose(amounts[:-1].sum(), amounts[-1], rel_tol=1e-4)

    def _refuse(self, cell: str, fault: str) -> ValueError:
        row = self._numbers[self._cells.index(cell)]
        return ValueError(
            f"{self._file.path}, row {row}: the target {self.name!r} has {cell[:60]!r}, {fault}"
        )

    def guess_task(self) -> tuple[str, str]:
        """The task, and the reason for it."""
        counts = self._counts
        if len(counts) <= 2:
            return "classification", "two values"
        if are_codes(counts):
            return "classification", "codes with leading zeros"
        numeric = sum(n for cell, n in counts.items() if _NUMBER.fullmatch(cell) or _AMOUNT.fullmatch(cell))
        if 2 * numeric > len(self._cells):
            values = np.unique(self.amounts())
            if len(values) <= MOST_NUMBERED_CLASSES and (values == values.round()).all():
                return "classification", f"only {len(values)} different whole numbers"
            return "regression", f"{len(values):,} different numbers"
        if 2 * len(counts) > len(self._cells):
            raise self._refuse(
                self._cells[0],
                f"one of {len(counts):,} different texts in {len(self._cells):,} rows; pass --task "
                "regression if these are amounts, or --task classification if they are classes",
            )
        return "classification", "text"

    def _form(self) -> NumberForm | None:
        texts, file = list(self._counts), self._file
        if file.dialect.decimal_comma and all(map(_NUMBER.fullmatch, texts)) and any("," in t for t in texts):
            return NumberForm(",")
        if not file.is_text and all(_NUMBER.fullmatch(text) and "," not in text for text in texts):
            return NumberForm()  # these were numbers, not text
        try:
            return number_form(texts, is_varied=True)
        except ValueError as error:
            raise ValueError(f"{file.path}: the target {self.name!r} is unclear: {error}") from None

    def amounts(self) -> Array:
        """They are read as a column of the model's would be."""
        form, values = self._form(), dict.fromkeys(self._counts, math.nan)
        for cell in values:
            with contextlib.suppress(ValueError):
                values[cell] = form.parse(cell) if form else math.nan
            if not math.isfinite(values[cell]):
                raise self._refuse(
                    cell,
                    "which is no number like the others; correct it, or train with --task classification",
                )
        return np.array([values[cell] for cell in self._cells])

    def labels(self, any_spelling: bool) -> Array:
        """Integers if all are whole numbers, so that they sort as such; else the cells' text."""
        if len(self._counts) < 2:
            raise self._refuse(self._cells[0], "as has every row, so there is nothing to learn")
        keys = {cell: _label_key(cell) for cell in self._counts}
        if all(not isinstance(key, str) and abs(key) < 2**63 and key == int(key) for key in keys.values()):
            return np.array([int(keys[cell]) for cell in self._cells])
        spellings: dict[str | float, str] = {}
        for cell, _ in self._counts.most_common():
            if (usual := spellings.setdefault(keys[cell], cell)) != cell and not any_spelling:
                raise self._refuse(
                    cell,
                    f"where other rows have {usual!r}; spell them alike, or pass --task classification "
                    "if they are two classes",
                )
        return np.array(self._cells)

    def indices(self, classes: Sequence[str]) -> Array:
        """Each row's place among a model's classes, or the place after them if it is none of those."""
        places = {_label_key(label): place for place, label in enumerate(classes)}
        exact = {label: place for place, label in enumerate(classes)}
        found = {cell: exact.get(cell, places.get(_label_key(cell), len(classes))) for cell in self._counts}
        unknown = [cell for cell, place in found.items() if place == len(classes)]
        if len(unknown) == len(found):
            raise self._refuse(unknown[0], f"but the model's classes are {listed(classes)}")
        if unknown:
            self._file.notes.append(f"Counted as errors the classes that the model lacks: {listed(unknown)}")
        return np.array([found[cell] for cell in self._cells])
