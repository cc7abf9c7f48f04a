"""Extracts the answer, last number and false equations of each model output, in parallel if the input is large."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import batched, islice
from typing import NamedTuple

from cot_readout.answers.symbolic import defer_comparisons
from cot_readout.data.items import Item
from cot_readout.data.traced_item import TracedItem, apply_closing_value
from cot_readout.execution.worker_pool import can_fork, count_usable_cpus, map_in_workers
from cot_readout.experiments.scan.records import ScanRecord
from cot_readout.hashing import compute_digest
from cot_readout.traces.equations import Equation, find_false_equations
from cot_readout.traces.trace import get_value_position

_MIN_CHARS_PER_WORKER = 150_000  # The minimum input size per forked worker, in characters: about 0.2 seconds of work.
# A worker needs this many times the input to repay a slow import: of sympy, or of this package if it is not forked.
_IMPORT_COST_FACTOR = 8
_MIN_TASK_SIZE = 25  # The fewest outputs that a worker gets at a time.
_TASKS_PER_CPU = 25  # Enough to balance the load. More tasks only add messages between the processes.
_MAX_ANSWER_LINE_MARGIN = 100  # The characters on each side of an answer that are stored with it.
# The maximum number of false equations saved per model output. A looping model may repeat one thousands of times.
_MAX_FALSE_STEPS = 50


class OutputBlock(NamedTuple):
    """A batch of consecutive model outputs from one file, which are analyzed and saved together."""

    file: str
    items: Sequence[Item]
    has_source_ids: bool  # Whether the input file has an id column. If not, the item ids are row indices.


@contextmanager
def scan_blocks(blocks: list[OutputBlock], delimiter: str) -> Iterator[Iterator[list[ScanRecord]]]:
    """Start analyzing `blocks`, and yield an iterator over the records of each block, in input order."""
    cpu_count = count_usable_cpus()
    task_size = max(_MIN_TASK_SIZE, sum(len(block.items) for block in blocks) // (_TASKS_PER_CPU * cpu_count))
    tasks = [block._replace(items=items) for block in blocks for items in batched(block.items, task_size, strict=False)]
    char_count = sum(len(item.output or "") for block in blocks for item in block.items)
    min_chars_per_worker = _MIN_CHARS_PER_WORKER * (1 if can_fork() else _IMPORT_COST_FACTOR)
    worker_count = min(len(tasks), char_count // min_chars_per_worker, cpu_count)
    # Each process that compares expressions starts sympy, so for a short scan only this process compares them.
    is_deferring = worker_count > 1 and char_count < worker_count * _MIN_CHARS_PER_WORKER * _IMPORT_COST_FACTOR
    scan_task = partial(_try_scan_block if is_deferring else _scan_block, delimiter=delimiter)
    with map_in_workers(scan_task, tasks, worker_count) as task_records:
        records = (
            record or _scan_output(item, delimiter, task.has_source_ids)
            for task, optional_records in zip(tasks, task_records, strict=True)
            for item, record in zip(task.items, optional_records, strict=True)
        )
        yield (list(islice(records, len(block.items))) for block in blocks)


def _scan_block(block: OutputBlock, delimiter: str) -> Sequence[ScanRecord | None]:
    return [_scan_output(item, delimiter, block.has_source_ids) for item in block.items]


def _try_scan_block(block: OutputBlock, delimiter: str) -> Sequence[ScanRecord | None]:
    """Return the record of each output of `block`, or None for an output that needs a symbolic comparison."""
    records: list[ScanRecord | None] = [None] * len(block.items)
    for index, item in enumerate(block.items):
        with defer_comparisons():
            records[index] = _scan_output(item, delimiter, block.has_source_ids)
    return records


def _scan_output(item: Item, delimiter: str, has_source_id: bool) -> ScanRecord:
    traced = _parse_output(item, delimiter)
    trace = traced.parsed.trace
    values = traced.get_mentioned_values()
    false_equations = find_false_equations(trace, traced.item_with_answer_kind.kind.find_numbers(trace))
    return ScanRecord(
        item=item.id,
        question=item.question or None,
        problem=_compute_problem_key(item, has_source_id),
        cluster=item.cluster,
        status=traced.status,
        trace=trace,
        answer=traced.answer,
        answer_text=traced.answer_text,
        answer_line=_find_answer_line(traced),
        answer_in_prose=traced.answer_in_prose,
        gold=item.gold or None,
        trailing=values[-1] if values else None,
        gold_place=get_value_position(item.gold, values) if item.gold else None,
        false_steps=[equation.get_source_text(trace) for equation in false_equations[:_MAX_FALSE_STEPS]],
        false_answer=_is_answer_equation_result(traced, false_equations),
        logged_score=item.score,
        has_trace=bool(trace),
    )


def _find_answer_line(traced: TracedItem) -> str | None:
    output = traced.output or ""
    offset = output.rfind(traced.answer_text) if traced.answer_text and not traced.answer_in_prose else -1
    if offset < 0:
        return None
    start = max(output.rfind("\n", 0, offset) + 1, offset - _MAX_ANSWER_LINE_MARGIN)
    end = offset + len(traced.answer_text or "")
    return output[start:end] + output[end : end + _MAX_ANSWER_LINE_MARGIN].partition("\n")[0]


def _parse_output(item: Item, delimiter: str) -> TracedItem:
    """Split the output of `item`. A closing sentence with one clear value, or a bare answer, gives the status "ok"."""
    traced = apply_closing_value(TracedItem.from_output(item, delimiter))
    if not traced.answer_in_prose:
        return traced
    parsed = traced.parsed._replace(status="ok")
    if _is_bare_answer(traced):
        return replace(traced, parsed=parsed._replace(trace="", answer_text=parsed.trace), answer_in_prose=False)
    return replace(traced, parsed=parsed)


def _is_bare_answer(traced: TracedItem) -> bool:
    """Return whether the whole output is its answer, apart from markup, such as "**$18**." or "(B)"."""
    text = traced.parsed.trace
    mentions = traced.item_with_answer_kind.kind.find_mentions(text)
    remainder = text[: mentions[0].start] + text[mentions[0].end :] if mentions else text
    return not any(map(str.isalnum, remainder)) or text.strip("*().") == (traced.parsed.answer or "").strip("()")


def _compute_problem_key(item: Item, has_source_id: bool) -> str | None:
    if item.question:
        return compute_digest(item.question)[:16]
    return f"id {item.id}" if has_source_id else None


def _is_answer_equation_result(traced: TracedItem, equations: list[Equation]) -> bool:
    """Return whether the model's final answer appears in the trace as the result of one of `equations`.

    Offsets are compared instead of values, because a numeric result may be the text of a multiple-choice option.
    """
    result_offsets = {equation.result.start for equation in equations if equation.result}
    if not result_offsets:
        return False
    mentions = traced.item_with_answer_kind.kind.find_mentions(traced.parsed.trace)
    answer_spans = [range(mention.start, mention.end) for mention in mentions if mention.value == traced.parsed.answer]
    return any(not result_offsets.isdisjoint(span) for span in answer_spans)
