"""Prints a run's summary, and the paths of its files."""

import json
from pathlib import Path
from typing import Literal

from cot_readout.experiments.base.experiment import SummarizedRun
from cot_readout.experiments.base.summary_json import build_summary_json
from cot_readout.reporting.page_files import is_generated_page
from cot_readout.reporting.terminal import create_console, escape_text, print_brief_report, print_report
from cot_readout.storage.directory import REPORT_NAME

type OutputFormat = Literal["brief", "verbose", "json"]


def choose_output(as_json: bool, verbose: bool) -> OutputFormat:
    """Return the output format that the flags `--json` and `--verbose` select."""
    return "json" if as_json else "verbose" if verbose else "brief"


def print_summary(run: SummarizedRun, output: OutputFormat) -> None:
    """Print the summary of `run`, and the path of its page if it has one."""
    as_json = output == "json"
    if as_json:
        print_json(build_summary_json(run))
    elif (run_report := run.build_report()).brief_sections and output == "brief":
        print_brief_report(run_report)
        print_path("Run directory", run.path)
    else:
        print_report(run_report, run.experiment.build_example_views(run))
        print_path("\nRun directory", run.path)
    report_path = run.path / REPORT_NAME
    if is_generated_page(report_path):
        print_path("Report", report_path, stderr=as_json)


def print_path(label: str, path: Path, stderr: bool = False) -> None:
    """Print `label` and `path` on one line, which the terminal's width does not break."""
    create_console(stderr=stderr).print(escape_text(f"{label}: {path}"), soft_wrap=True)


def print_json(summary: object) -> None:
    """Print `summary` as indented JSON. A NaN is an error, since JSON has no such value."""
    print(json.dumps(summary, indent=2, allow_nan=False))
