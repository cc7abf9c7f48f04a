"""Loads the model outputs for `readout scan`. Each file is read once, and each source gets a unique display name."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from cot_readout.data.clusters import align_clusters
from cot_readout.data.columns import (
    ColumnMap,
    ColumnSpec,
    get_columns_for_file,
    parse_columns,
    validate_file_patterns,
)
from cot_readout.data.dataset_builder import OUTPUT_ROLES
from cot_readout.data.files import find_data_files
from cot_readout.data.formats.input_file import InputFile
from cot_readout.data.hub import is_hub_name
from cot_readout.data.items import Dataset
from cot_readout.data.sources import DataSource, load_data
from cot_readout.errors import NotADatasetError, ReadoutError, log_warning
from cot_readout.storage.metadata import SourceFile


@dataclass(frozen=True)
class ScanSource:
    """A dataset of model outputs, with the path or hub name that it was loaded from."""

    path: str | None  # The file path or Hugging Face dataset name. None if the rows were passed in memory.
    dataset: Dataset

    def to_source_file(self) -> SourceFile:
        """Return this input's path, column mapping, excluded row counts and warnings, to save in the run's metadata."""
        return SourceFile(
            path=self.path,
            columns=dict(self.dataset.columns),
            left_out=dict(self.dataset.left_out),
            notes=list(self.dataset.notes),
        )


class ScanInput(NamedTuple):
    """The datasets to scan, by display name, and warnings that name each skipped file."""

    sources: dict[str, ScanSource]
    notes: list[str]


def load_scan_input(inputs: Sequence[Any], columns: ColumnSpec) -> ScanInput:
    """Load the model outputs in `inputs`: files, directories, lists of paths, hub names or tables in memory.

    Raises:
        ReadoutError: No input contains outputs, or a file that `inputs` names directly can't be read.
    """
    flat_inputs: list[Any] = []
    for source in inputs:
        flat_inputs.extend(source if _is_list_of_paths(source) else [source])
    if not flat_inputs:
        raise ReadoutError("Give at least one file to scan.")
    hub_names = [source for source in flat_inputs if is_hub_name(source)]
    paths = [
        Path(source).expanduser() for source in flat_inputs if _is_name_or_path(source) and not is_hub_name(source)
    ]
    tables = [source for source in flat_inputs if not _is_name_or_path(source)]

    column_map = parse_columns(columns)
    sources, notes = _load_files(paths, column_map)
    default_columns = {role: field_name for role, field_name in column_map.items() if ":" not in role}
    for name in hub_names:
        sources[name] = ScanSource(name, load_data(name, default_columns, OUTPUT_ROLES))
    for table_number, table in enumerate(tables, start=1):
        sources[f"data {table_number}"] = ScanSource(None, load_data(table, default_columns, OUTPUT_ROLES))
    if not sources:
        raise ReadoutError("\n".join(["No input contains model outputs.", *notes]))

    for note in notes:
        log_warning(note)
    datasets = align_clusters({name: source.dataset for name, source in sources.items()})
    return ScanInput({name: replace(source, dataset=datasets[name]) for name, source in sources.items()}, notes)


def _load_files(paths: list[Path], columns: ColumnMap) -> tuple[dict[str, ScanSource], list[str]]:
    """Load the data files under `paths`. Return their datasets by display name, and notes on the skipped files."""
    files_by_resolved_path: dict[Path, Path] = {}
    skip_reasons: dict[Path, str] = {}
    for path in paths:
        listing = find_data_files(path)
        skip_reasons |= listing.skip_reasons
        for file in listing.files:
            files_by_resolved_path.setdefault(file.resolve(), file)
    validate_file_patterns(columns, files_by_resolved_path.values())
    name_counts = Counter(file.name for file in files_by_resolved_path.values())
    explicit_paths = {path.resolve() for path in paths}
    sources = {}
    notes = []
    for resolved_path, file in files_by_resolved_path.items():
        try:
            dataset = load_data(file, get_columns_for_file(columns, file), OUTPUT_ROLES)
        except NotADatasetError as error:
            if resolved_path in explicit_paths:
                raise
            notes.append(f"A file is skipped: {error}")
        else:
            display_name = InputFile(file).name if name_counts[file.name] == 1 else str(file)
            sources[display_name] = ScanSource(str(file), dataset)
    unread_files = {file: reason for file, reason in skip_reasons.items() if file.resolve() not in explicit_paths}
    return sources, notes + _format_skip_notes(unread_files)


def _format_skip_notes(skip_reasons: dict[Path, str]) -> list[str]:
    """Return one note for each reason, which names all files that were skipped for it."""
    names_by_reason: defaultdict[str, list[str]] = defaultdict(list)
    for file, reason in skip_reasons.items():
        names_by_reason[reason].append(str(file))
    return [f"Skipped ({reason}): {', '.join(names)}." for reason, names in names_by_reason.items()]


def _is_name_or_path(source: object) -> bool:
    return isinstance(source, str | PathLike)


def _is_list_of_paths(source: DataSource) -> bool:
    return isinstance(source, list | tuple) and all(map(_is_name_or_path, source))
