"""Formats a number in words or in the style of another number, and detects a number in a text in any notation."""

import re
from fractions import Fraction
from functools import lru_cache

from cot_readout.answers.numerals import THOUSANDS_SEPARATOR, scan_numbers
from cot_readout.answers.operators import CURRENCY

_NUMBER_PARTS = re.compile(rf"(?P<minus>[-−–])?(?P<currency>{CURRENCY})?(?P<body>.*)")
_WORD_SEPARATOR = r"[-, ]+(?:and )?"
_SYNONYM_PATTERNS = {
    "0.5": ["half", "halves"],
    "0.25": ["quarter"],
    "1": ["once", "single"],
    "2": ["twice", "doubl(?:e[ds]?|ing)", "pair", "couple"],
    "3": ["thrice", "tripl(?:e[ds]?|ing)"],
    "4": ["quadrupl(?:e[ds]?|ing)"],
    "12": ["dozen"],
}


def is_fraction(text: str) -> bool:
    r"""Return whether the number `text` is written as a fraction: `1/2`, `\frac{1}{2}` or `½`."""
    return bool(re.search(r"/|frac|[¼-¾⅐-⅞]", text))


@lru_cache(maxsize=4096)
def format_like(template: str, value: str) -> str:
    """Format `value` in the notation of the number `template`.

    The result has the template's minus character, currency, thousands separator, decimal count and fraction form.
    For example, `format_like("$1,340.00", "2500")` is `$2,500.00`.
    """
    parts = _NUMBER_PARTS.match(template)
    assert parts
    body = parts["body"]
    magnitude = value.removeprefix("-")
    sign = (parts["minus"] or "-") if value.startswith("-") else ""
    prefix = sign + (parts["currency"] or "")
    if "/" in magnitude or (is_fraction(body) and "." in magnitude):
        return prefix + _format_fraction(body, Fraction(magnitude))
    integer_part, _, decimals = magnitude.partition(".")
    if separator := re.search(rf"(?<=\d)(?:{THOUSANDS_SEPARATOR}| )(?=\d{{3}})", body):
        integer_part = f"{int(integer_part):,}".replace(",", separator[0])
    if template_decimals := re.search(r"\.(\d+)", body):
        decimals = decimals.ljust(len(template_decimals[1]), "0")
    if body.startswith(".") and integer_part == "0":
        integer_part = ""
    return prefix + integer_part + (f".{decimals}" if decimals else "")


def format_blank(template: str) -> str:
    """Replace the written number `template` with "?", keeping only its currency symbol: "-$40" gives "$?"."""
    currency = re.search(CURRENCY, template)
    return f"{currency[0]}?" if currency else "?"


def _format_fraction(template: str, magnitude: Fraction) -> str:
    integer_part = ""
    # If the example number `template` is a mixed number, such as "3 1/2" or "3½", write the result as one too.
    if magnitude > 1 and (mixed_number := re.match(r"\d+( |(?=\\)|(?=[¼-¾⅐-⅞]))", template)):
        separator = mixed_number[1] if "frac" in template else " "
        integer_part = f"{int(magnitude)}{separator}"
        magnitude %= 1
    if command := re.search(r"\\[dt]?frac", template):
        return f"{integer_part}{command[0]}{{{magnitude.numerator}}}{{{magnitude.denominator}}}"
    return f"{integer_part}{magnitude}"


def format_as_words(value: str) -> str:
    """Return `value` in English words, such as "minus one point five" or "one over three"."""
    number = Fraction(value)
    if "/" in value:
        return f"{_spell_integer(number.numerator)} over {_spell_integer(number.denominator)}"
    integer_part, _, decimals = value.removeprefix("-").partition(".")
    words = ("minus " if number < 0 else "") + _spell_integer(int(integer_part)).replace(",", "")
    if decimals:
        words += " point " + " ".join(_spell_integer(int(digit)) for digit in decimals)
    return words


def _spell_integer(number: int, form: str = "cardinal") -> str:
    from num2words import num2words  # Imported lazily: num2words loads every language, which would slow `--help`.

    return str(num2words(number, to=form))


class LeakDetector:
    """Tests whether a text could reveal a number to the model, in digits, in words or as part of another number.

    For example, 5 is detected in "-5", "1.5", "5/8", "Step 5", "fifth" and "twenty-five", but not in "15".
    """

    def __init__(self, text: str) -> None:
        self._text = text
        self._magnitudes = {number.value.removeprefix("-") for number in scan_numbers(text)}
        self._magnitudes.update(re.findall(r"\d+", text), re.findall(r"\d+", text.replace(",", "")))

    def __contains__(self, value: str) -> bool:
        magnitude = value.removeprefix("-")
        return magnitude in self._magnitudes or contains_value_in_words(self._text, magnitude)


def contains_value_in_words(text: str, value: str) -> bool:
    """Return whether `text` has the number `value` in words, ignoring its sign: "two", "second" or "twice" for 2."""
    return bool(_compile_word_forms_pattern(value.removeprefix("-")).search(text.lower()))


def compile_cardinal_pattern(digits: str) -> re.Pattern[str]:
    """Return a pattern that matches the integer `digits` in words, except as part of a longer number."""
    cardinal = _WORD_SEPARATOR.join(_split_number_words(format_as_words(digits)))
    suffixes = "one|two|three|four|five|six|seven|eight|nine|hundred|thousand|million"
    # The lookbehinds reject the end of a longer number, such as the "five" of "twenty-five" or "hundred and five".
    return re.compile(rf"(?<!ty-)(?<!red )(?<!red and )(?<!sand )\b{cardinal}\b(?![- ](?:{suffixes})\b)", re.IGNORECASE)


@lru_cache(maxsize=4096)
def _compile_word_forms_pattern(magnitude: str) -> re.Pattern[str]:
    word_forms = [format_as_words(magnitude)]
    if magnitude.isdigit():
        word_forms.append(_spell_integer(int(magnitude), "ordinal"))
    patterns = []
    for word_form in word_forms:
        words = _split_number_words(word_form)
        if words[0] == "one" and len(words) > 1 and magnitude.isdigit():
            words = words[1:]  # Drop "one", so that "a hundred" matches as well as "one hundred".
        patterns.append(_WORD_SEPARATOR.join(words))
    patterns += _SYNONYM_PATTERNS.get(magnitude, [])
    return re.compile(rf"\b(?:{'|'.join(patterns)})\b")


def _split_number_words(text: str) -> list[str]:
    return [word for word in re.findall("[a-z]+", text) if word != "and"]
