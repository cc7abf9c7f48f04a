"""Parses and compares values that look like arithmetic but are not: times, dates, ranges and ratios."""

import re
from fractions import Fraction

_MONTHS: tuple[str, ...] = (
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
)  # fmt: skip
_MONTH = rf"(?:{'|'.join(f'{month[:3]}(?:{month[3:]})?' for month in _MONTHS)}|Sept)\b\.?"
_DAY = r"[0-3]?\d(?!\d)(?:st|nd|rd|th)?"
# Matches a date with a month name: "April 4, 2024", "4th of April".
_NAMED_DATE = rf"(?:{_MONTH} {_DAY}|{_DAY} (?:of )?{_MONTH})(?:,? \d{{4}})?"
# Matches a 12-hour time: "3:45 p.m.", "3pm".
_MERIDIEM_TIME = r"([01]?\d)((?::[0-5]\d){0,2}) *+([apAP])\.?[mM]\b\.?"
# Matches a time or a date that contains letters, and so would not be delimited as one mathematical span.
WORDED_LITERAL = rf"{_NAMED_DATE}|{_MERIDIEM_TIME}"

_DECIMAL = r"\d+(?:\.\d+)?"
_TIME = re.compile(r"([0-2]?\d):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?: ([ap])m)?")
_ISO_DATE = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)")
_YEAR_LAST_DATE = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4})")
_RATIO = re.compile(rf"{_DECIMAL}(?:(?::| to ){_DECIMAL})+")
_RANGE = re.compile(rf"(-?{_DECIMAL})(?:-| to )(-?{_DECIMAL})")


def normalize_worded_literal(text: str) -> str | None:
    """Return the canonical form of a time, date or range with letters ("3:00 pm", "April 4", "2 to 3"), else None."""
    if time := re.fullmatch(_MERIDIEM_TIME, text):
        return f"{int(time[1])}{time[2] or ':00'} {time[3].lower()}m"
    if re.fullmatch(_NAMED_DATE, text):
        month = next(month for month in _MONTHS if month[:3] in text)
        return f"{month} {', '.join(str(int(digits)) for digits in re.findall(r'\d+', text))}"
    return text if " to " in text and _RANGE.fullmatch(text) else None


def compare_literals(answer: str, reference: str) -> bool | None:
    """Return whether two canonical values are the same time, date, range or ratio, or None if neither is one."""
    answer_date, reference_date = _parse_date(answer), _parse_date(reference)
    if answer_date or reference_date:
        return answer_date == reference_date
    if _TIME.fullmatch(reference) or (_TIME.fullmatch(answer) and not _RATIO.fullmatch(reference)):
        return _are_same_time(answer, reference)
    if ":" in answer + reference and (_RATIO.fullmatch(answer) or _RATIO.fullmatch(reference)):
        return _parse_ratio(answer) == _parse_ratio(reference)
    answer_range, reference_range = _parse_range(answer), _parse_range(reference)
    # An answer such as "10-3", whose first number is larger, is a subtraction unless the reference has that form too.
    if reference_range or (answer_range and (answer_range[0] < answer_range[1] or " to " in answer)):
        return answer_range == reference_range
    return False if ":" in answer + reference and not re.search("[a-z,]", answer + reference) else None


def _parse_date(value: str) -> tuple[int, ...] | None:
    """Return (month, day, year), without the year if `value` has none. "04/05/2024" is read in US order."""
    if date := _ISO_DATE.fullmatch(value):
        return int(date[3]), int(date[4]), int(date[1])
    if date := _YEAR_LAST_DATE.fullmatch(value):
        first, second, year = int(date[1]), int(date[3]), int(date[4])
        return (second, first, year) if first > 12 or date[2] == "." else (first, second, year)
    month, _, numbers = value.partition(" ")
    if month in _MONTHS and re.fullmatch(r"\d+(?:, \d+)?", numbers):
        return _MONTHS.index(month) + 1, *map(int, numbers.split(","))
    return None


def _are_same_time(answer: str, reference: str) -> bool:
    """Compare two clock times. One of them may omit "am" or "pm", or be only the hour."""
    first, second = (_TIME.fullmatch(value if ":" in value else f"{value}:00") for value in (answer, reference))
    if not first or not second or first[2] != second[2] or Fraction(first[3] or 0) != Fraction(second[3] or 0):
        return False
    if bool(first[4]) != bool(second[4]) and int(first[1]) == int(second[1]):
        return True
    hours = {int(time[1]) % 12 + 12 * (time[4] == "p") if time[4] else int(time[1]) for time in (first, second)}
    return len(hours) == 1


def _parse_ratio(value: str) -> list[Fraction] | None:
    """Return the terms of the ratio `value` divided by their sum, so that 6:4 and 3:2 give the same list."""
    if not _RATIO.fullmatch(value):
        return None
    terms = [Fraction(term) for term in re.findall(_DECIMAL, value)]
    return [term / (sum(terms) or 1) for term in terms]


def _parse_range(value: str) -> tuple[Fraction, Fraction] | None:
    bounds = _RANGE.fullmatch(value)
    return (Fraction(bounds[1]), Fraction(bounds[2])) if bounds else None
