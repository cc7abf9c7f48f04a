"""Conversion of rows to items: invalid rows, repeated problems, logged scores and unclosed thinking."""

import json
from pathlib import Path

import pytest
from support.commands import run_readout
from support.files import write_json_lines
from support.scans import CORRECT_ROWS, invoke_cli, load_outputs, run_quiet_audit, run_quiet_scan
from support.scripted_backend import create_scripted_model

from cot_readout import ReadoutError
from cot_readout.data.sources import load_data

VALID_ROW = {"question": "What is 9 * 10?", "gold": "90", "reference": "9 * 10 = 90"}


@pytest.fixture
def log_with_invalid_rows():
    """A log whose line 21 has an invalid gold answer, and whose line 22 is truncated JSON."""
    path = write_json_lines(Path("log.jsonl"), [*CORRECT_ROWS, {**CORRECT_ROWS[0], "gold": "see above"}])
    path.write_text(path.read_text() + '{"question": "cut sh')
    return path


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ('{"question": "Q", "gold": 1', "not valid JSON"),
        ("[1, 2]", "one JSON object"),
        ('{"gold": "1"}', "`question` is missing"),
        ('{"question": "Q", "gold": null}', "`gold`"),
        ('{"question": "Q", "gold": "several"}', "gold must be"),
        ('{"question": "Q", "gold": "1,5"}', "with a point"),
        ('{"question": "Q", "gold": NaN}', "`gold` is missing"),
        ('{"question": ["Q"], "gold": "1"}', "text or a number"),
        ('{"question": "Q\\ud83d", "gold": "1"}', "surrogate"),
        ('{"question": "Q", "gold": "1", "reference": "1 + 1 = 2\\n#### 2"}', "ends on 2"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_row_error_includes_line_number(line, expected_message):
    Path("data.jsonl").write_text(f"{json.dumps(VALID_ROW)}\n\n{line}\n")
    with pytest.raises(ReadoutError, match=rf"data\.jsonl, line 3: .*{expected_message}"):
        load_data("data.jsonl")


def test_scan_excludes_and_reports_invalid_rows(log_with_invalid_rows):
    terminal_text = " ".join(invoke_cli("scan", log_with_invalid_rows, "--out", "run").stdout.split())
    assert "A scan of 20 outputs" in terminal_text
    assert "2 rows of log.jsonl are left out" in terminal_text
    # `export` runs in a subprocess, because pytest intercepts the log records that it would write to stderr.
    for text in (terminal_text, run_readout("export", "run").stderr, Path("run/report.html").read_text()):
        assert "line 21" in text
        assert "line 22" in text


def test_audit_counts_invalid_rows(log_with_invalid_rows):
    run = run_quiet_audit(create_scripted_model(lambda _: " 1"), data=log_with_invalid_rows, conditions="clean")
    assert sum(run.summary()["settings"]["left_out"].values()) == 2


def test_loading_fails_when_over_ten_percent_of_rows_are_invalid():
    with pytest.raises(ReadoutError, match="3 of the 23 rows are invalid"):
        load_data([*CORRECT_ROWS, *[{"question": "Q"}] * 3])


def test_repeated_questions_form_a_cluster():
    first, other, repeat = load_data([VALID_ROW, {**VALID_ROW, "question": "Other"}, VALID_ROW]).items
    assert first.cluster is not None
    assert repeat.cluster == first.cluster
    assert other.cluster is None


def test_outputs_with_same_id_get_suffixes_and_form_a_cluster():
    items = load_outputs([{"id": 4, "trace": "a"}, {"id": 4, "trace": "b"}, {"id": 5, "trace": "c"}]).items
    assert [item.id for item in items] == ["4", "4#2", "5"]
    assert [item.cluster for item in items] == ["repeats of 4", "repeats of 4", None]


def test_non_boolean_score_column_is_ignored():
    items = load_outputs([{**row, "score": row["gold"]} for row in CORRECT_ROWS]).items
    assert {item.score for item in items} == {None}


def test_output_without_closing_thinking_marker_is_truncated():
    closed_rows = [{**row, "trace": f"Hm.</think>{row['trace']}"} for row in CORRECT_ROWS]
    unclosed_row = {"question": "Q", "gold": 4, "trace": "The answer is 4."}
    rows = list(run_quiet_scan([*closed_rows, unclosed_row]).rows())
    assert rows[-1]["status"] == "truncated"


def test_audit_uses_references_when_output_column_is_empty():
    rows = [{"question": "Q", "gold": 7, "reference": "3 + 4 = 7", "output": ""}]
    assert run_quiet_audit(create_scripted_model(lambda _: " 7"), data=rows).settings.traces == "reference"
