"""Numbers as people write them: with thousands separators, a unit or a currency, or as a clock time."""

import contextlib
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass

DECIMAL_MARKS, CLOCKS = (".", ","), ("h:m", "m:s")
NOTATIONS = ("", *DECIMAL_MARKS, *CLOCKS)
MOST_UNITS = 4  # a column with more different endings holds codes or addresses

_TRUTHS = {"true": 1.0, "false": 0.0}
_SYMBOLS = "$¢-¥₠-₿"
# Only these may stand before a number, since "SKU 12" is a code.
_CURRENCY_NAMES = "USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|NZD|INR|SEK|NOK|DKK|PLN|BRL|MXN|ZAR|SGD|HKD|KRW|Rs|kr|Fr"
_AMOUNT = re.compile(
    rf"(?P<sign>[-+]?)(?P<before>[A-Z]{{0,2}}[{_SYMBOLS}]|(?:{_CURRENCY_NAMES})\.?|) ?(?P<inner>[-+]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,'\u2019 ]*\d)?(?:[eE][-+]?\d+)?)(?P<last>-?)"
    rf"(?P<after> ?(?:[%‰°{_SYMBOLS}\"']|[^\W\d_])(?:[^\W\d_]|/\d*|[. ]){{0,12}}[23]?|)"
)
# Groups of three, or of two and then three as in India.
_GROUPED = {
    mark: re.compile(
        rf"(?:\d*|[1-9]\d{{0,2}}([{other}'\u2019 ])(?:(?:\d{{3}}\1)*|(?:\d\d\1)*)\d{{3}})"
        rf"(?:[{mark}]\d+)?(?:[eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_CLOCK = re.compile(
    r"(?:(?P<days>-?\d+) days?,? \+?)?(?P<first>\d+)"
    r"(?::(?P<second>[0-5]\d)|(?= ?[ap]\.?m))(?::(?P<third>[0-5]\d))?"
    r"(?P<fraction>\.\d+)?(?: ?(?P<half>[ap])\.?m\.?)?(?:Z|[-+]\d\d:\d\d)?",
    re.IGNORECASE,
)
_CURRENCY = re.compile(f"[{_SYMBOLS}]")
_ONE_POINT_GROUP = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_MULTIPLIERS = ("k", "m", "b", "bn", "%")  # beside which a bare number is on another scale


def _plain(text: str) -> float:
    if "_" in text:  # which `float` would skip, and so confuse "1_12" with "11_2"
        raise ValueError(text)
    text = text.lower().replace("\u2212", "-")
    return _TRUTHS[text] if text in _TRUTHS else float(text)


def _split(text: str) -> tuple[float, str, str]:
    """The sign, the digits and the unit. Accountants put a negative amount in brackets."""
    text = " ".join(unicodedata.normalize("NFKC", text).replace("\u2212", "-").split())
    bracketed = text.startswith("(") and text.endswith(")")
    if not (found := _AMOUNT.fullmatch(text[1:-1] if bracketed else text)):
        raise ValueError(text)
    unit = (found["before"] + found["after"]).strip().lower()
    is_negative = bracketed or "-" in found["sign"] + found["inner"] + found["last"]
    return -1.0 if is_negative else 1.0, found["digits"], unit.removesuffix("s") if len(unit) > 2 else unit


@dataclass(frozen=True)
class NumberForm:
    notation: str = ""  # the decimal mark, a clock's first two parts, or "" for what `float` reads
    unit: str = ""

    def __str__(self) -> str:
        if self.notation in CLOCKS:
            return f"number ({self.notation}, in seconds)"
        details = [self.unit] * bool(self.unit) + ["decimal comma"] * (self.notation == ",")
        return f"number ({', '.join(details)})" if details else "number"

    def parse(self, text: str) -> float:
        if self.notation in CLOCKS:
            return self._seconds(text)
        if self.notation != ",":
            with contextlib.suppress(ValueError):
                return _plain(text)
        sign, digits, unit = _split(text)
        if unit not in ("", self.unit) or not (self.notation or self.unit):
            raise ValueError(text)
        if not self.notation:
            if unit == "€" and _ONE_POINT_GROUP.fullmatch(digits):
                raise ValueError(text)
            return sign * float(digits)
        if not (found := _GROUPED[self.notation].fullmatch(digits)):
            raise ValueError(text)
        return sign * float(digits.replace(found[1] or " ", "").replace(",", "."))

    def _seconds(self, text: str) -> float:
        if not (found := _CLOCK.fullmatch(" ".join(text.split()))):
            raise ValueError(text)
        first, second = int(found["first"]), int(found["second"] or 0)
        if found["half"]:
            first = first % 12 + 12 * (found["half"] in "pP")
        seconds = first * 60 + second
        if found["third"] or self.notation == "h:m":
            seconds = seconds * 60 + int(found["third"] or 0)
        return int(found["days"] or 0) * 86_400.0 + seconds + float(found["fraction"] or 0)


def looks_like_number(text: str) -> bool:
    with contextlib.suppress(ValueError):
        digits = _split(text)[1]
        return any(pattern.fullmatch(digits) for pattern in _GROUPED.values())
    return _reads(NumberForm(), text) or _reads(NumberForm(CLOCKS[0]), text)


def _reads(form: NumberForm, text: str) -> bool:
    try:
        form.parse(text)
    except ValueError:
        return False
    return True


def _clock_form(clocks: list[re.Match[str]]) -> NumberForm:
    """A column with "59:10" or "1:23.4" has minutes and seconds; else "1:23" is hours and minutes."""
    short = [found for found in clocks if not found["third"]]
    in_minutes = any(found["fraction"] or int(found["first"]) > 24 for found in short)
    return NumberForm(CLOCKS[in_minutes])


def may_have_point_thousands(digits: list[str]) -> bool:
    """As "674", "1.896" and "4.690" do. Decimals would show other lengths, or a start such as "0."."""
    dotted = [each for each in digits if "." in each]
    has_hundreds = any(each.isdecimal() and len(each) in (2, 3) for each in digits)
    return len(dotted) >= 3 and has_hundreds and all(map(_ONE_POINT_GROUP.fullmatch, dotted))


def _decimal_mark(unit: str, digits: list[str]) -> str:
    """The one that reads most of the column. Raises if both read all of it, to different values."""
    marked = [each for each in digits if "." in each or "," in each]
    points, commas = (sum(bool(_GROUPED[mark].fullmatch(each)) for each in marked) for mark in DECIMAL_MARKS)
    if not marked:
        is_grouped = not all(map(str.isdecimal, digits))
        return "." if is_grouped or (_CURRENCY.search(unit) and unit != "€") else ""
    if points != commas or points < len(marked):
        return "." if points >= commas else ","
    # Each mark has three digits behind it. Beside "980", "5,113" is thousands, and so it is in dollars.
    has_commas = any("," in each for each in marked)
    if unit != "€" and (_CURRENCY.search(unit) or not (has_commas or may_have_point_thousands(digits))):
        return "."
    if (has_commas or unit == "€") and any(each.isdecimal() and len(each) > 1 for each in digits):
        return "." if has_commas else ","
    raise ValueError(f"nothing in it says whether {marked[0]!r} has decimals or thousands")


def number_form(texts: list[str], is_varied: bool) -> NumberForm | None:
    """The form of most of these different texts, or None if they are codes such as "12B" or "4WD"."""
    clocks = [found for text in texts if (found := _CLOCK.fullmatch(" ".join(text.split())))]
    if 2 * len(clocks) > len(texts):
        return _clock_form(clocks)
    parts = {}
    for text in texts:
        with contextlib.suppress(ValueError):
            parts[text] = _split(text)
    units = Counter(unit for _, _, unit in parts.values())
    named = [unit for unit, _ in units.most_common() if unit]
    is_glued = any(re.search(r"\d[a-zA-Z]+$", text) for text in parts)
    if len(named) > MOST_UNITS or (is_glued and not is_varied):
        return None
    # One "5k" among bare numbers is no unit of the column.
    unit = named[0] if named and (_CURRENCY.search(named[0]) or units[named[0]] >= units[""]) else ""
    bare = next((text for text, (_, digits, own) in parts.items() if not own and digits.strip("0.,")), None)
    if unit in _MULTIPLIERS and bare:
        raise ValueError(f"{bare!r} lacks the {unit!r} that others have, so it may be on another scale")
    return NumberForm(_decimal_mark(unit, [digits for _, digits, _ in parts.values()]), unit)
