"""The number parser that answer extraction, trace editing and scoring all share."""

import re
import unicodedata
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache

from cot_readout.answers.operators import CURRENCY, is_division, is_subtraction
from cot_readout.answers.spans import Mention, Span

MAX_NUMBER_CHARS = 100  # A longer run of digits is treated as a model's repetition loop, and is not parsed.

THOUSANDS_SEPARATOR = r"(?:,\\!\ ?|\{,\}|\\,|[,\u00a0\u2009\u202f])"
# Matches an unsigned decimal number: "1,250.5", "12 000", "1.5e3", ".5".
_DECIMAL_PATTERN = rf"""
    (?: [1-9]\d{{0,2}} (?:{THOUSANDS_SEPARATOR}\d{{3}}(?!\d))+
      # A plain space separates thousands only if the digits cannot be two numbers, as in "3 500 ml bottles".
      | (?: (?<=[$€£=]) | (?<==\ ) | (?=\d+\ 0) | (?=\d+\ \d{{3}}\ \d) ) [1-9]\d{{0,2}} (?:\ \d{{3}}(?![\d/]|-[a-z]))+
      | \d++
    ) (?:\.\d++)? (?:[eE][-+]?\d\d?(?!\w))?
    | (?<![A-WYZa-wyz\d.]) \.\d++
"""
_DECIMAL = re.compile(_DECIMAL_PATTERN, re.VERBOSE)
# Matches a character that can start a number, which excludes a period or a dash before whitespace. Searching for this
# character first is many times as fast as searching with the full `_NUMBER` regex. Most numbers are plain integers,
# which no adjacent character changes. The match is then the whole integer, with its later digits in group 1.
_NUMBER_START = re.compile(
    r"""[-−–\d.\\¼-¾⅐-⅞] (?<![-.](?=\s))
    (?: (?<=[1-9]) (?<![^\s$(=+*].) ([0-9]{0,11}+) (?=\ [A-Za-z=+*/-]|[\n)=+*%-]|[.,](?:\s|\Z)|\Z) )?""",
    re.VERBOSE,
)
# Matches a signed decimal, fraction or mixed number: "-$40", "3/4", "3 1/2", "\frac{1}{3}", "½".
_NUMBER = re.compile(
    rf"""
    (?P<sign>[-−–]{CURRENCY}?)?
    (?: (?P<fraction>
          (?:(?P<whole>\d++)\ ?)?
          (?: \\[dt]?frac\ ?(?:\{{-?\d++\}}|\d)\ ?(?:\{{\d++\}}|\d) | [¼-¾⅐-⅞] | \d++/\d++(?!\.\d|,\d{{3}}) ) )
      | {_DECIMAL_PATTERN} )
    """,
    re.VERBOSE,
)
# Matches the text before digits that belong to an identifier or an exponent: "CO2", "x_1", "m^2".
_IDENTIFIER_PREFIX = re.compile(r"(?:[A-Za-z]|[A-Za-z}][_^]\{?)\Z")
# Matches letters before a digit that do not form an identifier like "CO2": the "x" (times) of "x3", the "is" of "is5".
_NON_IDENTIFIER_PREFIX = re.compile(r"(?:(?<![A-Za-z])(?:[xX]|is|of|to|Rs|USD|EUR)|[a-z]{3})\Z")
_STEP_LABEL = r"(?:Step|STEP) ?#?\d{1,3}(?![\d%]|[.,]\d)"
# Matches a list marker or a step label at the start of a line: "1. ", "(2) ", "**Step 3:**".
ORDER_MARKER = re.compile(
    rf"^[ \t#*>]*+(?:(?i:{_STEP_LABEL})[*]*+[ \t]*+[:.)-]?|\(?\d{{1,2}}\)|\d{{1,2}}\.)[*]*+"
    r"(?:[ \t]++(?![-+*/=x×÷] ?[\d$(])(?=\S)|(?<=[:*])|(?<=\d)$)",
    re.MULTILINE,
)
# Matches a reference to a reasoning step anywhere in a line: "Step 2", "from step 2".
STEP_REFERENCE = re.compile(rf"\b{_STEP_LABEL}|\b(?:in|from) step \d{{1,3}}\b|\bstep \d{{1,3}}:")


def format_canonical(value: Fraction | int) -> str:
    """Return the canonical form of `value`: `-3`, `1250.5`, or `1/3` if its decimal expansion does not terminate."""
    if value.denominator == 1:
        return str(value.numerator)
    for decimal_count in range(value.denominator.bit_length()):
        if 10**decimal_count % value.denominator == 0:
            digits = str(abs(value.numerator) * 10**decimal_count // value.denominator).zfill(decimal_count + 1)
            sign = "-" if value < 0 else ""
            return f"{sign}{digits[:-decimal_count]}.{digits[-decimal_count:]}"
    return str(value)


def find_numbers(text: str) -> list[Mention]:
    """Return the numbers of `text` in order, excluding list markers and step numbers."""
    return list(_find_numbers_cached(text))


@lru_cache(maxsize=8)  # Cached because each trace is scanned for numbers twice: for its answer and its equations.
def _find_numbers_cached(text: str) -> list[Mention]:
    can_have_step_reference = "tep" in text or "TEP" in text
    patterns = (ORDER_MARKER, STEP_REFERENCE) if can_have_step_reference else (ORDER_MARKER,)
    marker_offsets: set[int] = set()
    for pattern in patterns:
        for marker in pattern.finditer(text):
            marker_offsets.update(range(*marker.span()))
    return [number for number in scan_numbers(text) if number.start not in marker_offsets]


def scan_numbers(text: str) -> Iterator[Mention]:
    """Yield the numbers of `text` in order, including list markers and step numbers."""
    end = 0
    while candidate := _NUMBER_START.search(text, end):
        start, end = candidate.span()
        if candidate.lastindex:
            integer = candidate[0]
            yield Mention(start, end, integer, integer)
            continue
        match = _NUMBER.match(text, start)
        if not match:
            continue
        start, end = match.span()
        sign, fraction = match.group("sign", "fraction")
        digits_start = start + len(sign) if sign else start
        if end - start > MAX_NUMBER_CHARS:
            continue
        if text[digits_start - 1] not in " $" and _is_in_identifier(text, digits_start):
            continue
        if sign and is_subtraction(text, start):
            start = digits_start
        if fraction:
            magnitude = _parse_fraction(text, match, start)
            if magnitude is not None:
                value = -magnitude if start < digits_start else magnitude
                yield Mention(start, end, text[start:end], format_canonical(value))
                continue
            # The "12/4" of "12/4 = 3" is a division, not one fraction, so yield 12 and resume scanning after it.
            decimal = _DECIMAL.search(text, digits_start, end)
            if decimal is None:
                continue
            if decimal.start() > digits_start:  # Skip the "\frac{" before the numerator's digits.
                start = digits_start = decimal.start()
            has_unbraced_numerator = text[digits_start - 4 : digits_start] == "frac"
            end = digits_start + 1 if has_unbraced_numerator else decimal.end()
        yield Mention(start, end, text[start:end], _normalize_decimal(text[digits_start:end], start < digits_start))


def _is_in_identifier(text: str, offset: int) -> bool:
    prefix = text[max(0, offset - 5) : offset]
    return bool(_IDENTIFIER_PREFIX.search(prefix)) and not _NON_IDENTIFIER_PREFIX.search(prefix)


@lru_cache(maxsize=16384)
def _normalize_decimal(digits: str, is_negative: bool) -> str:
    magnitude = Fraction(re.sub(rf"{THOUSANDS_SEPARATOR}| ", "", digits))
    return format_canonical(-magnitude if is_negative else magnitude)


def _parse_fraction(text: str, match: re.Match[str], start: int) -> Fraction | None:
    """Return the absolute value of the fraction in `match`, or None if it is separate numbers, as in "12/4 = 3"."""
    fraction_start = match.end("whole") if match["whole"] else match.start("fraction")
    fraction_text = text[fraction_start : match.end()]
    # An argument of \frac without braces is one digit: \frac43 is 4/3.
    integer_pattern = r"(?<=\{)-?\d+|\d" if "frac" in fraction_text else r"\d+"
    numerator, denominator = map(int, re.findall(integer_pattern, unicodedata.normalize("NFKC", fraction_text)))
    if match["whole"]:
        return int(match["whole"]) + Fraction(numerator, denominator) if 0 <= numerator < denominator else None
    if denominator == 0:
        return None
    if len(fraction_text) > 1 and is_division(text, Span(start, match.end(), text[start : match.end()])):
        return None
    return Fraction(numerator, denominator)
