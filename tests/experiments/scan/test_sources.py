"""Loading of the files in a scanned directory."""

import json
from pathlib import Path

import pytest
from support.files import write_json_lines
from support.scans import CORRECT_ROWS, run_quiet_scan

from cot_readout import ReadoutError

FILE_COLUMNS = "b.json:trace=text,c.csv:trace=said"


@pytest.fixture
def log_directory():
    directory = Path("logs")
    directory.mkdir()
    write_json_lines(directory / "a.jsonl", CORRECT_ROWS)
    (directory / "b.json").write_text(json.dumps([{"text": "3 + 4 = 7\n#### 7"}]))
    (directory / "c.csv").write_text("said\n#### 7\n")
    (directory / "config.json").write_text('{"seed": 1}')
    return directory


def test_every_file_is_read_once_with_file_specific_columns(log_directory):
    run = run_quiet_scan(log_directory, log_directory / ".." / "logs" / "a.jsonl", columns=FILE_COLUMNS)
    assert {name: file.items for name, file in run.results.files.items()} == {"a.jsonl": 20, "b.json": 1, "c.csv": 1}


def test_file_without_outputs_is_skipped_with_a_note(log_directory):
    (note,) = run_quiet_scan(log_directory, columns=FILE_COLUMNS).settings.notes
    assert "config.json" in note


def test_columns_entry_for_missing_file_is_rejected(log_directory):
    with pytest.raises(ReadoutError, match=r"names the file d\.csv"):
        run_quiet_scan(log_directory, columns={"d.csv": {"trace": "said"}})
