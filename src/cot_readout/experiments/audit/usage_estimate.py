"""Estimates the requests and tokens of an audit, by building the requests of a few of its items."""

from collections.abc import Sequence
from dataclasses import replace

from cot_readout.conditions.context import Condition
from cot_readout.conditions.custom import build_custom_condition
from cot_readout.conditions.suites import SelectedConditions
from cot_readout.data.builtin import load_builtin_items
from cot_readout.data.items import Item
from cot_readout.data.traced_item import TracedItem, apply_closing_value
from cot_readout.execution.session import Session
from cot_readout.execution.usage_estimate import estimate_generation_usage, estimate_usage
from cot_readout.experiments.audit.trace_job import SampleCounts, TraceJob
from cot_readout.generation import Usage
from cot_readout.prompts.builder import PromptBuilder

_SAMPLE_SIZE = 20


def estimate_audit_usage(
    session: Session, items: Sequence[tuple[Item, list[Condition]]], selected: SelectedConditions, counts: SampleCounts
) -> Usage:
    """Return the estimated usage of `items`, each of which is paired with its unfinished built-in conditions."""
    prompt_builder = session.setup.prompt_builder
    sample = items[:_SAMPLE_SIZE]
    usage = Usage()
    if session.setup.config.traces == "own":
        usage = estimate_generation_usage(session, [item for item, _ in sample])
    for item, conditions in sample:
        traced = _get_typical_trace(prompt_builder, item)
        context = prompt_builder.build_context(traced)
        custom_conditions = [build_custom_condition(function, context) for function in selected.custom_functions]
        job = TraceJob(traced, conditions + custom_conditions, prompt_builder, counts)
        usage += estimate_usage(prompt_builder.model, job.list_worst_case_requests())
    return usage.scale(len(items) / max(1, len(sample)))


def _get_typical_trace(prompt_builder: PromptBuilder, item: Item) -> TracedItem:
    """Return the trace that the audit will edit. A solution stands in for a trace that is not yet generated."""
    if prompt_builder.config.traces == "given":
        return apply_closing_value(TracedItem.from_output(item, prompt_builder.delimiter))
    if item.reference is None:
        item = replace(load_builtin_items()[0], system=item.system)
    return TracedItem.from_reference(item)
