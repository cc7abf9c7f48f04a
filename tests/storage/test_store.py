"""Tests that stored results are reused, and that they survive an interrupted run."""

import signal
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest
from support import fake_models
from support.commands import build_command, count_finished_items
from support.scripted_backend import create_scripted_model
from support.storage_runs import run_audit
from typer.testing import CliRunner

import cot_readout
from cot_readout import ReadoutError
from cot_readout.cli.application import create_app

INTERRUPTED_ITEM_COUNT = 30


def test_extending_a_run_computes_only_missing_tasks():
    model = create_scripted_model(fake_models.copy_last_number)
    prompts = model.load_backend().prompts
    first_run = run_audit(model, n=4, conditions="clean,replace")
    assert len(prompts) == 8
    run_audit(model, n=6, conditions="clean,replace")
    assert len(prompts) == 12
    run_audit(model, n=6, conditions="replace,remove")
    assert len(prompts) == 18
    latest_summary = run_audit(model, n=2, conditions="clean").summary()
    assert len(prompts) == 18
    assert latest_summary["seconds"]["load"] == 0
    assert latest_summary["items"] == 2
    assert list(latest_summary["conditions"]) == ["clean"]
    assert latest_summary["summarised_at"] == [2, 4, 6]
    assert len(list(Path("runs").iterdir())) == 1
    assert first_run.summary()["items"] == 4


def test_cached_summary_is_invalidated_by_a_source_code_change(monkeypatch):
    run = run_audit(n=4)
    with closing(sqlite3.connect(run.path / "run.sqlite")) as connection, connection:
        connection.execute("""UPDATE meta SET value = replace(value, '"verdict": "', '"verdict": "cached ')""")
    assert cot_readout.load(run.path).summary()["verdict"].startswith("cached ")
    assert run_audit(n=4).summary()["verdict"].startswith("cached ")
    monkeypatch.setattr("cot_readout.experiments.base.summary_cache._hash_source_code", lambda: "another hash")
    assert cot_readout.load(run.path).summary()["verdict"] == run.summary()["verdict"]


@pytest.fixture(scope="module")
def uninterrupted_rows(checkpoint, tmp_path_factory):
    return list(run_audit(checkpoint, n=INTERRUPTED_ITEM_COUNT, out=tmp_path_factory.mktemp("uninterrupted")).rows())


@pytest.mark.parametrize("stop_signal", [signal.SIGKILL, signal.SIGINT], ids=lambda stop_signal: stop_signal.name)
def test_interrupted_run_resumes_to_the_same_rows(checkpoint, uninterrupted_rows, stop_signal):
    process = subprocess.Popen(
        build_command("audit", checkpoint, "-n", INTERRUPTED_ITEM_COUNT, "--out", "run"),
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    while process.poll() is None and not count_finished_items("run"):
        time.sleep(0.02)
    process.send_signal(stop_signal)
    _, stderr = process.communicate()
    assert "Traceback" not in stderr
    assert process.returncode != 0
    assert 0 < cot_readout.load("run").summary()["items"] < INTERRUPTED_ITEM_COUNT
    assert "Unfinished" in CliRunner().invoke(create_app(), ["show", "run"]).stdout
    resumed_run = run_audit(checkpoint, n=INTERRUPTED_ITEM_COUNT, out="run")
    for row, expected in zip(resumed_run.rows(), uninterrupted_rows, strict=True):
        assert row == expected | {name: pytest.approx(expected[name], abs=1e-3) for name in ("margin", "logprob")}


def test_full_disk_preserves_finished_items(monkeypatch):
    connect = sqlite3.connect

    def connect_with_size_limit(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA max_page_count = 40")
        return connection

    with monkeypatch.context() as patch, pytest.raises(ReadoutError, match="disk is full"):
        patch.setattr(sqlite3, "connect", connect_with_size_limit)
        run_audit(n=30, out="run")
    assert 0 < count_finished_items("run") < 30
    assert list(run_audit(n=30, out="run").rows()) == list(run_audit(n=30, out="uninterrupted").rows())
