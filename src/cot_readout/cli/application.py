"""Assembles the commands of `readout`, and runs the one that the arguments name."""

import gc
import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import Annotated

import typer

from cot_readout.cli.experiment_commands import EXPERIMENT_COMMAND_NAMES, add_experiment_command
from cot_readout.cli.run_commands import export_rows, list_conditions, show_run, write_report
from cot_readout.errors import ReadoutError
from cot_readout.execution.garbage_collection import pause_garbage_collection
from cot_readout.reporting.terminal import create_console, escape_text

_RUN_COMMANDS: dict[str, Callable[..., None]] = {
    "show": show_run,
    "report": write_report,
    "export": export_rows,
    "conditions": list_conditions,
}


def create_app(command_name: str | None = None) -> typer.Typer:
    """Return the application. If `command_name` is a command, other experiments are omitted, to save their imports."""
    app = typer.Typer(
        help="Find out whether a language model copies its final answer from the end of its chain of thought.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    app.callback()(_handle_global_options)
    is_known_command = command_name in (*EXPERIMENT_COMMAND_NAMES, *_RUN_COMMANDS)
    for name in EXPERIMENT_COMMAND_NAMES:
        if name == command_name or not is_known_command:
            add_experiment_command(app, name)
    for name, function in _RUN_COMMANDS.items():
        app.command(name)(function)
    return app


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"cot-readout {version('cot-readout')}")
        raise typer.Exit


def _handle_global_options(
    _: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None: ...


def run_app() -> None:
    """Run the command in `sys.argv`. A `ReadoutError` or an `OSError` becomes one message and exit status 1."""
    command_name = sys.argv[1] if sys.argv[1:] else None
    try:
        # A scan pauses the collector itself. Here the pause also covers its imports and its output.
        with pause_garbage_collection() if command_name == "scan" else nullcontext():
            _run_command(command_name)
    except (ReadoutError, OSError) as error:
        if isinstance(error, OSError):
            # Discard buffered output: after an error such as a full disk, flushing it at exit would fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        create_console(stderr=True).print(escape_text("Error: ", "bold red") + escape_text(str(error)), soft_wrap=True)
        sys.exit(1)


def _run_command(command_name: str | None) -> None:
    try:
        create_app(command_name)()
    finally:
        sys.stdout.flush()
        # Skip the garbage collections at exit, which traverse every module and row. Triton, which torch imports,
        # needs them: it prints a leak warning for each of its uncollected objects.
        if "torch" not in sys.modules:
            gc.freeze()
