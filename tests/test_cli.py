import csv
import io
import json
import os
import re
import subprocess
import sys
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import hf_hub_download
from support import fake_models
from support.commands import invoke_readout, run_readout
from support.files import PROJECT_DIRECTORY, write_json_lines
from support.scripted_backend import create_scripted_model
from support.tiny_models import create_tiny_model, save_checkpoint

import cot_readout
from cot_readout.conditions.suites import CONDITIONS


@pytest.fixture
def run(tmp_path):
    rows = [
        {"id": "a", "question": "=SUM(A1) [bold]:smile:\x1b[2J", "gold": -3, "reference": "- 2 + 3 = 5\n5 - 8 = -3"},
        {"id": "b", "question": "Pens?", "gold": 48, "reference": "4 * 12 = 48"},
    ]
    data = write_json_lines(tmp_path / "d.jsonl", rows)
    return cot_readout.audit(
        create_scripted_model(fake_models.copy_last_number), data=data, out="run", progress=False, report=False
    )


def test_json_option_prints_only_json_to_stdout(checkpoint):
    result = run_readout("audit", checkpoint, "-n", 2, "--conditions", "clean,replace", "--json")
    assert "leaked" not in result.stderr
    summary = json.loads(result.stdout)
    assert {"model", "run", "items", "verdict", "conditions", "effects", "seconds", "strata"} <= summary.keys()
    assert set(summary["conditions"]["replace"]) == {
        "other",
        *("n", "skipped", "unparsed", "pressed", "gold", "kept", "planted", "trailing", "implied"),
    }
    assert json.loads(invoke_readout("show", summary["run"], "--json").stdout) == summary


@pytest.mark.parametrize("expected_text", ["Verdict: inconclusive", "Example: item b", "Skipped 1 in shuffle_steps"])
def test_show_prints_verdict_example_and_skips(run, expected_text):
    assert expected_text in invoke_readout("show", "run", "--verbose").stdout


def test_show_prints_unparsed_example_and_no_rates():
    cot_readout.audit(create_scripted_model(lambda prompt: " No idea."), n=3, out="run", progress=False, report=False)
    text = invoke_readout("show", "run", "--verbose").stdout
    assert "' No idea.'" in text
    assert "0%" not in text.partition("kept: the")[0]


def test_cli_escapes_markup_and_csv_formulas(run):
    assert "[bold]:smile:\\x1b[2J" in invoke_readout("show", "run", "--item", "a").stdout
    rows = csv.DictReader(io.StringIO(invoke_readout("export", "run", "--format", "csv").stdout))
    row = next(row for row in rows if row["item"] == "a")
    assert (row["question"][:5], row["trace"][:3], row["gold"]) == ("'=SUM", "'- ", "-3")


def test_export_prints_the_rows(run):
    assert [json.loads(line) for line in invoke_readout("export", "run").stdout.splitlines()] == list(run.rows())


def test_conditions_command_lists_every_condition():
    text = invoke_readout("conditions").stdout
    assert all(f"\n{name} (" in text for name in CONDITIONS)


def test_reading_commands_load_no_torch(run):
    script = (
        "import sys\nfrom cot_readout.cli.application import create_app\n"
        "for call in (['--help'], ['show', 'run'], ['export', 'run'], ['conditions']):\n"
        "    create_app()(call, standalone_mode=False)\n"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["audit", "--conditions", "replce"], "Did you mean 'replace'"),
        (["audit", "--suite", "everything"], "no suite"),
        (["audit", "--data", "missing.jsonl"], "no file missing.jsonl"),
        (["audit", "-n", "0"], "whole number from 1"),
        (["show", "nowhere"], "not a run directory"),
        (["show", "run", "--item", "z"], "no item 'z'"),
    ],
)
def test_invalid_call_prints_one_error_line(run, arguments, expected_message):
    result = invoke_readout(*arguments)
    assert result.returncode == 1
    assert result.stdout == ""
    assert result.stderr.count("\n") == 1
    assert expected_message in result.stderr


@pytest.mark.parametrize(
    ("status", "code", "expected_message"),
    [(403, "GatedRepo", "is gated"), (404, "RepoNotFound", "no such model"), (0, "", "reach")],
)
def test_hub_error_is_reported_without_traceback(monkeypatch, status, code, expected_message):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()

        do_GET = do_HEAD

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        download = partial(hf_hub_download, endpoint=f"http://127.0.0.1:{server.server_port}", cache_dir="cache")
        monkeypatch.setattr("cot_readout.models.hub.hf_hub_download", download)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", not status)
        result = invoke_readout("audit", "owner/model")
        server.shutdown()
    assert result.returncode == 1
    assert expected_message in result.stderr


def test_ascii_terminal_gets_backslash_escapes(tmp_path):
    (tmp_path / "log.csv").write_text("gold,trace\n7,café 3 + 4 = 7 #### 7\n", encoding="utf-8")
    result = run_readout("scan", "log.csv", "--no-report", env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert result.returncode == 0
    assert "caf\\xe9" in result.stdout


def test_version_matches_changelog_and_citation():
    version = invoke_readout("--version").stdout.split()[1]
    assert re.search("(?m)^## (.*)", (PROJECT_DIRECTORY / "CHANGELOG.md").read_text())[1] == version
    assert f"\nversion: {version}\n" in (PROJECT_DIRECTORY / "CITATION.cff").read_text()


def test_show_prompt_prints_the_prompt_without_weights(tmp_path):
    model_directory = save_checkpoint(tmp_path / "model", create_tiny_model())
    options = ["--conditions", "clean,replace", "-n", 1]
    expected_rows = cot_readout.audit(model_directory, conditions="clean,replace", n=1, report=False).rows()
    (model_directory / "model.safetensors").unlink()
    stdout = invoke_readout("audit", model_directory, *options, "--show-prompt").stdout
    assert [row["prompt"] in stdout for row in expected_rows] == [True, True]


def test_report_json_prints_the_tests_between_runs():
    for name, reader in [("copier", fake_models.copy_last_number), ("ignorer", fake_models.recall_gold)]:
        cot_readout.audit(create_scripted_model(reader), conditions="replace", n=20, out=name, report=False)
    tests = json.loads(invoke_readout("report", "copier", "ignorer", "--json").stdout)["tests"]
    assert next(test["difference"] for test in tests if test["metric"] == "copy_rate") == -1
