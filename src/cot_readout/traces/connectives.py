"""Parses a *connective*: the text between two numbers, which either joins them into a calculation or separates them.

A connective is first reduced to a string of symbols. Operators, brackets, `=` and `%` stand for themselves, and:

    w   a word that may be a unit
    v   a variable
    x   either a variable or a multiplication sign
    o   the word "of"
    S   a square root
    B   a binomial coefficient
    ?   an unsupported operation, which makes an adjacent calculation ambiguous
    !   anything else
"""

import re
from functools import lru_cache
from typing import NamedTuple

from cot_readout.answers.operators import strip_unit_exponents

# Matches one token of the text between two numbers, such as "+" or "apples". Spaces, quotes and "$" are skipped.
_TOKEN = re.compile(
    r"""
    ^[A-WYZa-wyz](?![A-Za-z]) | ^:\Z                    # A letter or a colon attached to the previous number: 3n, 4:30.
    | \n[ \t]*+[-*•]\ (?![\d.]++\ *=)                   # A list bullet at the start of a line.
    | \\(?:text|mathrm|textbf)\{[^{}]*+\} | \([A-Za-z][A-Za-z\ '’]{2,40}\)
    | \\[dt]?(?:frac|binom)\{ | \\sqrt\{ | \\boxed\{ | \}\{ | \\[A-Za-z]++ | \\[$()\[\],;!\ ] | \*\*
    | times(?!\ *+[$(]*+\Z)\ ?+.? | [A-Za-z]-[a-z]{2,}+ | (?:lbs?|oz|ft|hrs?|mins?|sq)\.(?=\ [^A-Z])
    | (?:divided|multiplied)\ by | (?:is\ )?equal\ to | half\ of
    | (?:(?<![\s=])[-/](?=[A-Za-z]{2})|(?<=[a-z])/)?[A-Za-z][A-Za-z'’]*+
    | [^\ \t\xa0$€£¥₹°"'’`\\]
    """,
    re.VERBOSE,
)
# Maps each equation-parser symbol, such as "/", to a space-separated list of ways to write it ("_" encodes a space).
_TOKENS_BY_SYMBOL = {
    "+": "+ plus",
    "-": "- − – minus",
    "*": r"* × · ⋅ ∙ \times \cdot times multiplied_by",
    "/": r"/ ÷ \div divided_by",
    "^": "^",
    "=": r"= equals equal_to is_equal_to",
    "≈": r"≈ \approx",
    "%": "% percent",
    "(": "( [",
    ")": ") ]",
    "((": r"{ \frac{ \dfrac{ \tfrac{ \boxed{",
    "B((": r"\binom{ \dbinom{ \tbinom{",
    "S((": r"\sqrt{",
    "S": "sqrt √",
    "))": "}",
    ")/(": "}{",
    "": r"\left \right \$ \( \) \[ \] \, \; \! \_ ** ~",
    "x": "x X",
    "o": "of",
    "w": "¢ k K",
    "?": r"half_of twice double triple remainder R r mod squared cubed \sqrt π \pi ² ³ ! … \dots \ldots "
    r"\cdots < > \pmod \mod log ln sin cos tan \log \ln \sin \cos \tan | _",
    "!": "is are was were be and or so then that which because if has have had gets get to will would gives makes "
    "means since but therefore thus we he she they it",
}
_SYMBOL_BY_TOKEN = {
    token.replace("_", " ") if len(token) > 1 else token: symbol
    for symbol, tokens in _TOKENS_BY_SYMBOL.items()
    for token in tokens.split()
}
_SINGLE_LETTER_UNITS = "amghslL"

# The regexes below parse the text between two numbers, once it is encoded as symbols (" apples + (" becomes "w+(").
# The "suffix" group captures the first number's units, percent signs and closing brackets, and the "openers" group
# captures the second number's signs and opening brackets.
_SUFFIX = r"(?P<suffix>[%)]*+(?:w[wo]{0,9}[%)]*+|ow{1,3}\)*+)?)"
_OPENERS = r"(?P<openers>(?:-?[(SB])*+)"
_BINARY_OPERATION = re.compile(rf"{_SUFFIX}(?P<operator>[-+*/^=≈xo]){_OPENERS}")
_CALCULATION_END = re.compile(rf"{_SUFFIX}(?P<unparsed>[+*/^?SB]|(?<!w)[vx]|-[vx(])?")
_CALCULATION_START = re.compile(r"(?P<unparsed>[-+*/^x?]|[)v](?=[(SB]))?(?P<openers>[(SB]*)\Z")


# Matches words up to the end of a clause, which can't continue a calculation. It avoids tokenizing most prose.
_PROSE_AFTER_NUMBER = re.compile(r"(?: (?!percent)[A-Za-z]{2,}+)*+\s*?(?:[.,。，；\n]|\\[)\]]|\Z)")
# Matches the last word or sign before a number, if earlier text is irrelevant. This shorter text is cached more often.
_FINAL_WORD = re.compile(r"[ \\](?!of|by)(?:[a-z]{2,}+|=) \$?\Z")
# Matches punctuation, a subscript or a variable, which no operation contains. It avoids tokenizing most algebra.
_NON_OPERATION = re.compile(r"\A[^{(]*?(?:(?<!\\)[,;:_]|\b(?<![\\/'’])[b-fijnp-rt-wyz]\b(?!-))")
_MAX_OPERATION_CHARS = 120
_MAX_SUFFIX_CHARS = 100
_MAX_PREFIX_CHARS = 24


class Operation(NamedTuple):
    """A connective that joins two numbers into one calculation, such as " apples + " in "3 apples + 4".

    Attributes:
        closers: The `%` and `)` symbols that follow the previous number.
        operator: The symbol that joins the two numbers.
        openers: The signs, brackets and function symbols that precede the next number.
    """

    closers: str
    operator: str
    openers: str


def parse_operation(text: str) -> Operation | None:
    """Parse the `text` between two consecutive numbers, such as ") * ". Return None unless it joins them."""
    return None if len(text) > _MAX_OPERATION_CHARS or "\n" in text else _parse_single_line_operation(text)


def parse_closers(text: str, start: int, end: int) -> str | None:
    """Return the `%` and `)` symbols that end a calculation, given the connective `text[start:end]` after it.

    Returns:
        None if the calculation continues in a term that is not a number, as in "3 + 4 + x".
    """
    if _PROSE_AFTER_NUMBER.match(text, start):
        return ""
    suffix, line_break, _ = text[start : min(end, start + _MAX_SUFFIX_CHARS)].partition("\n")
    return _parse_suffix(f"{suffix}\n" if line_break or end == len(text) else suffix)


def parse_openers(text: str, start: int, end: int) -> str | None:
    """Return the brackets and functions that start a calculation, given the connective `text[start:end]` before it.

    Returns:
        None if the calculation starts in a term that is not a number, as in "x + 3 + 4".
    """
    window_start = max(start, end - _MAX_PREFIX_CHARS)
    if last_word := _FINAL_WORD.search(text, window_start, end):
        return _parse_prefix(last_word[0])
    _, line_break, prefix = text[window_start:end].rpartition("\n")
    if line_break or window_start == 0:
        return _parse_prefix(f"\n{prefix}")
    return _parse_prefix(prefix if window_start == start else f".{prefix}")  # The period stands for the omitted text.


@lru_cache(maxsize=65536)
def _parse_single_line_operation(text: str) -> Operation | None:
    if _NON_OPERATION.search(text):
        return None
    symbols = _encode_symbols(text)
    if symbols.endswith("(") and " " not in text and not symbols.strip("()"):
        symbols = symbols.replace("(", "*(", 1)  # Insert the implicit multiplication of "2(3 + 4)".
    operation = _BINARY_OPERATION.fullmatch(symbols)
    # The word "of" means multiplication only directly after a number: in "20% of 50", but not in "3 boxes of 4".
    if not operation or (operation["operator"] == "o" and operation["suffix"].strip("%)")):
        return None
    operator = ":" if text == "/" else operation["operator"].replace("x", "*")
    return Operation(_extract_closers(operation["suffix"]), operator, operation["openers"])


@lru_cache(maxsize=16384)
def _parse_suffix(text: str) -> str | None:
    end = _CALCULATION_END.match(_encode_symbols(text))
    return _extract_closers(end["suffix"]) if end and not end["unparsed"] else None


@lru_cache(maxsize=16384)
def _parse_prefix(text: str) -> str | None:
    symbols = _encode_symbols(text)
    start = _CALCULATION_START.search(symbols[-_MAX_PREFIX_CHARS:])
    return start["openers"] if start and not start["unparsed"] and symbols.strip("(SB") else None


def _encode_symbols(text: str) -> str:
    tokens = _TOKEN.findall(strip_unit_exponents(text))
    return "".join([_SYMBOL_BY_TOKEN.get(token) or _classify_token(token, text) for token in tokens])


def _classify_token(token: str, text: str) -> str:
    """Encode `token` for the equation parser: "w" (word), "v" (variable), "?" or "!" (unsupported), "" (ignored)."""
    if token in _SYMBOL_BY_TOKEN:
        return ""
    if len(token) > 1:
        return "!" if token[0] == "\n" else "w"
    if token.isalpha():
        is_attached_to_number = text[0] == token
        return "v" if is_attached_to_number or token not in _SINGLE_LETTER_UNITS else "w"
    return "?" if text == ":" else "!"


def _extract_closers(suffix: str) -> str:
    return suffix.replace("w", "").replace("o", "")
