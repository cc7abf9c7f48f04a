"""Tests the timeout and the input handling of symbolic comparison."""

import pytest

from cot_readout.answers import symbolic
from cot_readout.answers.equality import are_equivalent


def test_comparison_times_out_and_worker_restarts(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(symbolic, "TIMEOUT_SECONDS", 0.2)
        with pytest.raises(symbolic.ComparisonTimeout):
            are_equivalent("9^{9^{9^{9}}}", r"\sqrt{2}")
    assert are_equivalent(r"\sqrt{12}", r"2\sqrt{3}")


def test_comparison_does_not_execute_answer_as_code(tmp_path):
    sentinel_directory = tmp_path / "made"
    assert not are_equivalent(f"__import__('os').mkdir('{sentinel_directory}')", "x+1")
    assert not sentinel_directory.exists()
