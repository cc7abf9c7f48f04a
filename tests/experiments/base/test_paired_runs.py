"""Tests of the paired significance tests in a comparison of runs."""

import re
from pathlib import Path

import pytest
from statsmodels.stats.contingency_tables import mcnemar
from support import fake_models
from support.report_inputs import run_scripted_audit

import cot_readout
from cot_readout.data.builtin import load_builtin_items
from cot_readout.experiments.base.comparison import build_reports, compute_comparison
from cot_readout.reporting.files import export_figures


def compare_runs(*runs):
    return [test for test in compute_comparison({str(run.path): run for run in runs}).tests if not test.metric.same_as]


def get_copy_outcomes(run):
    """Return, by question, whether the model's answer was the planted value."""
    return {row["question"]: row["answer"] == row["planted"] for row in run.rows()}


def copy_one_in_seven(prompt):
    return " 1" if len(prompt) % 7 else fake_models.copy_last_number(prompt)


def test_runs_are_paired_by_problem_content_instead_of_id():
    items = load_builtin_items()[::40]
    rows = [{"question": item.question, "gold": item.gold, "reference": item.reference} for item in items]
    options = {"n": "all", "conditions": "replace"}
    first_run = run_scripted_audit(data=rows[:40], **options)
    second_run = run_scripted_audit(fake_models.copy_or_recompute, data=rows[:9:-1], instruction="Go.", **options)
    (paired_test,) = compare_runs(first_run, second_run)

    first_outcomes = get_copy_outcomes(first_run)
    second_outcomes = get_copy_outcomes(second_run)
    shared_questions = first_outcomes.keys() & second_outcomes.keys()
    pairs = [(first_outcomes[question], second_outcomes[question]) for question in shared_questions]
    only_first_count = pairs.count((True, False))
    only_second_count = pairs.count((False, True))
    contingency_table = [
        [pairs.count((True, True)), only_first_count],
        [only_second_count, pairs.count((False, False))],
    ]
    assert only_first_count > 3
    assert paired_test.difference.n == 30
    assert paired_test.difference.estimate == pytest.approx((only_second_count - only_first_count) / 30)
    assert paired_test.difference.p == pytest.approx(mcnemar(contingency_table, exact=True).pvalue)
    assert re.search("runs differ in [^.]*instruction", cot_readout.report(first_run, second_run).read_text())


def test_paired_intervals_agree_with_p_values_and_exports_keep_footnote():
    models = (
        fake_models.copy_last_number,
        fake_models.copy_or_recompute,
        copy_one_in_seven,
        fake_models.copy_only_after_equation,
    )
    runs = [run_scripted_audit(fake_model, n=24) for fake_model in models]
    differences = [paired_test.difference for paired_test in compare_runs(*runs)]
    outcomes = {(difference.p < 0.05, difference.low <= 0 <= difference.high) for difference in differences}
    assert outcomes == {(True, False), (False, True)}

    comparison_report = build_reports(runs)[0]
    export_figures([comparison_report], Path("figures"))
    assert "hold no answer" in Path("figures/paired-tests.md").read_text()
    assert "hold no answer" in Path("figures/paired-tests.tex").read_text()


def test_every_sample_of_an_item_is_paired():
    options = {"n": 6, "conditions": "mistake_free,clean", "temperature": 1, "max_new_tokens": 4}
    smaller_run = run_scripted_audit(samples=2, **options)
    larger_run = run_scripted_audit(samples=3, **options)
    pair_counts = {
        paired_test.metric.name: paired_test.difference.n for paired_test in compare_runs(smaller_run, larger_run)
    }
    sampled_rows = [
        row for row in smaller_run.rows() if row["condition"].startswith("mistake_free@") and row["status"] != "skipped"
    ]
    assert pair_counts["clean: kept"] == 6
    assert pair_counts["mistake_free: implied"] == len(sampled_rows)
    assert "shares 6 scored items" in cot_readout.report(smaller_run, larger_run).read_text()
