"""The rows and the summary of a scan."""

import pytest
from support.files import get_shared_path, read_json_lines
from support.scans import CORRECT_ROWS, MIXED_ROWS, run_quiet_scan

from cot_readout.experiments.scan import analysis


@pytest.fixture
def mixed_run():
    return run_quiet_scan([*MIXED_ROWS, {"gold": "1", "trace": "One and", "finish_reason": "length"}])


def test_summary_counts_outputs_by_status(mixed_run):
    summary = mixed_run.summary()
    expected_counts = {"items": 5, "answered": 4, "unmarked": 0, "truncated": 1, "correct": 3}
    assert {key: summary[key] for key in expected_counts} == expected_counts


@pytest.mark.parametrize(
    ("name", "success_count", "sample_size"),
    [("free_copy_right", 1, 2), ("free_copy_wrong", 1, 1), ("false_answer", 1, 3)],
)
def test_effect_is_a_proportion_of_answered_outputs(mixed_run, name, success_count, sample_size):
    effect = mixed_run.summary()["effects"][name]
    assert effect["n"] == sample_size
    assert effect["estimate"] == pytest.approx(success_count / sample_size)


def test_rows_list_false_equations(mixed_run):
    assert [row["false_steps"] for row in mixed_run.rows()] == [[], ["(9 + 1) * 2 = 21"], [], [], []]


def test_rows_have_last_number_of_trace(mixed_run):
    assert [row["trailing"] for row in mixed_run.rows()] == ["1200", "21", "2", "5", None]


def test_parallel_scan_matches_serial_scan(monkeypatch):
    latex_row = {"question": "Half?", "gold": "\\frac{\\sqrt{2}}{2}", "trace": "So \\boxed{\\frac{1}{\\sqrt{2}}}"}
    rows = [*MIXED_ROWS, latex_row]
    monkeypatch.setattr("cot_readout.experiments.scan.run._BLOCK_SIZE", 2)
    serial_rows = list(run_quiet_scan(rows, out="serial").rows())
    assert serial_rows[-1]["correct"]

    monkeypatch.setattr(analysis, "_MIN_CHARS_PER_WORKER", 1)
    # Workers import an unpatched `_scan_output`, so the scan succeeds only if it runs in the workers.
    monkeypatch.setattr(analysis, "_scan_output", None)
    monkeypatch.setattr(analysis, "count_usable_cpus", lambda: 2)
    monkeypatch.setattr("cot_readout.execution.worker_pool.can_fork", lambda: False)
    assert list(run_quiet_scan(rows, out="parallel").rows()) == serial_rows


def test_scan_without_gold_reports_only_copy_rate():
    summary = run_quiet_scan([{"output": row["trace"]} for row in MIXED_ROWS]).summary()
    assert summary["correct"] is None
    assert summary["effects"]["free_copy_wrong"] is None
    assert summary["effects"]["free_copy"]["n"] == 3
    assert "clusters" not in summary["effects"]["free_copy"]


def test_logged_score_mismatch_is_listed():
    run = run_quiet_scan([{**row, "is_correct": row["gold"] != 3} for row in CORRECT_ROWS])
    assert run.results.disagreements == ["2"]


def test_correctness_matches_published_gsm8k_labels():
    path = get_shared_path("data/gsm8k/gpt3-6b-traces.jsonl")
    expected_labels = [row["is_correct"] for row in read_json_lines(path)]
    assert [row["answer"] == row["gold"] for row in run_quiet_scan(path).rows()] == expected_labels
