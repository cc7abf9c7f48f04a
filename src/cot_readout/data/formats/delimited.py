"""Reads CSV and TSV files. The separator is detected, and title lines above the header are skipped."""

import csv
from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import NamedTuple

from cot_readout.data.columns import normalize_field_name
from cot_readout.data.formats import MAX_ROW_CHARS, Row, read_bounded_lines
from cot_readout.data.formats.input_file import InputFile
from cot_readout.errors import NotADatasetError, ReadoutError

HEADER_SEARCH_LINE_COUNT = 30
_SEPARATORS = ",;\t|"


class _Header(NamedTuple):
    line_index: int
    separator: str


def read_delimited_rows(file: InputFile, known_field_names: Collection[str]) -> Iterator[Row]:
    """Stream the rows of a CSV or TSV file. The header is the leading line with the most `known_field_names`."""
    previous_limit = csv.field_size_limit(MAX_ROW_CHARS)
    try:
        with file.open_text(newline="") as stream:
            lines = read_bounded_lines(stream, str(file))
            first_lines = list(islice(lines, HEADER_SEARCH_LINE_COUNT))
            header = _find_header(first_lines, set(known_field_names), str(file))
            yield from _parse_rows(chain(first_lines[header.line_index :], lines), header, str(file))
    finally:
        csv.field_size_limit(previous_limit)


def validate_header(cells: list[str], location: str) -> None:
    """Raise `ReadoutError` if two non-empty header `cells` are equal."""
    column_names = [name for name in cells if name.strip()]
    if len(set(column_names)) < len(column_names):
        raise ReadoutError(f"{location}: two columns of the header have the same name. Rename one.")


def _find_header(lines: list[str], known_field_names: set[str], file_name: str) -> _Header:
    """Find the CSV header: the first line, and its cell separator, with the most recognized column names."""
    header = None
    best_match_count = 0
    quote_count = 0  # Double quotes seen since the CSV header line. An odd count means that a quoted cell is open.
    for line_index, line in enumerate(lines):
        is_inside_quoted_cell = quote_count % 2 == 1
        if not is_inside_quoted_cell:
            for separator in _SEPARATORS:
                names = {normalize_field_name(cell.strip('"')) for cell in line.strip().split(separator)}
                match_count = len(names & known_field_names)
                if match_count > best_match_count:
                    header = _Header(line_index, separator)
                    best_match_count = match_count
                    quote_count = 0
        if header is not None:
            quote_count += line.count('"')
    if header is None:
        first_line = next((line.strip()[:200] for line in lines if line.strip()), "")
        raise NotADatasetError(
            f"{file_name} has no header with a known column; its first line is {first_line!r}. "
            "Name the columns, as in `--columns question=Q,trace=Output,gold=Key`."
        )
    return header


def _parse_rows(lines: Iterator[str], header: _Header, file_name: str) -> Iterator[Row]:
    """Parse CSV or TSV `lines`, which start at the header line. Skip empty rows and repeats of the header."""
    separator = header.separator
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=separator != "\t")
    location = f"{file_name}, line {header.line_index + 1}"
    try:
        header_cells = next(reader)
        validate_header(header_cells, location)
        column_count = max(index for index, name in enumerate(header_cells, start=1) if name.strip())
        while True:
            location = f"{file_name}, line {header.line_index + reader.line_num + 1}"
            cells = next(reader, None)
            if cells is None:
                return
            if not _has_text(cells) or cells == header_cells:
                continue
            if len(cells) < column_count or _has_text(cells[len(header_cells) :]):
                message = (
                    f"the row has {len(cells)} cells, but the header has {column_count}. "
                    f"Put a cell that contains {separator!r} or a line break in double quotes."
                )
                yield Row(location, {}, error=message)
            else:
                fields = {name: cell for name, cell in zip(header_cells, cells, strict=False) if name.strip()}
                yield Row(location, fields, separator=separator)
    except csv.Error as error:
        raise ReadoutError(f"{location}: not valid CSV ({error}). Check the row's quotes and length.") from None


def _has_text(cells: list[str]) -> bool:
    return any(map(str.strip, cells))
