"""What each column says about a row: some real-valued features, its level, and its words."""

import functools
import itertools
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from .._checks import Array
from ._columns import Column, read_value
from ._dates import DateForm
from ._forms import SUSPECT_TEXTS, Form
from ._texts import MISSING_WORDS, as_text, as_typed, has_several_words, is_missing, loosely, words_in

MOST_INDICATORS = 128  # a column with more levels or words than this has embeddings
COMMONEST = 32  # of such a column's levels, which also have indicators
MOST_LEVELS, MOST_WORDS = 1 << 17, 1 << 14  # for one column; the rarest count as unseen
FREE_TEXT_SHARE = 0.1  # of the rows, at least, hold a text that no other row does
IDENTIFIER_SHARE = 0.95  # likewise
DAY = 86_400.0
PERIODS = (365.2425 * DAY, 7 * DAY, DAY)
LEAST_CYCLES = 1.99  # with fewer, a season cannot be told from a trend
EMPTY, CONSTANT = "dropped: empty", "dropped: constant"


@dataclass
class ColumnEncoder:
    """A number or a date has a form; a category has levels; free text has levels and words."""

    name: str | int
    form: Form | None = None
    waves: list[float] = field(default_factory=list)  # periods, each giving a date's sine and cosine
    remainders: list[float] = field(default_factory=list)  # periods, each giving its remainder
    levels: list[str] = field(default_factory=list)  # commonest first, and so are the words
    words: list[str] = field(default_factory=list)
    n_indicators: int = 0  # the first levels, or words if there are any, are dense inputs
    embedded: bool = False  # all levels and words are sparse inputs
    # (levels + 1, features); the last row is for any other level
    level_features: Array = field(default_factory=lambda: np.zeros((1, 0)))
    remark: str = ""  # why the column is of little or no use

    @property
    def kind(self) -> str:
        if self.form:
            return "date" if isinstance(self.form, DateForm) else "number"
        return "text" if self.words else "category"

    @property
    def description(self) -> str:
        if self.words:
            return f"text, {len(self.words):,} words"
        return self.remark or str(self.form or f"category, {len(self.levels):,} levels")

    @property
    def is_lost(self) -> bool:
        """Its cells differ, so they may have had something to say."""
        return self.remark not in ("", EMPTY, CONSTANT)

    @property
    def n_features(self) -> int:
        return 1 + 2 * len(self.waves) + len(self.remainders) if self.form else self.level_features.shape[1]

    @property
    def n_embedded(self) -> int:
        return (len(self.words) + len(self.levels)) * self.embedded

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return {level: place for place, level in enumerate(self.levels)}

    @functools.cached_property
    def _typed_places(self) -> dict[object, int]:
        return {as_typed(level): place for level, place in reversed(self._places.items())}

    @functools.cached_property
    def _loose_places(self) -> dict[str, int]:
        """Without the levels that only their case or spacing tells apart."""
        counts = Counter(map(loosely, self.levels))
        return {key: place for level, place in self._places.items() if counts[key := loosely(level)] == 1}

    @functools.cached_property
    def _word_places(self) -> dict[str, int]:
        return {word: place for place, word in enumerate(self.words)}

    @functools.cached_property
    def _missing_place(self) -> int:
        """For a way to say "missing" that fit did not see: pandas blanks "NA", and Polars keeps it."""
        return self._places.get(
            "", next((p for level, p in self._places.items() if is_missing(level)), len(self.levels))
        )

    def code(self, cell: object) -> int:
        """Its place in `levels`, or their count for any other."""
        text = as_text(cell)
        if (place := self._places.get(text)) is not None:
            return place
        if is_missing(text):
            return self._missing_place
        # A CSV reader may have made True of "TRUE", or 2134 of "02134".
        if not isinstance(cell, str) and (place := self._typed_places.get(as_typed(text))) is not None:
            return place
        return self._loose_places.get(loosely(text), len(self.levels))

    def spellings(self) -> dict[str, int]:
        """The codes of the usual ways to write each level and a gap, for an export to look up."""
        texts = [*self.levels, *MISSING_WORDS]
        return {each: self.code(each) for t in texts for each in (t, t.lower(), t.upper(), t.title())}

    def value(self, cell: object) -> float:
        """A number, a date's seconds or a category's code."""
        return read_value(self.name, self.form, cell) if self.form else self.code(cell)

    def values(self, column: Column, rows: Array | slice) -> Array:
        if self.form:
            return column.values(self.form, rows)
        cells, known = column.cells[rows].tolist(), self._places
        return np.array(
            [known[c] if type(c) is str and c in known else self.code(c) for c in cells], np.int64
        )

    def word_places(self, cell: object) -> list[int]:
        known = self._word_places
        return sorted(known[word] for word in words_in(as_text(cell)) if word in known)


def _repeated(counts: Counter[str], most: int) -> list[str]:
    """One that is seen once teaches nothing about itself, but together such stand for the unseen ones."""
    return sorted((each for each in counts if counts[each] > 1), key=lambda each: (-counts[each], each))[
        :most
    ]


def _vocabulary(texts: list[str]) -> list[str]:
    """Empty unless most of these different texts have several words, of which they share some."""
    if 2 * sum(map(has_several_words, texts)) <= len(texts):
        return []
    counts = Counter(itertools.chain.from_iterable(map(words_in, texts)))
    words = [word for word in _repeated(counts, MOST_WORDS) if counts[word] < len(texts)]
    return words if 2 * sum(counts[word] for word in words) > len(texts) else []


def _fit_category(name: str | int, counts: Counter[str], is_declared: bool) -> ColumnEncoder:
    if len(counts) == 1:
        return ColumnEncoder(name, remark=EMPTY if "" in counts else CONSTANT)
    texts = [text for text in counts if text]
    once = sum(counts[text] == 1 for text in texts) / (counts.total() - counts[""])
    is_varied = len(texts) >= SUSPECT_TEXTS
    words = _vocabulary(texts) if is_varied and once >= FREE_TEXT_SHARE and not is_declared else []
    levels, remark = _repeated(counts, MOST_LEVELS), ""
    covered = sum(counts[level] for level in levels if level) / (counts.total() - counts[""])
    if not words and covered < 1 - IDENTIFIER_SHARE:
        levels = [""] if counts[""] > 1 else []
        remark = "dropped: an identifier" + ", but for its gaps" * len(levels)
    elif not words and is_varied and covered < 0.5:
        remark = f"category, {len(levels):,} levels, which only {covered:.0%} of the rows have"
    embedded = bool(words) or len(levels) > MOST_INDICATORS
    sizes = np.log([[counts[level]] for level in levels] + [[1]])
    return ColumnEncoder(
        name,
        levels=levels,
        words=words,
        n_indicators=min(len(words), MOST_INDICATORS) or (COMMONEST if embedded else len(levels)),
        embedded=embedded,
        level_features=sizes[:, : int(embedded)],
        remark=remark,
    )


def fit_column_encoder(column: Column, rows: Array) -> ColumnEncoder:
    """It never sees the targets, so it cannot leak them."""
    form = column.form(rows)
    if form is None:
        return _fit_category(column.name, Counter(column.texts(rows)), column.declared_category)
    if not isinstance(form, DateForm):
        return ColumnEncoder(column.name, form)
    # From quantiles, so that a placeholder such as 1900-01-01 is no history.
    first, last = np.nanquantile(column.values(form, rows), [0.02, 0.98])
    span = (last - first) / 0.96
    return ColumnEncoder(column.name, form, waves=[each for each in PERIODS if span >= LEAST_CYCLES * each])
