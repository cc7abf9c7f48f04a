"""Writes reference.md, the tables of conditions and options, from their declarations in the code."""

from pathlib import Path

from tabulate import tabulate

from cot_readout.conditions.suites import SUITE_DESCRIPTIONS, SUITES
from cot_readout.config import RunConfig
from cot_readout.experiments.base.experiment import EXPERIMENT_NAMES, load_experiment
from cot_readout.experiments.track.run import TrackConfig
from cot_readout.options import describe_option_type, format_flag

PAGE_PATH = Path(__file__).with_name("reference.md")
INTRODUCTION = """# Conditions and options

`python docs/generate_reference.py` writes this page from the code. [Method](method.md) defines the terms, and
`readout conditions` shows each condition on an example."""
OPTIONS_INTRODUCTION = """## Options

In Python each is a keyword argument, with underscores for hyphens. Every command also takes `--json` and
[`--fail-if`](training.md#a-gate-for-ci), and `audit` takes `--verbose` and `--show-prompt`."""


def format_table(headers: list[str], rows: list[list[str]]) -> str:
    escaped_rows = [[cell.replace("|", "\\|") for cell in row] for row in rows]
    lines = tabulate(escaped_rows, headers, "github", disable_numparse=True).splitlines()
    lines[1] = "|" + "---|" * len(headers)
    return "\n".join(" ".join(line.split()) for line in lines)


def format_condition_sections() -> list[str]:
    sections = []
    listed_names: set[str] = set()
    for suite_name, conditions in SUITES.items():
        rows = [[f"`{entry.name}`", entry.description] for entry in conditions if entry.name not in listed_names]
        earlier_names = [entry.name for entry in conditions if entry.name in listed_names]
        listed_names.update(entry.name for entry in conditions)
        sections.append(f"## The suite `{suite_name}`\n\nIt covers {SUITE_DESCRIPTIONS[suite_name]}.")
        if rows and earlier_names:
            core_names = {entry.name for entry in SUITES["core"]}
            shared_names = ["core", *(name for name in earlier_names if name not in core_names)]
            sections[-1] += f" It adds these to {' and '.join(f'`{name}`' for name in shared_names)}:"
        if rows:
            sections.append(format_table(["condition", "edit"], rows))
    return sections


def format_option_table(config_types: dict[str, type[RunConfig]]) -> str:
    commands_by_row: dict[tuple[str, str, str, str], list[str]] = {}
    for command, config_type in config_types.items():
        for name, option in config_type.iter_options():
            if option.python_only or option.positional:
                continue
            field = config_type.model_fields[name]
            value_type = describe_option_type(field, option)
            default = option.default_description or ("" if field.default is None else str(field.default))
            commands_by_row.setdefault((f"`{format_flag(name)}`", value_type, default, option.help), []).append(command)
    rows = [[*row, ", ".join(commands)] for row, commands in sorted(commands_by_row.items())]
    return format_table(["option", "type", "default", "meaning", "commands"], rows)


def generate_page() -> str:
    config_types = {name: load_experiment(name).config_type for name in EXPERIMENT_NAMES} | {"track": TrackConfig}
    sections = [INTRODUCTION, *format_condition_sections(), OPTIONS_INTRODUCTION, format_option_table(config_types)]
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    PAGE_PATH.write_text(generate_page(), encoding="utf-8")
