"""Lowers torch's thread count when other processes use the CPU, since one thread on a busy core stalls the rest."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic, process_time

import psutil
import torch

_UPDATE_INTERVAL_SECONDS = 1


@contextmanager
def adapt_thread_count() -> Iterator[Callable[[], None]]:
    """Yield a function to call between batches, which sets torch's thread count to the number of available cores.

    The thread count never exceeds its initial value, which is restored on exit.
    """
    max_thread_count = torch.get_num_threads()
    process = psutil.Process()
    cores = process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(psutil.cpu_count())

    def measure_external_cpu_seconds() -> float:
        core_times = [times for core, times in enumerate(psutil.cpu_times(percpu=True)) if core in cores]
        # On Unix, `user` excludes the processes that run under `nice`, which may include this one.
        busy_seconds = sum(times.user + times.system + getattr(times, "nice", 0) for times in core_times)
        return float(busy_seconds - process_time())

    last_update_time = monotonic()
    last_external_seconds = measure_external_cpu_seconds()

    def update_thread_count() -> None:
        nonlocal last_update_time, last_external_seconds
        elapsed_seconds = monotonic() - last_update_time
        if max_thread_count > 1 and elapsed_seconds >= _UPDATE_INTERVAL_SECONDS:
            busy_core_count = (measure_external_cpu_seconds() - last_external_seconds) / elapsed_seconds
            torch.set_num_threads(max(1, min(max_thread_count, round(len(cores) - busy_core_count))))
            last_update_time = monotonic()
            last_external_seconds = measure_external_cpu_seconds()

    try:
        yield update_thread_count
    finally:
        torch.set_num_threads(max_thread_count)
