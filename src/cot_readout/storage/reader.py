"""Opens a run directory for reading. No model is needed."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from pathlib import Path

from cot_readout.errors import ReadoutError
from cot_readout.stats.estimates import ClusteredRow
from cot_readout.storage.metadata import Settings
from cot_readout.storage.migrations import migrate_run
from cot_readout.storage.store import RecordFields, Store, get_type_adapter

# Joins an item id and a suffix into the database key of each additional trace generated for the same question.
_SAMPLE_SEPARATOR = "\x1f"
_SUGGESTED_ITEM_COUNT = 8


class StoredRun[Row: ClusteredRow](ABC):
    """A read-only view of a run directory. It omits unfinished items, and results that only earlier commands requested.

    Attributes:
        path: The run directory, as the caller gave it.
        directory: The absolute run directory, which stays valid if the working directory changes.
        metadata: The stored metadata, upgraded by `migrate_run`.
        deprecation_notice: The reason to repeat a run from an earlier release, or None.
        scope: The items and tasks that the latest command requested.
        settings: The stored settings, merged with the identity.
        kind: The experiment's name, such as "audit".
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.directory = path.resolve()
        with closing(Store(self.directory)) as store:
            migrated_run = migrate_run(store.read_metadata())
        self.metadata = migrated_run.metadata
        self.deprecation_notice = migrated_run.deprecation_notice
        self._upgrade_record = migrated_run.upgrade_record
        if self.metadata.request is None:
            raise ReadoutError(f"The run in {path} has no results yet. Run its command again.")
        self.scope = self.metadata.request
        self.settings = Settings.model_validate(
            self.metadata.settings.model_dump(exclude_unset=True) | self.metadata.identity
        )
        self.kind = self.settings.kind

    @property
    @abstractmethod
    def row_type(self) -> type[Row]:
        """The dataclass that every stored record is validated as."""

    def iter_rows(self, item: str | None = None, include_large_fields: bool = True) -> Iterator[Row]:
        """Yield the run's stored result rows, without converting those of an older release to the current format.

        Args:
            item: The id of the only item to read. None reads all items.
            include_large_fields: Whether to read the edited trace and the prompt.

        Raises:
            ReadoutError: The run has no rows for `item`.
        """
        if item is None or any(item in part.items for part in self.scope.parts):
            yield from map(
                get_type_adapter(self.row_type).validate_python, self._iter_records(item, include_large_fields)
            )
            return
        # `readout scan` stores many items under one database key, so finding one item requires reading all rows.
        matching_rows = [row for row in self.iter_rows(None, include_large_fields) if row.item == item]
        if not matching_rows:
            item_ids = list(dict.fromkeys(row.item for row in self.summary_rows))
            suggestions = ", ".join(item_ids[:_SUGGESTED_ITEM_COUNT])
            raise ReadoutError(f"The run has no item {item!r}. Its first items are: {suggestions}.")
        yield from matching_rows

    @cached_property
    def summary_rows(self) -> list[Row]:
        """The result rows for summaries: migrated to the current format, without prompts and edited traces."""
        records = self._iter_records(None, include_large_fields=False)
        if self._upgrade_record:
            records = map(self._upgrade_record, records)
        return list(map(get_type_adapter(self.row_type).validate_python, records))

    def _iter_records(self, item: str | None, include_large_fields: bool) -> Iterator[RecordFields]:
        with closing(Store(self.directory)) as store:
            for part in self.scope.parts:
                for item_key in part.items:
                    if item in (None, item_key, item_key.partition(_SAMPLE_SEPARATOR)[0]):
                        task_keys = self.scope.stored_as.get(item_key, {})
                        tasks = [task_keys.get(task, task) for task in part.tasks]
                        yield from store.read_records(item_key, tasks, include_large_fields)
