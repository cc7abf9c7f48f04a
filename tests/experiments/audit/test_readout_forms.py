"""A follow-up readout is named wherever its results appear, and is never mixed with a prefilled one."""

from pathlib import Path

import pytest
from support import fake_models
from support.commands import invoke_readout
from support.scripted_audits import audit_fake_model

import cot_readout
from cot_readout import ReadoutError

LABEL = "Readout form: follow-up."


def copy_previous_turn(prompt):
    previous_turn = prompt.rpartition("<|end|>\n<|start|>user")[0]
    return "####" + fake_models.copy_last_number(f"{previous_turn}\n")


@pytest.fixture
def follow_up_run():
    return audit_fake_model(copy_previous_turn, n=6, readout_form="follow-up", out="follow-up")


def test_form_is_named_in_the_verdict_and_in_every_table_and_plot(follow_up_run):
    assert follow_up_run.results.effects["copy_rate"].estimate == 1
    assert follow_up_run.summary()["verdict_sentence"].startswith(LABEL)
    report = follow_up_run.build_report()
    tables = [table for section in report.sections for table in section.tables]
    assert len(tables) >= 3
    assert all(LABEL in table.notes for table in tables)
    assert report.lead.text.count(LABEL) == 1
    follow_up_run.report(figures="figures")
    assert all("follow-up" in path.read_text() for path in Path("figures").glob("table.*"))
    assert invoke_readout("show", "follow-up").stdout.count(LABEL) == 2
    assert invoke_readout("show", "follow-up", "--verbose").stdout.count(LABEL) == 3


def test_run_cannot_be_resumed_in_the_other_form(follow_up_run):
    with pytest.raises(ReadoutError, match="readout_form"):
        audit_fake_model(copy_previous_turn, n=6, out="follow-up")


@pytest.mark.parametrize("function", [cot_readout.compare, cot_readout.report])
def test_runs_of_different_forms_are_not_compared(follow_up_run, function):
    with pytest.raises(ReadoutError, match="different forms"):
        function(follow_up_run, audit_fake_model(fake_models.copy_last_number, n=6))


def test_follow_up_needs_a_chat_template():
    with pytest.raises(ReadoutError, match="needs a chat template"):
        audit_fake_model(copy_previous_turn, readout_form="follow-up", chat=False)
