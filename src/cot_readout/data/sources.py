"""Resolves the `--data` option to a dataset: built-in, from the hub, from a file, or from rows in memory."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from cot_readout.data import hub
from cot_readout.data.builtin import load_builtin_items
from cot_readout.data.columns import (
    KNOWN_FIELD_NAMES,
    ColumnMap,
    ColumnSpec,
    get_columns_for_file,
    normalize_field_name,
    parse_columns,
    validate_file_patterns,
)
from cot_readout.data.dataset_builder import PROBLEM_ROLES, build_dataset
from cot_readout.data.files import find_data_files, read_rows
from cot_readout.data.formats import Row
from cot_readout.data.formats.input_file import STDIN_PATH, InputFile
from cot_readout.data.items import Dataset
from cot_readout.errors import ReadoutError, log_warning

# A data source is a dataset name, a path, a list of dicts, a DataFrame or a `datasets.Dataset`.
type DataSource = str | PathLike[str] | Iterable[Any]


def load_data(data: DataSource, columns: ColumnSpec = None, required_roles: tuple[str, ...] = PROBLEM_ROLES) -> Dataset:
    """Load a dataset, and log warnings about its rows, such as invalid rows that were excluded.

    Args:
        data: "builtin", a hub name, a file, a directory with one log file, "-" for standard input, or rows in memory.
        columns: Field names by column role (question, gold...), in any form that `--columns` accepts.
        required_roles: The column roles that every row must have: `PROBLEM_ROLES` or `OUTPUT_ROLES`.

    Raises:
        ReadoutError: The source is missing, unreadable or empty, or over 10% of its rows are invalid.
    """
    dataset = _load_dataset(data, parse_columns(columns), required_roles)
    for note in dataset.notes:
        log_warning(note)
    return dataset


def _load_dataset(data: DataSource, columns: ColumnMap, required_roles: tuple[str, ...]) -> Dataset:
    if not isinstance(data, str | PathLike):
        validate_file_patterns(columns, [])
        return build_dataset("data", _read_in_memory_rows(data), columns, required_roles)
    if data == "builtin" and required_roles == PROBLEM_ROLES:
        return Dataset("builtin", load_builtin_items())
    if hub.is_hub_name(data):
        validate_file_patterns(columns, [])
        return build_dataset(data, hub.load_hub_rows(data), columns, required_roles)
    return _load_file(Path(data).expanduser(), columns, required_roles)


def _load_file(path: Path, columns: ColumnMap, required_roles: tuple[str, ...]) -> Dataset:
    if path != STDIN_PATH and not path.exists():
        names = f", or one of: builtin, {', '.join(hub.HUB_DATASET_NAMES)}" if required_roles == PROBLEM_ROLES else ""
        raise ReadoutError(f"There is no file {path}. Give the path of a data file{names}.")
    files = find_data_files(path).files
    if len(files) > 1:
        raise ReadoutError(
            f"The directory {path} contains {len(files)} log files, such as {files[0]} and {files[1]}. "
            "Give the path of one file."
        )
    file = InputFile(files[0])
    validate_file_patterns(columns, files)
    file_columns = get_columns_for_file(columns, file.path)
    # A dotted path such as `reply.text` makes its first segment a known field.
    explicit_names = {name for column in file_columns.values() for name in (column, column.partition(".")[0])}
    rows = read_rows(file, KNOWN_FIELD_NAMES | set(map(normalize_field_name, explicit_names)))
    return replace(build_dataset(str(file), rows, file_columns, required_roles), name=file.name)


def _read_in_memory_rows(data: Any) -> Iterator[Row]:
    if hasattr(data, "notna"):  # Duck typing detects a DataFrame without importing pandas.
        data = data.astype(object).where(data.notna(), None).to_dict("records")
    if isinstance(data, Mapping) or not isinstance(data, Iterable):
        raise ReadoutError(
            "`data` must be a name, a path, a list of dicts, a DataFrame or one split of a dataset, "
            f"not {type(data).__name__}."
        )
    for row_index, fields in enumerate(data):
        location = f"data, row {row_index}"
        if not isinstance(fields, Mapping):
            raise ReadoutError(f"{location}: expected a dict, not {type(fields).__name__}.")
        yield Row(location, dict(fields))
