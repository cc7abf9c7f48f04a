"""Tests symbolic equality in a subprocess, `symbolic_worker.py`, so that a comparison can be ended at any point."""

import atexit
import json
import os
import signal
import subprocess
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from pathlib import Path

TIMEOUT_SECONDS: float = 5  # The CPU time limit of one comparison. On Windows it is wall-clock time.
_WORKER_PATH = Path(__file__).with_name("symbolic_worker.py")
_worker_lock = threading.Lock()
_is_deferring = ContextVar("is_deferring", default=False)


class ComparisonTimeout(Exception):
    """A comparison of two expressions exceeded its time or memory limit, so they may or may not be equal."""


class ComparisonDeferred(Exception):
    """A symbolic comparison was requested inside `defer_comparisons`."""


@contextmanager
def defer_comparisons() -> Iterator[None]:
    """End the block at its first symbolic comparison, so that the caller can repeat that work in another process."""
    with _is_deferring.set(True), suppress(ComparisonDeferred):
        yield


def are_equal(answer: str, reference: str) -> bool:
    """Return whether two LaTeX expressions are equal, without rounding. A parse error gives False.

    Raises:
        ComparisonTimeout: The comparison took more than `TIMEOUT_SECONDS`, or exhausted the memory.
        ImportError: The worker process failed to start.
    """
    if _is_deferring.get():
        raise ComparisonDeferred
    is_equal = _compare_expressions(answer, reference, TIMEOUT_SECONDS)
    if is_equal is None:
        raise ComparisonTimeout(f"Comparing {answer} with {reference} exceeded the limit of {TIMEOUT_SECONDS} s.")
    return is_equal


@lru_cache(maxsize=16384)
def _compare_expressions(answer: str, reference: str, timeout_seconds: float) -> bool | None:
    """Return the worker's result, or None if it ended without one. None is cached too, so a pair times out once."""
    request = json.dumps([answer, reference, timeout_seconds])
    with _worker_lock:
        worker = _get_worker()
        is_equal = _send_request(worker, request)
        # Linux also kills the worker when the thread that started it exits, which is no fault of this comparison.
        if sys.platform == "linux" and worker.returncode == -signal.SIGKILL:
            is_equal = _send_request(_get_worker(), request)
        return is_equal


def _send_request(worker: subprocess.Popen[bytes], request: str) -> bool | None:
    """Return the response of `worker` to `request`. If it gives none, stop it and return None."""
    assert worker.stdin and worker.stdout
    response = b""
    try:
        with suppress(OSError):  # The worker has exited.
            worker.stdin.write(f"{request}\n".encode())
            response = worker.stdout.readline()
    finally:
        if not response:  # This includes an interrupt, whose unread response must not reach the next request.
            _stop_worker(worker)
    return response.strip() == b"True" if response else None


@cache
def _get_worker() -> subprocess.Popen[bytes]:
    pipe = subprocess.PIPE
    worker = subprocess.Popen([sys.executable, "-P", _WORKER_PATH], stdin=pipe, stdout=pipe, bufsize=0)
    atexit.register(_stop_worker, worker)
    assert worker.stdout
    if not worker.stdout.readline():  # The worker prints "ready" after its imports.
        _stop_worker(worker)
        raise ImportError(
            "The Math-Verify worker process failed to start, so expressions cannot be compared. Reinstall cot-readout."
        )
    return worker


def _stop_worker(worker: subprocess.Popen[bytes]) -> None:
    _detach_worker()
    with worker:
        worker.kill()


def _detach_worker() -> None:
    _get_worker.cache_clear()
    atexit.unregister(_stop_worker)


def _reset_after_fork() -> None:
    """Give a forked process its own worker and lock, so that it never reads a response meant for its parent."""
    global _worker_lock
    _worker_lock = threading.Lock()
    with warnings.catch_warnings(action="ignore", category=ResourceWarning):  # The worker is still running.
        _detach_worker()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_reset_after_fork)
