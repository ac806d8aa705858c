"""Deciding, from a whole column of text, whether it holds numbers or dates and how they are written."""

import re
import reprlib
from collections import Counter
from collections.abc import Callable

from ._dates import DateForm, date_form, looks_like_date
from ._numbers import NumberForm, looks_like_number, may_have_point_thousands, number_form
from ._texts import is_missing

type Form = NumberForm | DateForm

# A column with this many different texts, and this share of them like numbers or dates, is no category.
SUSPECT_TEXTS, SUSPECT_SHARE = 20, 0.9
PADDED_SHARE = 0.02  # of the rows; fewer leading zeros are slips
SAMPLE_TEXTS = 1000  # that say what a column looks like; its form must then read all of it

_PADDED = re.compile(r"0\d+")


def are_codes(counts: Counter[str]) -> bool:
    """Padded with zeros to a width, as postcodes are, and repeated, so that a category can learn them."""
    padded = [text for text in counts if _PADDED.fullmatch(text)]
    return (
        sum(counts[text] for text in padded) > max(1, PADDED_SHARE * counts.total())
        and min(map(len, counts)) == min(map(len, padded))
        and 2 * len(counts) <= counts.total()
    )


def _mostly(test: Callable[[str], bool], texts: list[str], share: float) -> bool:
    sample = texts[:: -(-len(texts) // SAMPLE_TEXTS)]
    allowance = (1 - share) * len(sample)
    for text in sample:
        allowance -= not test(text)
        if allowance < 0:
            return False
    return True


def _first_unread(form: Form, texts: list[str]) -> str | None:
    for text in texts:
        try:
            form.parse(text)
        except ValueError:
            return text
    return None


def find_form(name: str | int, cells: Counter[str]) -> Form | None:
    """None for a category. As one, a column of amounts with a stray word would be lost, so that raises."""
    counts = Counter({text: count for text, count in cells.items() if not is_missing(text)})
    if not counts or are_codes(counts):
        return None
    texts, is_varied = list(counts), len(counts) >= SUSPECT_TEXTS
    if _first_unread(NumberForm(), texts) is None and not may_have_point_thousands(texts):
        return NumberForm()
    refusal = None
    for kind, test in (("date", looks_like_date), ("number", looks_like_number)):
        if not _mostly(test, texts, SUSPECT_SHARE if is_varied else 1):
            continue
        try:
            form = date_form(texts) if kind == "date" else number_form(texts, is_varied)
        except ValueError as error:
            refusal = refusal or (kind, str(error))
            continue
        if form and (unread := _first_unread(form, texts)) is None:
            return form
        if form and is_varied:
            refusal = refusal or (kind, f"{reprlib.repr(unread)} is not written like the others")
    if refusal:
        kind, reason = refusal
        raise ValueError(
            f"X's column {name!r} seems to hold {kind}s, but {reason}; "
            f"convert the column to {kind}s, or give it a categorical dtype if it holds codes"
        )
    return None
