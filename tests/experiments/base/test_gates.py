"""Tests of `--fail-if`."""

from pathlib import Path

import pytest
from support import fake_models
from support.commands import invoke_readout
from support.files import write_json_lines
from support.report_inputs import run_scripted_audit

from cot_readout import ReadoutError
from cot_readout.experiments.audit.gate_planning import plan_best_case_estimates
from cot_readout.experiments.audit.run import AuditConfig
from cot_readout.experiments.base.gates import Gate


def evaluate_gate(fake_model, rule, item_count):
    run = run_scripted_audit(fake_model, n=item_count, conditions="clean,replace")
    return Gate.parse(rule).evaluate_estimates(run.get_estimates())


def invoke_scan(rule):
    rows = [{"trace": f"1 + {number} = {number + 1}\n#### {number + 1}"} for number in range(20)]
    return invoke_readout("scan", write_json_lines(Path("log.jsonl"), rows), "--no-report", "--fail-if", rule)


@pytest.mark.parametrize(
    ("rule", "item_count", "expected_status"),
    [
        ("copy_rate>0.5", 20, "failed"),
        ("copy_rate>0.5", 2, "undecided"),
        ("accuracy < 50%", 20, "passed"),
        ("copy_rate_low<0.9", 20, "failed"),
        ("copy_rate_high>=1", 20, "failed"),
        ("copy_rate_high>1", 20, "passed"),
    ],
)
def test_gate_status(rule, item_count, expected_status):
    assert evaluate_gate(fake_models.copy_last_number, rule, item_count).status == expected_status


def test_gate_fails_when_metric_is_undefined():
    assert "undefined" in evaluate_gate(lambda _: "", "copy_rate>0.5", item_count=5).message


@pytest.mark.parametrize(
    ("rule", "expected_status", "expected_label"),
    [("free_copy>0.5", 3, "Failed: "), ("free_copy<0.5", 0, "Passed: "), ("free_copy>0.95", 0, "Undecided: ")],
)
def test_fail_if_sets_exit_status_and_prints_the_result(rule, expected_status, expected_label):
    result = invoke_scan(rule)
    assert result.returncode == expected_status
    assert expected_label in result.stderr


def test_fail_if_rejects_unknown_metric():
    assert "'other'" in invoke_scan("other>0").stderr


@pytest.mark.parametrize(
    ("rule", "expected_message"),
    [
        ("copy_rate>0.95", "could never fail"),
        ("accuracy<0.05", "could never fail"),
        ("copy_rate_low>0.95", "could never fail"),
        ("copy_rat>0.5", "does not have"),
        ("three_way_copy>0.5", "does not have"),
    ],
)
def test_unreachable_gate_is_refused_before_the_model_is_resolved(rule, expected_message):
    result = invoke_readout("audit", "./no/such/model", "--fail-if", rule)
    assert result.returncode == 1
    assert expected_message in result.stderr


def test_gate_is_refused_exactly_where_a_perfect_copier_cannot_fail_it():
    options = {"n": 30, "conditions": "replace"}
    low = run_scripted_audit(fake_models.copy_last_number, **options).metrics()["copy_rate_low"]
    best_case_estimates = plan_best_case_estimates(AuditConfig(**options))
    Gate("copy_rate", ">", low - 0.001).require_reachable(best_case_estimates)
    with pytest.raises(ReadoutError, match="could never fail"):
        Gate("copy_rate", ">", low + 0.001).require_reachable(best_case_estimates)


def test_gate_accepts_every_name_in_metrics():
    run = run_scripted_audit(fake_models.copy_last_number, n=1, suite="all")
    best_case_estimates = plan_best_case_estimates(AuditConfig(n=1, suite="all"))
    for name in run.metrics():
        gate = Gate.parse(f"{name}>-2")
        gate.require_reachable(best_case_estimates)
        assert name.startswith(gate.evaluate_estimates(run.get_estimates()).message.split()[0])
