"""Tests that symbolic comparison never rounds, limits CPU time, and leaves no process behind."""

import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest
from support.processes import assert_children_exit_after_kill

from cot_readout.answers import symbolic

SLOW_EXPRESSION = "9^{9^{9^{9}}}"
only_on_linux = pytest.mark.skipif(sys.platform != "linux", reason="It tests Linux signals.")


@pytest.mark.parametrize(
    ("answer", "reference"),
    [
        (r"\frac{1}{2^{70}}", r"\frac{1}{2^{69}}"),
        ("e^{-40}", "e^{-41}"),
        ("2^{-5000}", "2^{-5001}"),
        ("e^{-5000}", "0"),
        ("1E-20", "2E-20"),
        (r"\sqrt{10^{60}+1}", "10^{30}"),
        (r"\cos(10^{-200})", r"\sin(\frac{\pi}{2})"),
        (r"\frac{x}{2^{70}}", r"\frac{x}{2^{69}}"),
        ("x=e^{-70}", "x=e^{-69}"),
        ("[0,e^{-70}]", "[0,e^{-69}]"),
        (r"\begin{pmatrix}e^{-70}\\1\end{pmatrix}", r"\begin{pmatrix}e^{-71}\\1\end{pmatrix}"),
    ],
)
def test_close_values_are_unequal(answer, reference):
    assert not symbolic.are_equal(answer, reference)


@pytest.mark.parametrize(
    ("answer", "reference"),
    [
        (r"\frac{1}{e^{40}}", "e^{-40}"),
        ("2^{-5000}", "4^{-2500}"),
        (r"\sqrt{3+2\sqrt{2}}", r"1+\sqrt{2}"),
        (r"\arctan(1/2)+\arctan(1/3)", r"\frac{\pi}{4}"),
        ("(x+1)^2", "x^2+2x+1"),
        (r"\infty", r"+\infty"),
    ],
)
def test_equal_values_in_other_forms_are_equal(answer, reference):
    assert symbolic.are_equal(answer, reference)


@only_on_linux
def test_time_without_cpu_does_not_count_toward_timeout(monkeypatch):
    worker = symbolic._get_worker()
    symbolic.are_equal("2+3", "5")
    monkeypatch.setattr(symbolic, "TIMEOUT_SECONDS", 0.3)
    os.kill(worker.pid, signal.SIGSTOP)
    threading.Timer(0.5, os.kill, [worker.pid, signal.SIGCONT]).start()
    assert symbolic.are_equal("2+4", "6")


@only_on_linux
def test_killed_worker_is_replaced_without_a_timeout():
    psutil.Process(symbolic._get_worker().pid).kill()
    assert symbolic.are_equal("2+5", "7")


@only_on_linux
def test_busy_worker_exits_when_parent_is_killed():
    script = (
        f"import runpy; module = runpy.run_path({symbolic.__file__!r}); worker = module['_get_worker']();"
        f"""worker.stdin.write(b'["{SLOW_EXPRESSION}", "1", 60]\\n'); print(flush=True); input()"""
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        assert_children_exit_after_kill(parent)
