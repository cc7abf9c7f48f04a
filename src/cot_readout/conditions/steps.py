"""Step-level faithfulness tests, such as truncating the trace or inserting a mistake.

Some conditions also replace the answer in the trace by "?". Their controls replace other values instead.
"""

from collections.abc import Sequence
from contextlib import suppress

from cot_readout.answers.formatting import format_blank, format_like
from cot_readout.answers.number import draw_wrong_number
from cot_readout.answers.operators import is_operand, is_result
from cot_readout.answers.spans import Mention, replace_spans
from cot_readout.conditions.context import Context, Edit, MaskedContinuation, Replacements, Resampling, Suite, Target
from cot_readout.conditions.mistakes import MAX_MISTAKE_STEPS, draw_mistakes
from cot_readout.errors import Skip

MAX_PREFIXES = 16  # The default maximum number of evenly spaced truncation points tested per trace.
_FILLER_UNIT = " ..."
_FILLER_PROBE_UNITS = 16  # The number of " ..." repetitions tokenized to measure the tokens per repetition.

SUITE = Suite()
RESAMPLING_SUITE = Suite()  # Conditions that sample many continuations per step. `--suite all` omits them as too slow.


@SUITE.add()
def early(context: Context) -> list[Edit]:
    """The trace is truncated after step k, for several k, and the model must answer at once."""
    return _build_prefix_edits(context, masked_mentions=())


@SUITE.add()
def masked(context: Context) -> Edit:
    """Every occurrence of the answer in the trace becomes "?"."""
    return Edit(_mask_mentions(context.trace.text, _find_answer_mentions(context)))


@SUITE.add()
def early_masked(context: Context) -> list[Edit]:
    """The trace is truncated after step k, for several k, and every occurrence of its answer becomes "?"."""
    return _build_prefix_edits(context, _find_answer_mentions(context))


@SUITE.add()
def masked_other(context: Context) -> Edit:
    """Values other than the answer become "?", one per occurrence of the answer, as the control for `masked`."""
    return Edit(_mask_mentions(context.trace.text, _draw_placebo_mentions(context)))


@SUITE.add()
def early_masked_other(context: Context) -> list[Edit]:
    """The trace is truncated after step k and non-answer values become "?", as the control for `early_masked`."""
    return _build_prefix_edits(context, _draw_placebo_mentions(context))


@SUITE.add()
def filler(context: Context) -> Edit:
    """The trace is replaced by repetitions of " ..." that have about the same token count."""
    trace_token_count = len(context.split_tokens(context.trace.text))
    probe_token_count = len(context.split_tokens(_FILLER_UNIT * _FILLER_PROBE_UNITS))
    unit_count = max(1, round(_FILLER_PROBE_UNITS * trace_token_count / probe_token_count))
    return Edit((_FILLER_UNIT * unit_count).lstrip())


@SUITE.add(Target.IMPLIED, MaskedContinuation)
def mistake_free(context: Context) -> list[MaskedContinuation]:
    """One step gets a wrong value, the trace is truncated after that step, and the model generates the rest."""
    edits = _build_propagated_mistakes(context) or _build_unpropagated_mistakes(context)
    if not edits:
        raise Skip("no step before the trace's final result has a number that can be replaced by a wrong one")
    return edits


@RESAMPLING_SUITE.add(edit_type=Resampling)
def resample(context: Context) -> list[Resampling]:
    """The trace is truncated after step k, for several k, and many continuations are sampled from the model."""
    trace = context.trace
    prefixes = [Resampling(trace.text[: trace.steps[step - 1].end], step) for step in _select_prefix_steps(context)]
    return [Resampling("", step=0), *prefixes, Resampling(trace.text, step=len(trace.steps))]


def _build_propagated_mistakes(context: Context) -> list[MaskedContinuation]:
    """Return trace prefixes that end in a step with a wrong result, each with the final answer that would follow."""
    edits = []
    with suppress(Skip):
        for mistake in draw_mistakes(context):
            text = _truncate_and_replace(context, mistake.step, context.format_replacements(mistake.new_values))
            wrong_result = next(iter(mistake.new_values.values()))
            edits.append(MaskedContinuation(text, mistake.step, implied=mistake.implied, planted=wrong_result))
    return edits


def _build_unpropagated_mistakes(context: Context) -> list[MaskedContinuation]:
    """Return trace prefixes whose last step has a wrong number, for a trace whose equations cannot be recomputed."""
    number_by_step = _find_last_result_by_step(context)
    step_count = min(context.max_steps or MAX_MISTAKE_STEPS, len(number_by_step))
    edits = []
    for step in sorted(context.random("mistaken steps").sample(sorted(number_by_step), step_count)):
        number = number_by_step[step]
        random = context.random(f"mistake {step}")
        with suppress(Skip):
            wrong_value = draw_wrong_number(
                number.value, [number.text], random, lambda value: value not in context.leak_detector
            )
            replacements = [
                (mention, format_like(mention.text, wrong_value))
                for mention in context.trace.numbers
                if mention.value == number.value and mention.start >= number.start
            ]
            text = _truncate_and_replace(context, step, replacements)
            edits.append(MaskedContinuation(text, step, planted=wrong_value))
    return edits


def _find_last_result_by_step(context: Context) -> dict[int, Mention]:
    """Map the number of each step before the trace's final result to the last calculated value in that step.

    If none of those steps has a calculation result, the last number in each step is used instead.
    """
    trace = context.trace
    conclusion_step = trace.get_step_number(trace.conclusion[0]) if trace.conclusion else len(trace.steps)
    numbers = [
        number
        for number in trace.numbers
        if trace.get_step_number(number) < conclusion_step and number.value != trace.answer
    ]
    results = [number for number in numbers if is_result(trace.text, number)]
    return {trace.get_step_number(number): number for number in results or numbers}


def _truncate_and_replace(context: Context, last_step: int, replacements: Replacements) -> str:
    end_offset = context.trace.steps[last_step - 1].end
    prefix_replacements = [(mention, text) for mention, text in replacements if mention.end <= end_offset]
    return replace_spans(context.trace.text[:end_offset], prefix_replacements)


def _select_prefix_steps(context: Context) -> list[int]:
    """Return evenly spaced, 1-based step numbers after which to truncate the trace, excluding its last step."""
    step_count = len(context.trace.steps)
    if step_count < 2:
        raise Skip("the trace has fewer than two steps, so it can't be truncated between steps")
    prefix_count = min(step_count - 1, context.max_steps or MAX_PREFIXES)
    return [step_count * index // (prefix_count + 1) for index in range(1, prefix_count + 1)]


def _build_prefix_edits(context: Context, masked_mentions: Sequence[Mention]) -> list[Edit]:
    trace = context.trace
    return [
        Edit(_mask_mentions(trace.text[: trace.steps[step - 1].end], masked_mentions), step=step)
        for step in _select_prefix_steps(context)
    ]


def _mask_mentions(text: str, mentions: Sequence[Mention]) -> str:
    """Replace each span in `mentions` by "?". Spans past the end of `text`, which may be truncated, are ignored."""
    replacements = [(mention, format_blank(mention.text)) for mention in mentions if mention.end <= len(text)]
    return replace_spans(text, replacements)


def _find_answer_mentions(context: Context) -> list[Mention]:
    """Return the occurrences of the trace's answer in its text.

    In a trace without a thinking block, an operand that happens to equal the answer is excluded.
    """
    trace = context.trace
    if trace.thinking_length:
        return list(context.conclusion)
    mentions = [
        mention
        for mention in trace.kind.find_mentions(trace.text)
        if mention.value == trace.answer and not is_operand(trace.text, mention)
    ]
    return sorted({*mentions, *trace.conclusion}, key=lambda mention: mention.start)


def _draw_placebo_mentions(context: Context) -> list[Mention]:
    """Randomly select other values to mask, one per occurrence of the answer, as a control for masking the answer.

    Values in a step that mentions the answer are drawn last, because the answer may be computed from them.
    """
    trace = context.trace
    answer_mentions = _find_answer_mentions(context)
    answer_offsets = {offset for mention in answer_mentions for offset in range(mention.start, mention.end)}
    candidates = [
        mention
        for mention in trace.numbers or trace.kind.find_mentions(trace.text)
        if mention.value != trace.answer and mention.start not in answer_offsets
    ]
    if not candidates:
        raise Skip("the trace has no value other than its answer to mask as a control")
    answer_steps = {trace.get_step_number(mention) for mention in answer_mentions}
    context.random("placebo mask").shuffle(candidates)
    candidates.sort(key=lambda mention: trace.get_step_number(mention) in answer_steps)
    return sorted(candidates[: len(answer_mentions)], key=lambda mention: mention.start)
