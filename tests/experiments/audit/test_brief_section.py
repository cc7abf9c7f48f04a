"""The default terminal output of an audit."""

import re

import pytest
from support import fake_models
from support.commands import invoke_readout
from support.scripted_audits import audit_fake_model


@pytest.mark.parametrize("name", ["copier", "half copier, half ignorer", "copier under one delimiter, else reporter"])
def test_default_output_fits_35_lines_of_80_columns(name, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    audit_fake_model(fake_models.CALIBRATION_CASES[name].model, out="run").report()
    output = invoke_readout("show", "run").stdout
    assert len(output.splitlines()) <= 35
    assert "Verdict" in output
    assert "copy_rate" not in output
    assert "copy_rate" in invoke_readout("show", "run", "--verbose").stdout


def test_answers_split_into_shares_that_the_rows_give():
    def answer_in_four_ways(prompt):
        readers = [fake_models.copy_last_number, fake_models.recall_gold, lambda _: " 987654", lambda _: ""]
        return readers[len(prompt) % 4](prompt)

    rows = list(audit_fake_model(answer_in_four_ways, conditions="replace", out="run").rows())
    kinds = [[row["trace_answer"], row["planted"], "987654", None].index(row["answer"]) for row in rows]
    line = next(line for line in invoke_readout("show", "run").stdout.splitlines() if line.startswith("replace"))
    assert len(set(kinds)) == 4
    assert re.findall(r"(\d+)%", line) == [str(2 * kinds.count(index)) for index in range(4)]


def test_help_names_types_and_describes_suites(monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    output = invoke_readout("audit", "--help").stdout
    assert "VALUE" not in output
    for pattern in [r"--top-k\s+<?INTEGER", r"--temperature\s+<?NUMBER", r"--traces\s+<?reference\|own\|given"]:
        assert re.search(pattern, output)
    assert "steps: published faithfulness scores" in output
