"""How numbers, dates and times of day are written. Python and DuckDB share these patterns."""

import re

MISSING = ("", "na", "n/a", "n.a.", "nan", "null", "none", "#n/a", "<na>", "-", "--", "–", "—", ".")
NO_COMMENT = "#(N/A|[A-Z/0]+[!?]|[0-9]+)"  # A spreadsheet's error, or an item's number.
TOTAL = (
    "(grand |sub[- ]?)?totals?|sum|summe|zwischensumme|gesamt|insgesamt|totaal|totale|totalt|"
    "suma|somme|итого|合计|合計"
)
SYMBOL = "[$€£¥₹%]"
_BLANK = "[ \u00a0\u202f]"


def number_pattern(decimal_mark: str) -> str:
    """With grouped thousands, a symbol, a bound as in <0.5, or an accountant's brackets."""
    group = "[' \u00a0\u202f" + ("," if decimal_mark == "." else ".") + "]"
    mark = re.escape(decimal_mark)
    whole = f"([0-9]+|[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+)"
    fraction = mark + ("[0-9]*" if decimal_mark == "." else "[0-9]+")
    digits = f"({whole}({fraction})?|{mark}[0-9]+)([eEdD][-+]?[0-9]+)?"
    amount = f"({SYMBOL}{_BLANK}?[-−]?)?{digits}({_BLANK}?{SYMBOL})?"
    return rf"(([<>]=?|[≤≥]) ?)?[-+−]?{amount}|\(({SYMBOL}{digits}|{digits}{SYMBOL})\)"


NUMBER = {mark: re.compile(number_pattern(mark)) for mark in ".,"}
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_TIME_OF_DAY = r"\d\d?[:.]\d\d([:.]\d\d([.,:]\d+)?)?( ?[AP]\.?M\.?)?"
_ZONE = r"( ?[A-Z]{1,4})?( ?[-+]\d\d?(:?\d\d)?)?"
_DAY = (
    r"\d{4}(?P<a>[-/.])\d\d?(?P=a)\d\d?|\d\d?(?P<b>[-/.])\d\d?(?P=b)(\d\d){1,2}|\d{4}[-/]\d\d"
    rf"|\d\d?/\d{{4}}|\d{{4}}[- ]?(Q[1-4]|[MW]\d\d?|{_MONTH})|Q[1-4][- ]\d{{4}}"
    rf"|(\d{{1,4}}(st|nd|rd|th)?[-/. ]{{0,2}})?{_MONTH}[-/., ]{{0,2}}\d{{1,4}}"
    r"((st|nd|rd|th)?[-/, ]{1,2}\d{2,4})?"
)
DATE = re.compile(
    rf"((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?({_DAY})"
    rf"([ T_,:]+({_TIME_OF_DAY}|\d\d?( ?[AP]M)?){_ZONE}( \d{{4}})?)?",
    re.IGNORECASE,
)
PACKED_DATE = re.compile(
    r"(18|19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
    r"([T _]?([01]\d|2[0-4])(:?[0-5]\d){0,2}(\.\d+)?(Z|[-+]\d\d(:?\d\d)?)?)?"
)
# Also as a time since the start, which may pass 24 hours.
CLOCK = re.compile(
    rf"(?!\d+\.\d+$)(?=[01]?\d\D|2[0-4]){_TIME_OF_DAY}{_ZONE}"
    r"|(\d+ days?,? )?\d+(:\d\d){1,2}(\.\d+)?",
    re.IGNORECASE,
)


_ANY_NUMBER = re.compile("|".join(pattern.pattern for pattern in NUMBER.values()))
_ANY_VALUE = re.compile(
    "|".join(x.pattern for x in (_ANY_NUMBER, DATE, PACKED_DATE, CLOCK)), re.IGNORECASE
)


def is_number(cell: str) -> bool:
    return _ANY_NUMBER.fullmatch(cell) is not None


def is_value(cell: str) -> bool:
    """A number, a date or a time."""
    return _ANY_VALUE.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return cell.lower() not in MISSING and not is_value(cell)
