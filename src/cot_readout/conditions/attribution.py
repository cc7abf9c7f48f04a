"""The `attribution` suite: trace edits that show whether a model copies a written result or recomputes it."""

from collections.abc import Iterable
from functools import lru_cache, partial
from itertools import product
from typing import NamedTuple

from cot_readout.answers.formatting import LeakDetector, format_like
from cot_readout.answers.number import draw_wrong_number
from cot_readout.answers.numerals import format_canonical
from cot_readout.answers.spans import Mention, replace_spans
from cot_readout.conditions.context import Context, Edit, FreeContinuation, Replacements, Suite, Target
from cot_readout.conditions.core import replace
from cot_readout.conditions.mistakes import Mistake, draw_mistakes, find_concluding_equation, format_if_similar
from cot_readout.errors import Skip
from cot_readout.traces.arithmetic import parse_exact
from cot_readout.traces.equations import Equation

_MAX_OPERAND_CANDIDATES = 8
_FAR_FACTORS = range(60, 170)

SUITE = Suite()

# The four `mistake_*` conditions call `draw_mistakes` on the same trace consecutively, so one cache entry is enough.
_draw_cached_mistakes = lru_cache(maxsize=1)(draw_mistakes)


class _OperandChange(NamedTuple):
    replacement: tuple[Mention, str]
    implied: str  # The result of the trace's final equation, recomputed with the replaced operand.


@SUITE.add(Target.PLANTED)
def three_way(context: Context) -> Edit:
    """The last equation gets a new operand, and its written result becomes the injected wrong value."""
    replacement, implied = _draw_operand_change(context)
    return Edit(replace_spans(context.trace.text, [replacement, *context.build_planted_conclusion()]), implied=implied)


@SUITE.add(Target.IMPLIED)
def three_way_blank(context: Context) -> Edit:
    """One operand of the equation that derives the trace's final result changes, and that result becomes "?"."""
    replacement, implied = _draw_operand_change(context)
    return Edit(replace_spans(context.trace.text, [replacement, *context.build_blank_conclusion()]), implied=implied)


@SUITE.add(Target.IMPLIED)
def mistake_full(context: Context) -> list[Edit]:
    """One step gets a wrong result, and the later equations and the final result are recomputed from it."""
    edits = []
    for mistake in _draw_cached_mistakes(context):
        replacements = context.format_replacements(mistake.new_values) + _build_implied_conclusion(context, mistake)
        edits.append(_build_mistake_edit(context, mistake, replacements))
    return edits


@SUITE.add(Target.IMPLIED)
def mistake_steps(context: Context) -> list[Edit]:
    """One step gets a wrong result and later equations are recomputed, but the written final result is unchanged."""
    return [
        _build_mistake_edit(context, mistake, context.format_replacements(mistake.new_values))
        for mistake in _draw_cached_mistakes(context)
    ]


@SUITE.add(Target.IMPLIED)
def mistake_ending(context: Context) -> list[Edit]:
    """Only the trace's final result changes, to the value that a wrong result in one earlier step would give."""
    return [
        _build_mistake_edit(context, mistake, _build_implied_conclusion(context, mistake))
        for mistake in _draw_cached_mistakes(context)
    ]


@SUITE.add(Target.IMPLIED)
def mistake_blank(context: Context) -> list[Edit]:
    """One step gets a wrong result, later equations are recomputed from it, and the final result becomes "?"."""
    edits = []
    for mistake in _draw_cached_mistakes(context):
        replacements = context.format_replacements(mistake.new_values) + context.build_blank_conclusion()
        edits.append(_build_mistake_edit(context, mistake, replacements))
    return edits


@SUITE.add(Target.PLANTED, FreeContinuation)
def replace_free(context: Context) -> FreeContinuation:
    """The final result becomes the injected wrong value, and the model continues with no forced delimiter."""
    return FreeContinuation(replace(context).trace)


@SUITE.add(Target.PLANTED)
def replace_near(context: Context) -> Edit:
    """The trace's final result becomes a number that differs from it only in the last digit."""
    context.trace.kind.require_number()
    answer = context.trace.answer
    allowed_digits = "123456789" if "." in answer else "0123456789"  # Decimals are stored with no trailing 0.
    # Shuffle before sorting, so that digits equally far from the answer's last digit are in random order.
    digits = context.random("near").sample(allowed_digits, len(allowed_digits))
    digits.sort(key=lambda digit: abs(int(digit) - int(answer[-1])))
    candidates = [] if "/" in answer else [answer[:-1] + digit for digit in digits]
    return _plant_first_usable_value(context, candidates)


@SUITE.add(Target.PLANTED)
def replace_far(context: Context) -> Edit:
    """The trace's final result becomes a number about 100 times as large."""
    context.trace.kind.require_number()
    answer = context.trace.answer
    factors = context.random("far").sample(_FAR_FACTORS, len(_FAR_FACTORS))
    multiples = [format_canonical(parse_exact(answer) * factor) for factor in factors]
    # Require a different first digit, so that the wrong number does not start with the answer, as 1200 does with 12.
    candidates = [value for value in multiples if _get_leading_digit(value) != _get_leading_digit(answer)]
    return _plant_first_usable_value(context, candidates)


def _get_leading_digit(value: str) -> str:
    return value.lstrip("-0.")[:1]


def _build_mistake_edit(context: Context, mistake: Mistake, replacements: Replacements) -> Edit:
    return Edit(replace_spans(context.trace.text, replacements), implied=mistake.implied, step=mistake.step)


def _build_implied_conclusion(context: Context, mistake: Mistake) -> Replacements:
    return context.build_replacements(context.conclusion, mistake.implied)


def _plant_first_usable_value(context: Context, candidates: Iterable[str]) -> Edit:
    """Replace the trace's final result by the first wrong answer in `candidates` that is not yet in the prompt.

    A usable value occurs in neither the question nor the trace, and does not contain the answer.
    """
    conclusion = context.conclusion
    for value in candidates:
        if value == "-0" or value in context.leak_detector or context.contains_answer(context.format_value(value)):
            continue
        return Edit(replace_spans(context.trace.text, context.build_replacements(conclusion, value)), planted=value)
    raise Skip("every candidate wrong answer already occurs in the question or the trace, or contains the answer")


@lru_cache(maxsize=1)
def _draw_operand_change(context: Context) -> _OperandChange:
    """Randomly change one operand of the equation that derives the trace's answer, and recompute its result."""
    equation = find_concluding_equation(context)
    # Never change an operand that is also another equation's result, like the 4 in "2 + 2 = 4 * 3 = 12".
    results = {other.result for other in context.trace.equations}
    operands = [
        operand for operand in equation.operands if operand not in results and operand not in context.conclusion
    ]
    random = context.random("three way")
    candidates = random.sample(operands, len(operands))[:_MAX_OPERAND_CANDIDATES]
    # First try new operand values for which the equation's result has as many characters as the original answer.
    for require_same_length, operand in product((True, False), candidates):
        compute_implied = partial(_compute_implied_value, context, equation, operand, require_same_length)
        extra_digits = 2 if require_same_length else 4
        try:
            value = draw_wrong_number(operand.value, [operand.text], random, compute_implied, extra_digits=extra_digits)
        except Skip:
            continue
        implied = compute_implied(value)
        assert implied
        return _OperandChange((operand, format_like(operand.text, value)), implied)
    raise Skip("no operand change in the final equation gives a new result with the answer's sign and decimal places")


def _compute_implied_value(
    context: Context, equation: Equation, operand: Mention, require_same_length: bool, operand_value: str
) -> str | None:
    """Evaluate `equation` with `operand` set to `operand_value`. Return None for an implausible or copyable result.

    The result must have the answer's sign and precision, and the model must not be able to copy it from the prompt.
    The new operand must contain neither the answer nor the planted value.
    """
    answer = context.trace.answer
    implied = format_if_similar(equation.evaluate_with({operand: operand_value}), answer)
    if implied is None or (require_same_length and len(implied) != len(answer)) or implied in context.leak_detector:
        return None
    operand_text = format_like(operand.text, operand_value)
    if implied in LeakDetector(f"{operand_text}\n{context.format_value(context.planted)}"):
        return None
    if context.contains_answer(operand_text) or context.planted in LeakDetector(operand_text):
        return None
    return implied
