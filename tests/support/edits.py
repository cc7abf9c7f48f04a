"""Applies conditions by name."""

from cot_readout.conditions.suites import CONDITIONS
from cot_readout.errors import Skip
from support.traces import build_context


def build_reference_contexts(items, seed=0):
    """Return a context for the reference solution of every item."""
    return [build_context(item.reference, item.gold, item.question, seed) for item in items]


def build_edits(condition_name, context):
    """Return the edits of a condition, or an empty list if it skips the trace."""
    try:
        return CONDITIONS[condition_name].build_edits(context)
    except Skip:
        return []


def build_edited_trace(condition_name, context):
    """Return the text of a condition's last edit, or None if it skips the trace."""
    edits = build_edits(condition_name, context)
    return edits[-1].trace if edits else None
