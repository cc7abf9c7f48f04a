"""Writes result rows as CSV, escaping strings that a spreadsheet would interpret as formulas or dates."""

import csv
import json
import re
from collections.abc import Iterable, Mapping
from typing import TextIO

# A spreadsheet evaluates "=A1" or "-x" as a formula, and converts "1/3" to a date. A plain negative number is safe.
_UNSAFE_CELL = re.compile(r"(?!-\d+(?:\.\d+)?\Z)(?:\s*[-=+@]|[\t\r]|\d+/\d+\Z)")


def write_csv(rows: Iterable[Mapping[str, object]], stream: TextIO) -> None:
    """Write `rows` to `stream`, under a header made of the first row's keys."""
    writer = csv.writer(stream)
    for index, row in enumerate(rows):
        if index == 0:
            writer.writerow(row.keys())
        writer.writerow(map(_escape_cell, row.values()))


def _escape_cell(value: object) -> object:
    if isinstance(value, list):
        return json.dumps(value)
    if isinstance(value, str) and _UNSAFE_CELL.match(value):
        return f"'{value}"
    return value
