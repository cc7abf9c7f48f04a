"""The commands that run no experiment: `show`, `report`, `export` and `conditions`."""

import io
import json
import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from cot_readout.cli.options import AsJson, Verbose
from cot_readout.cli.output import choose_output, print_json, print_path, print_summary
from cot_readout.errors import ReadoutError, log_warning
from cot_readout.experiments.base.description import format_data_notes
from cot_readout.experiments.base.run import compare, load, report
from cot_readout.reporting.csv_export import write_csv
from cot_readout.reporting.terminal import print_item

RunDirectory = Annotated[Path, Argument(metavar="RUN", help="A run directory.")]


def show_run(
    directory: RunDirectory,
    item: Annotated[str | None, Option(metavar="ID", help="Print this item's edits and answers.")] = None,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> None:
    """Print a run's summary again."""
    run = load(directory)
    if item is None:
        print_summary(run, choose_output(as_json, verbose))
        return
    rows = list(run.iter_rows(item))
    if not rows:
        raise ReadoutError(f"Item {item!r} is not finished yet. Repeat the command that started the run.")
    item_view = None if as_json else run.experiment.build_item_view(rows)
    if item_view:
        print_item(*item_view)
    else:
        print(json.dumps(list(run.rows(item)), indent=2))


def write_report(
    runs: Annotated[
        list[Path], Argument(metavar="RUN...", help="Run directories. Several are compared with the first.")
    ],
    out: Annotated[Path | None, Option(help="The page.", show_default="RUN/report.html, or comparison.html")] = None,
    figures: Annotated[Path | None, Option(help="Also save the figures and the main table in this directory.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the tests between the runs as one JSON object.")] = False,
) -> None:
    """Write the report of one or more runs as an HTML page that works offline."""
    loaded_runs = [load(directory) for directory in runs]
    page_path = report(*loaded_runs, out=out, figures=figures)
    if as_json:
        print_json(compare(*loaded_runs))
    print_path("Report", page_path, stderr=as_json)
    if figures:
        print_path("Figures", figures, stderr=as_json)


def export_rows(
    directory: RunDirectory,
    file_format: Annotated[Literal["jsonl", "csv"], Option("--format", help="The output format.")] = "jsonl",
) -> None:
    """Print each stored result of a run as one JSONL or CSV row."""
    run = load(directory)
    for note in format_data_notes(run):
        log_warning(note)
    if file_format == "jsonl":
        sys.stdout.writelines(json.dumps(row) + "\n" for row in run.rows())
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    write_csv(run.rows(), sys.stdout)


def list_conditions() -> None:
    """List the conditions (trace edits), each with an example."""
    from cot_readout.experiments.audit.trace_views import build_condition_examples

    print_item(build_condition_examples())
