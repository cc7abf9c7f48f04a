"""Builds traces, condition contexts and random texts for tests."""

from hypothesis import strategies as st

from cot_readout.answers import find_answer_kinds
from cot_readout.answers.numerals import find_numbers
from cot_readout.conditions.context import Context
from cot_readout.data.items import Item
from cot_readout.traces.trace import parse_trace

_MATH_FRAGMENTS = [*"0123456789", *" ,./-$%*=x()\n", "000", " eggs", "Step ", "\\frac{", "}{", "}", "½", ". So", " + "]
MATH_TEXTS = st.lists(st.sampled_from(_MATH_FRAGMENTS), max_size=25).map("".join)


def find_number_values(text):
    """Return the canonical values of the numbers in `text`."""
    return [number.value for number in find_numbers(text)]


def find_trailing_number(text):
    """Return the value of the last number in `text`, or None if it has no number."""
    values = find_number_values(text)
    return values[-1] if values else None


def build_context(trace, answer, question="How many?", seed=0, planted=None, gold=None):
    """Return the `Context` of a `trace` that concludes `answer`. `planted` overrides the random wrong value."""
    kind = next(kind for kind in find_answer_kinds(question, answer) if kind.parse_gold(answer))
    context = Context(Item("0", question, gold or answer, kind=kind), parse_trace(trace, answer, kind), seed)
    if planted:
        vars(context)["planted"] = planted  # Prefill the cache of the `planted` property.
    return context
