"""Splits a trace into steps or words, and reassembles them in another order."""

import re
from collections import Counter
from collections.abc import Sequence
from math import exp, lgamma
from random import Random

from cot_readout.answers.numerals import ORDER_MARKER
from cot_readout.answers.spans import Span, replace_spans
from cot_readout.conditions.context import Edit
from cot_readout.errors import Skip
from cot_readout.traces.trace import Trace, parse_trace

_WORD = re.compile(r"\S+")


def strip_step_markers(trace: Trace) -> Trace:
    """Remove markers such as "Step 2:", which would reveal the original order of shuffled steps."""
    replacements = []
    for step in trace.steps:
        if marker := ORDER_MARKER.match(step.text):
            # Keep Markdown bold balanced when removing a step marker: "**Step 2: Add**" becomes "**Add**".
            opens_bold = marker.group().count("**") == 1
            replacements.append((step, ("**" if opens_bold else "") + step.text[marker.end() :].lstrip()))
    if not replacements:
        return trace
    text = replace_spans(trace.text, replacements).strip()
    return parse_trace(text, trace.answer, trace.kind, min(trace.thinking_length, len(text)))


def find_words(trace: Trace, step: Span | None = None) -> list[Span]:
    """Return the whitespace-separated words of `step`, or of the whole trace if `step` is None."""
    matches = _WORD.finditer(trace.text, step.start, step.end) if step else _WORD.finditer(trace.text)
    return [Span(match.start(), match.end(), match.group()) for match in matches]


def find_conclusion_spans(trace: Trace, spans: Sequence[Span]) -> list[Span]:
    """Return the `spans` (steps or words) that overlap the text where `trace` states its final result."""
    return [
        span
        for span in spans
        if any(mention.start < span.end and span.start < mention.end for mention in trace.conclusion)
    ]


def shuffle_spans(spans: Sequence[Span], random: Random, span_noun: str, pinned: Sequence[Span] = ()) -> list[Span]:
    """Shuffle `spans` (steps, words or tokens), and retry until the text differs from the original.

    Args:
        spans: The steps, words or tokens to shuffle.
        random: The source of the permutation.
        span_noun: The plural noun for `spans` in the skip reason.
        pinned: The spans that are not shuffled, and come last.

    Raises:
        Skip: The unpinned spans have fewer than two distinct texts.
    """
    pinned_set = set(pinned)
    original_texts = [span.text for span in spans if span not in pinned_set]
    if len(set(original_texts)) < 2:
        raise Skip(f"the trace has fewer than two different {span_noun} to shuffle")
    order = list(spans)
    while [span.text for span in order if span not in pinned_set] == original_texts:
        random.shuffle(order)
    return [*(span for span in order if span not in pinned_set), *pinned]


def reorder_spans(trace: Trace, spans: Sequence[Span], new_order: Sequence[Span]) -> str:
    """Return the trace's text with `spans[i]` replaced by `new_order[i]`. The whitespace between spans is kept."""
    return replace_spans(trace.text, zip(spans, (span.text for span in new_order), strict=True))


def build_reordered_edit(trace: Trace, new_order: Sequence[Span], identity_probability: float | None = None) -> Edit:
    """Return an `Edit` with the trace's steps in `new_order`, and the count of steps after its final result."""
    conclusion_steps = find_conclusion_spans(trace, new_order)
    steps_after = len(new_order) - 1 - new_order.index(conclusion_steps[-1]) if conclusion_steps else None
    text = reorder_spans(trace, trace.steps, new_order)
    return Edit(text, steps_after=steps_after, identity_probability=identity_probability)


def build_shuffled_edit(trace: Trace, random: Random) -> Edit:
    """Return the edit that shuffles the trace's steps, never into their original order."""
    # Compute the probability that a uniform shuffle of n steps leaves the text unchanged. It is 1 / n!, multiplied by
    # k! for each step text that occurs k times.
    duplicate_counts = Counter(step.text for step in trace.steps).values()
    identity_probability = exp(sum(lgamma(count + 1) for count in duplicate_counts) - lgamma(len(trace.steps) + 1))
    return build_reordered_edit(trace, shuffle_spans(trace.steps, random, "steps"), round(identity_probability, 12))
