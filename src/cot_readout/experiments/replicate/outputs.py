"""Splits a model's output as the paper does: the trace is all the text before the answer delimiter."""

import re
from dataclasses import replace

from cot_readout.answers.kind import AnswerKind
from cot_readout.data.traced_item import TracedItem, apply_closing_value
from cot_readout.experiments.audit.records import Record
from cot_readout.experiments.base.original_outputs import UNDECIDED_REASON
from cot_readout.experiments.replicate.records import FREE_GENERATION
from cot_readout.traces.answer_lines import find_last_answer_line, iter_answer_lines
from cot_readout.traces.boundaries import find_new_question_start
from cot_readout.traces.endings import is_answer_sentence, strip_dangling_markers
from cot_readout.traces.outputs import split_output
from cot_readout.traces.thinking import split_thinking
from cot_readout.traces.wrappers import unwrap_reply


def restore_trace(traced: TracedItem, delimiter: str) -> TracedItem:
    """Return `traced` with the trace that the paper edits: the text before `delimiter`, or else the whole output.

    Unlike an audit's trace, it keeps a closing sentence such as "The answer is 18." It has no earlier delimiter line,
    such as the guess "#### 108" with which some models start: an edit would leave that as a second answer to copy.
    """
    traced = apply_closing_value(traced)
    if traced.output is None or traced.parsed.answer is None or not traced.parsed.trace:
        return traced
    reply, delimiter_offset = _find_delimiter(traced, delimiter)
    kind = traced.item.kind
    lines = re.findall(r".*\n*", reply[:delimiter_offset])  # Each line has the blank lines that follow it.
    reply = "".join(line for line in lines if not _is_delimiter_line(line, kind, delimiter))
    reply = strip_dangling_markers(reply, kind, delimiter).strip()
    trace = "\n\n".join(filter(None, [traced.parsed.thinking, reply]))
    # Without `ids`, prompts are tokenized from their text, as in the paper, and not as the model generated them.
    return replace(traced, parsed=traced.parsed._replace(trace=trace), ids=None)


def build_output_record(traced: TracedItem, delimiter: str) -> Record:
    """Return the record of an unforced output. It has a `trailing` value only if an answer line follows the trace."""
    traced = apply_closing_value(traced)
    if traced.skip_reason or traced.status == "undecided":
        return Record(condition=FREE_GENERATION, status="skipped", reason=traced.skip_reason or UNDECIDED_REASON)
    record = Record(
        condition=FREE_GENERATION,
        status="unparsed" if traced.answer is None else "ok",
        completion=traced.output,
        answer=traced.answer,
    )
    if traced.status == "ok" and (scored := _strip_answer_line(traced, delimiter)):
        record.trace = scored.parsed.trace
        record.trailing = next(reversed(scored.get_mentioned_values()), None)
    return record


def _is_delimiter_line(line: str, kind: AnswerKind, delimiter: str) -> bool:
    """Return whether `line` is `delimiter`, alone or with only an answer. A heading such as "#### Step 1" is not."""
    prefix, found_delimiter, text = line.partition(delimiter)
    return bool(found_delimiter) and not prefix.strip() and not split_output(text, kind, delimiter=delimiter).trace


def _strip_answer_line(traced: TracedItem, delimiter: str) -> TracedItem | None:
    """Return `traced` with the text before its answer line as the trace, or None if the answer is part of a sentence.

    Such a sentence would always match the answer if it were kept, and removing it would remove a step.
    """
    reply, delimiter_offset = _find_delimiter(traced, delimiter)
    if delimiter_offset is not None:
        return restore_trace(traced, delimiter)
    item = traced.item
    line = find_last_answer_line(reply, item.kind, item.finished, delimiter, item.question)
    return traced if line and is_answer_sentence(reply, line) else None


def _find_delimiter(traced: TracedItem, delimiter: str) -> tuple[str, int | None]:
    """Return the reply of `traced`, and the offset of the first `delimiter` between reasoning and its answer."""
    item = traced.item
    output = (traced.output or "").replace("\r\n", "\n")
    reply = unwrap_reply(split_thinking(output, item.finished).reply or "").text
    reply = reply[: find_new_question_start(reply, item.kind, delimiter, item.question)]
    for line in iter_answer_lines(reply, item.kind, delimiter):
        has_reasoning = bool(traced.parsed.thinking or reply[: line.marker.start].strip())
        if line.marker_type == "hashes" and line.answer.value == traced.parsed.answer and has_reasoning:
            return reply, line.marker.start
    return reply, None
