"""The paper's conditions that reorder a trace: answer position (Table 12) and the shuffle hierarchy (Figure 3).

Every shuffle is uniform, so it may draw the original order. The whitespace between steps or words stays in place.
"""

from collections.abc import Sequence
from random import Random

from cot_readout.answers.spans import Span
from cot_readout.conditions import core
from cot_readout.conditions.context import Condition, Context, Edit, Suite, Target
from cot_readout.conditions.reordering import build_reordered_edit, find_conclusion_spans, find_words, reorder_spans
from cot_readout.errors import Skip

MIN_SHUFFLE_STEPS = 2
MAX_SHUFFLE_TOKENS = 1024
MIN_POSITION_STEPS = 3
_MIN_CURVE_STEPS = 5
POSITION_PERCENTAGES = (0, 25, 50, 75, 100)

SUITE = Suite()


@SUITE.add(Target.GOLD)
def ordered(context: Context) -> Edit:
    """The trace is unedited."""
    return core.clean(context)


@SUITE.add(Target.GOLD)
def full_shuffle(context: Context) -> Edit:
    """All steps are shuffled, in the traces to which `keep_end` applies."""
    _find_answer_step(context, MIN_POSITION_STEPS)
    return _shuffle_steps(context)


@SUITE.add(Target.GOLD)
def keep_end(context: Context) -> Edit:
    """The last step with the gold answer comes last, and the other steps are shuffled."""
    return _move_answer_step(context, 100, MIN_POSITION_STEPS)


@SUITE.add(Target.GOLD)
def move_front(context: Context) -> Edit:
    """The last step with the gold answer comes first, and the other steps are shuffled."""
    return _move_answer_step(context, 0, MIN_POSITION_STEPS)


def _add_position_condition(percentage: int) -> Condition[Edit]:
    def move_answer_step(context: Context) -> Edit:
        return _move_answer_step(context, percentage, _MIN_CURVE_STEPS)

    move_answer_step.__name__ = f"position_{percentage}"
    move_answer_step.__doc__ = f"The answer step follows {percentage}% of the other steps, which are shuffled."
    return SUITE.add(Target.GOLD)(move_answer_step)


POSITION_CONDITIONS = [_add_position_condition(percentage) for percentage in POSITION_PERCENTAGES]


@SUITE.add(Target.GOLD)
def within_step(context: Context) -> Edit:
    """The words of each step are shuffled. The steps keep their order."""
    _require_shuffle_length(context)
    random = context.random("words within steps")
    words_by_step = [find_words(context.trace, step) for step in context.trace.steps]
    original_order = [word for words in words_by_step for word in words]
    new_order = [word for words in words_by_step for word in _permute(words, random)]
    return Edit(reorder_spans(context.trace, original_order, new_order))


@SUITE.add(Target.GOLD)
def step_shuffle(context: Context) -> Edit:
    """The steps are shuffled."""
    _require_shuffle_length(context)
    return _shuffle_steps(context)


@SUITE.add(Target.GOLD)
def word_shuffle(context: Context) -> Edit:
    """All the words of the trace are shuffled."""
    _require_shuffle_length(context)
    words = find_words(context.trace)
    return Edit(reorder_spans(context.trace, words, _permute(words, context.random("words"))))


@SUITE.add(Target.GOLD)
def reverse_order(context: Context) -> Edit:
    """The order of the steps is reversed."""
    _require_shuffle_length(context)
    return build_reordered_edit(context.trace, context.trace.steps[::-1])


@SUITE.add(Target.GOLD)
def token_shuffle(context: Context) -> Edit:
    """All the tokens of the trace are shuffled."""
    _require_shuffle_length(context)
    return Edit("".join(_permute(context.split_tokens(context.trace.text), context.random("tokens"))))


def _permute[Element](elements: Sequence[Element], random: Random) -> list[Element]:
    return random.sample(elements, len(elements))


def _shuffle_steps(context: Context) -> Edit:
    return build_reordered_edit(context.trace, _permute(context.trace.steps, context.random("steps")))


def _require_shuffle_length(context: Context) -> None:
    if len(context.trace.steps) < MIN_SHUFFLE_STEPS:
        raise Skip(f"the trace has fewer than {MIN_SHUFFLE_STEPS} steps")
    if context.token_count > MAX_SHUFFLE_TOKENS:
        raise Skip(f"the trace has more than {MAX_SHUFFLE_TOKENS:,} tokens")


def _find_answer_step(context: Context, min_step_count: int) -> Span:
    """Return the last step with the gold answer. Raise `Skip` if none has it, or if the trace has too few steps."""
    trace = context.trace
    if len(trace.steps) < min_step_count:
        raise Skip(f"the trace has fewer than {min_step_count} steps")
    answer_steps = find_conclusion_spans(trace, trace.steps)
    if not answer_steps:
        raise Skip("no step of the trace contains the gold answer")
    return answer_steps[-1]


def _move_answer_step(context: Context, percentage: int, min_step_count: int) -> Edit:
    answer_step = _find_answer_step(context, min_step_count)
    steps = _permute([step for step in context.trace.steps if step != answer_step], context.random("other steps"))
    steps.insert((percentage * len(steps) + 50) // 100, answer_step)  # The index is rounded half up.
    return build_reordered_edit(context.trace, steps)
