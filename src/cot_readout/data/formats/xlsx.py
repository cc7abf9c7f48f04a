"""Reads Excel workbooks. Title rows above the header, and worksheets without a table, are skipped."""

from collections.abc import Collection, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile

from cot_readout.data.columns import format_field_names, normalize_field_name
from cot_readout.data.formats import Row
from cot_readout.data.formats.delimited import HEADER_SEARCH_LINE_COUNT, validate_header
from cot_readout.data.formats.input_file import validate_document_size
from cot_readout.errors import NotADatasetError, ReadoutError, get_first_line


class _Table(NamedTuple):
    worksheet: Any
    header_index: int
    known_column_count: int


def read_xlsx_rows(path: Path, known_field_names: Collection[str]) -> Iterator[Row]:
    """Stream the rows of the worksheet whose header has `known_field_names`. A formula yields its stored result."""
    from openpyxl import load_workbook

    try:
        with ZipFile(path) as archive:
            validate_document_size(sum(entry.file_size for entry in archive.infolist()), str(path))
        with closing(load_workbook(path, read_only=True, data_only=True)) as workbook:
            tables = [_find_table(worksheet, set(known_field_names)) for worksheet in workbook.worksheets]
            yield from _parse_rows(_select_table(tables, path), path)
    except ReadoutError:
        raise
    except Exception as error:  # `openpyxl` has no specific exception type for an invalid workbook.
        raise ReadoutError(f"{path} is not a valid .xlsx workbook: {get_first_line(error)}") from None


def _find_table(worksheet: Any, known_field_names: set[str]) -> _Table:
    worksheet.reset_dimensions()  # Some writers store a wrong cell range, which would truncate the table.
    leading_rows = islice(_read_cells(worksheet), HEADER_SEARCH_LINE_COUNT)
    counts = [len(set(map(normalize_field_name, cells)) & known_field_names) for cells in leading_rows] or [0]
    return _Table(worksheet, counts.index(max(counts)), max(counts))


def _select_table(tables: list[_Table], path: Path) -> _Table:
    """Return the only table with known columns. A table with one known column is ignored if another has several."""
    candidates = [table for table in tables if table.known_column_count > 1]
    candidates = candidates or [table for table in tables if table.known_column_count]
    if not candidates:
        raise NotADatasetError(
            f"{path} has no header with a known column. Name the columns, as in `--columns question=Q,trace=Output`."
        )
    if len(candidates) > 1:
        titles = format_field_names(table.worksheet.title for table in candidates)
        raise ReadoutError(f"{path} has a table in several worksheets: {titles}. Save each as a separate file.")
    return candidates[0]


def _parse_rows(table: _Table, path: Path) -> Iterator[Row]:
    rows = islice(enumerate(_read_cells(table.worksheet), start=1), table.header_index, None)
    row_number, header_cells = next(rows)
    names = [str(cell) for cell in header_cells]
    validate_header(names, f"{path}, row {row_number}")
    for row_number, cells in rows:
        if cells != header_cells and any(str(cell).strip() for cell in cells):
            padded_cells = cells + [""] * (len(names) - len(cells))
            fields = {name: cell for name, cell in zip(names, padded_cells, strict=False) if name.strip()}
            yield Row(f"{path}, row {row_number}", fields)


def _read_cells(worksheet: Any) -> Iterator[list[Any]]:
    """Yield each row's values, with "" for an empty cell, and with Excel's escapes such as `_x000D_` decoded."""
    from openpyxl.utils.escape import unescape

    for cells in worksheet.iter_rows(values_only=True):
        yield [unescape(cell or "") if isinstance(cell, str | None) else cell for cell in cells]
