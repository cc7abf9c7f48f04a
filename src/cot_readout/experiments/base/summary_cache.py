"""Caches a finished run's summary statistics in its database. Any change to this package's code invalidates them."""

import hashlib
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

from cot_readout.hashing import compute_digest
from cot_readout.storage.reader import StoredRun
from cot_readout.storage.store import Store

_PACKAGE_DIRECTORY = Path(__file__).parents[2]


def read_cached_summary(run: StoredRun[Any]) -> object:
    """Return the run's cached summary JSON, or None if it is stale: the requested items, tasks or the code changed."""
    with closing(Store(run.directory)) as store:
        return store.get_cached_summary(_compute_cache_key(run))


def write_cached_summary(run: StoredRun[Any], store: Store, summary_json: object) -> None:
    """Cache the summary of `run` in `store`. The run must be complete, since new records don't invalidate the cache."""
    store.set_cached_summary(_compute_cache_key(run), summary_json)


def _compute_cache_key(run: StoredRun[Any]) -> str:
    return compute_digest([_hash_source_code(), run.metadata.identity, run.scope.model_dump()])


@cache
def _hash_source_code() -> str:
    paths = sorted(_PACKAGE_DIRECTORY.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
