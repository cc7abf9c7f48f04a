"""Tests whether two answers are equal: each type by its rule, collections by member, and only algebra with sympy."""

import re
from typing import NamedTuple

from cot_readout.answers import symbolic
from cot_readout.answers.latex import find_closing_brace, is_number, is_words, split_top_level
from cot_readout.answers.literals import compare_literals
from cot_readout.answers.normalization import normalize_latex
from cot_readout.answers.polynomials import are_proportional, expand_formula, has_rational_coefficients
from cot_readout.answers.units import Measure

# Matches the variable that a value is assigned to: "x=", "f(x)=", "x\in", "(x,y)=".
_ASSIGNMENT_PREFIX = re.compile(
    r"(?:[A-Za-z]+|\\[a-z]+)(?:_\{\w+\}|\([\w,]+\))?(?:=|\\in(?![a-z]) ?)(?=[^=]+\Z)|\([a-z,]+\)="
)
# Matches a number with its base as a subscript: "101_{2}".
_NUMBER_WITH_BASE = re.compile(r"([\dA-F]+)_\{(\d+)\}")
_MATRIX = re.compile(r"\\begin\{[pb]matrix\}(.*?)(?:\\\\)?\\end\{[pb]matrix\}")
_MEMBERSHIP = re.compile(r"\\in(?![a-z])")
_INEQUALITY = re.compile(r"[<>]|\\[lg]e(?![a-z])")


class _Collection(NamedTuple):
    shape: str  # The collection type: brackets such as "(]" (tuple, interval), "N rows" (matrix) or "" (set, list).
    members: list[str]


def strip_assignment(value: str) -> str:
    """Return `value` without a leading variable name: `x=5` gives `5`."""
    prefix = _ASSIGNMENT_PREFIX.match(value)
    return normalize_latex(value[prefix.end() :]) if prefix else value


def are_equivalent(answer: str, reference: str) -> bool:
    """Return whether the canonical value `answer` equals the canonical value `reference`.

    Raises:
        symbolic.ComparisonTimeout: An algebraic comparison exceeded its time limit.
    """
    if answer == reference:
        return True
    if is_number(answer) and is_number(reference):
        return False
    if Measure.from_value(answer).unit or Measure.from_value(reference).unit:
        return False  # A value keeps its unit only if that differs from the gold answer's. See `GoldMeasure`.
    if (is_same_literal := compare_literals(answer, reference)) is not None:
        return is_same_literal
    if is_words(answer) or is_words(reference):
        if answer.casefold() == reference.casefold():
            return True
        can_be_variables = max(len(answer), len(reference)) < 4
        return can_be_variables and _are_symbolically_equal(answer, reference)
    if _INEQUALITY.search(answer + reference):
        if is_number(answer) or is_number(reference):
            return False
        return _are_symbolically_equal(answer, reference)
    if number_with_base := _NUMBER_WITH_BASE.fullmatch(reference):
        return answer == number_with_base[1]  # The answer may omit the base subscript: "101" equals "101_{2}".
    union_operands = split_top_level(reference, "\\cup")
    if len(union_operands) > 1:
        union_operands[0] = strip_assignment(union_operands[0])
        return _are_equivalent_unordered(split_top_level(strip_assignment(answer), "\\cup"), union_operands)
    answer_collection = _parse_collection(answer)
    reference_collection = _parse_collection(reference)
    if len(answer_collection.members) > 1 or len(reference_collection.members) > 1:
        return _are_equivalent_collections(answer_collection, reference_collection)
    if ("=" in answer) != ("=" in reference) or _MEMBERSHIP.search(answer + reference):
        answer = strip_assignment(answer)
        reference = strip_assignment(reference)
        if ("=" in answer) != ("=" in reference):
            return False
        if "=" not in answer and not _MEMBERSHIP.search(answer + reference):
            return are_equivalent(answer, reference)
    return not _NUMBER_WITH_BASE.search(answer) and _are_symbolically_equal(answer, reference)


def _parse_collection(value: str) -> _Collection:
    """Split a tuple, interval, set or matrix answer into its members. A scalar gives one member, and ±2 gives two."""
    content = strip_assignment(value) if len(split_top_level(value, ",")) == 1 else value
    if matrix := _MATRIX.fullmatch(content):
        rows = [row.split("&") for row in matrix[1].split("\\\\")]
        is_vector = len(rows) == 1 or len(rows[0]) == 1
        cells = [normalize_latex(cell) for row in rows for cell in row]
        return _Collection("()" if is_vector else f"{len(rows)} rows", cells)
    shape = ""
    if content.startswith("\\{") and content.endswith("\\}"):
        content = content[2:-2]
    elif _is_tuple_or_interval(content):
        shape = content[0] + content[-1]
        content = content[1:-1]
    members = []
    for member in split_top_level(content, ","):
        members += [member.replace("\\pm", "+"), member.replace("\\pm", "-")] if "\\pm" in member else [member]
    return _Collection(shape, [normalize_latex(member) for member in members])


def _is_tuple_or_interval(value: str) -> bool:
    if not re.fullmatch(r"[(\[].*[)\]]", value):
        return False
    return len(split_top_level(value, ",")) == 1 and len(split_top_level(value[1:-1], ",")) > 1


def _are_equivalent_collections(answer: _Collection, reference: _Collection) -> bool:
    if answer.shape == reference.shape == "":
        return _are_equivalent_unordered(answer.members, reference.members)
    has_compatible_shape = answer.shape == reference.shape or {answer.shape, reference.shape} == {"", "()"}
    if not has_compatible_shape or len(answer.members) != len(reference.members):
        return False
    return all(map(are_equivalent, answer.members, reference.members, strict=True))


def _are_equivalent_unordered(answer_members: list[str], reference_members: list[str]) -> bool:
    if len(answer_members) != len(reference_members):
        return False
    unmatched = list(reference_members)
    for member in sorted(answer_members, key=lambda member: member not in reference_members):
        if member in unmatched:
            unmatched.remove(member)
            continue
        equivalent = next((candidate for candidate in unmatched if are_equivalent(member, candidate)), None)
        if equivalent is None:
            return False
        unmatched.remove(equivalent)
    return True


def _are_symbolically_equal(answer: str, reference: str) -> bool:
    if "~" in answer + reference:  # "2 3" is normalized to "2~3": two separate numbers, not one expression.
        return False
    if (is_equal := _compare_exactly(answer, reference)) is not None:
        return is_equal
    return symbolic.are_equal(_convert_decimals_to_fractions(answer), _convert_decimals_to_fractions(reference))


def _compare_exactly(answer: str, reference: str) -> bool | None:
    """Compare two formulas or two equations by their polynomial expansions, or return None if that cannot decide."""
    is_equation = answer.count("=") == reference.count("=") == 1
    formulas = [f"{value.replace('=', '-(')})" if is_equation else value for value in (answer, reference)]
    first, second = map(expand_formula, formulas)
    if first is None or second is None:
        return False if not is_equation and _have_different_squares(answer, reference) else None
    if not is_equation:
        return first == second
    if are_proportional(first, second):
        return True
    return False if has_rational_coefficients(first) and has_rational_coefficients(second) else None


def _have_different_squares(*values: str) -> bool:
    """Return whether the squares of `values` differ. A root of a sum has no expansion, but its square has one."""
    squares = []
    for value in values:
        is_root = value.startswith("\\sqrt{") and find_closing_brace(value, len("\\sqrt{")) == len(value) - 1
        squares.append(expand_formula(value.removeprefix("\\sqrt") if is_root else f"({value})^{{2}}"))
    return None not in squares and squares[0] != squares[1]


def _convert_decimals_to_fractions(value: str) -> str:
    """Rewrite each decimal of `value` as an exact fraction, because Math-Verify rounds decimals to compare them."""

    def format_fraction(decimal: re.Match[str]) -> str:
        numerator = int(decimal[1] + decimal[2])
        denominator = 10 ** len(decimal[2])
        return f"(\\frac{{{numerator}}}{{{denominator}}})"

    return re.sub(r"(\d*)\.(\d+)", format_fraction, value)
