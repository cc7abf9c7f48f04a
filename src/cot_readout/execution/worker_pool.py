"""Applies a function to batches of input in worker processes, which exit when their parent does."""

import math
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from cot_readout.errors import ReadoutError

_PARENT_POLL_SECONDS = 0.2
_CPU_LIMIT_VARIABLE = "LOKY_MAX_CPU_COUNT"
_CPU_QUOTA_PATH = Path("/sys/fs/cgroup/cpu.max")
_THREADS_DIRECTORY = Path("/proc/self/task")
_inherited_calls: list[Callable[[], object]] = []  # Filled only in a forked worker.


def can_fork() -> bool:
    """Return whether workers can be forked, which saves their imports. That is safe only on Linux, with one thread."""
    return _THREADS_DIRECTORY.is_dir() and len(list(_THREADS_DIRECTORY.iterdir())) == 1


def count_usable_cpus() -> int:
    """Return the number of CPUs that this process may use, within its container's quota and `LOKY_MAX_CPU_COUNT`.

    `joblib.cpu_count` does the same, but importing joblib starts numpy's threads, which rules out forking.

    Raises:
        ReadoutError: The variable is not an integer.
    """
    cpu_count = os.process_cpu_count() or 1
    with suppress(OSError, ValueError):  # The file is missing, or its quota is "max".
        quota, period = map(int, _CPU_QUOTA_PATH.read_text().split())
        cpu_count = min(cpu_count, math.ceil(quota / period))
    limit = os.environ.get(_CPU_LIMIT_VARIABLE) or str(cpu_count)
    try:
        cpu_count = min(cpu_count, int(limit))
    except ValueError:
        raise ReadoutError(f"{_CPU_LIMIT_VARIABLE} must be an integer, but is {limit!r}.") from None
    return max(1, cpu_count)


@contextmanager
def map_in_workers[Batch, Result](
    function: Callable[[Batch], Result], batches: Sequence[Batch], worker_count: int
) -> Iterator[Iterator[Result]]:
    """Start `worker_count` processes, and yield an iterator over the result of `function` for each batch, in order.

    If `worker_count` is less than 2, the batches are processed lazily in this process.
    """
    if worker_count < 2:
        yield map(function, batches)
        return
    # Neither kind of worker imports the user's main script again, as a spawned `multiprocessing` worker would.
    is_forking = can_fork()
    calls = [partial(function, batch) for batch in batches]
    pool = _create_forking_executor(worker_count, calls) if is_forking else create_spawning_executor(worker_count)
    with pool:
        futures = deque(
            pool.submit(_run_inherited_call, index) if is_forking else pool.submit(call)
            for index, call in enumerate(calls)
        )
        try:
            yield (futures.popleft().result() for _ in batches)
        finally:
            for future in futures:
                future.cancel()


def _create_forking_executor(worker_count: int, calls: Sequence[Callable[[], object]]) -> Executor:
    """Return a pool of forked workers, which inherit `calls`, so that their arguments are never pickled."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    def initialize_forked_worker(parent_pid: int) -> None:
        _initialize_worker(parent_pid)
        _inherited_calls.extend(calls)

    return ProcessPoolExecutor(worker_count, get_context("fork"), initialize_forked_worker, (os.getpid(),))


def _run_inherited_call(index: int) -> Any:
    return _inherited_calls[index]()


def create_spawning_executor(worker_count: int) -> Executor:
    """Return a pool of new interpreters, which is safe in a process that has threads or a CUDA context."""
    from joblib.externals import loky

    executor: Executor = loky.ProcessPoolExecutor(worker_count, initializer=_initialize_worker, initargs=(os.getpid(),))
    return executor


def _initialize_worker(parent_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    threading.Thread(target=_exit_after_parent, args=(parent_pid,), daemon=True).start()


def _exit_after_parent(parent_pid: int) -> None:
    if sys.platform == "win32":  # On Windows, `getppid` keeps returning the id of a parent that has exited.
        import psutil

        while psutil.pid_exists(parent_pid):
            time.sleep(_PARENT_POLL_SECONDS)
    else:
        while os.getppid() == parent_pid:
            time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)
