"""Dates as people write them. dateutil parses; the column settles what one cell cannot."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from dateutil import parser

ORDERS = {"": "", "dmy": "day first", "mdy": "month first", "ymd": "year first"}
LONGEST_DATE = 64

_THREE_NUMBERS = re.compile(r"(?<![\d:./-])(\d\d?)([-/. ])(\d\d?)\2 ?(\d{4}|\d\d)(?![\d:]|[./-]\d)")
# dateutil would also make a date of "10-20", "May" or "3.5".
_WHOLE_YEAR = re.compile(r"(?<!\d)(1[5-9]|2[01]|99)\d\d(?!\d)")
_SHORT_YEAR = re.compile(r"(?:\d\d?[-/ ]?[a-z]{3,9}[-/ ]?|[a-z]{3,9} \d\d?,? )(\d\d)(?![\d:])", re.IGNORECASE)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", re.IGNORECASE)
_QUARTER = re.compile(r"(?=.*Q(?P<quarter>[1-4]))(?=.*?(?P<year>\d{4}))(\d{4}[- ]?Q\d|Q\d[- /]\d{4})")
_EAST_ASIAN = str.maketrans("年月日", "-- ")
_ZONE_BEFORE_OFFSET = re.compile(r"(GMT|UTC)(?=[-+]\d)")  # dateutil would reverse the sign, as POSIX does


def _offset(_name: str | None, offset: int | None) -> int:
    """An abbreviation such as "CST" names several zones, so its clock time is taken as it stands."""
    return offset or 0


def _short_year(text: str, order: str) -> int | None:
    if found := _THREE_NUMBERS.search(text):
        return int(found[1 if order == "ymd" else 4]) if len(found[4]) == 2 else None
    found = None if _WHOLE_YEAR.search(text) else _SHORT_YEAR.match(_WEEKDAY.sub("", text))
    return int(found[1]) if found else None


@dataclass(frozen=True)
class DateForm:
    order: str = ""  # of the parts of "03/04/20"; "" if the column never showed it
    first_year: int = 1969  # of the hundred that two digits can mean

    def __str__(self) -> str:
        return f"date ({ORDERS[self.order]})" if self.order else "date"

    def parse(self, text: str) -> float:
        """Seconds since 1970 in UTC."""
        if text.isdecimal() and len(text) != 8:  # such as milliseconds since 1970, which may pass for ISO
            raise ValueError(text)
        try:
            moment = datetime.fromisoformat(text.upper())
        except ValueError:
            moment = self._parse_written(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

    def _parse_written(self, text: str) -> datetime:
        if len(text) > LONGEST_DATE:
            raise ValueError(text)
        text = text.translate(_EAST_ASIAN)
        if found := _QUARTER.fullmatch(text):
            return datetime(int(found["year"]), 3 * int(found["quarter"]) - 2, 1)
        short = _short_year(text, self.order)
        year = None if short is None else self.first_year + (short - self.first_year) % 100
        if found := _THREE_NUMBERS.search(text):
            # As ISO, since dateutil would swap a day and a month that do not fit.
            if not (order := self.order or "dmy" * (found[2] == "." or int(found[1]) == int(found[3]))):
                raise ValueError(text)
            parts = dict(zip(order, found.group(1, 3, 4), strict=True))
            iso = f"{year or parts['y']}-{parts['m']:0>2}-{parts['d']:0>2}"
            text = text.replace(found[0], datetime.fromisoformat(iso).date().isoformat())
        elif year is None and not _WHOLE_YEAR.search(text):
            raise ValueError(text)
        text = _ZONE_BEFORE_OFFSET.sub("", text)
        try:
            moment: datetime = parser.parse(text, default=datetime(4, 1, 1), tzinfos=_offset)
            lacks_month = (
                moment.month == 1 and parser.parse(text, default=datetime(4, 3, 1), tzinfos=_offset).month > 1
            )
        except ArithmeticError:
            raise ValueError(text) from None
        if lacks_month or moment.year == 4:
            raise ValueError(text)
        return moment.replace(year=year or moment.year)


def looks_like_date(text: str) -> bool:
    for order in ("dmy", "mdy", "ymd") if _THREE_NUMBERS.search(text) else ("",):
        try:
            DateForm(order).parse(text)
        except ValueError:
            continue
        return True
    return False


def _order(dates: list[re.Match[str]]) -> str:
    first, middle, last = np.array([found.group(1, 3, 4) for found in dates], int).T
    is_short = all(len(found[4]) == 2 for found in dates)
    if is_short and first.max() > 31:
        return "ymd"
    if max(first.max(), middle.max()) > 12:
        order = "dmy" if np.sum(first > 12) >= np.sum(middle > 12) else "mdy"
    else:
        order = "dmy" * all(found[2] == "." for found in dates)
    # "20/01/31" also reads day first, but then the years would vary more than the days.
    may_start_with_year = (
        is_short and order == "dmy" and last.max() <= 31 and len(set(first)) < len(set(last))
    )
    if may_start_with_year or not (order or (first == middle).all()):
        example = next((found[0] for found in dates if int(found[1]) != int(found[3])), dates[0][0])
        raise ValueError(f"nothing in it says which part of {example!r} is the day")
    return order


def date_form(texts: list[str]) -> DateForm:
    """The form of most of these texts. Raises if they do not settle it."""
    numeric = [found for text in texts if (found := _THREE_NUMBERS.search(text))]
    order = _order(numeric) if numeric else ""
    years = sorted({year for text in texts if (year := _short_year(text, order)) is not None})
    if not years:
        return DateForm(order)
    # The century turns in the middle of the longest run of years that the column lacks.
    gaps = np.diff(years, append=years[0] + 100)
    return DateForm(order, 1900 + int(years[gaps.argmax()] + (gaps.max() + 1) // 2) % 100)
