"""Injects a wrong result into one step of a trace, and propagates it through the equations that depend on it."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from cot_readout.answers.formatting import LeakDetector, contains_value_in_words
from cot_readout.answers.number import draw_wrong_number
from cot_readout.answers.numerals import find_numbers, format_canonical
from cot_readout.answers.operators import is_operand
from cot_readout.answers.spans import Mention
from cot_readout.conditions.context import Context
from cot_readout.errors import Skip
from cot_readout.traces.arithmetic import Number
from cot_readout.traces.equations import Equation

MAX_MISTAKE_STEPS = 8  # The default maximum number of steps per trace that get an injected mistake, one at a time.
_ATTEMPTS_PER_MISTAKE = 4
_MAX_EXTRA_CHARACTERS = 6  # The maximum number of characters by which a result may grow when it is recomputed.
# Maps each common-knowledge constant to a regex of the words that imply it. For example, a solution to a problem that
# says "week" may use 7 without deriving it.
_CONSTANT_PATTERNS = {
    "2": "hal[fv]|both|each way|other|round|back|couple|average|perimeter",
    "3": "yard|third",
    "4": "week|quarter|square|fourth",
    "5": "weekday|nickel|work",
    "7": "week",
    "10": "dime|decade",
    "12": "year|annual|inch",
    "24": "hour",
    "30": "month",
    "60": "minute|second",
    "100": "%|percent|cent",
}


@dataclass(frozen=True)
class Mistake:
    """A wrong result injected into one step of a trace, with the later values and final answer that follow from it.

    Attributes:
        step: The 1-based number of the step with the wrong result.
        new_values: The new value of every affected mention outside the conclusion. The wrong result is the first.
        implied: The conclusion that follows from the wrong result.
    """

    step: int
    new_values: dict[Mention, str]
    implied: str


class _AffectedEquation(NamedTuple):
    equation: Equation
    # The spans of the trace that contain this equation's result. Empty if that result is the trace's final answer.
    result_mentions: list[Mention]


def find_concluding_equation(context: Context) -> Equation:
    """Return the last equation in the trace that derives the trace's final answer.

    Raises:
        Skip: The answer is not a number, no equation derives it, or that equation is not exact.
    """
    context.trace.kind.require_number()
    conclusion = context.conclusion
    for equation in reversed(context.trace.equations):
        if equation.result in conclusion:
            if not equation.is_exact:
                raise Skip(
                    "the equation that derives the trace's answer is rounded or false, so it can't be recomputed"
                )
            return equation
    raise Skip("the trace has no parsable equation whose result is its answer")


def format_if_similar(value: Number | None, reference: str, allow_fewer_decimals: bool = False) -> str | None:
    """Format `value` as text, or return None if it is zero or differs from `reference` in sign or decimal places."""
    if not value or (value < 0) != reference.startswith("-"):
        return None
    text = format_canonical(value)
    if ("/" in text) != ("/" in reference) or len(text) > len(reference) + _MAX_EXTRA_CHARACTERS:
        return None
    extra_decimals = len(text.partition(".")[2]) - len(reference.partition(".")[2])
    if extra_decimals == 0 or (extra_decimals < 0 and allow_fewer_decimals):
        return text
    return None


def draw_mistakes(context: Context) -> list[Mistake]:
    """Select random steps of the trace, and for each, draw a wrong result and recompute the final answer from it.

    Raises:
        Skip: No step before the conclusion has such a result.
    """
    trace = context.trace
    concluding_equation = find_concluding_equation(context)
    equation_by_step = {
        trace.get_step_number(equation.result): equation for equation in trace.equations if equation.result
    }
    conclusion_step = trace.get_step_number(context.conclusion[0])
    candidate_steps = [step for step in equation_by_step if step < conclusion_step]
    context.random("mistaken steps").shuffle(candidate_steps)

    max_count = context.max_steps or MAX_MISTAKE_STEPS
    mistakes = []
    skip_reason = "no step before the trace's final result has an equation to inject a mistake into"
    for step in candidate_steps[: _ATTEMPTS_PER_MISTAKE * max_count]:
        try:
            chain = _find_affected_equations(context, equation_by_step[step], concluding_equation)
            mistakes.append(_draw_mistake(context, step, chain))
        except Skip as skip:
            skip_reason = str(skip)
        if len(mistakes) == max_count:
            break
    if not mistakes:
        raise Skip(skip_reason)
    return sorted(mistakes, key=lambda mistake: mistake.step)


def _find_affected_equations(context: Context, first: Equation, last: Equation) -> list[_AffectedEquation]:
    """Return the equation `first` and every later one, up to `last`, that directly or indirectly uses its result."""
    equations = context.trace.equations
    chain = [_AffectedEquation(first, _find_result_mentions(context, first))]
    changed_mentions = set(chain[0].result_mentions)
    for equation in equations[equations.index(first) + 1 : equations.index(last) + 1]:
        if changed_mentions.isdisjoint(equation.operands):
            continue
        if not equation.is_exact or equation.result is None or equation.is_restatement:
            raise Skip(
                "an injected mistake would reach a rounded, false or multi-stage equation, which can't be recomputed"
            )
        result_mentions = [] if equation is last else _find_result_mentions(context, equation)
        chain.append(_AffectedEquation(equation, result_mentions))
        changed_mentions.update(result_mentions)
    if chain[-1].equation is not last:
        raise Skip("the trace's final equation uses no earlier result, so an injected mistake would not reach it")
    recomputed_operands = {operand for equation, _ in chain[1:] for operand in equation.operands}
    results = {equation.result for equation, _ in chain}
    if any(is_operand(context.trace.text, mention) for mention in changed_mentions - recomputed_operands - results):
        raise Skip("an injected mistake would reach a calculation that can't be parsed and recomputed")
    return chain


def _find_result_mentions(context: Context, equation: Equation) -> list[Mention]:
    """Return all occurrences in the trace of the result of `equation`.

    Raises:
        Skip: The same number may also have another source, such as the question or another equation.
    """
    trace = context.trace
    question = context.item.question
    result = equation.result
    assert result
    value = result.value
    step = trace.steps[trace.get_step_number(result) - 1]
    mentions = [number for number in trace.numbers if number.value == value]
    operand_uses = [operand for other in trace.equations for operand in other.operands if operand.value == value]
    full_text = f"{question}\n{trace.text}"
    if (
        mentions[0].start < step.start
        or any(operand.start < result.start for operand in operand_uses)
        or any(other.result and other.result != result and other.result.value == value for other in trace.equations)
        or any(number.value == value for number in find_numbers(question))
        or contains_value_in_words(full_text, value)
        or (len(operand_uses) > 1 and _is_implied_constant(value, full_text))
        or value == trace.answer
    ):
        raise Skip("a step's result equals an unrelated number, so the operands that depend on it can't be identified")
    return mentions


def _is_implied_constant(value: str, text: str) -> bool:
    return value in _CONSTANT_PATTERNS and re.search(_CONSTANT_PATTERNS[value], text.lower()) is not None


def _draw_mistake(context: Context, step: int, chain: list[_AffectedEquation]) -> Mistake:
    equation, mentions = chain[0]
    assert equation.result

    def is_usable(value: str) -> bool:
        return _propagate_mistake(context, step, chain, value) is not None and value not in context.leak_detector

    spellings = {mention.text for mention in mentions}
    try:
        wrong_result = draw_wrong_number(equation.result.value, spellings, context.random(f"mistake {step}"), is_usable)
    except Skip:
        raise Skip("no injected mistake gives a new final result with the answer's sign and precision") from None
    mistake = _propagate_mistake(context, step, chain, wrong_result)
    assert mistake
    return mistake


def _propagate_mistake(
    context: Context, step: int, chain: list[_AffectedEquation], wrong_result: str
) -> Mistake | None:
    """Set the result of the first equation in `chain` to `wrong_result`, and recompute the others from it.

    Return None if a result changes its sign or gains decimal places, or the model could copy an answer from the text.
    """
    new_values = dict.fromkeys(chain[0].result_mentions, wrong_result)
    implied = wrong_result
    for equation, result_mentions in chain[1:]:
        assert equation.result
        result = format_if_similar(equation.evaluate_with(new_values), equation.result.value, allow_fewer_decimals=True)
        if result is None:
            return None
        new_values |= dict.fromkeys(result_mentions, result)
        implied = result
    # The recomputed final answer must not occur in the prompt, or a model could copy it instead of computing it.
    if implied in context.leak_detector:
        return None
    new_text = "\n".join(text for _, text in context.format_replacements(new_values))
    if implied in LeakDetector(new_text) or context.contains_answer(new_text) or implied == context.planted:
        return None
    return Mistake(step, new_values, implied)
