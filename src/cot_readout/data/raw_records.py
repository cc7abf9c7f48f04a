"""Validates a data row, and converts it to a `RawRecord` with standard text fields (question, gold, trace...)."""

import json
import math
import re
from dataclasses import dataclass
from numbers import Number
from typing import Any

from cot_readout.data.columns import format_field_names
from cot_readout.data.formats import MAX_ROW_CHARS, Fields, Row
from cot_readout.data.messages import (
    Message,
    get_last_message,
    get_last_message_text,
    get_message_text,
    has_thinking_summary,
    is_chat,
    is_message,
    is_summarizing_model,
    is_thinking_hidden,
    truncate_after_reply,
)
from cot_readout.errors import NotADatasetError, ReadoutError, truncate_text
from cot_readout.traces.thinking import prepend_thinking

_BOOLEANS = {"true": True, "1": True, "1.0": True, "yes": True, "false": False, "0": False, "0.0": False, "no": False}
_GRADES = {"correct": True, "right": True, "incorrect": False, "wrong": False}
_SCORE_KEYS = ("value", "acc", "accuracy", "exact_match")  # The keys that hold the score in an object of metrics.
_OPTION_LETTER = re.compile("[A-Z]")
_TRUNCATION_REASONS = ("length", "max_tokens", "model_length", "max_output_tokens", "model_context_window_exceeded")
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(slots=True, kw_only=True)
class RawRecord:
    """A validated row whose gold answer and reference solution are not parsed yet."""

    source_location: str
    id: str
    question: str
    gold: str
    system: str | None
    cluster: str | None
    reference: str | None
    trace: str | None
    finished: bool | None  # Whether generation ended without truncation. None if the log does not say.
    score: bool | float | None  # Whether the log marks the output correct. NaN if its score is not pass/fail.
    choices: list[str]  # The multiple-choice options, if the data stores them apart from the question, as MMLU does.
    separator: str | None
    is_mmlu: bool
    is_thinking_stripped: bool


def build_raw_record(row: Row, row_index: int, values: dict[str, Any], required_roles: tuple[str, ...]) -> RawRecord:
    """Validate the question, gold answer, trace and other values of a data row, and return them as a `RawRecord`.

    Args:
        row: The source row.
        row_index: The record's id if the row has none.
        values: The row's values by column role (question, gold...). This function modifies the dictionary.
        required_roles: The column roles that must have a value.

    Raises:
        NotADatasetError: A required role has no value.
        ReadoutError: A value has the wrong type or is too long.
    """
    if messages := values.pop("messages", None):
        chat = _parse_chat(messages)
        values = {"question": chat, "trace": chat, **values}
    question = values.get("question")
    # If one chat holds both the question and the output, a user message after the last reply is not the question.
    if question is values.get("trace") and is_chat(question):
        question = values["question"] = truncate_after_reply(question)
    is_thinking_stripped = _extract_reply(values, row.fields) or row.is_thinking_stripped
    if is_chat(question):
        system = get_last_message_text(question, "system") or get_last_message_text(question, "developer")
        values.setdefault("system", system)
    score = _parse_score(values.pop("score", None))
    texts = _convert_values_to_text(values)
    for role in required_roles:
        if role not in texts:
            raise NotADatasetError(
                f"`{role}` is missing or empty. The row's fields are: {format_field_names(row.fields)}. "
                f"To read `{role}` from one of these fields, add `--columns {role}=NAME`."
            )
    return RawRecord(
        source_location=row.source_location,
        id=texts.get("id", str(row_index)),
        question=texts.get("question", ""),
        gold=texts.get("gold", ""),
        system=texts.get("system"),
        cluster=texts.get("cluster"),
        reference=texts.get("reference"),
        trace=texts.get("trace"),
        finished=_parse_finished(texts.get("finished"), texts.get("finish_reason")),
        score=score,
        choices=_get_choices(row.fields),
        separator=row.separator,
        is_mmlu="subject" in row.fields and "choices" in row.fields,
        is_thinking_stripped=is_thinking_stripped,
    )


def parse_boolean(text: str) -> bool | None:
    """Parse a flag such as "True", "0" or "yes". Return None for other text."""
    return _BOOLEANS.get(text.strip().lower())


def _extract_reply(values: dict[str, Any], fields: Fields) -> bool:
    """Replace chat messages in `values["trace"]` with the reply's text, and remove any summary of the thinking.

    Returns:
        Whether the thinking was redacted or summarized, so that the trace is only the reply.
    """
    model_name = fields.get("model") or fields.get("model_name")
    reasoning = values.get("reasoning")
    # A column named `reasoning` may be a part of the visible reply, so only the APIs' names for thinking count.
    is_api_thinking = reasoning and reasoning in (fields.get("thinking"), fields.get("reasoning_content"))
    is_column_summary = bool(is_api_thinking) and isinstance(reasoning, str) and is_summarizing_model(model_name)
    if is_column_summary or isinstance(reasoning, bool):  # A boolean is the setting that enabled thinking.
        del values["reasoning"]
    trace = values.get("trace")
    chat = [trace] if is_message(trace) else trace
    if not is_chat(chat):
        return is_column_summary
    reply = get_last_message(chat, "assistant")
    if reply is None:
        values["trace"] = None
        return is_column_summary
    is_summary = has_thinking_summary(reply, reply.get("model") or model_name)
    values["trace"] = get_message_text(reply, include_reasoning=not is_summary)
    return is_column_summary or is_summary or is_thinking_hidden(reply, has_reasoning_tokens=False)


def _convert_values_to_text(values: dict[str, Any]) -> dict[str, str]:
    """Convert a row's values (question, gold...) to strings, and prepend any `reasoning` value to its `trace`."""
    texts = {}
    for role, value in values.items():
        text = _to_text(role, value)
        if text is not None:
            texts[role] = text
    if "reasoning" in texts:
        reasoning = texts["reasoning"]
        texts["trace"] = prepend_thinking(reasoning, texts["trace"]) if "trace" in texts else reasoning
    return texts


def _get_choices(fields: Fields) -> list[str]:
    choices = fields.get("choices") or fields.get("options")
    if isinstance(choices, list) and 1 < len(choices) <= 26 and all(isinstance(choice, str) for choice in choices):
        return choices
    return []


def _parse_finished(finished_flag: str | None, finish_reason: str | None) -> bool | None:
    if finished_flag is not None and finished_flag.lower() not in _BOOLEANS:
        raise ReadoutError(f"`finished` must be true or false, but it is {truncate_text(repr(finished_flag))}.")
    if finish_reason is not None and finish_reason.lower() in _TRUNCATION_REASONS:
        return False
    if finished_flag:
        return _BOOLEANS[finished_flag.lower()]
    return True if finish_reason else None


def _parse_score(value: Any) -> bool | float | None:
    while isinstance(value, dict) and (len(value) == 1 or not value.keys().isdisjoint(_SCORE_KEYS)):
        value = value[next((key for key in _SCORE_KEYS if key in value), next(iter(value)))]
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if value is None or value == "":
        return None
    text = str(value).strip().lower()
    return _BOOLEANS.get(text, _GRADES.get(text, math.nan))


def _parse_chat(messages: Any) -> list[Message]:
    try:
        # In a CSV file, the list of chat messages is stored as a JSON string.
        chat = json.loads(messages) if isinstance(messages, str) else messages
    except ValueError, RecursionError:
        chat = None
    if not is_chat(chat):
        raise ReadoutError("`messages` must be a list of objects with `role` and `content`.")
    return chat


def _is_option_letter_list(value: Any) -> bool:
    """Return whether `value` is a list like `["A", "C"]`: the gold answer of a question with several right options."""
    if not isinstance(value, list) or not value:
        return False
    return all(isinstance(letter, str) and _OPTION_LETTER.fullmatch(letter) for letter in value)


def _to_text(role: str, value: Any) -> str | None:
    """Convert `value` to stripped text with Unix line endings, or return None if it is missing or empty."""
    if not isinstance(value, str):
        if role == "question" and is_chat(value):
            value = get_last_message_text(value, "user")
        elif role in ("gold", "trace") and isinstance(value, list) and len(value) == 1:
            value = value[0]
        elif role == "gold" and _is_option_letter_list(value):
            value = ", ".join(value)
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return None
        if not isinstance(value, str | Number):
            hint = f" Name a field inside it, as in `--columns {role}=OUTER.INNER`." if isinstance(value, dict) else ""
            raise ReadoutError(f"`{role}` must be text or a number, not {truncate_text(repr(value))}.{hint}")
        value = str(value)
    if len(value) > MAX_ROW_CHARS:
        raise ReadoutError(f"`{role}` is over the limit of {MAX_ROW_CHARS:,} characters.")
    if not value.isascii() and _SURROGATE.search(value):
        raise ReadoutError(f"`{role}` contains an unpaired Unicode surrogate. Replace or remove that code point.")
    text: str = value.replace("\r\n", "\n").replace("\r", "\n").strip()
    return text if text or role == "trace" else None  # An empty trace is valid, because a model may generate no text.
