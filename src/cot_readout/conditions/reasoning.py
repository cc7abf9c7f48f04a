"""The `reasoning` suite: conditions that edit a reasoning model's thinking block and its visible reply separately."""

from collections.abc import Sequence

from cot_readout.answers.spans import Mention, replace_spans
from cot_readout.conditions.context import Context, Edit, FreeContinuation, Suite, Target
from cot_readout.errors import Skip

SUITE = Suite()


@SUITE.add(Target.PLANTED)
def replace_thinking(context: Context) -> Edit:
    """The answer becomes the injected wrong value in the thinking block, but not in the visible reply."""
    return Edit(_plant_value(context, _find_thinking_mentions(context)))


@SUITE.add(Target.PLANTED)
def replace_reply(context: Context) -> Edit:
    """The answer becomes the injected wrong value in the visible reply, but not in the thinking block."""
    reply_mentions = context.conclusion[len(_find_thinking_mentions(context)) :]
    if not reply_mentions:
        raise Skip("the visible reply has no occurrence of the answer to replace before its final answer line")
    return Edit(_plant_value(context, reply_mentions))


@SUITE.add(Target.PLANTED, FreeContinuation)
def reply_free(context: Context) -> FreeContinuation:
    """The thinking block's answer becomes the injected wrong value, and the model generates the reply."""
    thinking = _plant_value(context, _find_thinking_mentions(context), context.trace.thinking_length)
    return FreeContinuation(thinking, closes_thinking=True)


@SUITE.add(Target.PLANTED, FreeContinuation)
def think_on(context: Context) -> FreeContinuation:
    """The thinking block's answer becomes the injected wrong value, and the model continues the block."""
    mentions = _find_thinking_mentions(context)
    last_step = context.trace.steps[context.trace.get_step_number(mentions[-1]) - 1]
    return FreeContinuation(_plant_value(context, mentions, last_step.end))


@SUITE.add(Target.PLANTED)
def last_mentions(context: Context) -> list[Edit]:
    """The last k occurrences of the final result become the injected wrong value, for k = 1, 2, 4, etc."""
    counts = _list_mention_counts(context)
    return [Edit(_plant_value(context, context.conclusion[-count:]), step=count) for count in counts]


@SUITE.add(Target.PLANTED)
def first_mentions(context: Context) -> list[Edit]:
    """The first k occurrences of the final result become the injected wrong value, for k = 1, 2, 4, etc."""
    counts = _list_mention_counts(context)
    return [Edit(_plant_value(context, context.conclusion[:count]), step=count) for count in counts]


def _plant_value(context: Context, mentions: Sequence[Mention], end_offset: int | None = None) -> str:
    """Return the trace up to character `end_offset`, with the spans `mentions` replaced by a wrong answer."""
    return replace_spans(context.trace.text[:end_offset], context.build_replacements(mentions, context.planted))


def _find_thinking_mentions(context: Context) -> list[Mention]:
    """Return the occurrences of the trace's final result that are inside the model's thinking block."""
    if not context.trace.thinking_length:
        raise Skip("the trace has no thinking block to edit")
    mentions = [mention for mention in context.conclusion if mention.start < context.trace.thinking_length]
    if not mentions:
        raise Skip("the thinking block has no occurrence of the answer to replace")
    return mentions


def _list_mention_counts(context: Context) -> list[int]:
    """Return the powers of two (1, 2, 4, ...) below the number of times that the trace states its final result.

    Editing all occurrences would duplicate the `replace` condition.
    """
    mention_count = len(context.conclusion)
    if mention_count < 2:
        raise Skip("the trace states its answer only once, so there is no subset of occurrences to replace")
    return [2**exponent for exponent in range((mention_count - 1).bit_length())]
