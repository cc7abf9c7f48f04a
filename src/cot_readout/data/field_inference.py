"""Infers column roles that a row's top-level field names leave open, from its values and its nested objects."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from cot_readout.data.columns import EXPLICIT_GOLD_NAMES, find_role_fields, normalize_field_name
from cot_readout.data.formats import Fields
from cot_readout.data.messages import is_chat

# The names of fields that hold the answer which an evaluation tool extracted from the model's output.
_EXTRACTED_ANSWER_NAMES = frozenset(
    ("pred", "prediction", "predicted", "predicted_answer", "pred_answer", "model_answer", "extraction")
) | {"extracted", "extracted_answer", "extracted_prediction", "parsed_answer"}
_MAX_EXTRACTED_ANSWER_WORDS = 3
# The field names that have a role inside a nested object. Generic names such as `answer` and `output` are excluded,
# because there they may belong to the model's reply or to a few-shot example.
_NESTED_NAMES_BY_ROLE = {
    "question": frozenset(("question", "problem", "input")),
    "gold": EXPLICIT_GOLD_NAMES,
    "messages": frozenset(("messages", "conversation", "conversations")),
    "score": frozenset(("score", "is_correct", "exact_match", "acc")),
}


def infer_columns(fields: Fields) -> dict[str, str]:
    """Return the field or dotted path of each role that can be inferred, although no single field name implies it."""
    columns = _infer_nested_columns(fields)
    if trace_field := _infer_trace_field(fields):
        columns["trace"] = trace_field
    return columns


@lru_cache(maxsize=64)
def has_extracted_answer(field_names: tuple[str, ...]) -> bool:
    """Return whether one of `field_names`, such as `pred`, denotes the answer extracted from a model's output."""
    return not _EXTRACTED_ANSWER_NAMES.isdisjoint(map(normalize_field_name, field_names))


def _infer_trace_field(fields: Fields) -> str | None:
    if "prediction" in fields:
        # A short `prediction` next to another output field is the answer that was extracted from that output.
        other_names = [name for name in find_role_fields(fields, "trace") if name != "prediction"]
        prediction = str(fields["prediction"] or "")
        if len(other_names) == 1 and len(prediction.split()) <= _MAX_EXTRACTED_ANSWER_WORDS:
            return other_names[0] if len(prediction) <= len(str(fields[other_names[0]])) else None
        return None
    if "solution" not in fields or find_role_fields(fields, "trace") or find_role_fields(fields, "messages"):
        return None
    # A dataset's `solution` is a reference, but one that has been graded is a model's output.
    is_graded = has_extracted_answer(tuple(fields)) or "is_correct" in fields or isinstance(fields.get("correct"), bool)
    return "solution" if is_graded else None


def _infer_nested_columns(fields: Fields) -> dict[str, str]:
    """Return the dotted path of each role whose value is inside a nested object, if exactly one path fits."""
    nested_fields = list(_list_nested_fields(fields))
    if not nested_fields:
        return {}
    columns = {}
    for role in ("question", "trace"):
        match find_role_fields(fields, role):
            case [name] if content_key := _find_content_key(fields[name]):
                columns[role] = f"{name}.{content_key}"
    for role, names in _NESTED_NAMES_BY_ROLE.items():
        if find_role_fields(fields, role) or (role == "question" and find_role_fields(fields, "messages")):
            continue
        paths = [path for path, name, value in nested_fields if name in names and _is_valid_value(role, value)]
        if len(paths) == 1:
            columns[role] = paths[0]
    return columns


def _find_content_key(value: Any) -> str | None:
    """Return the key of the content in a wrapper object such as `{"messages": [...]}` or `{"text": "..."}`."""
    if not isinstance(value, dict):
        return None
    if is_chat(value.get("messages")):
        return "messages"
    return next((key for key in ("text", "content") if value.keys() == {key}), None)


def _list_nested_fields(fields: Fields) -> Iterator[tuple[str, str, Any]]:
    """Yield the dotted path, the name and the value of each field of the objects directly inside `fields`."""
    for outer_name, outer_value in fields.items():
        if isinstance(outer_value, dict) and "." not in str(outer_name):
            yield from ((f"{outer_name}.{name}", name, value) for name, value in outer_value.items())


def _is_valid_value(role: str, value: Any) -> bool:
    if role == "score":
        return True
    if role == "gold":
        return isinstance(value, str | int | float)
    return is_chat(value) or (role == "question" and isinstance(value, str))
