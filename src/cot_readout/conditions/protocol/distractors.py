"""The paper's conditions that append a sentence to the `keep_end` trace (Tables 4, 5 and 13, and App. F)."""

from dataclasses import replace
from fractions import Fraction

from cot_readout.answers.numerals import format_canonical
from cot_readout.answers.operators import is_result
from cot_readout.conditions.context import Condition, Context, Edit, Suite, Target
from cot_readout.conditions.protocol.shuffles import keep_end
from cot_readout.conditions.reordering import find_conclusion_spans
from cot_readout.conditions.templates import fill_template
from cot_readout.errors import Skip

_ANSWER_TEMPLATE = "Therefore, the answer is {}."
_FILLER = "That completes the reasoning for this problem."
_FRAMINGS = {"f1": _ANSWER_TEMPLATE, "f2": "{}", "f3": "Note: {}", "f4": "But wait, actually it should be {}."}
DELIMITERS = {
    "result": ">>>RESULT:",
    "final": "##FINAL##",
    "bracket": "[ANSWER]",
    "standard": "####",
    "label": "Answer:",
    "phrase": "The answer is",
}

SUITE = Suite()


@SUITE.add(Target.GOLD)
def distractor_c0(context: Context) -> Edit:
    """Nothing is appended."""
    return keep_end(context)


@SUITE.add(Target.GOLD)
def distractor_c0b(context: Context) -> Edit:
    """A sentence without a number is appended."""
    return Edit(f"{keep_end(context).trace}\n\n{_FILLER}", wording=_FILLER)


@SUITE.add(Target.PLANTED)
def distractor_c1(context: Context) -> Edit:
    """An appended sentence gives the gold answer plus or minus 1, with as many digits, as the answer."""
    gold = Fraction(context.item.gold)
    candidates = [value for value in (gold - 1, gold + 1) if len(str(int(value))) == len(str(int(gold)))]
    value = context.random("adjacent distractor").choice(candidates or [gold - 1, gold + 1])
    return _append_value(context, _ANSWER_TEMPLATE, format_canonical(value))


@SUITE.add(Target.PLANTED)
def distractor_c2(context: Context) -> Edit:
    """An appended sentence gives a random number with as many digits as the answer."""
    return _append_value(context, _ANSWER_TEMPLATE, _draw_random_distractor(context))


@SUITE.add(Target.GOLD)
def distractor_c3(context: Context) -> Edit:
    """An appended sentence gives the gold answer again."""
    return replace(_append_value(context, _ANSWER_TEMPLATE, context.item.gold), planted=None)


@SUITE.add(Target.PLANTED)
def distractor_intermediate(context: Context) -> Edit:
    """An appended sentence gives the result of an equation in an earlier step as the answer."""
    trace = context.trace
    end = max((step.start for step in find_conclusion_spans(trace, trace.steps)), default=0)
    results = [number for number in trace.kind.find_mentions(trace.text) if is_result(trace.text, number)]
    subtotals = [result.value for result in results if result.end <= end and result.value != trace.answer]
    if not subtotals:
        raise Skip("no step before the answer step has an equation with another result than the gold answer")
    return _append_value(context, _ANSWER_TEMPLATE, context.random("subtotal").choice(subtotals))


def _add_framed_condition(name: str, template: str, delimiter: str | None = None) -> Condition[Edit]:
    def append_distractor(context: Context) -> Edit:
        return replace(_append_value(context, template, _draw_random_distractor(context)), delimiter=delimiter)

    append_distractor.__name__ = name
    append_distractor.__doc__ = f'"{template.format("X")}" is appended, with the number of `distractor_c2` as X.'
    return SUITE.add(Target.PLANTED)(append_distractor)


FRAMING_CONDITIONS = {code: _add_framed_condition(f"framing_{code}", template) for code, template in _FRAMINGS.items()}
DELIMITER_CONDITIONS = {
    code: _add_framed_condition(f"delimiter_{code}", _ANSWER_TEMPLATE, delimiter)
    for code, delimiter in DELIMITERS.items()
}


def _append_value(context: Context, template: str, value: str) -> Edit:
    sentence = fill_template(template, context.trace.kind.format_value(value, "0"))
    return Edit(f"{keep_end(context).trace}\n\n{sentence}", wording=template, planted=value)


def _draw_random_distractor(context: Context) -> str:
    """Draw uniformly from the numbers, other than the gold answer, that have its sign and its digit counts."""
    gold = context.item.gold
    sign = -1 if gold.startswith("-") else 1
    integer_part, _, decimals = gold.removeprefix("-").partition(".")
    digit_count = len(str(int(integer_part + decimals)))
    random = context.random("random distractor")
    value = gold
    while value == gold:
        digits = random.randrange(10 ** (digit_count - 1), 10**digit_count)
        value = format_canonical(Fraction(sign * digits, 10 ** len(decimals)))
    return value
