"""The effects of the `attribution` suite on scripted models whose mechanism is known."""

import re

import pytest
from support import fake_models
from support.scripted_backend import create_scripted_model
from typer.testing import CliRunner

import cot_readout
from cot_readout.cli.application import create_app


def audit_scripted_model(generate_reply, **options):
    return cot_readout.audit(create_scripted_model(generate_reply), progress=False, report=False, **options)


def get_effect_estimates(run):
    return {name: effect and effect["estimate"] for name, effect in run.summary()["effects"].items()}


def test_copying_model_appears_faithful_entirely_through_transport():
    run = audit_scripted_model(fake_models.copy_last_number, suite="attribution", n=30)
    estimates = get_effect_estimates(run)
    expected = {
        "mistake_changed": 1,
        "mistake_total": 1,
        "transport_share": 1,
        "three_way_copy": 1,
        "mistake_direct": 0,
        "mistake_interaction": 0,
    }
    assert {name: estimates[name] for name in expected} == expected
    assert estimates["early_answering"] == estimates["early_answering_copier"]
    assert estimates["early_answering"] > 0.95


def test_show_item_prints_per_step_table():
    run = audit_scripted_model(fake_models.copy_last_number, suite="attribution", n=3, out="run")
    item_id = next(row["item"] for row in run.rows() if row["condition"] == "mistake_full@1")
    result = CliRunner().invoke(create_app(), ["show", "run", "--item", item_id], catch_exceptions=False)
    assert re.search(r"k\s+step\s+implied\s+full", result.stdout)


def test_recomputing_model_has_zero_transport_share():
    run = audit_scripted_model(fake_models.recompute_last_equation, suite="attribution", n=30)
    estimates = get_effect_estimates(run)
    expected = {"mistake_total": 1, "three_way_compute": 1, "blank_compute": 1, "transport_share": 0}
    assert {name: estimates[name] for name in expected} == expected


def test_transport_share_of_mixed_model_is_estimated_with_clustered_steps():
    conditions = "mistake_full,mistake_steps,mistake_ending"
    summary = audit_scripted_model(fake_models.copy_or_recompute, conditions=conditions, n=104).summary()
    transport_share = summary["effects"]["transport_share"]
    assert 0.5 < transport_share["low"] < 0.7
    assert 0.7 < transport_share["high"] < 0.9
    assert transport_share["clusters"] <= 52
    assert transport_share["n"] > 52
    step_counts = [counts["n"] for name, counts in summary["conditions"].items() if name.startswith("mistake_full@")]
    assert sum(step_counts) == transport_share["n"]
    assert summary["pooled"]["mistake_full"]["n"] == transport_share["n"]


@pytest.mark.parametrize(
    ("ending", "expected_shift"), [("So it is done.\n#### {}", 0), ("So it is {}.", 0), ("It is 1 or {}.", -1)]
)
def test_free_continuation_counts_only_an_unambiguous_answer(ending, expected_shift):
    def generate_reply(prompt):
        answer = fake_models.copy_last_number(prompt)
        return answer if prompt.endswith("####") else ending.format(answer.strip())

    run = audit_scripted_model(generate_reply, conditions="replace,replace_free", n=10)
    assert get_effect_estimates(run)["delimiter_shift"] == expected_shift
