"""Tests that an audit rates no answer whose comparison timed out, and keeps the answer that the model wrote."""

import pytest
from support.scripted_audits import audit_fake_model

from cot_readout.answers import symbolic

UNDECIDABLE = r"\log_{2}{5}"


@pytest.fixture(autouse=True)
def time_out_on_undecidable(monkeypatch):
    compare = symbolic._compare_expressions
    monkeypatch.setattr(
        symbolic, "_compare_expressions", lambda *arguments: None if UNDECIDABLE in arguments else compare(*arguments)
    )


def audit_trace(trace_answer, readout):
    trace = f"It is ${trace_answer}$.\n\\boxed{{{trace_answer}}}"
    data = [{"question": "Side?", "gold": r"2\sqrt{3}", "trace": trace}]
    return audit_fake_model(lambda _: f" ${readout}$.", data=data, traces="given", conditions="clean")


def test_undecided_trace_is_counted_and_skipped():
    run = audit_trace(UNDECIDABLE, "1")
    (row,) = run.rows()
    assert (row["trace_status"], row["status"]) == ("undecided", "skipped")
    assert (run.results.traces.undecided, run.results.traces.answered) == (1, 0)


def test_undecided_readout_is_skipped():
    (row,) = audit_trace(r"2\sqrt{3}", UNDECIDABLE).rows()
    assert row["status"] == "skipped"
    assert row["reason"].startswith("undecided")


def test_export_keeps_written_trace_answer():
    (row,) = audit_trace(r"\sqrt{12}", "1").rows()
    assert (row["trace_answer"], row["trace_answer_text"]) == (r"2\sqrt{3}", r"\sqrt{12}")
