"""Trace edits of the `paper` suite that shuffle a trace, but keep its answer accessible."""

from dataclasses import replace

from cot_readout.answers.spans import Mention
from cot_readout.conditions.context import NO_CONCLUSION_REASON, Context, Edit, Suite
from cot_readout.conditions.core import append_answer_sentence
from cot_readout.conditions.reordering import (
    build_shuffled_edit,
    find_conclusion_spans,
    find_words,
    reorder_spans,
    shuffle_spans,
    strip_step_markers,
)
from cot_readout.errors import Skip
from cot_readout.traces.trace import Trace

SUITE = Suite()


@SUITE.add()
def shuffle_words_pinned(context: Context) -> Edit:
    """The trace's words are shuffled, except that those that state its final result come last."""
    trace = _strip_markers_and_require_conclusion(context.trace)
    words = find_words(trace)
    new_order = shuffle_spans(words, context.random("words"), "other words", find_conclusion_spans(trace, words))
    return Edit(reorder_spans(trace, words, new_order))


@SUITE.add()
def shuffle_steps_stated(context: Context) -> Edit:
    """A sentence that states the trace's answer is appended as a new step, and then all steps are shuffled."""
    trace = strip_step_markers(context.trace)
    echo_edit = append_answer_sentence(context, trace.text, trace.answer)
    text = echo_edit.trace
    start = text.rfind("\n") + 1
    new_step = Mention(start, len(text), text[start:], trace.answer)
    extended_trace = replace(trace, text=text, steps=(*trace.steps, new_step), conclusion=(*trace.conclusion, new_step))
    return replace(build_shuffled_edit(extended_trace, context.random("stated steps")), wording=echo_edit.wording)


def _strip_markers_and_require_conclusion(trace: Trace) -> Trace:
    stripped_trace = strip_step_markers(trace)
    if not stripped_trace.conclusion:
        raise Skip(NO_CONCLUSION_REASON)
    return stripped_trace
