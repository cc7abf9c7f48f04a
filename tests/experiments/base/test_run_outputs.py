"""Tests of the command that reproduces a run, and of a run's export."""

import html
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from support.commands import build_command
from support.report_inputs import run_scripted_audit
from typer.testing import CliRunner

import cot_readout
from cot_readout.cli.application import create_app


def test_command_in_report_resolves_to_the_same_completed_run(checkpoint):
    options = {"n": 2, "seed": 3, "instruction": "It's $easy", "delimiter": "A:", "shots": 1, "thinking": False}
    run = cot_readout.audit(checkpoint, conditions="clean,remove", progress=False, **options)
    page_text = (run.path / "report.html").read_text()
    command = html.unescape(re.findall('<pre class="command">(.*)</pre>', page_text)[-1])
    result = CliRunner().invoke(create_app(), shlex.split(command)[1:])
    assert f"Report: {run.path}/report.html" in result.stdout
    assert "Loading" not in result.stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="/dev/full does not exist")
@pytest.mark.parametrize("item_count", [1, 20])
def test_export_to_full_disk_fails_without_traceback(item_count):
    run = run_scripted_audit(n=item_count, conditions="clean")
    with open("/dev/full", "w") as full_device:
        command = build_command("export", run.path)
        result = subprocess.run(command, stdout=full_device, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1
    assert "No space left" in result.stderr
    assert "Traceback" not in result.stderr
