"""Builds a `Dataset` of validated problems from the raw rows of a data source.

Invalid rows are excluded and reported. If over 10% of the rows are invalid, loading fails, because the column map is
probably wrong. The first row errors are stored in `Dataset.notes`, so their text appears in summaries and reports.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from cot_readout.answers.symbolic import ComparisonTimeout
from cot_readout.data.clusters import assign_ids_and_clusters
from cot_readout.data.columns import ColumnMap, get_field_value, normalize_field_name, resolve_columns
from cot_readout.data.field_inference import has_extracted_answer
from cot_readout.data.formats import Fields, Row
from cot_readout.data.gold_answers import GoldParser, Problem, is_worked_solution
from cot_readout.data.items import Dataset, Item
from cot_readout.data.logs import normalize_rows
from cot_readout.data.model_answers import AnswerFieldCheck, check_answer_field
from cot_readout.data.raw_records import RawRecord, build_raw_record
from cot_readout.data.spreadsheets import find_accounting_negatives, is_total_row
from cot_readout.errors import NotADatasetError, ReadoutError
from cot_readout.traces.outputs import split_solution
from cot_readout.traces.thinking import has_thinking_marker, is_missing_start_marker

PROBLEM_ROLES = ("question", "gold")  # The columns that every data row needs in an experiment that runs a model.
OUTPUT_ROLES = ("trace",)  # The columns that every data row needs in `readout scan`, which reads saved outputs.
_MAX_REPORTED_ERRORS = 3


@dataclass
class _ParsedRows:
    records: list[RawRecord] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    skip_counts: Counter[str] = field(default_factory=Counter)
    columns: dict[str, str] = field(default_factory=dict)
    all_fields: Fields = field(default_factory=dict)  # The union of all rows' fields, in order of first appearance.
    has_invalid_values: bool = False  # Whether any data row was rejected for a reason other than a missing field.


def build_dataset(name: str, rows: Iterable[Row], columns: ColumnMap, required_roles: tuple[str, ...]) -> Dataset:
    """Convert raw data rows to a `Dataset` of problems, excluding and counting the invalid rows.

    Args:
        name: The dataset's name.
        rows: The rows, in the source's schema.
        columns: Explicit field names by column role (question, gold...), which override the detected ones.
        required_roles: `PROBLEM_ROLES` or `OUTPUT_ROLES`.

    Raises:
        NotADatasetError: There are no usable rows, or every row lacks a required field.
        ReadoutError: Over 10% of the rows are invalid, or a required gold field holds the model's answers.
    """
    parsed = _parse_rows(rows, columns, required_roles)
    _clear_non_boolean_scores(parsed.records)
    _mark_unclosed_thinking(parsed.records)
    is_problem_set = required_roles == PROBLEM_ROLES
    items, item_errors = _build_items(parsed.records, is_problem_set)
    answer_check = AnswerFieldCheck(False) if "gold" in columns else _check_detected_gold(name, parsed, items)
    if answer_check.is_model_answer:
        if is_problem_set:
            raise ReadoutError(f"{name} has no gold answers. {answer_check.note}")
        del parsed.columns["gold"]
        for record in parsed.records:
            record.gold = ""
        items, item_errors = _build_items(parsed.records, is_problem_set)
    parsed.errors += item_errors
    _validate_row_counts(name, parsed, len(items))
    if parsed.errors:
        parsed.skip_counts["they can't be read"] = len(parsed.errors)
    if all(item.score is None for item in items):
        parsed.columns.pop("score", None)
    return Dataset(
        name=name,
        items=items,
        left_out=parsed.skip_counts,
        columns=parsed.columns,
        unused_fields=tuple(key for key in parsed.all_fields if key not in parsed.columns.values()),
        notes=_format_notes(parsed) + ((answer_check.note,) if answer_check.note else ()),
    )


def _parse_rows(rows: Iterable[Row], columns: ColumnMap, required_roles: tuple[str, ...]) -> _ParsedRows:
    parsed = _ParsedRows()
    for row_index, row in enumerate(normalize_rows(rows, columns)):
        if row.skip_reason:
            parsed.skip_counts[row.skip_reason] += 1
            continue
        try:
            if row.error:
                raise ReadoutError(row.error)
            row_columns = resolve_columns(row.fields, _merge_columns(row.columns, columns))
            values = {role: get_field_value(row.fields, name) for role, name in row_columns.items()}
            parsed.columns.update(row_columns)
            record = build_raw_record(row, row_index, values, required_roles)
            if is_total_row(row.fields, record):
                parsed.skip_counts["they are a table's totals"] += 1
            else:
                parsed.records.append(record)
        except ReadoutError as error:
            parsed.errors.append(f"{row.source_location}: {error}")
            if not isinstance(error, NotADatasetError):
                parsed.has_invalid_values = True
        parsed.all_fields.update(row.fields)
    return parsed


def _merge_columns(detected_columns: ColumnMap, explicit_columns: ColumnMap) -> ColumnMap:
    """Combine two column maps. A field that `explicit_columns` assigns to another role can't be the detected trace."""
    merged = dict(detected_columns)
    if merged.get("trace") in explicit_columns.values():
        del merged["trace"]
    return {**merged, **explicit_columns}


def _check_detected_gold(name: str, parsed: _ParsedRows, items: Sequence[Item]) -> AnswerFieldCheck:
    """Check whether a gold field named `answer` holds the model's answers, unless another field holds those."""
    field_name = parsed.columns.get("gold", "")
    unused_fields = tuple(key for key in parsed.all_fields if key not in parsed.columns.values())
    if normalize_field_name(field_name) != "answer" or has_extracted_answer(unused_fields):
        return AnswerFieldCheck(False)
    try:
        return check_answer_field(items, field_name, {record.trace or "": record.gold for record in parsed.records})
    except ReadoutError as error:
        raise ReadoutError(f"{name}: {error}") from None


def _validate_row_counts(name: str, parsed: _ParsedRows, item_count: int) -> None:
    error_count = len(parsed.errors)
    row_count = error_count + item_count
    if 10 * error_count > row_count:
        message = parsed.errors[0]
        if row_count > 1:
            message += f" {error_count:,} of the {row_count:,} rows are invalid, which is over the limit of 10%."
        if parsed.records or parsed.has_invalid_values:
            raise ReadoutError(message)
        raise NotADatasetError(message)
    if not item_count:
        reasons = [f": {count} rows are left out, as {reason}" for reason, count in parsed.skip_counts.items()]
        raise NotADatasetError(f"{name} is empty{''.join(reasons)}.")


def _format_notes(parsed: _ParsedRows) -> tuple[str, ...]:
    notes = [f"Left out: {error}" for error in parsed.errors[:_MAX_REPORTED_ERRORS]]
    if stripped_count := sum(1 for record in parsed.records if record.is_thinking_stripped):
        notes.append(
            f"The thinking of {stripped_count:,} outputs was stripped from this log, or is only a summary that the API "
            "wrote, which is left out. Their trace is the reply alone."
        )
    return tuple(notes)


def _clear_non_boolean_scores(records: Sequence[RawRecord]) -> None:
    """Discard all logged correctness scores if any is non-boolean, as the column then holds ratings or rewards."""
    if any(isinstance(record.score, float) for record in records):
        for record in records:
            record.score = None


def _mark_unclosed_thinking(records: Sequence[RawRecord]) -> None:
    """Prepend `<think>` to outputs truncated during thinking, if most outputs have `</think>` but no `<think>`.

    A closing marker without a start marker shows that the chat template opens the thinking block. An output with no
    marker then ended inside that block.
    """
    closed_count = sum(1 for record in records if record.trace and is_missing_start_marker(record.trace))
    if not closed_count:
        return
    unmarked_records = [record for record in records if record.trace and not has_thinking_marker(record.trace)]
    if closed_count <= sum(1 for record in unmarked_records if record.finished is not False):
        return
    for record in unmarked_records:
        if record.is_thinking_stripped or not record.finished:
            record.trace = f"<think>\n{record.trace}"
            record.is_thinking_stripped = False


def _build_items(records: Sequence[RawRecord], is_problem_set: bool) -> tuple[tuple[Item, ...], list[str]]:
    """Return a dataset item with a unique id for each valid data row, and an error message for each invalid row."""
    gold_parser = GoldParser(records, requires_options=is_problem_set)
    accounting_negatives = find_accounting_negatives(records)
    items = []
    errors = []
    for record in records:
        try:
            if record.gold in accounting_negatives:
                raise ReadoutError(
                    f"gold is {record.gold!r}, which may be a negative number in an accounting format. "
                    "Write a plain number, with a leading minus sign if it is negative."
                )
            items.append(_build_item(record, gold_parser.parse_problem(record), is_problem_set))
        except ReadoutError as error:
            errors.append(f"{record.source_location}: {error}")
    return assign_ids_and_clusters(items), errors


def _build_item(record: RawRecord, problem: Problem, is_problem_set: bool) -> Item:
    return Item(
        id=record.id,
        question=problem.question,
        gold=problem.gold,
        cluster=record.cluster,
        reference=_parse_reference(record, problem) if is_problem_set else None,
        kind=problem.kind.adapt_to_output(record.trace) if record.trace else problem.kind,
        output=record.trace,
        finished=record.finished is not False,
        score=record.score if isinstance(record.score, bool) else None,
        system=record.system,
    )


def _parse_reference(record: RawRecord, problem: Problem) -> str | None:
    """Return the record's worked solution without its answer line, after checking its answer against the gold."""
    solution = record.reference or (record.gold if is_worked_solution(record.gold) else None)
    if not solution:
        return None
    parsed = split_solution(solution, problem.kind)
    try:
        answer = problem.kind.match_reference_value(parsed.answer, problem.gold)
    except ComparisonTimeout:
        return None  # The solution may contradict the gold answer, so it can't serve as a trace.
    if answer not in (None, problem.gold):
        raise ReadoutError(
            f"the reference solution ends on {parsed.answer}, but gold is {problem.gold}. "
            "Correct the `reference` or the `gold` value."
        )
    return parsed.trace or None
