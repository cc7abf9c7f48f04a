"""One reader for each file format. Every reader yields `Row` objects."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TextIO

from cot_readout.errors import ReadoutError

MAX_ROW_CHARS = 10_000_000

type Fields = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Row:
    """One unvalidated record of a data source.

    Attributes:
        source_location: The position that error messages cite, such as "log.jsonl, line 3".
        fields: The values by the source's field names.
        skip_reason: The reason to exclude a well-formed row, such as a failed API request.
        error: The error message of a malformed row.
        columns: The field that holds each column role (gold, trace...), if the row has a known dataset's schema.
        separator: The cell separator, if the row is from a CSV or TSV file.
        is_thinking_stripped: Whether the log shows that the model used thinking, but omits or summarizes its text.
    """

    source_location: str
    fields: Fields
    skip_reason: str | None = None
    error: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    separator: str | None = None
    is_thinking_stripped: bool = False


def read_bounded_lines(file: TextIO, name: str) -> Iterator[str]:
    """Yield the lines of `file`, and raise `ReadoutError` at a line longer than `MAX_ROW_CHARS`."""
    lines = iter(lambda: file.readline(MAX_ROW_CHARS + 1), "")
    for line_number, line in enumerate(lines, start=1):
        if len(line) > MAX_ROW_CHARS:
            raise ReadoutError(
                f"{name}, line {line_number}: the row is over the limit of {MAX_ROW_CHARS:,} characters."
            )
        yield line
