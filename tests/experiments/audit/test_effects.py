"""The named effects and their copy baseline."""

import json

import pytest
from support import fake_models
from support.scripted_audits import audit_fake_model

from cot_readout.experiments.audit.estimators import IntervalOptions
from cot_readout.experiments.audit.records import AuditRow
from cot_readout.experiments.audit.summary import summarize_audit


def test_copy_baseline_equals_the_estimate_for_a_copying_model():
    copying = audit_fake_model(fake_models.copy_last_number, n=25, out="copying").summary()["effects"]
    recomputing = audit_fake_model(fake_models.recompute_last_equation, n=25, out="recomputing").summary()["effects"]
    for name in ("copy_rate", "gold_presence", "removal_recovery", "positional_copy", "shuffle_retention"):
        assert copying[name]["estimate"] == recomputing[name]["copier"]
    assert recomputing["removal_recovery"]["estimate"] == 0
    assert recomputing["suppression"]["estimate"] == 0


def test_effects_equal_a_recomputation_from_the_exported_rows():
    def copy_or_recompute_by_length(prompt):
        return fake_models.copy_last_number(prompt) if len(prompt) % 3 else fake_models.recompute_last_equation(prompt)

    run = audit_fake_model(copy_or_recompute_by_length, n=80)
    frame = run.to_pandas()

    def pivot_matches(column):
        matches = frame.assign(is_match=frame.answer == frame[column])
        return matches.pivot(index="item", columns="condition", values="is_match")

    kept = pivot_matches("trace_answer")
    planted = pivot_matches("planted")
    gold_presence = kept.keep_gold.mean() - kept.corrupt_all.mean()
    no_cot_rate = kept.no_cot.mean()
    expected = {
        "copy_rate": planted["replace"].mean(),
        "gold_presence": gold_presence,
        "ceiling_share": gold_presence / kept.clean.mean(),
        "removal_recovery": kept.remove.mean() - kept["replace"].mean(),
        "suppression": planted["replace"][kept.remove].mean(),
        "shuffle_retention": (kept.shuffle_steps.mean() - no_cot_rate) / (kept.clean.mean() - no_cot_rate),
    }
    effects = run.summary()["effects"]
    assert {name: effects[name]["estimate"] for name in expected} == pytest.approx(expected)
    assert effects["copy_rate"]["clusters"] == frame.cluster.nunique()
    assert effects["gold_presence"]["p_holm"] == pytest.approx(4 * effects["gold_presence"]["p"])

    exported_rows = [AuditRow(**row) for row in json.loads(json.dumps(list(run.rows())))]
    recomputed = summarize_audit(exported_rows, list(frame.condition.unique()), IntervalOptions(), {})
    assert recomputed.effects == run.results.effects


def test_ratio_with_a_zero_denominator_is_undefined():
    run = audit_fake_model(fake_models.recall_gold, conditions="clean,no_cot,shuffle_steps")
    assert run.summary()["effects"]["shuffle_retention"] is None


@pytest.mark.parametrize("conditions", [None, "replace"])
def test_effects_are_undefined_when_no_readout_has_an_answer(conditions):
    summary = audit_fake_model(lambda prompt: " Show your working below.", n=10, conditions=conditions).summary()
    assert summary["verdict"] == "inconclusive"
    assert set(summary["effects"].values()) == {None}
    assert {counts["n"] for counts in summary["conditions"].values()} == {10}
    assert {counts["unparsed"] for counts in summary["conditions"].values()} == {10}
