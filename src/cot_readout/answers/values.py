"""Parses a delimited span into one canonical value and its unit. It consumes all of the span, or returns None."""

import re
from functools import lru_cache

from cot_readout.answers.delimiting import replace_word_operators
from cot_readout.answers.languages import ALTERNATIVE_WORD, apply_scale_suffix, can_have_scale_suffix
from cot_readout.answers.latex import (
    MAX_EXPRESSION_CHARS,
    SPACING_COMMAND,
    is_number,
    is_sentence,
    is_words,
    split_top_level,
    strip_commands,
    unwrap_text_commands,
)
from cot_readout.answers.literals import normalize_worded_literal
from cot_readout.answers.normalization import normalize_latex
from cot_readout.answers.numerals import scan_numbers
from cot_readout.answers.statements import has_suffix_modifier
from cot_readout.answers.units import UNIT, UNIT_LETTERS, Measure, parse_unit

_BARE_INTEGER = re.compile(r"\s*\d{1,12}\s*")
_MATH_DELIMITERS = re.compile(r"\s*(?:\$\$?([^$]+)\$\$?|\\[(\[](.+)\\[)\]])\s*", re.DOTALL)
_SPACING = re.compile(rf"(?!(?<=\d)\\,\d|(?<=,)\\!|\\left|\\right)(?:{SPACING_COMMAND})")
# Matches the last character of a magnitude, after which a unit may start.
_MAGNITUDE_END = re.compile(r"[\d})π½](?![\d}])|\\pi\b")
# Matches a value that lacks an operand: "*5", "16-", "<".
_MISSING_OPERAND = re.compile(r"\A(?:[/^_=<>:÷]|\\(?:cdot|div)(?![a-z]))|(?:[-+/^=<>:÷]|\\(?:cdot|div|pm|sqrt))\Z")


@lru_cache(maxsize=4096)
def parse_measure(text: str, decimal_comma: bool, scale: int, variables: str) -> Measure | None:
    """Return the canonical value and the unit of `text`, or None if it is a sentence or an incomplete value.

    Args:
        text: One answer, with its numbers in English notation.
        decimal_comma: Whether LaTeX's `{,}` was a decimal comma, whatever digits follow it.
        scale: The multiple in which the question asks for the answer, such as 10**6.
        variables: The letters that are variables, and not units.
    """
    if _BARE_INTEGER.fullmatch(text):
        return Measure(str(int(text)))
    if len(text) > MAX_EXPRESSION_CHARS:
        return None
    if delimited := _MATH_DELIMITERS.fullmatch(text):
        text = delimited[1] or delimited[2]
    # LaTeX's "{,}" is a decimal comma, unless the language is English and exactly three digits follow.
    text = re.sub(r"\{,\}" if decimal_comma else r"\{,\}(?!\d{3}(?!\d))", ".", text)
    plain_text = " ".join(_SPACING.sub(" ", unwrap_text_commands(text)).split())
    if literal := normalize_worded_literal(plain_text.strip("*.")):
        return Measure(literal)
    if any(map(str.isdigit, text)):
        text = replace_word_operators(_expand_scale_suffixes(text, scale))
        text = re.sub(rf"(?<=[\d$]) *,? *{ALTERNATIVE_WORD} *(?=[-\d$])", ", ", text)
    if is_sentence(text):
        return None
    magnitude, unit = _split_unit(text, variables)
    if magnitude is None:
        return None
    value = normalize_worded_literal(" ".join(magnitude.split())) or _reduce_value(normalize_latex(magnitude))
    if not value or _MISSING_OPERAND.search(value):
        return None
    return Measure(value, "" if is_words(value) else unit)


def _expand_scale_suffixes(text: str, scale: int) -> str:
    for number in reversed(list(scan_numbers(text)) if can_have_scale_suffix(text) else []):
        scaled = apply_scale_suffix(text, number, scale)
        if scaled is not number:
            # Expanding "4\text{ million}" removes the "\text{", so reinsert it to keep the braces balanced.
            text_command = "\\text{" if "{" in text[number.end : scaled.end] else ""
            text = f"{text[: number.start]}{scaled.value}{text_command}{text[scaled.end :]}"
    return text


def _split_unit(text: str, variables: str) -> tuple[str | None, str]:
    """Split `text` into its magnitude and its unit. The magnitude is None if words such as "or more" modify it."""
    plain_text = _SPACING.sub(lambda spacing: " " * len(spacing[0]), unwrap_text_commands(text)).rstrip(" .*\n")
    currency = re.search(r"(?:\A\W*?|= *-?\\?)([$€£¥₹])(?= *\d[^$=]*\Z)", plain_text)
    prefix = currency[1] if currency else ""
    unit_name = parse_unit(prefix, "")
    for magnitude_end in _MAGNITUDE_END.finditer(plain_text):
        end = magnitude_end.end()
        if has_suffix_modifier(plain_text, end):
            return None, ""
        unit = UNIT.match(plain_text, end)
        if not unit or re.search(r"[\d\\]", plain_text[unit.end() :]):
            continue
        is_in_text_command = "\\text" in text[end:] or "\\m" in text[end:]
        letter = re.fullmatch(r" *([A-Za-z])(?:\^\S+|[²³])?", unit[0])
        if letter and not is_in_text_command and (letter[1] in variables or _has_variable(text[:end].split("=")[-1])):
            continue
        if is_in_text_command and re.fullmatch(r" *[ie]", unit[0]):
            continue
        unit_name = parse_unit(prefix, plain_text[end:])
        is_balanced = text[:end].count("{") == text[:end].count("}")
        if unit.end() == len(plain_text) and not _has_operator_before_power(text[:end], unit[0]):
            return text[:end] if is_balanced else plain_text[:end], unit_name
        break
    return text, unit_name


def _has_operator_before_power(magnitude: str, unit: str) -> bool:
    """Return whether `unit` is a variable in the last term of a sum, as the "s" of "1+2s" is."""
    return unit in UNIT_LETTERS and bool(re.search(r"\d *[-+] *\d+\Z", magnitude))


def _reduce_value(value: str) -> str:
    """Reduce a calculation to its result, "x≈y" to its exact side, and a list that repeats one value to that value."""
    exact_side, *approximations = split_top_level(value, "\\approx")
    is_name = not exact_side or re.fullmatch(r"[A-Za-z]+", exact_side)
    value = approximations[-1] if approximations and is_name else exact_side
    members = split_top_level(value, ",")
    if len(members) > 1:
        values = {normalize_latex(member) for member in members}
        is_repeated_number = len(values) == 1 and len(set(members)) > 1 and all(map(is_number, values))
        return values.pop() if is_repeated_number else value
    sides = split_top_level(value, "=")
    is_calculation = len(sides) > 2 or (len(sides) == 2 and not _has_variable(sides[0]))
    value = normalize_latex(sides[-1]) if is_calculation or approximations else value
    bracketed = re.fullmatch(r"[(\[{]([^()\[\]{},]+)[)\]}]", value)
    return number if bracketed and is_number(number := normalize_latex(bracketed[1])) else value


def _has_variable(text: str) -> bool:
    return any(map(str.isalpha, strip_commands(unwrap_text_commands(text)).replace("π", "")))
