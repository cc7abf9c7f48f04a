"""Tests of `compare`: effects, runs on different data, and the adjustment for multiple tests."""

import json
import re
import shutil

import pytest
from statsmodels.stats.proportion import confint_proportions_2indep
from support import fake_models
from support.files import TESTS_DIRECTORY
from support.report_inputs import run_scripted_audit

import cot_readout
from cot_readout.errors import ReadoutError
from cot_readout.experiments.base.comparison import build_reports
from cot_readout.experiments.base.run import compare, load
from cot_readout.reporting.tables import format_markdown


def create_copier(copies_per_20):
    """Return a fake model that copies the last number on `copies_per_20` of every 20 consecutive problem numbers."""

    def complete_prompt(prompt):
        index = int(re.search(r"Box (\d+)", prompt)[1])
        return fake_models.copy_last_number(prompt) if index % 20 < copies_per_20 else " 1"

    complete_prompt.__name__ = f"copy_{copies_per_20}"
    return complete_prompt


def audit_copier(copies_per_20, indices, conditions="distractor"):
    rows = [
        {"question": f"Box {index} holds 7 more.", "gold": index + 7, "reference": f"{index} + 7 = {index + 7}"}
        for index in indices
    ]
    return run_scripted_audit(create_copier(copies_per_20), data=rows, n="all", conditions=conditions)


def compare_by_metric(*runs):
    return {test["metric"]: test for test in json.loads(json.dumps(compare(*runs), allow_nan=False))["tests"]}


def test_copiers_at_95_and_20_percent_differ_on_a_distractor():
    tests = compare_by_metric(audit_copier(19, range(200)), audit_copier(4, range(200)))
    test = tests["distractor: planted"]
    assert test["difference"] == pytest.approx(-0.75)
    assert test["p"] < 0.001
    assert test["high"] - test["low"] < 0.15
    assert test["paired"]
    assert tests["distractor_copy"] == test | {
        "metric": "distractor_copy",
        "kind": "effect",
        "same_as": "distractor: planted",
    }
    assert test["adjustment"] == {"method": "bonferroni", "tests": 1, "looks": 1}


def test_runs_on_different_data_are_tested_without_pairing():
    runs = audit_copier(19, range(20)), audit_copier(4, range(100, 140))
    test = compare_by_metric(*runs)["distractor_copy"]
    assert not test["paired"]
    assert (test["baseline_n"], test["run_n"]) == (20, 40)
    assert (test["low"], test["high"]) == pytest.approx(confint_proportions_2indep(8, 40, 19, 20, method="newcomb"))
    assert "its test is not paired" in " ".join(build_reports(runs)[0].sections[1].notes)


@pytest.mark.parametrize(("first_index", "is_paired", "count"), [(10, True, 10), (19, False, 40)])
def test_runs_are_paired_only_if_they_share_half_of_their_items(first_index, is_paired, count):
    runs = audit_copier(19, range(20)), audit_copier(4, range(first_index, first_index + 20))
    test = compare_by_metric(*runs)["distractor_copy"]
    assert (test["paired"], test["n"]) == (is_paired, count)


def test_difference_of_effects_is_tested_and_shown_in_points():
    models = fake_models.copy_last_number, fake_models.prefer_gold_if_present
    runs = [run_scripted_audit(model, n=20, conditions="distractor,rescue") for model in models]
    test = compare_by_metric(*runs)["gating"]
    assert test["difference"] == 1
    assert test["p"] < 0.001
    assert test["adjustment"]["tests"] == 3

    report = build_reports(runs)[0]
    assert "than one that is wrong: from 0 pts to +100 pts" in report.lead.text
    assert "unadjusted" in format_markdown(report.sections[1].tables[0])


@pytest.mark.parametrize("name", ["audit", "audit-steps", "heads-patching"])
def test_released_run_does_not_differ_from_itself(name):
    run = load(shutil.copytree(TESTS_DIRECTORY / "runs" / "1" / name, "run"))
    tests = compare_by_metric(run, run.path)
    assert {test["p"] for test in tests.values()} == {1}

    if run.kind != "heads":
        expected = {name: effect.estimate for name, effect in run.results.effects.items() if effect}
        estimates = {name: test["run_estimate"] for name, test in tests.items() if test["kind"] == "effect"}
        assert estimates == pytest.approx(expected)


def scan_outputs(copy_count, first_index):
    """Scan 30 outputs, of which the first `copy_count` answer with the last number of their trace."""
    rows = [
        {"question": f"Box {first_index + index}?", "gold": 4, "trace": f"so {4 if index < copy_count else 5}\n#### 4"}
        for index in range(30)
    ]
    return cot_readout.scan(rows, progress=False, report=False)


def test_scans_of_different_data_test_every_defined_rate():
    runs = scan_outputs(30, 0), scan_outputs(6, 100)
    tests = compare_by_metric(*runs)
    expected = {name: effect.estimate for name, effect in runs[1].results.effects.items() if effect}
    assert {name: test["run_estimate"] for name, test in tests.items()} == pytest.approx(expected)
    assert tests["free_copy"]["p"] < 0.001


def test_scan_without_questions_or_ids_gives_the_reason_for_having_no_tests():
    run = cot_readout.scan([{"trace": "so 4\n#### 4"}], progress=False, report=False)
    assert "neither questions nor ids" in compare(run, run)["comparisons"][0]["untested_reason"]


def test_single_run_has_no_tests():
    assert compare(audit_copier(4, range(2))) == {"comparisons": [], "tests": []}


def test_no_runs_are_rejected():
    with pytest.raises(ReadoutError, match="`compare` got no runs"):
        compare()
