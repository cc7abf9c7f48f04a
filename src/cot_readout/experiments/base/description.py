"""Describes a run's model, data and settings for reports, and builds the command that reproduces the run."""

import shlex
from collections.abc import Mapping

from pydantic import JsonValue

from cot_readout.config import RunConfig
from cot_readout.experiments.base.experiment import SummarizedRun
from cot_readout.options import format_flag
from cot_readout.reporting.document import Section, Table

_PLACEHOLDERS = {
    "model": "MODEL",
    "models": "MODEL",
    "files": "FILE",
    "server": "URL",
    "templates": "FILE",
    "judge": "MODEL",
    "judge_server": "URL",
}
_DEFAULT_PLACEHOLDER = "DATA"


def format_model_line(run: SummarizedRun) -> str:
    """Return the model's name, followed by the server's name for it if there is one."""
    served_model = run.settings.served_model
    suffix = f", served as {served_model}" if served_model else ""
    return f"{run.settings.model}{suffix}"


def format_data_line(run: SummarizedRun) -> str:
    """Return one line with the item count, dataset, trace source, few-shot count and seed."""
    settings = run.settings
    shots = f", {settings.shots} shots" if settings.shots else ""
    items = "1 item" if run.results.items == 1 else f"{run.results.items:,} items"
    return f"{items} of {settings.data}, {settings.traces} traces{shots}, seed {settings.seed}"


def format_details(run: SummarizedRun) -> list[str]:
    """Return the lines printed below a report's subtitle: the prompt's instruction, then notes about the dataset."""
    return [f"Instruction: {run.settings.instruction}", *format_data_notes(run), *format_server_notes(run)]


def format_server_notes(run: SummarizedRun) -> list[str]:
    """Return notes about the usage and the sampling of the run's server, if it has one."""
    notes = []
    if usage := run.metadata.server_usage:
        notes.append(
            f"The server answered {usage.requests:,} requests, and counted {usage.prompt_tokens:,} prompt tokens and "
            f"{usage.completion_tokens:,} completion tokens."
        )
    if run.settings.service_temperature:
        notes.append("The service rejects `temperature`, so every answer is sampled at its default one.")
    if run.metadata.server_ignores_seeds:
        notes.append("The server's samples don't follow their seeds, so any sampled text can't be reproduced.")
    return notes


def format_incomplete_warning(run: SummarizedRun) -> str | None:
    """Return a warning if the run has fewer completed items than were requested, and otherwise None."""
    if run.results.items >= run.scope.size:
        return None
    return f"Unfinished: {run.results.items:,} of {run.scope.size:,} items are done."


def format_data_notes(run: SummarizedRun) -> list[str]:
    """Return notes about excluded rows and missing fields, first for the dataset and then for each source file."""
    notes = [*_format_exclusions(run.settings.left_out, "the data"), *run.settings.notes]
    for file_name, source_file in run.settings.files.items():
        notes += _format_exclusions(source_file.left_out, file_name)
        notes += [note if file_name in note else f"{file_name}: {note}" for note in source_file.notes]
    return notes


def _format_exclusions(counts_by_reason: Mapping[str, int], source_name: str) -> list[str]:
    return [f"{count:,} rows of {source_name} are left out: {reason}." for reason, count in counts_by_reason.items()]


def format_settings(run: SummarizedRun) -> dict[str, str]:
    """Return the display text of each non-empty setting of the run, by name."""
    settings = run.settings.model_dump(exclude_unset=True, exclude={"kind", "files", "left_out", "notes"})
    return {name: _format_setting_value(value) for name, value in settings.items() if value not in (None, {})}


def _format_setting_value(setting: object) -> str:
    if isinstance(setting, dict):
        return ", ".join(f"{key}={value}" for key, value in setting.items())
    return str(setting)


def build_settings_section(run: SummarizedRun) -> Section:
    """Return the report section with the run's settings, its library versions and the command that reproduces it."""
    table = Table(["setting", "value"], [[name, value] for name, value in format_settings(run).items()])
    for environment in run.metadata.environments:
        table.add_row("computed with", ", ".join(f"{name} {version}" for name, version in environment.items()))

    arguments = _get_resolved_arguments(run)
    notes = [] if run.settings.files else [*format_data_notes(run), *format_server_notes(run)]
    if any(None in _wrap_in_list(value) for value in arguments.values()):
        notes.append("Fill in the names in capitals. A server's address, and what was given in memory, are not kept.")
    if custom_conditions := ", ".join(run.scope.own_conditions):
        if arguments.get("conditions") == "":
            notes.append(f"No command can run its Python functions: {custom_conditions}.")
            return Section("Settings", tables=[table], notes=notes)
        notes.append(f"These conditions are Python functions, which the command leaves out: {custom_conditions}.")
    notes.append("To repeat the run:")
    command = format_command(run.kind, run.experiment.config_type, arguments)
    return Section("Settings", tables=[table], notes=notes, command=command)


def _get_resolved_arguments(run: SummarizedRun) -> dict[str, JsonValue]:
    """Return the arguments that reproduce the run: those given, plus stored settings that differ from the defaults.

    The run may have used such a value implicitly, and a later release may resolve the option differently.
    """
    identity = run.metadata.identity
    config_type = run.experiment.config_type
    resolved_arguments: dict[str, JsonValue] = {}
    for name, _ in config_type.iter_options():
        if identity.get(name) not in (None, config_type.model_fields[name].default):
            resolved_arguments[name] = identity[name]
    if identity.get("own_cues") or run.settings.files:
        # This run kept each output's own answer marker, such as "####". Passing `--delimiter` would override those.
        resolved_arguments.pop("delimiter", None)
    return resolved_arguments | run.scope.arguments


def format_command(kind: str, config_type: type[RunConfig], arguments: Mapping[str, JsonValue]) -> str:
    """Return the shell command that runs the experiment named `kind` with `arguments` of `config_type`.

    A value of None stands for an argument that was not stored, such as a loaded model. It is written as an uppercase
    placeholder.
    """
    positional_names = {name for name, option in config_type.iter_options() if option.positional}
    words = ["readout", kind]
    for name in sorted(arguments, key=lambda name: name not in positional_names):
        argument = arguments[name]
        if isinstance(argument, bool):
            words.append(format_flag(name if argument else f"no_{name}"))
            continue
        for value in _wrap_in_list(argument):
            if name not in positional_names:
                words.append(format_flag(name))
            words.append(_PLACEHOLDERS.get(name, _DEFAULT_PLACEHOLDER) if value is None else str(value))
    return shlex.join(words)


def _wrap_in_list(value: JsonValue) -> list[JsonValue]:
    return value if isinstance(value, list) else [value]
