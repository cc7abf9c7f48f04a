"""Finds data files, and selects the reader for each file's format."""

import re
import zlib
from collections.abc import Collection, Iterator
from compression.zstd import ZstdError
from pathlib import Path
from typing import NamedTuple

from cot_readout.data.formats import Row
from cot_readout.data.formats.delimited import read_delimited_rows
from cot_readout.data.formats.input_file import STDIN_PATH, InputFile
from cot_readout.data.formats.inspect_logs import read_inspect_rows
from cot_readout.data.formats.json_files import read_json_rows
from cot_readout.data.formats.parquet import read_parquet_rows
from cot_readout.data.formats.xlsx import read_xlsx_rows
from cot_readout.errors import NotADatasetError, ReadoutError

_DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab")
_BINARY_SUFFIXES = (".eval", ".parquet", ".xlsx")
_SUPPORTED_SUFFIXES = (".jsonl", ".ndjson", ".json", *_DELIMITED_SUFFIXES, *_BINARY_SUFFIXES)
_ADVICE_BY_UNSUPPORTED_SUFFIX = {
    **dict.fromkeys((".xls", ".ods"), "Save it as .xlsx or CSV."),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".bz2", ".xz"), "Extract its content."),
}
# Matches the names of summary files, such as "listing.json", that evaluation harnesses write beside their logs.
_SUMMARY_FILE_NAME = re.compile(r"(?:results_\d{4}-\d\d-\d\dT.*|logs|listing|eval-set)\.json")
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:[\[{]|\Z)")


class FileListing(NamedTuple):
    """The data files under a path, and the reason why each other entry of the directory is skipped."""

    files: list[Path]
    skip_reasons: dict[Path, str]


def find_data_files(path: Path) -> FileListing:
    """List the data files under `path` if it is a directory, and otherwise `path` itself.

    Raises:
        ReadoutError: The directory contains no data file.
    """
    if path == STDIN_PATH or not path.is_dir():
        return FileListing([path], {})
    reasons = {entry: _get_skip_reason(entry) for entry in sorted(_list_entries(path))}
    files = [entry for entry, reason in reasons.items() if reason is None]
    if not files:
        raise ReadoutError(
            f"The directory {path} contains no log files ({', '.join(_SUPPORTED_SUFFIXES)}). "
            "To make lm-evaluation-harness write them, run it with `--log_samples`."
        )
    return FileListing(files, {entry: reason for entry, reason in reasons.items() if reason})


def read_rows(file: InputFile, known_field_names: Collection[str]) -> Iterator[Row]:
    """Read the rows of a file in the format that its suffix indicates. Standard input is JSON, JSON Lines or CSV.

    Args:
        file: The file to read.
        known_field_names: Normalized field names, which identify a table's header and the rows of a JSON document.

    Raises:
        ReadoutError: The file is unreadable, malformed or in an unsupported format.
    """
    suffix = file.format_suffix
    if advice := _ADVICE_BY_UNSUPPORTED_SUFFIX.get(suffix):
        raise NotADatasetError(f"{file} is a {suffix} file, which can't be read. {advice}")
    if file.is_compressed and suffix in _BINARY_SUFFIXES:
        raise NotADatasetError(f"{file} is a compressed {suffix} file, which can't be read. Decompress it.")
    try:
        if suffix == ".eval":
            yield from read_inspect_rows(file)
        elif suffix == ".parquet":
            yield from read_parquet_rows(file.path)
        elif suffix == ".xlsx":
            yield from read_xlsx_rows(file.path, known_field_names)
        elif suffix in _DELIMITED_SUFFIXES or (file.is_stdin and not _JSON_START.match(file.read_bytes())):
            yield from read_delimited_rows(file, known_field_names)
        else:
            yield from read_json_rows(file, known_field_names)
    except UnicodeDecodeError:
        raise ReadoutError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise ReadoutError(f"Can't read {file}: {error.strerror or error}.") from None
    except (EOFError, zlib.error, ZstdError) as error:
        raise ReadoutError(f"Can't decompress {file}: {error}.") from None


def _list_entries(root: Path) -> Iterator[Path]:
    """Yield every file under `root`. A hidden, unreadable or symlinked directory is yielded instead of its files."""
    errors: list[OSError] = []
    for directory, subdirectory_names, file_names in root.walk(on_error=errors.append):
        hidden_names = [name for name in subdirectory_names if name.startswith(".")]
        subdirectory_names[:] = [name for name in subdirectory_names if name not in hidden_names]
        yield from (directory / name for name in file_names + hidden_names)
    yield from (Path(error.filename) for error in errors)


def _get_skip_reason(path: Path) -> str | None:
    suffix = InputFile(path).format_suffix
    if path.name.startswith((".", "~$")):  # Excel creates a hidden lock file `~$NAME` for an open workbook.
        return "hidden"
    if not path.is_file():
        return "not a regular file or a readable, non-symlinked directory"
    if suffix not in _SUPPORTED_SUFFIXES and suffix not in _ADVICE_BY_UNSUPPORTED_SUFFIX:
        return "unsupported suffix"
    return "summary file of an evaluation harness" if _SUMMARY_FILE_NAME.fullmatch(path.name) else None
