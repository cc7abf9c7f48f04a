"""Parses the equations of a trace, so that they can be verified and re-evaluated with other operands."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from cot_readout.answers.numerals import format_canonical
from cot_readout.answers.spans import Mention, Span
from cot_readout.traces.ambiguity import is_ambiguous_equation
from cot_readout.traces.arithmetic import MAX_TOKENS, Number, evaluate_tokens, parse_exact
from cot_readout.traces.connectives import Operation
from cot_readout.traces.equation_chains import EquationSide, Term, build_sides, find_equation_chains
from cot_readout.traces.equation_coverage import is_fully_parsed

# Matches the brackets and commands that precede an equation's first number: "(", "-\frac{", "\sqrt{".
_EQUATION_PREFIX = re.compile(r"(?:-?(?:\\[dt]?(?:frac|binom|sqrt|boxed)\{|(?:\\left)?(?<!\\)[(\[] ?|√|sqrt)\\?\$?)+\Z")
# Matches the brackets and percent signs that follow an equation's last number: ")", "}", " percent".
_EQUATION_SUFFIX = re.compile(r"(?: ?(?:\\right)?[)\]}]| ?\\?%| percent)+")
_PERCENT = Fraction(1, 100)

# One way to read ambiguous notation in an equation, as a map of symbol substitutions, such as dropping "%".
# An equation counts as correct if any such interpretation makes its sides equal.
type Interpretation = Mapping[str, str]
_LITERAL_INTERPRETATION = {":": "/"}
_INTERPRETATIONS: tuple[Interpretation, ...] = (
    _LITERAL_INTERPRETATION,
    {},  # Give a slash without spaces higher precedence, so that "6 / 1/2" evaluates as 6 / (1/2).
    {":": "/", "%": ""},  # Ignore percent signs, so that "100 - 20% = 80%" counts as a true equation.
)


class Equation(NamedTuple):
    """An equation parsed from a trace, such as "3 * 4 = 12". A chain such as `a = b = c` gives one equation per `=`.

    Attributes:
        left_terms: The numbers and symbols of the left side.
        right_terms: The numbers and symbols of the right side.
        result: The stated result, or None if the right side is another calculation.
        holds: Whether the two sides are equal, allowing for rounding.
        is_exact: Whether the two sides are equal without rounding.
        is_restatement: Whether the left side rewrites an earlier one, like "12 + 2" in "3 * 4 + 2 = 12 + 2 = 14".
        interpretation: The symbol substitutions with which `left_terms` are evaluated.
        scale: The factor that converts the written result to its value: 1/100 for a percentage.
    """

    left_terms: tuple[Term, ...]
    right_terms: tuple[Term, ...]
    result: Mention | None
    holds: bool
    is_exact: bool
    is_restatement: bool
    interpretation: Interpretation = _LITERAL_INTERPRETATION
    scale: Number = 1

    @property
    def operands(self) -> list[Mention]:
        """The numbers on the left side of the equation."""
        return _select_numbers(self.left_terms)

    def get_source_span(self, text: str) -> Span:
        """Return the equation's span in `text`, including the brackets and commands around its outermost numbers."""
        first_number = self.operands[0]
        last_number = _select_numbers(self.right_terms)[-1]
        start = first_number.start
        end = last_number.end
        if self.left_terms[0] != first_number and (prefix := _EQUATION_PREFIX.search(text[max(0, start - 80) : start])):
            start -= len(prefix[0])
        if self.right_terms[-1] != last_number and (suffix := _EQUATION_SUFFIX.match(text, end)):
            end = suffix.end()
        return Span(start, end, text[start:end])

    def get_source_text(self, text: str) -> str:
        """Return the equation as it is written in `text`."""
        return self.get_source_span(text).text

    def evaluate_with(self, replacements: Mapping[Mention, str]) -> Number | None:
        """Recompute the equation's left side after substituting the new operand values in `replacements`.

        Returns:
            The result as it would be written, such as 35 for "35%", or None if the left side cannot be evaluated.
        """
        value = _evaluate_terms(self.left_terms, self.interpretation, replacements)
        return None if value is None else Fraction(value, self.scale)


def parse_equations(text: str, numbers: Sequence[Mention]) -> list[Equation]:
    """Return the equations of `text`, given its `numbers`. Those with a variable or a unit conversion are omitted."""
    chains = find_equation_chains(text, numbers)
    return [equation for chain in chains for equation in _parse_chain(text, build_sides(text, numbers, *chain))]


def find_false_equations(text: str, numbers: Sequence[Mention]) -> list[Equation]:
    """Return the equations of `parse_equations` that do not hold. The plainly true ones are never built."""
    has_function = "sqrt" in text or "√" in text or "binom" in text
    return [
        equation
        for index, operations in find_equation_chains(text, numbers)
        if has_function or not _is_exact_operation(numbers[index : index + 3], operations)
        for equation in _parse_chain(text, build_sides(text, numbers, index, operations))
        if not equation.holds
    ]


def _is_exact_operation(numbers: Sequence[Mention], operations: Sequence[Operation]) -> bool:
    """Return whether a chain is one operation without brackets, and its exact result, as "3 * 4 = 12" is."""
    match operations:
        case [("", operator, ""), ("", "=", "")]:
            left, right, result = numbers
            return _evaluate_texts((left.value, operator, right.value)) == parse_exact(result.value)
    return False


def _parse_chain(text: str, sides: Sequence[EquationSide]) -> Iterator[Equation]:
    restates = False
    for left, right in pairwise(sides):
        is_calculation = len(left.numbers) > 1 or "S" in left.terms
        equation = _build_equation(left, right, restates) if is_calculation else None
        if equation and (equation.holds or _is_definitely_false(equation, text)):
            yield equation
            restates = equation.result is None
        else:
            restates = True


def _build_equation(left: EquationSide, right: EquationSide, restates: bool) -> Equation | None:
    """Build an `Equation` that records whether its two sides are equal, or return None if that can't be decided."""
    if left.is_fragment or right.is_fragment or len(left.terms) + len(right.terms) > 2 * MAX_TOKENS:
        return None
    left_terms = _strip_unbalanced_brackets(left.terms)
    right_terms = _strip_unbalanced_brackets(right.terms)
    first_number = right.numbers[0]
    is_single_number = len(right.numbers) == 1 and "S" not in right_terms
    stated_value = parse_exact(first_number.value)
    # Most equations state one exact result, which needs none of the interpretations and tolerances below.
    if len(right_terms) == 1 and _evaluate_terms(left_terms, _LITERAL_INTERPRETATION) == stated_value:
        return Equation(left_terms, right_terms, first_number, True, True, restates)
    symbols = [term for term in left_terms + right_terms if isinstance(term, str)]
    is_percentage = "%" in symbols and (first_number, "%") in pairwise(right_terms)
    scales: tuple[Number, ...] = (_PERCENT, 1) if is_percentage else (1,)
    is_comparable = False
    for interpretation in _INTERPRETATIONS if ":" in symbols or "%" in symbols else _INTERPRETATIONS[:1]:
        left_value = _evaluate_terms(left_terms, interpretation)
        if left_value is None:
            continue
        right_value = None if is_single_number else _evaluate_terms(right_terms, interpretation)
        if is_single_number or right_value is not None:
            is_comparable = True
        if right_value is not None and right_value == left_value:
            return Equation(left_terms, right_terms, result=None, holds=True, is_exact=True, is_restatement=restates)
        # Accept running calculations such as "2 + 2 = 4 * 3 = 12", where only the first number after "=" is the result.
        for scale in scales:
            error = left_value - stated_value * scale
            is_exact = error == 0
            if is_exact or _get_magnitude(error) < _get_rounding_tolerance(first_number) * scale:
                return Equation(left_terms, right_terms, first_number, True, is_exact, restates, interpretation, scale)
        if right_value is not None and _is_approximately_equal(left_value, right_value, right):
            return Equation(left_terms, right_terms, result=None, holds=True, is_exact=False, is_restatement=restates)
    if not is_comparable or left.is_approximate or right.is_approximate or _is_partial_repetition(left, right):
        return None
    result = first_number if is_single_number else None
    return Equation(left_terms, right_terms, result, holds=False, is_exact=False, is_restatement=restates)


def _is_partial_repetition(left: EquationSide, right: EquationSide) -> bool:
    """Return whether an equation's right side only repeats the start of its left side, as in "a + b + c = a + b"."""
    left_values = [number.value for number in left.numbers]
    right_values = [number.value for number in right.numbers]
    return 1 < len(right_values) < len(left_values) and left_values[: len(right_values)] == right_values


def _is_definitely_false(equation: Equation, text: str) -> bool:
    """Return whether an `equation` with unequal sides is a real error, not due to unparsed text or rounding."""
    return (
        is_fully_parsed(text, _select_numbers(equation.left_terms + equation.right_terms))
        and not _is_within_rounding_error(equation)
        and not is_ambiguous_equation(text, equation.get_source_span(text))
    )


def _is_within_rounding_error(equation: Equation) -> bool:
    """Return whether rounding explains why the equation's sides differ, as in "0.1333 * 78000 = 10400"."""
    left_value = _evaluate_terms(equation.left_terms, _LITERAL_INTERPRETATION)
    right_value = _evaluate_terms(equation.right_terms, _LITERAL_INTERPRETATION)
    if left_value is None or right_value is None:
        return False
    tolerance: Number = 0
    # When checking a sum such as "1.25 + 3.75", assume that its operands are exact (usually prices), not rounded.
    is_sum = set(equation.left_terms).isdisjoint("*/:^")
    for operand in equation.operands:
        if not is_sum and _can_be_rounded(operand.value):
            perturbed_operand = format_canonical(parse_exact(operand.value) + _get_rounding_tolerance(operand))
            perturbed_value = _evaluate_terms(
                equation.left_terms, _LITERAL_INTERPRETATION, {operand: perturbed_operand}
            )
            if perturbed_value is not None:
                tolerance += _get_magnitude(perturbed_value - left_value)
    if any("." in operand.value for operand in equation.operands):
        for number in _select_numbers(equation.right_terms):
            # Trailing zeros after three or more significant digits may come from rounding: 90,400 for 90,399.5.
            if zeros := re.fullmatch(r"-?\d{2,}[1-9](0+)", number.value):
                relative_error = Fraction(10 ** len(zeros[1]), 2) / abs(int(number.value))
                tolerance += relative_error * _get_magnitude(right_value)
    return _get_magnitude(left_value - right_value) <= tolerance


def _can_be_rounded(value: str) -> bool:
    """Return whether the decimal number `value` looks like the result of rounding, such as 4.17 or 0.33."""
    return bool(re.search(r"\.\d\d", value) and re.search(r"[1-9](?:\.?\d){2}|\.(?:33|6[67])\Z", value))


def _evaluate_terms(
    terms: Sequence[Term], interpretation: Interpretation, replacements: Mapping[Mention, str] | None = None
) -> Number | None:
    if replacements:
        terms = [replacements.get(term, term.value) if isinstance(term, Mention) else term for term in terms]
    texts = [interpretation.get(term, term) if isinstance(term, str) else term.value for term in terms]
    return _evaluate_texts(tuple(texts))


@lru_cache(maxsize=4096)  # Cached because the middle of a chain "a = b = c" is a side of two equations.
def _evaluate_texts(texts: tuple[str, ...]) -> Number | None:
    """Evaluate an expression whose `texts` are symbols and canonical numbers. Empty strings are ignored."""
    return evaluate_tokens([parse_exact(text) if text[-1].isdigit() else text for text in texts if text])


def _select_numbers(terms: Sequence[Term]) -> list[Mention]:
    return [term for term in terms if isinstance(term, Mention)]


def _strip_unbalanced_brackets(terms: list[Term]) -> tuple[Term, ...]:
    """Remove unmatched outer brackets from one equation side, such as the "(" of the left side of "(3 * 4 = 12)"."""
    if isinstance(terms[0], Mention) and isinstance(terms[-1], Mention):
        return tuple(terms)
    symbols = [term for term in terms if isinstance(term, str)]
    unclosed_count = symbols.count("(") - symbols.count(")")
    if unclosed_count > 0 and terms[:unclosed_count] == ["("] * unclosed_count:
        return tuple(terms[unclosed_count:])
    unopened_count = -unclosed_count
    if unopened_count > 0 and terms[-unopened_count:] == [")"] * unopened_count:
        return tuple(terms[:-unopened_count])
    return tuple(terms)


def _get_rounding_tolerance(number: Mention) -> Number:
    """Return the maximum rounding error of `number` as written: 0.01 for "4.17", 1 for "12", and 0 for a fraction."""
    if "/" in number.value:
        return 0
    decimals = number.text.partition(".")[2]
    # Digits after the ninth decimal are treated as floating-point error.
    return Fraction(1, 10 ** min(len(decimals), 9)) if decimals else 1


def _is_approximately_equal(left_value: Number, right_value: Number, right: EquationSide) -> bool:
    """Return whether an equation's sides differ by at most 2% and the right has a decimal: "1/3 * 90 = 0.33 * 90"."""
    has_decimal = any("." in number.text for number in right.numbers)
    return has_decimal and _get_magnitude(left_value - right_value) * 50 <= _get_magnitude(left_value)


def _get_magnitude(value: Number) -> Number:
    return -value if value < 0 else value  # Avoids `abs`, whose result mypy would infer as `object`.
