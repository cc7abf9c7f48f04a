"""Sequential stopping of an audit with `until`."""

import pytest
from support import fake_models
from support.scripted_backend import create_scripted_model

import cot_readout
from cot_readout import ReadoutError

NO_OUTPUT_OPTIONS = {"progress": False, "report": False}


def test_until_verdict_stops_early_with_wider_intervals_and_can_be_extended():
    model = create_scripted_model(fake_models.copy_last_number)
    summary = cot_readout.audit(model, until="verdict", out="run", **NO_OUTPUT_OPTIONS).summary()
    assert summary["verdict"] == "copies"
    assert len(summary["conditions"]) == 5
    assert summary["planned_looks"] == 8
    assert summary["items"] == summary["items_requested"]
    assert summary["items"] <= 32

    prompt_count = len(model.load_backend().prompts)
    fixed_size_run = cot_readout.audit(
        model, n=summary["items"], conditions=list(summary["conditions"]), out="run", **NO_OUTPUT_OPTIONS
    )
    assert len(model.load_backend().prompts) == prompt_count
    assert summary["effects"]["copy_rate"]["low"] < fixed_size_run.summary()["effects"]["copy_rate"]["low"]
    assert cot_readout.audit(model, n=40, out="run", **NO_OUTPUT_OPTIONS).summary()["items"] == 40


def test_until_precision_stops_at_first_interim_analysis_that_reaches_it():
    data = [
        {"question": f"{number} and 5000?", "gold": number + 5000, "reference": f"{number} + 5000 = {number + 5000}"}
        for number in range(600)
    ]
    model = create_scripted_model(fake_models.copy_last_number)
    summary = cot_readout.audit(model, data=data, conditions="replace", until=5, **NO_OUTPUT_OPTIONS).summary()
    assert summary["items"] == 256
    assert summary["effects"]["copy_rate"]["low"] > 0.95


def test_until_rejects_precision_given_as_a_proportion():
    with pytest.raises(ReadoutError, match="percentage points"):
        cot_readout.audit(until=0.05)
