"""Reads JSON and JSON Lines. The content decides the format, because tools save either one under either suffix."""

import json
from collections.abc import Collection, Iterator

from cot_readout.data.formats import MAX_ROW_CHARS, Row, read_bounded_lines
from cot_readout.data.formats.input_file import InputFile
from cot_readout.data.formats.inspect_logs import read_inspect_rows
from cot_readout.data.formats.json_documents import convert_to_row, extract_document_rows, unwrap_keyed_rows
from cot_readout.errors import ReadoutError

_DECODER = json.JSONDecoder(parse_float=str, parse_int=str)  # Numbers stay strings, because `float` would round them.
_INSPECT_LOG_KEYS = frozenset(("eval", "status", "version"))


def read_json_rows(file: InputFile, known_field_names: Collection[str]) -> Iterator[Row]:
    """Yield the rows of a JSON Lines file or of a JSON document. `known_field_names` distinguish fields from ids."""
    name = str(file)
    with file.open_text() as stream:
        if _is_single_document(stream.read(MAX_ROW_CHARS).lstrip(), file):
            yield from _read_document_rows(file, known_field_names)
            return
        stream.seek(0)
        lines = enumerate(read_bounded_lines(stream, name), start=1)
        rows = (_parse_line(text, f"{name}, line {number}") for number, line in lines if (text := line.strip()))
        yield from unwrap_keyed_rows(rows, known_field_names)


def _is_single_document(leading_text: str, file: InputFile) -> bool:
    first_line = leading_text.partition("\n")[0].rstrip()
    if first_line.startswith("[") or first_line == "{":
        return True
    has_object_per_line = first_line.endswith("}") and leading_text[len(first_line) :].lstrip().startswith("{")
    return bool(first_line) and file.format_suffix in (".json", "") and not has_object_per_line


def _parse_line(line: str, location: str) -> Row:
    try:
        return convert_to_row(_DECODER.decode(line), location)
    except (json.JSONDecodeError, RecursionError) as error:
        return Row(location, {}, error=_format_decode_error(error))


def _read_document_rows(file: InputFile, known_field_names: Collection[str]) -> Iterator[Row]:
    try:
        document = _DECODER.decode(file.read_bytes().decode("utf-8-sig"))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ReadoutError(f"{file}, line {getattr(error, 'lineno', 1)}: {_format_decode_error(error)}") from None
    if isinstance(document, dict) and document.keys() >= _INSPECT_LOG_KEYS:
        return read_inspect_rows(file)
    return extract_document_rows(document, str(file), known_field_names)


def _format_decode_error(error: json.JSONDecodeError | RecursionError) -> str:
    if isinstance(error, RecursionError):
        return "the row is nested too deeply."
    return f"not valid JSON ({error.msg}, column {error.colno})."
