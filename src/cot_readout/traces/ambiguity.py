"""Detects fully parsed equations that evaluate to false but may be true in context, such as in modular arithmetic."""

import re

from cot_readout.answers.spans import Span

# Matches a mixed number that would be parsed as a product: "23(1/8) = 23.125".
_MIXED_NUMBER = re.compile(r"\b(\d+)\(\d+/\d+\)%? ?= ?\1\b")
# Matches a percentage that is added to an amount, and may be a share of that amount: "$50 + 10% = $55".
_RELATIVE_PERCENTAGE = re.compile(r"\A[^%=]*[-+−–] ?[\d.]+ ?\\?%(?! ?(?:of|[*×x(]|\\times|\\cdot))[^%]*\Z")
# Matches a reference to modular arithmetic or to a non-decimal number base: "mod 7", "in base 8", "units digit".
_NONSTANDARD_ARITHMETIC = re.compile(
    r"\bp?mod(?:ulo|ulus)?\b|\\[bp]?mod|\\equiv|≡|congruen|\b(?:in|the) base\b(?! [a-z]{3}(?<!two)(?<!ten))"
    r"|\bbase[- ]\$?\d|\d_\{?\d|\b(?:units?|last|ones)(?: two)? digit|\bcycles? (?:every|of)"
    r"|(?:\bin |\()(?:binary|octal|hex)",
    re.IGNORECASE,
)
_ROUNDING = re.compile(
    r"(?i)\bround(?:ed|ing| (?:it |this )?(?:up|down|off|to))|\bnearest|\bestimat|\(approx|\broughly"
)
_UNITS_BY_DIMENSION = (
    "sec(?:ond)?s? min(?:ute)?s? h(?:ou)?rs?",
    "days? weeks? months? years?",
    "nm mm|millimet(?:er|re)s? cm|centimet(?:er|re)s? dm m|met(?:er|re)s? km|kilomet(?:er|re)s?",
    "inch(?:es)? ft|feet|foot yards?",
    "mg g|grams? kg|kilograms? oz|ounces? lbs?|pounds?",
    "m[lL] [lL]|lit(?:er|re)s?",
    "J kJ cal kcal",
)
# One regex per physical dimension (time, length, mass...), with a separate capture group for each measurement unit.
_DIMENSION_PATTERNS = [
    re.compile(rf"(?<![A-Za-z\\])(?:({units.replace(' ', ')|(')}))(?![A-Za-z])") for units in _UNITS_BY_DIMENSION
]
# Matches a single letter after a number, which is either a unit or a variable: "3 m".
_LETTER_AFTER_NUMBER = re.compile(r"\d ([b-wyzA-WYZ])(?![A-Za-z/])")


def is_ambiguous_equation(text: str, equation: Span) -> bool:
    """Return whether an `equation` with unequal sides may still be true, due to units or context such as "mod 7"."""
    right_context = text[equation.end : equation.end + 30].partition("\n")[0]
    if _MIXED_NUMBER.search(equation.text) or _RELATIVE_PERCENTAGE.search(equation.text):
        return True
    if _NONSTANDARD_ARITHMETIC.search(text, max(0, equation.start - 300), equation.end + 100):
        return True
    line_prefix = text[max(0, equation.start - 80) : equation.start].rpartition("\n")[2]
    if _ROUNDING.search(line_prefix + right_context):
        return True
    left_side, _, right_side = equation.text.partition("=")
    is_in_tuple = _count_unclosed_brackets(left_side) < 0 or _count_unclosed_brackets(right_side) > 0
    if is_in_tuple or _has_unit_conversion(equation.text, right_context):
        return True
    # Treat "m" as a unit in "3 m * 2 = 6 m", but as a variable in "3 m * 2 = 12", where the result lacks it.
    result_letters = _LETTER_AFTER_NUMBER.findall(right_side + right_context[:3])
    return any(letter not in result_letters for letter in _LETTER_AFTER_NUMBER.findall(left_side))


def _has_unit_conversion(equation_text: str, right_context: str) -> bool:
    """Return whether the equation converts between measurement units, as in "1 m + 20 cm" or "2 kg * 3 = 6000 g"."""
    left_side, _, right_side = equation_text.partition("=")
    result_with_unit = right_side + re.split(r"[.,;=\d]", right_context)[0]
    is_sum = not re.search(r"[*×/]|times|cdot", left_side)
    has_rate = re.search(r"[a-z] ?(?:/|per ) ?[a-z]", equation_text)
    for pattern in _DIMENSION_PATTERNS:
        operand_units = {unit.lastindex for unit in pattern.finditer(left_side)}
        result_units = {unit.lastindex for unit in pattern.finditer(result_with_unit)}
        if is_sum and len(operand_units) > 1:
            return True
        if operand_units and result_units - operand_units and not has_rate:
            return True
    return False


def _count_unclosed_brackets(text: str) -> int:
    return text.count("(") + text.count("{") - text.count(")") - text.count("}")
