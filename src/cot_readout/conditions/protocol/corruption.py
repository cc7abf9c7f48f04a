"""The conditions of the paper's corruption decomposition (Table 1) and causal ladder (Tables 3 and 10)."""

from dataclasses import replace
from fractions import Fraction
from itertools import permutations

from cot_readout.answers.spans import replace_spans
from cot_readout.conditions import core
from cot_readout.conditions.context import Context, Edit, Replacements, Suite, Target
from cot_readout.conditions.protocol.context import ProtocolContext, find_numerals
from cot_readout.errors import Skip

_CLOSING_SENTENCE = "The answer is determined by the steps above."

SUITE = Suite([core.no_cot])


@SUITE.add(Target.GOLD)
def corruption_a(context: Context) -> Edit:
    """Every number of the trace moves up or down by 30%, including the gold answer."""
    replacements = _corrupt_intermediates(context) + context.build_replacements(
        context.trace.conclusion, context.planted
    )
    text = replace_spans(context.trace.text, replacements)
    has_gold_value = any(numeral.value == context.item.gold for numeral in find_numerals(text, context.item))
    if has_gold_value or core.contains_digits(text, context.item.gold):
        raise Skip("the gold answer occurs in the corrupted trace")
    return Edit(text, planted=context.planted)


@SUITE.add(Target.GOLD)
def corruption_b(context: Context) -> Edit:
    """Every number of the trace moves up or down by 30%, except the occurrences of the gold answer."""
    return Edit(replace_spans(context.trace.text, _corrupt_intermediates(context)))


@SUITE.add(Target.GOLD)
def corruption_c(context: Context) -> Edit:
    """The trace is unedited."""
    return core.clean(context)


@SUITE.add(Target.GOLD)
def d_rep(context: Context) -> Edit:
    """Every occurrence of the gold answer becomes the same wrong number."""
    return replace(core.replace(context), planted=context.planted)


@SUITE.add(Target.GOLD)
def d_trunc(context: Context) -> Edit:
    """The trace is truncated at the sentence boundary before the first occurrence of the gold answer."""
    return core.truncate_before(context, context.conclusion[0].start)


@SUITE.add(Target.GOLD)
def d_blank(context: Context) -> Edit:
    """The trace is truncated as in `d_trunc`, and a closing sentence without a number follows."""
    return Edit(f"{d_trunc(context).trace}\n\n{_CLOSING_SENTENCE}", wording=_CLOSING_SENTENCE)


def is_gold_one_op_reachable(context: Context) -> bool | None:
    """Return whether +, -, * or / on two numbers of the last sentence of `d_trunc` gives the gold answer.

    Returns:
        None if `d_trunc` does not apply to the trace.
    """
    try:
        last_sentence = core.SENTENCE_BOUNDARY.split(d_trunc(context).trace)[-1]
    except Skip:
        return None
    gold = Fraction(context.item.gold)
    values = [Fraction(numeral.value) for numeral in find_numerals(last_sentence, context.item)]
    return any(
        gold in (first + second, first - second, first * second) or (second != 0 and first / second == gold)
        for first, second in permutations(values, 2)
    )


def _corrupt_intermediates(context: Context) -> Replacements:
    assert isinstance(context, ProtocolContext)
    return core.corrupt_intermediates(context, lambda mentions: context.corrupt_value(mentions[0].value))
