"""Checks that subprocesses do not outlive their parent."""

import time
from contextlib import suppress

import psutil


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def assert_children_exit_after_kill(parent, timeout_seconds=10):
    """Send SIGKILL to the subprocess `parent`, and fail unless it had descendants and all of them exit."""
    children = psutil.Process(parent.pid).children(recursive=True)
    parent.kill()
    deadline = time.monotonic() + timeout_seconds
    while any(map(is_running, children)) and time.monotonic() < deadline:
        time.sleep(0.02)
    survivors = list(filter(is_running, children))
    for survivor in survivors:
        survivor.kill()
    assert children
    assert not survivors
