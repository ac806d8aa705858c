"""What the text in a table's cells means."""

import re
import reprlib
import unicodedata
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

# A category column with this many different texts, and this share of them like numbers or dates, is suspect.
SUSPECT_TEXTS, SUSPECT_SHARE = 20, 0.9

_MISSING_OBJECTS = {"None", "nan", "<NA>", "NaT"}
# Only among numbers and dates: as a category, "None" or "NA" may well mean something.
_MISSING_SIGNS = {"", "?", ".", "-", "--", "\u2013", "\u2014"}
_MISSING_WORDS = _MISSING_SIGNS | {"na", "n/a", "#n/a", "<na>", "nan", "nat", "none", "null", "\\n"}
_TRUTHS = {"true": 1.0, "false": 0.0}
_CODE_WITH_LEADING_ZERO = re.compile(r"0\d+")
_WHOLE_NUMBER = re.compile(r"-?\d+\.0")

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:end]: n for n, name in enumerate(_MONTH_NAMES.split(), 1) for end in (3, 4, None)}
_TIME = r"(?:,? (?P<time>\d\d?:\d\d\S*))?"
# Besides ISO 8601, the spellings that cannot be read in two ways.
_DATES = [
    re.compile(day + _TIME)
    for day in (
        r"(?P<year>\d{4})[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)",
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
        r"(?P<day>\d\d?)[- ](?P<month>[a-z]{3,9})[- ](?P<year>\d{4})",
        r"(?P<month>[a-z]{3,9}) (?P<day>\d\d?),? (?P<year>\d{4})",
    )
]
# "3/4/2020" and "1,200" mean other things in other countries.
_LOCAL_DATE = re.compile(r"\d\d?(/\d\d?/(\d\d)?|-\d\d?-\d\d|-[a-zA-Z]{3}-)\d\d(,? \d\d?:.*)?")
_LOCAL_NUMBER = re.compile(r"[-+(\u2212]?[$€£¥]?\s?-?\d+([,.'\s]\d{3})*([.,]\d+)?\s?[%$€£]?[-)]?")


def as_text(cell: object) -> str:
    """The same for 3, 3.0 and " 3", since one gap turns integers into floats. Empty if missing."""
    text = (cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)).strip()
    if not text.isascii():
        return unicodedata.normalize("NFC", text)
    if text in _MISSING_OBJECTS and not isinstance(cell, str):
        return ""
    return text[:-2] if text.endswith(".0") and _WHOLE_NUMBER.fullmatch(text) else text


def is_missing(text: str) -> bool:
    return text.lower() in _MISSING_WORDS


def _number(text: str) -> float:
    if "_" in text:  # which `float` would skip, and so confuse "1_12" with "11_2"
        raise ValueError(text)
    text = text.lower().replace("\u2212", "-")
    return _TRUTHS[text] if text in _TRUTHS else float(text)


def _as_iso(text: str) -> str:
    for pattern in _DATES:
        if found := pattern.fullmatch(text.lower()):
            month, (hour, _, rest) = found["month"], (found["time"] or "0:00").partition(":")
            return f"{found['year']}-{_MONTHS.get(month, month):0>2}-{found['day']:0>2}T{hour:0>2}:{rest}"
    return text


def _seconds(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        moment = datetime.fromisoformat(_as_iso(text).upper())
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


PARSERS: dict[str, Callable[[str], float]] = {"number": _number, "date": _seconds}


def _reads_as(kind: str, text: str) -> bool:
    try:
        PARSERS[kind](text)
    except ValueError:
        return False
    return True


def _refuse_near_miss(name: str | int, texts: list[str], kind: str, local: re.Pattern[str]) -> None:
    """As a category, a column of amounts with one stray word in it would be lost without a sign."""
    unread, allowance = [], (1 - SUSPECT_SHARE) * len(texts)
    for text in texts:
        if not _reads_as(kind, text):
            unread.append(text)
            allowance -= not local.fullmatch(text)
            if allowance < 0:
                return
    raise ValueError(
        f"X's column {name!r} seems to hold {kind}s, but {reprlib.repr(unread[0])} is not a plain {kind}; "
        f"convert the column to {kind}s, or give it a categorical dtype if it holds codes"
    )


def kind_of(name: str | int, cells: Iterable[str]) -> str:
    """Text counts as numbers or dates if all of it reads so."""
    texts = [text for text in dict.fromkeys(cells) if not is_missing(text)]
    if not texts or any(map(_CODE_WITH_LEADING_ZERO.fullmatch, texts)):
        return "category"
    for kind in PARSERS:
        if all(_reads_as(kind, text) for text in texts):
            return kind
    if len(texts) >= SUSPECT_TEXTS:
        _refuse_near_miss(name, texts, "number", _LOCAL_NUMBER)
        _refuse_near_miss(name, texts, "date", _LOCAL_DATE)
    return "category"
