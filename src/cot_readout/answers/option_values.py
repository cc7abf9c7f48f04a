"""Matches a text to the multiple-choice options whose whole value it is. A number inside a formula never matches."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from cot_readout.answers.expression import Expression
from cot_readout.answers.numerals import scan_numbers
from cot_readout.answers.options import Option

_MAX_QUANTITY_CHARS = 50
_MAX_UNIT_CHARS = 15
_MAX_FORMULA_CHARS = 120
# Matches a LaTeX command that only styles its argument, up to its opening brace.
_STYLE_COMMAND = r"\\(?:text[a-z]*|math(?:rm|bf|it|sf)|mbox|boxed|fbox|underline|bf) ?\{"
_BRACE = re.compile(rf"{_STYLE_COMMAND}|\\.|[{{}}]")
# Matches markup that has no value: math delimiters, spacing, quotes and emphasis, but not the "*" of a product.
_MARKUP = re.compile(
    r"\\?\$|\\[()\[\],;:! ]|\\(?:left|right|displaystyle|q?quad)(?![a-zA-Z])|[~`\"“”]|__+|</?(?:b|i|u|em|strong)>"
    r"|(?<!\w)['‘](?=\w['’])|(?<=(?<!\w)['‘]\w)['’]"
    r"|(?<![\w)}*])\*++(?! )|(?<![ *])\*++(?![\w(\\])|(?<![\d*])\*\*++|\*\*++(?!\d)"
)
# Matches braces around one token, which LaTeX does not need: "{2}", "{\circ}".
_REDUNDANT_BRACES = re.compile(r"\{(\w|\\[a-zA-Z]+)\}")
_CANONICAL_SYMBOLS = {
    **{"^\\circ": "°", "\\degree": "°", "\\%": "%", "\\dfrac": "\\frac", "\\tfrac": "\\frac", "\\sqrt": "√"},
    **{"\\pi": "π", "\\times": "×", "\\cdot": "×", "−": "-", "–": "-", "’": "'", "：": ":", "，": ","},
}
_SYMBOL = re.compile("|".join(map(re.escape, _CANONICAL_SYMBOLS)))
# Matches the text around the number of a quantity, in canonical symbols: "Rs.", "km/h", "cm^2", "%".
_UNIT_TEXT = re.compile(r"(?:[^\W\d_]|[ €£¥₹%°./²³]|(?<=m)\^?[23])*")
# Matches a variable, a constant or a word that makes the number beside it only part of a value: "5x", "more than 5".
_NON_UNIT = re.compile(
    r"π|(?<![\w/])[abeijknpqrtxyzθ](?![\w/.]| [a-z]{3})"
    r"|(?i:\b(?:pi|sqrt|root|log|ln|sin|cos|tan|squared|cubed|than|least|most"
    r"|over|under|above|below|or|and|not|minus|negative|twice|half)\b)"
)
# Matches a position where a value can end: not inside a word, a number or a LaTeX command.
_VALUE_BOUNDARY = re.compile(r"(?<=[^\s\\])(?:(?![A-Za-z\d]|[.,]\d)|(?<![A-Za-z\d.,]))")
_MATH_CHARACTER = re.compile(r"[\d\\√π^]")


class TextMatch(NamedTuple):
    """The `options` whose value is the text that ends at the offset `end`. Several options may have one value."""

    options: list[Option]
    end: int


class _Quantity(NamedTuple):
    number: str
    unit: str


def mask_markup(text: str) -> str:
    r"""Replace the Markdown and LaTeX styling of `text`, such as `\textbf{` and its brace, with as many spaces."""
    is_style_stack: list[bool] = []

    def mask_brace(token: re.Match[str]) -> str:
        if token[0] == "}":
            is_style = is_style_stack.pop() if is_style_stack else True
        else:
            is_style = len(token[0]) > 2
            if is_style or token[0] == "{":
                is_style_stack.append(is_style)
        return " " * len(token[0]) if is_style else token[0]

    return _MARKUP.sub(lambda markup: " " * len(markup[0]), _BRACE.sub(mask_brace, text))


def match_written_value(text: str, options: tuple[Option, ...]) -> list[Option]:
    """Return the `options` that all of `text` repeats, apart from markup, letter case and an omitted unit."""
    key = _compute_key(text)
    if not key:
        return []
    # Letter case decides only between options that differ in nothing else, such as the genotypes "Aa" and "AA".
    matches = [option for option in options if _compute_key(option.text).casefold() == key.casefold()]
    if matches:
        return [option for option in matches if _compute_key(option.text) == key] or matches
    quantity = _parse_quantity(text)
    if quantity is None:
        return []
    return [
        option
        for option in options
        if (option_quantity := _parse_quantity(option.text))
        and option_quantity.number == quantity.number
        and quantity.unit in ("", option_quantity.unit)
    ]


def match_value(text: str, options: tuple[Option, ...]) -> list[Option]:
    """Return the `options` that all of `text` repeats, or else those that it equals as a mathematical expression."""
    if matches := match_written_value(text, options):
        return matches
    if not _is_formula(text):
        return []
    return [option for option in options if _is_formula(option.text) and _is_equal_formula(text, option.text)]


def iter_leading_values(text: str, start: int, options: tuple[Option, ...]) -> Iterator[TextMatch]:
    """Yield each substring of `text` from the offset `start` that repeats an option's value, longest first."""
    if not any(map(str.isalnum, text[start:])):
        return
    limit = start + 2 * max(len(option.text) for option in options) + _MAX_QUANTITY_CHARS
    ends = [boundary.start() for boundary in _VALUE_BOUNDARY.finditer(text, start + 1) if boundary.start() <= limit]
    for end in reversed(ends):
        if text[end - 1] not in ".。" and (matches := match_written_value(text[start:end], options)):
            yield TextMatch(matches, end)


@lru_cache(maxsize=256)
def index_numeric_options(options: tuple[Option, ...]) -> dict[str, str]:
    """Map the number in each numeric multiple-choice option to that option: "(B) Rs. 60" gives `{"60": "(B)"}`.

    The result is empty unless more than half of `options` are numeric and their numbers are distinct.
    """
    value_by_number: dict[str, str] = {}
    for option in options:
        if quantity := _parse_quantity(option.text):
            if quantity.number in value_by_number:
                return {}
            value_by_number[quantity.number] = option.value
    return value_by_number if len(value_by_number) > len(options) / 2 else {}


def _canonicalize_symbols(text: str) -> str:
    return _SYMBOL.sub(lambda symbol: _CANONICAL_SYMBOLS[symbol[0]], _REDUNDANT_BRACES.sub(r"\1", text))


@lru_cache(maxsize=1024)
def _compute_key(text: str) -> str:
    """Return `text` without markup and spaces, except a space between digits, which tells "1 1/2" from "11/2"."""
    compact = re.sub(r"(?<!\d) | (?!\d)", "", " ".join(mask_markup(text).split()))
    return _canonicalize_symbols(compact).rstrip(".。")


@lru_cache(maxsize=1024)
def _parse_quantity(text: str) -> _Quantity | None:
    """Return the number and the unit of `text`, or None unless it is one number with an optional unit."""
    if len(text) > _MAX_QUANTITY_CHARS or not any(map(str.isnumeric, text)):
        return None
    # A negative price has its currency sign after the minus sign, which masking would separate from the digits.
    text = mask_markup(re.sub(r"\\?\$", "", text)).strip()
    number = next(scan_numbers(text), None)
    if number is None:
        return None
    prefix = text[: number.start].removesuffix("+")
    unit = " ".join(_canonicalize_symbols(f"{prefix} {text[number.end :]}").split())
    if len(unit) > _MAX_UNIT_CHARS or not _UNIT_TEXT.fullmatch(unit) or _NON_UNIT.search(unit):
        return None
    return _Quantity(number.value, re.sub(r"[ .^]", "", unit))


def _is_formula(text: str) -> bool:
    """Return whether `text` may be a mathematical expression. A ratio or a time is only compared as it is written."""
    return len(text) <= _MAX_FORMULA_CHARS and ":" not in text and bool(_MATH_CHARACTER.search(text))


def _is_equal_formula(text: str, option_text: str) -> bool:
    """Return whether `text` and `option_text` are mathematically equal, and do not have different units."""
    units = {quantity.unit for quantity in map(_parse_quantity, (text, option_text)) if quantity and quantity.unit}
    if len({re.sub(r"(?<=[a-z]{2})s\b", "", unit) for unit in units}) > 1:
        return False
    answer, reference = (" ".join(mask_markup(formula).split()).rstrip(".。") for formula in (text, option_text))
    kind = Expression()
    answer_value, reference_value = kind.parse_gold(answer), kind.parse_gold(reference)
    return bool(answer_value and reference_value and kind.is_proven_equivalent(answer_value, reference_value))
