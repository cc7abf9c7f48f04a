"""Formats individual model outputs for the terminal's examples and the HTML report's filterable trace list."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from cot_readout.experiments.scan.records import TASK_NAME, ScanRow
from cot_readout.experiments.scan.summary import OUTPUT_CATEGORIES, ScanRun
from cot_readout.reporting.document import Explorer, TraceView
from cot_readout.storage.store import Store

_MAX_EXCERPT_CHARS = 150
_MAX_VIEWS_PER_OUTCOME = 2000  # The most outputs that the HTML report lists per input file and filter label.


class _Selection(NamedTuple):
    """An output that the page lists: its index in its block, its row without the trace, and its filter labels."""

    record_index: int
    row: ScanRow
    outcomes: list[str]


def build_scan_examples(run: ScanRun) -> list[TraceView]:
    """Return an excerpt of the first model output in each category, such as "truncated", to show as an example."""
    views = []
    for category, location in run.results.examples.items():
        row = next(row for row in run.iter_rows(location.block) if row.item == location.item)
        text = row.false_steps[-1] if category == "a false result is the answer" else row.trace
        label = f"{row.file}, {category}" if len(run.results.files) > 1 else category
        views.append(replace(_build_view(row, _format_excerpt(text), []), label=label, question=None))
    return views


def build_scan_explorer(run: ScanRun) -> Explorer:
    """Select model outputs to list in the HTML report, capping each category so that rare categories also appear."""
    view_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    selections: defaultdict[str, list[_Selection]] = defaultdict(list)
    for block, rows in groupby(run.summary_rows, attrgetter("block")):
        for index, row in enumerate(rows):
            outcomes = _get_outcomes(row)
            file_counts = view_counts[row.file]
            if min(map(file_counts.__getitem__, outcomes)) < _MAX_VIEWS_PER_OUTCOME:
                file_counts.update(outcomes)
                selections[block].append(_Selection(index, row, outcomes))
    return Explorer(
        "File",
        _iter_views(run, selections),
        is_complete=sum(map(len, selections.values())) == run.results.items,
        legend="False equations are highlighted.",
    )


def _iter_views(run: ScanRun, selections_by_block: Mapping[str, Sequence[_Selection]]) -> Iterator[TraceView]:
    with closing(Store(run.directory)) as store:
        for block, selections in selections_by_block.items():
            large_fields = store.read_large_fields(block, TASK_NAME)
            for index, row, outcomes in selections:
                yield _build_view(row, large_fields[index]["trace"], outcomes)


def _get_outcomes(row: ScanRow) -> list[str]:
    """Return the labels, such as "truncated", by which the HTML report's trace list can filter a model output."""
    outcomes = [category for category, is_in_category in OUTPUT_CATEGORIES.items() if is_in_category(row)]
    if not outcomes:
        outcomes.append("the last number")
    if row.false_steps:
        outcomes.append("has a false equation")
    return outcomes


def _build_view(row: ScanRow, trace: str, outcomes: list[str]) -> TraceView:
    return TraceView(
        item=row.item,
        group=row.file,
        label=row.file,
        answer=_format_answer(row),
        original=trace,
        outcomes=outcomes,
        question=row.question,
        highlights=row.false_steps,
        ending=row.answer_line or "",
    )


def _format_answer(row: ScanRow) -> str:
    if row.answer:
        text = f"answer {row.answer}"
        if row.answer_text not in (None, row.answer):
            text += f" (written {row.answer_text})"
    elif row.status == "truncated":
        text = "answer none, since the output was cut off"
    else:
        text = "answer none, since no line marks one"
    if row.gold:
        text += f", gold {row.gold}"
    if row.status == "undecided":
        text += "; undecided, since the comparison timed out"
    if row.is_rated() and row.trailing:
        text += f", last number in the trace {row.trailing}"
    if row.has_score_mismatch():
        text += f"; the log calls it {'right' if row.logged_score else 'wrong'}"
    return text


def _format_excerpt(text: str) -> str:
    """Return the last `_MAX_EXCERPT_CHARS` characters of `text` on one line."""
    excerpt = " ".join(text[-_MAX_EXCERPT_CHARS:].split())
    return f"...{excerpt}" if len(text) > _MAX_EXCERPT_CHARS else excerpt
