"""Tests which outputs count in a scan's accuracy and in each of its rates."""

from contextlib import nullcontext

import pytest
from support.scans import run_quiet_scan

from cot_readout.answers import symbolic
from cot_readout.experiments.scan import analysis

ROWS = [
    {"gold": "3", "trace": "12 / 4 = 3.\n#### 3", "correct": True},
    {"gold": "3", "trace": "12 / 4 = 3.\n\nTherefore, there are 3 dots in each group.", "correct": True},
    {"gold": "3", "trace": "So 12 / 4 = 5.", "correct": False},
    {"gold": "3", "trace": "**3**", "correct": True},
    {"gold": "3", "trace": "The answer is 3.", "correct": True},
    {"gold": "3", "trace": "I am not sure.", "correct": False},
]


def test_closing_sentences_and_bare_answers_count_in_accuracy():
    summary = run_quiet_scan(ROWS).summary()
    expected = {"answered": 5, "correct": 4, "unmarked": 1, "in_prose": 2, "without_trace": 2, "disagreements": []}
    assert {key: summary[key] for key in expected} == expected
    assert summary["scored_by_log"] == len(ROWS)


def test_closing_sentences_and_bare_answers_stay_out_of_circular_rates():
    summary = run_quiet_scan(ROWS).summary()
    sizes = {name: estimate["n"] for name, estimate in summary["effects"].items() if estimate}
    assert sizes == {"free_copy": 1, "free_copy_right": 1, "false_step": 3, "false_answer": 1}
    gold_position_sizes = {name: rate["n"] for name, rate in summary["accuracy_by_gold_place"].items() if rate}
    assert gold_position_sizes == {"last": 1}


@pytest.mark.parametrize("reply", ["B", "(B)", "**B**"])
def test_bare_option_has_no_trace(reply):
    (row,) = run_quiet_scan([{"question": "Pick.\n(A) red\n(B) blue", "gold": "B", "trace": reply}]).rows()
    assert (row["status"], row["correct"], row["has_trace"]) == ("ok", True, False)


def test_export_and_views_keep_answer_that_equals_gold_in_another_form():
    run = run_quiet_scan([{"gold": r"2\sqrt{3}", "trace": r"The side is 12. So \boxed{\sqrt{12}}"}])
    (row,) = run.rows()
    assert (row["answer"], row["answer_text"]) == (r"2\sqrt{3}", r"\sqrt{12}")
    assert r"(written \sqrt{12})" in run.experiment.build_example_views(run)[0].answer


def test_timeout_is_undecided_and_in_no_rate(monkeypatch):
    monkeypatch.setattr(symbolic, "_compare_expressions", lambda *_: None)
    run = run_quiet_scan([{"gold": r"\sqrt{2}", "trace": r"It is 4. So \boxed{\log_2{5}}", "correct": True}])
    (row,) = run.rows()
    summary = run.summary()
    assert (row["status"], row["correct"]) == ("undecided", None)
    assert (summary["undecided"], summary["answered"], summary["disagreements"]) == (1, 0, [])
    assert not any(summary["effects"].values())
    assert "timed out" in run.build_report().sections[0].notes[-1]


def test_comparison_deferred_to_parent_gives_same_rows(monkeypatch):
    rows = [*ROWS, {"gold": r"2\sqrt{3}", "trace": r"It is 12. So \boxed{\sqrt{12}}"}] * 5
    serial_rows = list(run_quiet_scan(rows, out="serial").rows())
    monkeypatch.setattr(analysis, "_MIN_CHARS_PER_WORKER", sum(len(row["trace"]) for row in rows) // 2)
    monkeypatch.setattr(analysis, "can_fork", lambda: True)
    monkeypatch.setattr(analysis, "count_usable_cpus", lambda: 2)
    monkeypatch.setattr(analysis, "map_in_workers", lambda function, tasks, _: nullcontext(map(function, tasks)))
    assert list(run_quiet_scan(rows, out="deferred").rows()) == serial_rows
