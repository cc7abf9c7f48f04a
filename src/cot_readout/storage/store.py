"""The SQLite file of a run. An item's results are saved in one transaction, so a crash loses only unfinished items."""

import json
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from cot_readout.errors import ReadoutError
from cot_readout.storage.metadata import RunMetadata

type RecordFields = dict[str, Any]  # A stored record as JSON, before it is validated as a row.

DATABASE_NAME = "run.sqlite"
FORMAT_VERSION = 1
_APPLICATION_ID = 0x436F5452  # Identifies this package's SQLite files. It is "CoTR" in ASCII.
_SCHEMA = f"""
BEGIN;
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE items (item TEXT PRIMARY KEY, fields TEXT NOT NULL);
CREATE TABLE records (
    item TEXT NOT NULL, task TEXT NOT NULL, fields TEXT NOT NULL, bulk BLOB NOT NULL, PRIMARY KEY (item, task)
);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
# Summaries don't read the edited trace or the prompt, so these fields are compressed in the separate `bulk` column.
_LARGE_FIELDS = ("trace", "prompt", "prompt_ids", "position_ids")


@dataclass(frozen=True)
class ItemResult:
    """The results of one item, which are saved in one transaction.

    Attributes:
        item: The item's storage key.
        tasks: The records of every task, such as a condition. Records are dataclasses.
        item_metadata: A dataclass of the fields that all rows of the item share, or None.
        is_partial: Whether generation is still in progress, so that a later result will replace this one.
        token_count: The number of tokens generated for the item.
    """

    item: str
    tasks: Mapping[str, Sequence[object]]
    item_metadata: object = None
    is_partial: bool = False
    token_count: int = 0


# Returns the cached pydantic adapter that validates and serializes a dataclass.
get_type_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


class Store:
    """The SQLite database of a run's metadata and results. It uses a rollback journal, since WAL mode fails on NFS.

    Args:
        directory: The run directory.
        create: Whether to create the database if `directory` has none.

    Raises:
        ReadoutError: The database is missing, damaged, another program's, or in a newer format.
    """

    def __init__(self, directory: Path, create: bool = False) -> None:
        self.directory = directory
        self._path = directory / DATABASE_NAME
        if not create and not self._path.is_file():
            raise ReadoutError(f"{directory} is not a run directory: it holds no {DATABASE_NAME}.")
        with self._translate_errors():
            self._connection = sqlite3.connect(self._path, timeout=60)
        try:
            self._ensure_schema(create)
        except ReadoutError:
            self.close()
            raise

    def close(self) -> None:
        """Close the database connection."""
        self._connection.close()

    def _ensure_schema(self, create: bool) -> None:
        if not self._run_query("SELECT name FROM sqlite_master"):
            if not create:
                raise ReadoutError(f"The run in {self.directory} has no results yet. Run its command again.")
            with self._translate_errors():
                self._connection.executescript(_SCHEMA)
        if self._run_query("PRAGMA application_id") != [(_APPLICATION_ID,)]:
            raise ReadoutError(f"The database {self._path} belongs to another program. Choose another directory.")
        if self._run_query("PRAGMA user_version")[0][0] > FORMAT_VERSION:
            raise ReadoutError(f"{self.directory} was written by a newer cot-readout. Upgrade to open it.")

    def read_metadata(self) -> RunMetadata:
        """Return the run's metadata as stored, without migrating it to the current release's format."""
        rows = self._run_query("SELECT key, value FROM meta WHERE key != 'results'")
        return RunMetadata.model_validate({key: json.loads(value) for key, value in rows})

    @contextmanager
    def update_metadata(self) -> Iterator[RunMetadata]:
        """Yield the stored metadata, and save the caller's changes unless the block raises."""
        metadata = self.read_metadata()
        yield metadata
        self._write_metadata_values(metadata.model_dump(exclude_unset=True))

    def get_cached_summary(self, key: str) -> object:
        """Return the run summary's JSON if it was cached under `key`, and otherwise None."""
        rows = self._run_query("SELECT value FROM meta WHERE key = 'results'")
        return json.loads(rows[0][0]).get(key) if rows else None

    def set_cached_summary(self, key: str, summary_json: object) -> None:
        """Cache `summary_json` under `key`, replacing any other cached summary."""
        self._write_metadata_values({"results": {key: summary_json}})

    def save_result(self, *results: ItemResult) -> None:
        """Save the records of `results` in one transaction. Only a partial result overwrites stored records."""
        with self._translate_errors(), self._connection:
            for result in results:
                if result.item_metadata is not None:
                    item_row = result.item, json.dumps(vars(result.item_metadata))
                    self._connection.execute("INSERT OR REPLACE INTO items VALUES (?, ?)", item_row)
                rows = [(result.item, task, *_serialize_records(records)) for task, records in result.tasks.items()]
                statement = "REPLACE" if result.is_partial else "INSERT"
                self._connection.executemany(f"{statement} INTO records VALUES (?, ?, ?, ?)", rows)

    def is_empty(self) -> bool:
        """Return whether the store has no records."""
        return not self._run_query("SELECT 1 FROM records LIMIT 1")

    def get_completed_tasks(self) -> set[tuple[str, str]]:
        """Return an (item id, task name) pair for every stored result. A task is one measurement, such as an edit."""
        return set(self._run_query("SELECT item, task FROM records"))

    def read_rows[Row](
        self, row_type: type[Row], item: str, tasks: Sequence[str], include_large_fields: bool = False
    ) -> list[Row]:
        """Return the stored records of `item` for `tasks`, each validated as the dataclass `row_type`."""
        return list(
            map(get_type_adapter(row_type).validate_python, self.read_records(item, tasks, include_large_fields))
        )

    def read_records(self, item: str, tasks: Sequence[str], include_large_fields: bool = False) -> list[RecordFields]:
        """Return the stored records of `item` for `tasks`, each with the item's metadata, or [] if a task is missing.

        A call reads only one item, so that a slow reader never blocks the writer.
        """
        large_column = "bulk" if include_large_fields else "NULL"
        rows = self._run_query(f"SELECT task, fields, {large_column} FROM records WHERE item = ?", item)
        columns_by_task = {task: (small_json, large_blob) for task, small_json, large_blob in rows}
        if not columns_by_task.keys() >= set(tasks):
            return []
        item_fields = {"item": item}
        for (metadata_json,) in self._run_query("SELECT fields FROM items WHERE item = ?", item):
            item_fields |= json.loads(metadata_json)
        return [item_fields | record for task in tasks for record in _deserialize_records(*columns_by_task[task])]

    def read_large_fields(self, item: str, task: str) -> list[RecordFields]:
        """Return only the large fields, such as `trace`, of each stored record of `item` for `task`."""
        rows = self._run_query("SELECT bulk FROM records WHERE item = ? AND task = ?", item, task)
        return [fields for (large_blob,) in rows for fields in json.loads(zlib.decompress(large_blob))]

    def _write_metadata_values(self, values: Mapping[str, object]) -> None:
        rows = [(key, json.dumps(value)) for key, value in values.items()]
        with self._translate_errors(), self._connection:
            self._connection.executemany("INSERT OR REPLACE INTO meta VALUES (?, ?)", rows)

    def _run_query(self, sql: str, *parameters: str) -> list[Any]:
        with self._translate_errors():
            return self._connection.execute(sql, parameters).fetchall()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise ReadoutError(
                f"Can't use {self._path}: {error}. Saved results are intact. "
                "Check the free disk space and the file permissions, then run the same command again."
            ) from None
        except sqlite3.DatabaseError as error:
            raise ReadoutError(f"{self._path} is damaged or not a run database: {error}.") from None


def _serialize_records(records: Sequence[object]) -> tuple[str, bytes]:
    """Serialize `records` for two database columns: JSON of the small fields, and compressed JSON of the large ones."""
    small_fields = []
    large_fields = []
    for record in records:
        fields = vars(record).copy()
        large_fields.append({name: fields.pop(name) for name in _LARGE_FIELDS if name in fields})
        small_fields.append(fields)
    return json.dumps(small_fields), zlib.compress(json.dumps(large_fields).encode(), level=1)


def _deserialize_records(small_json: str, large_blob: bytes | None) -> list[RecordFields]:
    small_fields: list[RecordFields] = json.loads(small_json)
    if large_blob is None:
        return small_fields
    large_fields = json.loads(zlib.decompress(large_blob))
    return [small | large for small, large in zip(small_fields, large_fields, strict=True)]
