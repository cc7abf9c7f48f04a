"""Detects whether a number is part of a calculation, from the characters around the number on its line."""

import re

from cot_readout.answers.spans import Span

CURRENCY = r"(?:\\?[$€£¥₹])"
_CONTEXT_CHARS = 80  # Characters searched for operators on each side of a number. The limit keeps run time linear.

_OPERATOR_SYMBOL = r"(?:[-+−–×÷/·⋅∙^]|(?<!\*)\\?\*(?!\*)|\\times|\\cdot|\\div)"
_OPERATOR = rf"(?:{_OPERATOR_SYMBOL}|(?<![A-Za-z])(?:[xX]|times|plus|minus|divided by|multiplied by)(?![A-Za-z]))"
_OPENERS = rf"(?:[ \t(\[]|{CURRENCY}|\\left)*+"
_CLOSERS = r"(?:[ \t)\]%°$]|\\%|\\right)*+"
_NUMBER_START = rf"{_OPENERS}[-−]?{CURRENCY}?(?:\.?\d|\\[dt]?frac|[¼-¾⅐-⅞])"
# Matches an algebraic variable: a single letter other than the words "a" and "I".
_VARIABLE = r"[ \t(]*+(?![aAI] [a-z]{2})[A-Za-z](?![A-Za-z'’])"
_NON_UNIT_WORD = r"(?:to|is|are|was|were|be|by|and|or|so|at|when|from|gives|equals|x|X|times|plus|minus)\b"
_UNIT = rf"(?:(?!{_NON_UNIT_WORD})[A-Za-z][A-Za-z'’]*+(?:[-/][A-Za-z]++)*+|\\text\{{[^{{}}\d\n]*+\}})"
# Up to four unit words may follow a number: " eggs per day", " km/h".
_UNITS = rf"{_CLOSERS}(?:[-/]?{_UNIT}{_CLOSERS}){{0,4}}"

# Matches the text after a number that is the left operand of a calculation, such as the " * 5" of "2 * 5".
_AFTER_LEFT_OPERAND = re.compile(
    rf"{_UNITS}{_OPERATOR}{_NUMBER_START}"  # An operator and a second number follow the number: 2 boxes * 5
    rf"|{_CLOSERS}(?![-/][A-Za-z]){_OPERATOR_SYMBOL}{_VARIABLE}"  # Matches the " + x" of "2 + x", not "2/h"
    # The number is a coefficient: 2n = 8, 2x, 2(3 + 4)
    rf"|[A-Za-z]{_CLOSERS}(?:=|(?!/){_OPERATOR_SYMBOL})|[xy](?![A-Za-z])|\((?=[\d$]|[A-Za-z]\b)"
    rf"|\\?% of{_NUMBER_START}[^=\n]*="  # The number is a percentage of another: 20% of 50 =
    r"|\}\{"  # The number is a numerator: \frac{2}{x}
)
# Matches the text that precedes a right operand: "3 + ", "20% of ", "\frac{".
_BEFORE_RIGHT_OPERAND = re.compile(
    rf"(?:[\w)\]}}%°$.'\"’](?:[ \t]*+(?!\*\d){_OPERATOR}|{_OPERATOR})|% of){_OPENERS}\Z|(?:frac|\}})\{{\Z"
)
_NON_FACTOR_COMMAND = (
    r"text|m(?:box|ath)|q?quad|right|end|boxed|approx|[lg]eq?\b|neq?\b|equiv|pmod|to\b|implies|[A-Za-z]*arrow"
)
# Matches the text after a number that is part of a root, a power, a product or a time: "\sqrt{5}", "^2", ":30".
_EXPRESSION_SUFFIX = re.compile(
    rf"(?:\\[,;! ]| )*+(?:\\(?!{_NON_FACTOR_COMMAND}|circ|degree|times|cdot|div|checkmark|newline)[a-zA-Z]"
    r"|[√π±]|(?:sqrt|pi)\b)"
    r"|\^(?! ?\{?\\circ)|_\{?\d|[⁰¹²³⁴-⁹⁻]|!(?=[$}/]|\\[)\]]| ?=)|:\d"
    r"|[abeijknrtuvwxyz](?![A-Za-z/])|/(?:\\|[√π(]|sqrt|pi\b)"
    r"|\}\{|(?: ?[-+−] ?(?:\\(?!text)[a-z]|[√π]|sqrt|pi\b))"
)
# Matches the text before a number that is part of a larger expression: "\sqrt{", "x^", "4:".
_EXPRESSION_PREFIX = re.compile(
    r"(?:(?:\\(?!text|math|boxed|mbox|left|q?quad|approx|equiv|times|cdot|div|[lg]eq?\b|[A-Za-z]*arrow|implies)"
    r"[a-z]+"
    r"|√|sqrt|log|ln|sin|cos|tan)"
    r"(?:\[\d\]|_\{?\w+\}?)? ?[{(\[]?|[\^_][{(]?|\}\{|\d:|[π)}]/|\\pi ?/)\Z"
)
# Matches a tuple, an interval or a set in which the placeholder "|" replaces the number being checked: "(3, |)".
_ENCLOSING_TUPLE = re.compile(
    r"(?:[(\[]|\\\{)(?:[-\d./a-z\\{}]++, ?)*+\|(?:, ?[-\d./a-z\\{}]+?)*?(?:\\right)?(?:[)\]]|\\\})"
)
# Matches a final "*" that multiplies, even with no space after it, as before the 4 of "3 *4".
_BEFORE_UNSPACED_FACTOR = re.compile(r"[\w)%] ?\*\Z")
# Matches the text that precedes the result of an equation: "= $", "equals about ".
_BEFORE_RESULT = re.compile(rf"(?:[=≈]|\\approx|\bequals?(?: to)?)(?:[ \t*~(]|{CURRENCY}|\\[a-z]+\{{|[A-Za-z]++ )*+\Z")
_FOLLOWING_EQUALS = re.compile(rf"{_CLOSERS}[=≈]")
_FOLLOWING_OPERATOR = re.compile(rf"{_CLOSERS}(?:{_OPERATOR}{_NUMBER_START}|{_OPERATOR_SYMBOL}{_VARIABLE})")
# Matches the text after a number in a truncated calculation ("16 -") or a unit conversion ("2 hours = 120").
_UNFINISHED_CALCULATION = re.compile(rf"{_CLOSERS}[-+−×÷/=][ \t]*\Z|{_CLOSERS} \*[ \t]*\Z|{_UNITS}={_NUMBER_START}")
# Matches a final number with an optional unit, such as "16 eggs ", after which a dash may mean subtraction.
_TRAILING_MINUEND = re.compile(rf"[\d)%][ \t]*\Z|\d{_UNITS}\Z")
# Matches a squared or cubed unit: "m^2", "cm^{3}".
_UNIT_EXPONENT = re.compile(
    r"(?<![A-Za-z])((?:[mcdk]?m|ft|in|yd|mi|s|feet|inch(?:es)?|(?:unit|yard|mile|(?:centi|kilo)?met(?:er|re))s?)\}?)"
    r"\^(?:[23](?!\d)|\{[23]\})"
)


def strip_unit_exponents(text: str) -> str:
    """Remove the exponents of units, such as the `^2` of "29 m^2", so that they are not parsed as arithmetic."""
    return _UNIT_EXPONENT.sub(r"\1", text) if "^" in text else text


def is_operand(text: str, number: Span) -> bool:
    """Return whether `number` is an operand of a calculation in `text`, or part of a larger expression."""
    is_left_operand = bool(_AFTER_LEFT_OPERAND.match(_get_right_context(text, number.end)))
    return is_left_operand or _is_right_operand(text, number) or is_subexpression(text, number)


def is_subexpression(text: str, number: Span) -> bool:
    r"""Return whether `number` is part of a larger expression in `text`, as both numbers of `2\sqrt{5}` are."""
    left_context = _get_left_context(text, number.start)
    right_context = _get_right_context(text, number.end)
    if _EXPRESSION_SUFFIX.match(right_context) or _EXPRESSION_PREFIX.search(left_context[-24:]):
        return True
    has_comma = "," in number.text or right_context.startswith(",") or left_context.rstrip().endswith(",")
    return has_comma and bool(_ENCLOSING_TUPLE.search(f"{left_context}|{right_context}"))


def is_result(text: str, number: Span) -> bool:
    """Return whether `number` is the result of an equation in `text`: it follows `=` and is not an operand."""
    return bool(_BEFORE_RESULT.search(_get_left_context(text, number.start))) and not is_operand(text, number)


def is_calculation_start(text: str, number: Span) -> bool:
    """Return whether a calculation, complete or truncated, continues after `number` in `text`."""
    right_context = _get_right_context(text, number.end)
    return bool(_AFTER_LEFT_OPERAND.match(right_context) or _UNFINISHED_CALCULATION.match(right_context))


def is_division(text: str, fraction: Span) -> bool:
    """Return whether `fraction` (`a/b`) is a division of two numbers: it is next to an operator or precedes `=`."""
    right_context = _get_right_context(text, fraction.end)
    if _FOLLOWING_EQUALS.match(right_context) or _FOLLOWING_OPERATOR.match(right_context):
        return True
    return _is_right_operand(text, fraction)


def is_subtraction(text: str, dash_offset: int) -> bool:
    """Return whether the dash at `dash_offset` is a binary minus, and not the sign of the number after it."""
    left_context = _get_left_context(text, dash_offset)
    if re.search(r"[A-Za-z\d)\]}%]\Z", left_context) and not left_context.endswith(("\\times", "\\cdot")):
        return True  # A dash attached to the preceding term is not a negative sign: "16-3", "x-3", "COVID-19".
    is_in_equation = "=" in _get_right_context(text, dash_offset)
    if minuend := _TRAILING_MINUEND.search(left_context):  # Subtraction: "16 -3", "16 eggs -3 eggs = 13".
        return is_in_equation or not any(map(str.isalpha, minuend[0]))
    # A dash after a variable subtracts only in an equation: "n -3 = 5".
    return is_in_equation and bool(re.search(r"(?:^|[ (=])[b-wyzB-HJ-WYZ] \Z|(?:^|[=(+] ?)[xX] \Z", left_context))


def _is_right_operand(text: str, number: Span) -> bool:
    left_context = _get_left_context(text, number.start)
    is_markdown_italic = text.startswith("*", number.end) and left_context.endswith(" *")
    if is_markdown_italic:
        return False
    return bool(_BEFORE_RIGHT_OPERAND.search(left_context) or _BEFORE_UNSPACED_FACTOR.search(left_context))


def _get_left_context(text: str, offset: int) -> str:
    context = text[max(0, offset - _CONTEXT_CHARS) : offset].rpartition("\n")[2]
    return strip_unit_exponents(context.replace("\xa0", " "))


def _get_right_context(text: str, offset: int) -> str:
    context = text[offset : offset + _CONTEXT_CHARS].partition("\n")[0]
    return strip_unit_exponents(context.replace("\xa0", " "))
