"""A cell as text: gaps, words, and the spellings that stand for one level."""

import contextlib
import re
import unicodedata
from datetime import datetime

_MISSING_OBJECTS = {"None", "nan", "<NA>", "NaT"}
# Only among numbers and dates: as a category, "None" or "NA" may well mean something.
_MISSING_SIGNS = {"", "?", ".", "-", "--", "\u2013", "\u2014"}
MISSING_WORDS = _MISSING_SIGNS | {"na", "n/a", "#n/a", "<na>", "nan", "nat", "none", "null", "\\n"}
_WHOLE_NUMBER = re.compile(r"-?\d+\.0")
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese, where each character counts as a word
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")
_SEVERAL_WORDS = re.compile(rf"[\s,;|{_UNSPACED}]")


def as_text(cell: object) -> str:
    """The same for 3, 3.0 and " 3", since one gap turns integers into floats. Empty if missing."""
    text = (cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)).strip()
    if not text.isascii():
        return unicodedata.normalize("NFC", text)
    if text in _MISSING_OBJECTS and not isinstance(cell, str):
        return ""
    return text[:-2] if text.endswith(".0") and _WHOLE_NUMBER.fullmatch(text) else text


def is_missing(text: str) -> bool:
    return text.lower() in MISSING_WORDS


def loosely(text: str) -> str:
    return " ".join(text.casefold().split())


def has_several_words(text: str) -> bool:
    return _SEVERAL_WORDS.search(text) is not None


def words_in(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


def as_typed(text: str) -> object:
    """What a CSV reader makes of the text when its whole column is booleans, numbers or dates."""
    if text.lower() in ("true", "false"):
        return text.lower()
    for read in (int, float, datetime.fromisoformat) if "_" not in text else ():
        with contextlib.suppress(ValueError):
            return read(text)
    return text
