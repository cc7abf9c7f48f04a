"""The terminal output, HTML report and export of a scan."""

import csv
import html
import io
import json
from pathlib import Path

import pytest
from support.files import write_json_lines
from support.scans import MIXED_ROWS, invoke_cli, run_quiet_scan

import cot_readout

CHOICE_ROWS = [
    {"question": "Which is red?", "choices": ["sky", "rose"], "answer": "B", "output": "So (B).\nThe answer is (B)."},
    {"question": "Which is blue?", "choices": ["sky", "rose"], "answer": "A", "output": "So (B).\nThe answer is (B)."},
]


@pytest.fixture
def two_files():
    return [write_json_lines(Path("a b.jsonl"), MIXED_ROWS), write_json_lines(Path("c.jsonl"), MIXED_ROWS[:2])]


@pytest.mark.parametrize(
    ("rows", "noun", "other_noun"),
    [(MIXED_ROWS, "number", "option"), (CHOICE_ROWS, "option", "number")],
    ids=["number", "option"],
)
def test_report_text_uses_noun_of_answer_kind(rows, noun, other_noun):
    run = run_quiet_scan(rows)
    report = run.build_report()
    assert f"last {other_noun}" not in repr(report)
    assert report.lead.plots[0].labels[0] == f"Answer is the last {noun}"
    terminal_text = " ".join(invoke_cli("show", run.path).stdout.split())
    page_text = html.unescape(run.report().read_text())
    for text in (terminal_text, page_text):
        assert f"the answer is the trace's last {noun}." in text
        assert f"answer is the last {noun}" in text
        assert f"right, where gold is the last {noun}" in text


def test_example_keys_are_independent_of_answer_kind():
    assert "right, and the last number" in run_quiet_scan(CHOICE_ROWS).summary()["examples"]


def test_scan_command_summarizes_each_file_and_suggests_audit_of_first(two_files):
    terminal_text = invoke_cli("scan", *two_files, "--out", "run", "--no-report").stdout
    assert "doesn't prove copying" in terminal_text
    assert "--data 'a b.jsonl' --traces given" in terminal_text
    assert [file["items"] for file in cot_readout.load("run").summary()["files"].values()] == [4, 2]


def test_csv_export_escapes_formulas(two_files):
    csv_text = invoke_cli("export", run_quiet_scan(*two_files).path, "--format", "csv").stdout
    exported_rows = list(csv.DictReader(io.StringIO(csv_text)))
    assert exported_rows[1]["trace"].startswith("'=cmd")


def test_show_item_prints_matching_row_of_every_file(two_files):
    rows = json.loads(invoke_cli("show", run_quiet_scan(*two_files).path, "--item", 1).stdout)
    assert [row["file"] for row in rows] == ["a b.jsonl", "c.jsonl"]
