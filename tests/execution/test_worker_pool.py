"""Tests the order of results and the lifetime of a scan's worker processes."""

import subprocess
import sys

import pytest
from support.processes import assert_children_exit_after_kill

from cot_readout.errors import ReadoutError
from cot_readout.execution.worker_pool import count_usable_cpus

SCRIPT = """
import time
from cot_readout.answers.symbolic import are_equal
from cot_readout.execution.worker_pool import can_fork, map_in_workers

def compare(number):
    time.sleep(60 if number == 4 else 0)
    return are_equal(f"{number}+1", "3")

assert can_fork()
with map_in_workers(compare, range(5), 2) as results:
    print(*(next(results) for _ in range(4)), flush=True)
    next(results)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Workers are forked only on Linux.")
def test_forked_workers_keep_order_and_exit_when_parent_is_killed():
    with subprocess.Popen([sys.executable, "-c", SCRIPT], stdout=subprocess.PIPE, text=True) as parent:
        results = parent.stdout.readline()
        assert_children_exit_after_kill(parent)
    assert results == "False False True False\n"


def test_environment_variable_limits_cpu_count(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert count_usable_cpus() == 1


def test_invalid_cpu_limit_is_named(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "many")
    with pytest.raises(ReadoutError, match="LOKY_MAX_CPU_COUNT must be an integer"):
        count_usable_cpus()
