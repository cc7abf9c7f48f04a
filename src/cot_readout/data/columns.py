"""Determines which field of a data row holds each column role, such as the question, gold answer or trace."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from cot_readout.errors import NotADatasetError, ReadoutError

# Maps a column role (question, gold, trace...) to the data field that holds it. A nested field has a dotted path,
# such as `doc.question` or `choices.0.text`.
type ColumnMap = Mapping[str, str]
type ColumnSpec = str | list[str] | Mapping[str, str | ColumnMap] | None  # The accepted forms of `--columns`.

# Field name aliases for each standard column: for example, a field named "answer" is read as the `gold` column.
# A field with the standard name takes precedence. Without one, two matching aliases are an error, except for `score`.
_ALIASES_BY_ROLE = {
    "question": "problem prompt input query",
    "gold": "answer target label gold_answer ground_truth expected expected_answer correct_answer reference_answer",
    "trace": "output response completion prediction generation model_output model_outputs model_response "
    "generated_text",
    "reasoning": "reasoning_content thinking cot chain_of_thought",
    "reference": "reference_solution",
    "id": "sample_id question_id",
    "system": "system_prompt",
    "cluster": "",
    "finished": "",
    "finish_reason": "stop_reason done_reason",
    "score": "is_correct correct exact_match",
    "messages": "conversation",
}
# Aliases that apply only if a row has no field with the standard name or an alias of `_ALIASES_BY_ROLE`.
_FALLBACK_ALIASES_BY_ROLE = {
    "question": "origin_prompt question_text",
    "gold": "gt gts gt_answer groundtruth standard_answer true_answer golden_answer",
    "trace": "llm_output llm_response raw_output raw_response output_text response_text generated_solution",
    "score": "true_false acc accuracy correctness reward human_judgment_result",
    "messages": "conversations",
}
# The names that can only denote a gold answer. They take precedence over `answer`, which may be the model's answer.
EXPLICIT_GOLD_NAMES = frozenset(
    ("gold_answer", "ground_truth", "expected_answer", "correct_answer", "reference_answer")
) | set(_FALLBACK_ALIASES_BY_ROLE["gold"].split())
KNOWN_FIELD_NAMES = frozenset(
    " ".join([*_ALIASES_BY_ROLE, *_ALIASES_BY_ROLE.values(), *_FALLBACK_ALIASES_BY_ROLE.values()]).split()
)
ID_KEY_FIELD = "(object key)"  # The field that a reader adds to a row which was stored under its id in a JSON object.
_MAX_LISTED_FIELDS = 30


def normalize_field_name(name: object) -> str:
    """Convert a field name to snake case, so that "Gold Answer" becomes "gold_answer"."""
    return re.sub(r"[\s_-]+", "_", str(name).strip(" \t\xa0\u200b\ufeff").lower())


def parse_columns(columns: ColumnSpec) -> dict[str, str]:
    """Parse the `--columns` option, which maps standard column names to data fields, as in "question=Q,gold=Key".

    Returns:
        Field names by role. A role that applies to one file has the file as a prefix, as in `a.jsonl:trace`.

    Raises:
        ReadoutError: A role is unknown, or a field name or file prefix is empty.
    """
    if isinstance(columns, list):
        columns = ",".join(columns) or None
    if isinstance(columns, str):
        entries = [entry.partition("=") for entry in columns.split(",")]
        columns = {role: field_name for role, _, field_name in entries}
    column_map: dict[str, str] = {}
    for key, value in (columns or {}).items():
        if isinstance(value, Mapping):
            column_map |= parse_columns({f"{key}:{role}": field_name for role, field_name in value.items()})
            continue
        file_pattern, colon, role = key.strip().rpartition(":")
        role = normalize_field_name(role)
        if role not in _ALIASES_BY_ROLE or not value.strip() or (colon and not file_pattern):
            raise ReadoutError(
                f"`--columns` has the invalid entry `{key}={value}`. Write ROLE=NAME,ROLE=NAME, or FILE:ROLE=NAME "
                f"for one file. The roles are: {', '.join(_ALIASES_BY_ROLE)}."
            )
        column_map[file_pattern + colon + role] = value.strip()
    return column_map


def get_columns_for_file(columns: ColumnMap, path: Path) -> dict[str, str]:
    """Return the `--columns` entries for the file `path`. An entry like "a.csv:gold=X" overrides a plain "gold=Y"."""
    defaults = {}
    overrides = {}
    for key, field_name in columns.items():
        file_pattern, _, role = key.rpartition(":")
        if not file_pattern:
            defaults[role] = field_name
        elif _matches_file_pattern(path, file_pattern):
            overrides[role] = field_name
    return defaults | overrides


def validate_file_patterns(columns: ColumnMap, paths: Collection[Path]) -> None:
    """Raise `ReadoutError` if a `--columns` entry like "a.csv:gold=X" names a file that is not among `paths`."""
    for key in columns:
        file_pattern = key.rpartition(":")[0]
        if file_pattern and not any(_matches_file_pattern(path, file_pattern) for path in paths):
            raise ReadoutError(
                f"`--columns` names the file {file_pattern}, which matches no input file. Correct or remove that entry."
            )


def resolve_columns(fields: Mapping[str, Any], columns: ColumnMap) -> ColumnMap:
    """Map each standard column (question, gold, trace...) to a data field. `columns` overrides auto-detection.

    Raises:
        ReadoutError: Several fields match one role.
    """
    return _assign_roles(tuple(fields), tuple(columns.items()))


def find_role_fields(fields: Mapping[str, Any], role: str) -> tuple[str, ...]:
    """Return the top-level fields whose names imply `role`. More than one means that the role is ambiguous."""
    return _match_role(tuple(fields), role)


def get_field_value(fields: dict[str, Any], name: str) -> Any:
    """Return the value of a top-level field, or of a dotted path such as `choices.0.text`.

    Raises:
        NotADatasetError: `fields` has no such field.
    """
    if name in fields:
        return fields[name]
    value: Any = fields
    try:
        for segment in name.split("."):
            value = value[int(segment) if isinstance(value, list) else segment]
    except LookupError, TypeError, ValueError:
        if isinstance(value, dict) and value is not fields:
            alternatives = f"The object without `{segment}` has the fields: {format_field_names(value)}"
        else:
            alternatives = f"The row's fields are: {format_field_names(fields)}"
        raise NotADatasetError(f"there is no field `{name}`. {alternatives}.") from None
    return value


def format_field_names(names: Iterable[str]) -> str:
    """Format field names as a comma-separated list for an error message."""
    return ", ".join(f"`{name}`" for name in list(names)[:_MAX_LISTED_FIELDS]) or "none"


def _matches_file_pattern(path: Path, pattern: str) -> bool:
    return path.name == pattern or path.absolute().match(pattern) or path.resolve() == Path(pattern).resolve()


@lru_cache(maxsize=64)
def _assign_roles(field_names: tuple[str, ...], explicit_columns: tuple[tuple[str, str], ...]) -> ColumnMap:
    column_map = {}
    for role, name in explicit_columns:
        similar_names = _find_fields(field_names, [normalize_field_name(name)])
        column_map[role] = similar_names[0] if similar_names and name not in field_names else name
    unassigned_names = tuple(name for name in field_names if name not in column_map.values())
    for role in _ALIASES_BY_ROLE:
        if role in column_map:
            continue
        matches = _match_role(unassigned_names, role)
        if len(matches) > 1 and role != "score":
            raise ReadoutError(
                f"{format_field_names(matches)} could each be the {role}. "
                f"Choose one, as in `--columns {role}={matches[0]}`. "
                f"The row's fields are: {format_field_names(field_names)}."
            )
        if matches:
            column_map[role] = matches[0]
    return column_map


@lru_cache(maxsize=512)
def _match_role(field_names: tuple[str, ...], role: str) -> tuple[str, ...]:
    if role == "id" and ID_KEY_FIELD in field_names:
        return (ID_KEY_FIELD,)
    if role == "gold" and _find_fields(field_names, EXPLICIT_GOLD_NAMES):
        field_names = tuple(name for name in field_names if normalize_field_name(name) != "answer")
    for names in (role, _ALIASES_BY_ROLE[role], _FALLBACK_ALIASES_BY_ROLE.get(role, "")):
        if matches := _find_fields(field_names, names.split()):
            return tuple(matches)
    return ()


def _find_fields(field_names: Iterable[str], normalized_names: Collection[str]) -> list[str]:
    return [name for name in field_names if normalize_field_name(name) in normalized_names]
