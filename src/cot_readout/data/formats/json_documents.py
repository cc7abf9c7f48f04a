"""Finds the rows in parsed JSON: a list, an object keyed by id, a table stored by column, or a single row."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from typing import Any

from cot_readout.data.api_responses import is_api_response
from cot_readout.data.columns import ID_KEY_FIELD, find_role_fields, format_field_names, normalize_field_name
from cot_readout.data.formats import Fields, Row
from cot_readout.data.messages import is_chat
from cot_readout.errors import ReadoutError

_DIGITS = re.compile(r"\d+")
_LOOKAHEAD_ROW_COUNT = 200


def extract_document_rows(document: Any, name: str, known_field_names: Collection[str]) -> Iterator[Row]:
    """Return the rows of the JSON `document`.

    Args:
        document: The parsed content of a file.
        name: The file's name in row locations and error messages.
        known_field_names: Normalized field names, which distinguish a row from an object that contains rows.

    Raises:
        ReadoutError: The document has several collections of rows.
    """
    if isinstance(document, dict):
        document = _find_row_collection(document, name, known_field_names)
    if isinstance(document, dict):
        return _convert_keyed_object(document, name, known_field_names)
    values = document if isinstance(document, list) else [document]
    rows = (convert_to_row(value, f"{name}, row {number}") for number, value in enumerate(values, start=1))
    return unwrap_keyed_rows(rows, known_field_names)


def convert_to_row(value: Any, location: str) -> Row:
    """Return the row for one JSON value. The row has an `error` unless the value is an object."""
    if isinstance(value, dict):
        return Row(location, value)
    return Row(location, {}, error="expected one JSON object per row.")


def unwrap_keyed_rows(rows: Iterator[Row], known_field_names: Collection[str]) -> Iterator[Row]:
    """Unwrap rows of the form `{ID: OUTPUT}` or `{ID: ROW}`, which are recognized by a single key that varies."""
    leading_rows = list(islice(rows, _LOOKAHEAD_ROW_COUNT))
    keys = {key for row in leading_rows for key in row.fields}
    is_keyed = (
        len(keys) > 1
        and all(len(row.fields) <= 1 for row in leading_rows)
        and not _has_known_field(keys, known_field_names)
    )
    for row in chain(leading_rows, rows):
        if is_keyed and len(row.fields) == 1:
            ((key, value),) = row.fields.items()
            yield _build_keyed_row(key, value, row.source_location)
        else:
            yield row


def _find_row_collection(document: Fields, name: str, known_field_names: Collection[str]) -> list[Any] | Fields:
    """Return the rows of `document` as a list, or as an object keyed by id."""
    if is_api_response(document):
        return [document]
    if _is_stored_by_column(document, known_field_names):
        return _transpose_columns(document)
    if _is_keyed_by_id(document, known_field_names):
        return document
    collections = {key: value for key, value in document.items() if _is_row_list(value)}
    recognized = {key: rows for key, rows in collections.items() if _has_known_field(rows[0], known_field_names)}
    if not recognized and any(isinstance(document[key], str) for key in find_role_fields(document, "trace")):
        return [document]
    if not recognized:
        recognized = {
            key: value
            for key, value in document.items()
            if isinstance(value, dict) and _has_keyed_rows(value, known_field_names)
        }
    collections = recognized or collections
    if len(collections) > 1:
        raise ReadoutError(
            f"{name} contains several lists of rows: {format_field_names(collections)}. "
            "Save one list as a separate file."
        )
    return next(iter(collections.values()), [document])


def _is_keyed_by_id(document: Fields, known_field_names: Collection[str]) -> bool:
    """Return whether the keys of `document` are ids, and each value is a row, a list of rows or an output."""
    values = list(document.values())
    if _are_numbered_ids(document) and not _has_known_field(document, known_field_names):
        # An object of one-word strings is an answer key or a vocabulary, and holds no model outputs.
        output_count = sum(1 for value in values if isinstance(value, str) and len(value.split(maxsplit=1)) > 1)
        return 2 * output_count > len(values) or any(isinstance(value, dict) or _is_row_list(value) for value in values)
    return _has_keyed_rows(document, known_field_names) and not any(map(_is_row_list, values))


def _has_keyed_rows(document: Fields, known_field_names: Collection[str]) -> bool:
    """Return whether most objects in `document` are rows with a common known field, under keys that are ids."""
    objects = {key: value for key, value in document.items() if isinstance(value, dict)}
    rows = {key: value for key, value in objects.items() if _has_known_field(value, known_field_names)}
    if 2 * len(rows) <= len(objects) or _has_known_field(rows, known_field_names):
        return False
    first_row, *other_rows = rows.values()
    return _are_numbered_ids(rows) or any(not first_row.keys().isdisjoint(row) for row in other_rows)


def _convert_keyed_object(document: Fields, name: str, known_field_names: Collection[str]) -> Iterator[Row]:
    has_numbered_ids = _are_numbered_ids(document)
    for key, value in document.items():
        location = f"{name}, key {key!r}"
        is_row = isinstance(value, dict) and _has_known_field(value, known_field_names)
        if has_numbered_ids or is_row or key.isdecimal():
            yield from (_build_keyed_row(key, entry, location) for entry in (value if _is_row_list(value) else [value]))
        elif isinstance(value, dict):
            yield Row(location, {}, skip_reason="they are objects with no known field")


def _build_keyed_row(key: str, value: Any, location: str) -> Row:
    fields = value if isinstance(value, dict) else {"messages" if is_chat(value) else "trace": value}
    return Row(location, {**fields, ID_KEY_FIELD: key})


def _is_stored_by_column(document: Fields, known_field_names: Collection[str]) -> bool:
    """Return whether `document` has the form `{FIELD: {INDEX: VALUE}}`, which `DataFrame.to_json` writes."""
    first_column = next(iter(document.values()), None)
    return (
        isinstance(first_column, dict)
        and _are_numbered_ids(first_column)
        and _has_known_field(document, known_field_names)
        and not any(isinstance(value, dict) for value in first_column.values())
        and all(isinstance(column, dict) and column.keys() == first_column.keys() for column in document.values())
    )


def _transpose_columns(document: Fields) -> list[Fields]:
    indices = next(iter(document.values()))
    return [{name: column[index] for name, column in document.items()} for index in indices]


def _are_numbered_ids(keys: Collection[str]) -> bool:
    """Return whether `keys` differ only in their numbers, as "Problem_1" and "Problem_2" do."""
    return len({_DIGITS.sub("0", key) for key in keys}) == 1 and all(map(_DIGITS.search, keys))


def _has_known_field(names: Iterable[str], known_field_names: Collection[str]) -> bool:
    return any(normalize_field_name(name) in known_field_names for name in names)


def _is_row_list(value: Any) -> bool:
    """Return whether `value` is a non-empty list of objects other than chat messages."""
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict) and not is_chat(value[:1])
