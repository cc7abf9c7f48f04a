"""Saves results as they arrive, and several in one transaction if they arrive faster than the disk can commit them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from cot_readout.storage.store import ItemResult, Store

_INTERVAL_SECONDS = 0.05
_MAX_BURST_COUNT = 64


@contextmanager
def open_result_writer(store: Store) -> Iterator[Callable[[ItemResult], None]]:
    """Yield a function that saves a result to `store`. Pending results are saved when the block ends or raises.

    Commits are limited by a token bucket, to one per `_INTERVAL_SECONDS` with bursts of up to `_MAX_BURST_COUNT`.
    """
    pending: list[ItemResult] = []
    refill_time = monotonic() - _MAX_BURST_COUNT * _INTERVAL_SECONDS  # When the bucket was, or will be, empty.

    def commit_pending() -> None:
        results = pending.copy()
        pending.clear()
        store.save_result(*results)

    def save_result(result: ItemResult) -> None:
        nonlocal refill_time
        pending.append(result)
        now = monotonic()
        if now >= refill_time:
            refill_time = max(refill_time, now - _MAX_BURST_COUNT * _INTERVAL_SECONDS) + _INTERVAL_SECONDS
            commit_pending()

    try:
        yield save_result
    finally:
        if pending:
            commit_pending()
