"""Tests that a run directory has one writer, holds one identity, and never overwrites other files."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support.files import write_json_lines
from support.storage_runs import run_audit
from support.tiny_models import create_tiny_model, save_checkpoint

from cot_readout import ReadoutError
from cot_readout.storage.directory import lock_run_directory


def test_second_writer_is_rejected():
    # The lock belongs to a file descriptor, so it also excludes a second writer in the same process.
    with lock_run_directory(Path("run"), {"kind": "audit"}), pytest.raises(ReadoutError, match="Another process"):
        run_audit(out="run")


@pytest.mark.parametrize("file_name", ["notes.txt", "run.sqlite"])
def test_directory_with_user_files_is_not_modified(file_name):
    content = "my notes " * 100
    Path("output").mkdir()
    Path("output", file_name).write_text(content)
    with pytest.raises(ReadoutError, match="not a run"):
        run_audit(out="output")
    assert Path("output", file_name).read_text() == content


def test_database_of_another_program_is_rejected():
    Path("output").mkdir()
    with closing(sqlite3.connect("output/run.sqlite")) as connection:
        connection.execute("CREATE TABLE unrelated (value)")
    with pytest.raises(ReadoutError, match="another program"):
        run_audit(out="output")


def test_overwritten_checkpoint_changes_the_identity(tmp_path, caplog):
    checkpoint = save_checkpoint(tmp_path / "model", create_tiny_model(seed=0))
    options = {"n": 1, "conditions": "clean"}
    run_audit(checkpoint, out="run", **options)
    first_run = run_audit(checkpoint, **options)
    save_checkpoint(checkpoint, create_tiny_model(seed=1))
    with pytest.raises(ReadoutError, match="other settings: weights"):
        run_audit(checkpoint, out="run", **options)
    assert run_audit(checkpoint, **options).path != first_run.path
    assert f"since {first_run.path}: weights" in caplog.text


def test_changed_seed_or_data_is_rejected(tmp_path):
    row = {"question": "Q", "gold": 7, "reference": "3 + 4 = 7"}
    data_path = write_json_lines(tmp_path / "data.jsonl", [row])
    run_audit(data=data_path, out="run")
    with pytest.raises(ReadoutError, match="other settings: seed"):
        run_audit(data=data_path, out="run", seed=1)
    write_json_lines(data_path, [row | {"reference": "2 + 5 = 7"}])
    with pytest.raises(ReadoutError, match="other settings: data"):
        run_audit(data=data_path, out="run")
