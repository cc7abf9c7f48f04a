"""Runs the command line, in a subprocess or in the test's own process."""

import io
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress
from unittest import mock

import cot_readout
from cot_readout import cli


def build_command(*arguments):
    return [sys.executable, "-m", "cot_readout", *map(str, arguments)]


def run_readout(*arguments, **options):
    return subprocess.run(build_command(*arguments), capture_output=True, text=True, **options)


def invoke_readout(*arguments):
    """Like `run_readout`, but in this process, which saves the time of importing torch again."""
    argv = ["readout", *map(str, arguments)]
    stdout = io.StringIO()
    stderr = io.StringIO()
    status = 0
    with mock.patch("sys.argv", argv), redirect_stdout(stdout), redirect_stderr(stderr):
        try:
            cli.main()
        except SystemExit as system_exit:
            status = system_exit.code or 0
    return subprocess.CompletedProcess(argv, status, stdout.getvalue(), stderr.getvalue())


def count_finished_items(run_directory):
    with suppress(cot_readout.ReadoutError):
        return len({row["item"] for row in cot_readout.load(run_directory).rows(include_large_fields=False)})
    return 0
