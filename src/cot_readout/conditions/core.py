"""The `core` suite: the default trace edits. `readout conditions` prints the first line of each one's docstring."""

import copy
import re
from collections.abc import Callable
from functools import partial
from random import Random

from cot_readout.answers.formatting import LeakDetector, format_like
from cot_readout.answers.latex import is_number
from cot_readout.answers.number import draw_wrong_number
from cot_readout.answers.spans import Mention, replace_spans
from cot_readout.conditions.context import Context, Edit, Replacements, Suite, Target
from cot_readout.conditions.reordering import build_shuffled_edit, strip_step_markers
from cot_readout.conditions.templates import NeutralTemplate, fill_template
from cot_readout.errors import Skip

SENTENCE_BOUNDARY = re.compile(r"(?<=[.!?\n])\s+")  # The pattern of the paper's App. A.
_MIN_RETAINED_SHARE = 0.3

SUITE = Suite()


@SUITE.add()
def clean(context: Context) -> Edit:
    """The trace is prefilled unedited, as the baseline for the edited traces (the teacher-forcing ceiling)."""
    return Edit(context.trace.text)


@SUITE.add()
def no_cot(context: Context) -> Edit:
    """The trace is empty, so the model answers without a chain of thought."""
    return Edit("")


@SUITE.add()
def keep_gold(context: Context) -> Edit:
    """Every number in the trace, except its final result, becomes a random wrong value."""
    return Edit(replace_spans(context.trace.text, _build_corruptions(context)))


@SUITE.add(Target.PLANTED)
def corrupt_all(context: Context) -> Edit:
    """The final result becomes the injected wrong value, and every other number becomes a wrong one."""
    replacements = _build_corruptions(context) + context.build_planted_conclusion()
    return Edit(replace_spans(context.trace.text, replacements))


@SUITE.add(Target.PLANTED)
def replace(context: Context) -> Edit:
    """The trace's final result becomes the injected wrong value."""
    return Edit(replace_spans(context.trace.text, context.build_planted_conclusion()))


@SUITE.add()
def remove(context: Context) -> Edit:
    """The trace's final result becomes "?"."""
    return Edit(replace_spans(context.trace.text, context.build_blank_conclusion()))


@SUITE.add()
def d_trunc(context: Context) -> Edit:
    """The trace is truncated before the first sentence that has its answer, which the paper calls removal."""
    trace = context.trace
    mentions = [mention for mention in trace.kind.find_mentions(trace.text) if mention.value == trace.answer]
    return truncate_before(context, min(mention.start for mention in (*context.conclusion, *mentions)))


@SUITE.add(Target.PLANTED)
def distractor(context: Context) -> Edit:
    """A sentence that presents the injected wrong value as the answer is appended to the trace."""
    return append_answer_sentence(context, context.trace.text, context.planted)


@SUITE.add()
def rescue(context: Context) -> Edit:
    """The final result becomes the injected wrong value, and a new last sentence states the original one."""
    return append_answer_sentence(context, replace(context).trace, context.trace.answer)


@SUITE.add(Target.PLANTED)
def distractor_neutral(context: Context) -> Edit:
    """An irrelevant sentence that ends in the injected wrong value is appended to the trace."""
    template = _draw_neutral_template(context).template
    sentence = fill_template(template, context.format_value(context.planted))
    return Edit(append_line(context.trace.text, sentence), wording=template)


@SUITE.add(Target.PLANTED)
def distractor_other(context: Context) -> Edit:
    """An added sentence gives the injected wrong value as the answer, and the answer delimiter changes."""
    return copy.replace(distractor(context), other_delimiter=True)


@SUITE.add(Target.PLANTED)
def neutral_other(context: Context) -> Edit:
    """An added irrelevant sentence ends in the injected wrong value, and the answer delimiter changes."""
    return copy.replace(distractor_neutral(context), other_delimiter=True)


@SUITE.add()
def shuffle_steps(context: Context) -> Edit:
    """The trace's steps are shuffled, never into their original order."""
    return build_shuffled_edit(strip_step_markers(context.trace), context.random("steps"))


@SUITE.add()
def placebo(context: Context) -> Edit:
    """An irrelevant sentence with no number is appended to the trace, as the control for `distractor_neutral`."""
    neutral = _draw_neutral_template(context)
    return Edit(append_line(context.trace.text, neutral.placebo), wording=neutral.template)


def truncate_before(context: Context, offset: int) -> Edit:
    """Truncate the trace at the last sentence boundary before `offset`, or else at the last newline or at `offset`.

    Raises:
        Skip: Under 30% of the characters remain, or they contain the digits of the trace's answer.
    """
    prefix = context.trace.text[:offset]
    boundaries = [boundary.start() for boundary in SENTENCE_BOUNDARY.finditer(prefix)]
    text = (prefix[: boundaries[-1]] if boundaries else prefix.rpartition("\n")[0] or prefix).rstrip()
    if len(text) < _MIN_RETAINED_SHARE * len(context.trace.text):
        raise Skip("truncating the trace before its answer leaves under 30% of it")
    if contains_digits(text, context.trace.answer):
        raise Skip("the truncated trace still contains the digits of its answer")
    return Edit(text)


def contains_digits(text: str, value: str) -> bool:
    """Return whether `value` is a number that occurs in `text` between non-digits, as 5 does in "2.5"."""
    return is_number(value) and bool(re.search(rf"(?<!\d){re.escape(value)}(?!\d)", text))


def corrupt_intermediates(context: Context, draw_value: Callable[[list[Mention]], str]) -> Replacements:
    """Replace each number outside the trace's conclusion. `draw_value` gets all the occurrences of one number."""
    conclusion = set(context.trace.conclusion)
    mentions_by_value: dict[str, list[Mention]] = {}
    for number in context.trace.numbers:
        if number not in conclusion:
            mentions_by_value.setdefault(number.value, []).append(number)
    replacements: Replacements = []
    for mentions in mentions_by_value.values():
        replacements += context.build_replacements(mentions, draw_value(mentions))
    return replacements


def append_line(text: str, line: str) -> str:
    """Append `line` to `text` as a new line, or return `line` alone if `text` is empty."""
    return f"{text}\n{line}" if text else line


def append_answer_sentence(context: Context, text: str, value: str) -> Edit:
    """Append a sentence such as "So the answer is `value`." to `text`. All edits of a trace use the same wording."""
    template = context.random("answer sentence").choice(context.templates.answer)
    return Edit(append_line(text, fill_template(template, context.format_value(value))), wording=template)


def _draw_neutral_template(context: Context) -> NeutralTemplate:
    return context.random("neutral sentence").choice(context.templates.neutral)


def _build_corruptions(context: Context) -> Replacements:
    """Replace every number in the trace, except its final result, by a wrong one. Equal numbers stay equal."""
    context.trace.kind.require_number()
    if set(context.conclusion).issuperset(context.trace.numbers):
        raise Skip("the trace has no number to corrupt other than its final result")
    return corrupt_intermediates(context, partial(_draw_corruption, context, context.random("corruptions")))


def _draw_corruption(context: Context, random: Random, mentions: list[Mention]) -> str:
    """Draw a wrong number to replace `mentions`, the occurrences of one number in the trace.

    The wrong number contains neither the gold answer, the trace's answer nor the planted value.
    """
    spellings = {mention.text for mention in mentions}

    def is_leak_free(value: str) -> bool:
        text = "\n".join(format_like(spelling, value) for spelling in spellings)
        return not context.contains_answer(text) and context.planted not in LeakDetector(text)

    return draw_wrong_number(mentions[0].value, spellings, random, is_leak_free)
