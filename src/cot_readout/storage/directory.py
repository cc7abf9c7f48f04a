"""Chooses the name of a run directory, and locks the directory for writing."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from cot_readout.errors import ReadoutError, log_warning
from cot_readout.hashing import compute_digest
from cot_readout.storage.metadata import Identity
from cot_readout.storage.store import DATABASE_NAME, Store

REPORT_NAME = "report.html"
JOURNAL_NAME = "responses.jsonl"
_LOCK_NAME = "run.lock"
_DIGEST_LENGTH = 8
_MAX_SLUG_LENGTH = 40
_IDENTITY_KEY_DESCRIPTIONS = {
    "data_sha256": "the data or its columns",
    "service_sha256": "the server's address",
    "setup": "the model's files",
    "templates_sha256": "the sentence templates",
    "shots_sha256": "the examples",
    "edits_version": "how this release reads and edits traces",
}


def resolve_run_directory(out: Path | None, labels: list[str], identity: Identity, parent: Path | None = None) -> Path:
    """Return the run directory: `out` if given, else a name from `labels` and a hash of the settings `identity`.

    With the default name, repeating a command resumes its run, and changing the identity starts a new run.

    Args:
        out: The value of `--out`.
        labels: Names or paths that start the default name, such as those of the model and the data.
        identity: The identity of the requested run.
        parent: The parent of the default directory. None means `runs`.
    """
    if out:
        return out.expanduser()
    slugs = [_slugify_label(label) for label in labels]
    digest = compute_digest(identity, sort_keys=True)[:_DIGEST_LENGTH]
    directory = Path(parent or "runs", "_".join([*slugs, digest]))
    sibling_pattern = "_".join([*slugs, "?" * _DIGEST_LENGTH])
    sibling_databases = sorted(directory.parent.glob(f"{sibling_pattern}/{DATABASE_NAME}"), key=os.path.getmtime)
    if sibling_databases and not directory.exists():
        _log_identity_changes(sibling_databases[-1].parent, identity)
    return directory


def _slugify_label(label: str) -> str:
    # Keep lowercase letters, digits and dots: "Qwen/Qwen2.5_7B Chat" becomes "qwen2.5-7b-chat".
    return re.sub(r"[^a-z0-9.]+", "-", Path(label).name.lower()).strip("-.")[:_MAX_SLUG_LENGTH]


def _log_identity_changes(previous_directory: Path, identity: Identity) -> None:
    with suppress(ReadoutError), closing(Store(previous_directory)) as store:
        changed_keys = _find_changed_keys(store.read_metadata().identity, identity)
        changes = ", ".join(_IDENTITY_KEY_DESCRIPTIONS.get(key, key) for key in changed_keys)
        log_warning(f"Starting a new run. What changed since {previous_directory}: {changes}.")


@contextmanager
def lock_run_directory(directory: Path, identity: Identity) -> Iterator[Store]:
    """Create the run directory if needed, acquire its exclusive write lock, and yield its SQLite store.

    Raises:
        ReadoutError: `directory` holds files that are not a run, or records with another `identity`; or it is locked
            by another process, or is not writable.
    """
    from filelock import FileLock, Timeout  # A lazy import keeps read-only commands fast.

    if directory.exists() and not _can_hold_run(directory):
        raise ReadoutError(f"{directory} holds something that is not a run. Set `--out` to a new or empty directory.")
    lock = FileLock(directory / _LOCK_NAME, timeout=0)  # The OS releases the lock even if the process is killed.
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise ReadoutError(
            f"Another process is writing to {directory}. Wait for it to exit, or set `--out` to another directory."
        ) from None
    except OSError as error:
        raise ReadoutError(f"Can't write to {directory}: {error.strerror}. Set `--out` to another directory.") from None
    try:
        with closing(Store(directory, create=True)) as store:
            if store.is_empty():
                with store.update_metadata() as metadata:
                    metadata.identity = identity
            _require_same_identity(directory, store.read_metadata().identity, identity)
            yield store
    finally:
        lock.release()


def _can_hold_run(path: Path) -> bool:
    """Return whether `path` is a run directory, or a directory with no user files."""
    if not path.is_dir():
        return False
    if (path / DATABASE_NAME).is_file():
        return True
    return all(child.name in (_LOCK_NAME, ".DS_Store") for child in path.iterdir())


def _find_changed_keys(stored: Identity, requested: Identity) -> list[str]:
    changed_keys = [key for key in stored | requested if stored.get(key) != requested.get(key)]
    # If the experiment type changed (audit to scan, say), report only that: the other options are not comparable.
    return ["kind"] if "kind" in changed_keys else changed_keys


def _require_same_identity(directory: Path, stored: Identity, requested: Identity) -> None:
    changes = [
        f"{key} (was {stored.get(key)!r}, now {requested.get(key)!r})" for key in _find_changed_keys(stored, requested)
    ]
    if changes:
        raise ReadoutError(
            f"{directory} holds a run with other settings: {'; '.join(changes)}. Set `--out` to another directory."
        )
