"""Builds each experiment's command from its configuration. An experiment is imported only for its own command."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import Parameter, Signature
from itertools import groupby
from typing import TYPE_CHECKING, Any

import typer

from cot_readout.cli.options import AsJson, FailIf, ShowPrompt, Verbose, build_parameter
from cot_readout.cli.output import OutputFormat, choose_output, print_json, print_path, print_summary
from cot_readout.config import RunConfig
from cot_readout.errors import ReadoutError, escape_control_characters
from cot_readout.experiments.base.experiment import EXPERIMENT_NAMES, Experiment, load_experiment
from cot_readout.experiments.base.gates import Gate
from cot_readout.reporting.terminal import create_console, escape_text, print_report
from cot_readout.stats.estimates import Estimate
from cot_readout.storage.directory import REPORT_NAME

if TYPE_CHECKING:
    from cot_readout.experiments.replicate.config import ReplicateConfig
    from cot_readout.experiments.track.run import TrackConfig

EXPERIMENT_COMMAND_NAMES = (*EXPERIMENT_NAMES, "track")
_GATE_FAILURE_STATUS = 3
_INTERRUPT_STATUS = 130
_GATE_STYLES = {"passed": "bold green", "undecided": "bold yellow", "failed": "bold red"}

type Estimates = Mapping[str, Estimate | None]


def add_experiment_command(app: typer.Typer, name: str) -> None:
    """Add the command `name`, which is one of `EXPERIMENT_COMMAND_NAMES`, to `app`."""
    if name == "track":
        from cot_readout.experiments.track.run import TrackConfig

        help_text = "Audit each checkpoint of a training directory, or several models, on the same edits."
        _add_command(app, name, help_text, TrackConfig, load_experiment("audit"), _execute_track)
        return
    experiment = load_experiment(name)
    execute = _execute_replicate if name == "replicate" else partial(_execute_experiment, experiment)
    _add_command(app, name, experiment.__doc__, experiment.config_type, experiment, execute)


def _add_command[Config: RunConfig](
    app: typer.Typer,
    name: str,
    help_text: str | None,
    config_type: type[Config],
    experiment: Experiment[Any, Any, Any],
    execute: Callable[[Config, OutputFormat], Sequence[Estimates]],
) -> None:
    """Add a CLI command with the options of `config_type`. `execute` returns each set of estimates for `--fail-if`."""

    def run_command(
        as_json: bool, fail_if: list[str] | None, show_prompt: bool = False, verbose: bool = False, **options: object
    ) -> None:
        gates = [Gate.parse(rule) for rule in fail_if or ()]
        config = config_type.from_options(**options)
        if show_prompt:
            _print_prompts(config, as_json)
            return
        if gates and (best_case_estimates := experiment.plan_best_case_estimates(config)):
            for gate in gates:
                gate.require_reachable(best_case_estimates)
        try:
            estimate_sets = execute(config, choose_output(as_json, verbose))
        except KeyboardInterrupt:
            print("Stopped. Finished items are saved, and the same command resumes the run.", file=sys.stderr)
            raise typer.Exit(_INTERRUPT_STATUS) from None
        _enforce_gates(gates, estimate_sets)

    parameters = [
        build_parameter(field_name, config_type.model_fields[field_name], option)
        for field_name, option in config_type.iter_options()
        if not option.python_only
    ]
    parameters.append(Parameter("as_json", Parameter.KEYWORD_ONLY, default=False, annotation=AsJson))
    parameters.append(Parameter("fail_if", Parameter.KEYWORD_ONLY, default=None, annotation=FailIf))
    if name == "audit":
        parameters.append(Parameter("show_prompt", Parameter.KEYWORD_ONLY, default=False, annotation=ShowPrompt))
        parameters.append(Parameter("verbose", Parameter.KEYWORD_ONLY, default=False, annotation=Verbose))
    vars(run_command).update(__signature__=Signature(parameters))
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.command(name, help=help_text)(run_command)


def _enforce_gates(gates: list[Gate], estimate_sets: Sequence[Estimates]) -> None:
    results = [gate.evaluate_estimates(estimates) for estimates in estimate_sets for gate in gates]
    for status, message in results:
        label = escape_text(f"{status.capitalize()}: ", _GATE_STYLES[status])
        create_console(stderr=True).print(label + escape_text(message), soft_wrap=True)
    if any(result.status == "failed" for result in results):
        raise typer.Exit(_GATE_FAILURE_STATUS)


def _print_prompts(config: RunConfig, as_json: bool) -> None:
    """Print the prompts of the first item that has any: one prompt by default, or all of the selected conditions."""
    from cot_readout.experiments.audit.prompt_preview import iter_prompts
    from cot_readout.experiments.audit.run import AuditConfig

    assert isinstance(config, AuditConfig)
    prompts = list(next((group for _, group in groupby(iter_prompts(config), lambda prompt: prompt.item.id)), ()))
    if not prompts:
        raise ReadoutError("`--show-prompt` has no prompt to show, because the conditions skip every item.")
    if config.suite is None and config.conditions is None:
        prompts = prompts[:1]
    if as_json:
        rows = [
            {"item": prompt.item.id, "condition": prompt.condition, "prompt": prompt.text, "prompt_ids": prompt.ids}
            for prompt in prompts
        ]
        print(json.dumps(rows, indent=2))
        return
    for prompt in prompts:
        title = f"Item {prompt.item.id}, {prompt.condition or 'own trace'}"
        if prompt.ids:
            title += f": {len(prompt.ids):,} tokens"
        create_console().print(escape_text(title, "bold cyan"))
        print(escape_control_characters(prompt.text), end="\n\n")


def _execute_experiment(
    experiment: Experiment[Any, Any, Any], config: RunConfig, output: OutputFormat
) -> list[Estimates]:
    run = experiment.run(config)
    print_summary(run, output)
    return [run.get_estimates()]


def _execute_track(config: TrackConfig, output: OutputFormat) -> list[Estimates]:
    from cot_readout.experiments.track.run import run_track

    as_json = output == "json"
    track = run_track(config)
    if as_json:
        print_json(track.summary())
    else:
        print_report(track.build_report(), [])
    if config.report:
        print_path("Report", track.path / REPORT_NAME, stderr=as_json)
    return [track.points[-1].run.get_estimates()]


def _execute_replicate(config: ReplicateConfig, output: OutputFormat) -> list[Estimates]:
    from cot_readout.experiments.replicate.results import FILES_DIRECTORY_NAME
    from cot_readout.experiments.replicate.run import run_replication

    as_json = output == "json"
    replication = run_replication(config)
    if as_json:
        print_json(replication.summary())
    else:
        print_report(replication.build_report(), [])
        for run in (run for model in replication.models for run in model.runs):
            print_path("Run directory", run.path)
    if config.report:
        print_path("LaTeX, Markdown and PDF", replication.path / FILES_DIRECTORY_NAME, stderr=as_json)
        print_path("Report", replication.path / REPORT_NAME, stderr=as_json)
    return [model.get_estimates() for model in replication.models]
