"""Detects an `answer` field that holds the model's answer instead of the gold answer.

Used as gold, such a field would score every output correct. The evidence is that the field equals the output's final
answer even where the log marks the output incorrect, or where it differs between outputs for one question.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from cot_readout.data.items import Item
from cot_readout.data.traced_item import TracedItem
from cot_readout.errors import ReadoutError

_SAMPLE_SIZE = 100  # The maximum number of outputs that are parsed for each test.
_MIN_MATCH_RATE = 0.9  # Below 1, because the log's answer extraction and this package's differ on some outputs.
_MIN_ROWS_FOR_WARNING = 10


class AnswerFieldCheck(NamedTuple):
    """Whether a field holds the model's answers, and the note for the results, if there is one."""

    is_model_answer: bool
    note: str | None = None


def check_answer_field(items: Sequence[Item], field_name: str, texts_by_output: Mapping[str, str]) -> AnswerFieldCheck:
    """Decide whether the gold values of `items` are the model's own answers.

    Args:
        items: The items, with gold read from `field_name`.
        field_name: The field under test.
        texts_by_output: The field's unparsed text for each model output.

    Raises:
        ReadoutError: The evidence is inconclusive.
    """
    scores = [item.score for item in items if item.score is not None]
    items = [item for item in items if item.output and item.gold]
    evidence = _find_score_evidence(items, field_name, texts_by_output) or _find_conflict_evidence(items)
    if evidence:
        score_note = f" The log marks {sum(scores):,} of {len(scores):,} outputs correct." if scores else ""
        return AnswerFieldCheck(
            True,
            f"`{field_name}` is the model's own answer, and is not used as gold: {evidence}.{score_note} "
            "To name the gold field, add `--columns gold=NAME`.",
        )
    is_unverified = not scores and len(items) >= _MIN_ROWS_FOR_WARNING
    if is_unverified and all(map(_is_match, _parse_sample(items))) and any(_parse_sample(items)):
        return AnswerFieldCheck(
            False,
            f"`{field_name}` is used as gold, and equals the final answer of every checked output. "
            "If it is the model's own answer, the number of correct outputs is invalid.",
        )
    return AnswerFieldCheck(False)


def _find_score_evidence(items: Sequence[Item], field_name: str, texts_by_output: Mapping[str, str]) -> str | None:
    """Describe the rows that the log marks incorrect, if the field equals the final answer in nearly all of them."""
    incorrect_outputs = _parse_sample([item for item in items if item.score is False])
    # An equal answer in another notation, such as "1,200" for "1200", may be the log's grading error, so it is ignored.
    matches = [
        _is_match(traced)
        for traced in incorrect_outputs
        if not _is_match(traced) or texts_by_output[traced.output or ""] in _get_text_after_trace(traced)
    ]
    if 2 * sum(matches) <= len(matches) or _compute_match_rate(items) < _MIN_MATCH_RATE:
        return None
    evidence = (
        f"it equals the output's final answer in {sum(matches)} of {len(matches)} checked rows "
        "that the log marks incorrect"
    )
    if sum(matches) < _MIN_MATCH_RATE * len(matches):
        raise ReadoutError(
            f"`{field_name}` may be the gold answer or the model's own answer: {evidence}. "
            f"If it is gold, add `--columns gold={field_name}`. Otherwise, remove or rename the field."
        )
    return evidence


def _find_conflict_evidence(items: Sequence[Item]) -> str | None:
    """Describe the questions that occur with several values of the field, if each value is its output's answer."""
    golds_by_question: defaultdict[str, set[str]] = defaultdict(set)
    for item in items:
        golds_by_question[item.question].add(item.gold)
    conflicting_items = [item for item in items if item.question and len(golds_by_question[item.question]) > 1]
    if _compute_match_rate(conflicting_items) < _MIN_MATCH_RATE or _compute_match_rate(items) < _MIN_MATCH_RATE:
        return None
    return "it differs between outputs for one question, and equals each output's final answer"


def _parse_sample(items: Sequence[Item]) -> Iterator[TracedItem]:
    """Parse an evenly spaced sample of `items` lazily, and yield the outputs that have a final answer."""
    for item in items[:: len(items) // _SAMPLE_SIZE + 1]:
        traced = TracedItem.from_output(item, item.kind.delimiter)
        if traced.answer is not None:
            yield traced


def _compute_match_rate(items: Sequence[Item]) -> float:
    matches = list(map(_is_match, _parse_sample(items)))
    return sum(matches) / len(matches) if matches else 0.0


def _is_match(traced: TracedItem) -> bool:
    return traced.answer == traced.item.gold


def _get_text_after_trace(traced: TracedItem) -> str:
    output = traced.output or ""
    return output.rpartition(traced.parsed.trace)[2] if traced.parsed.trace else output
