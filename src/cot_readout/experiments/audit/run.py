"""The options of an audit, and the function that runs it."""

import copy
import re
from collections.abc import Iterable
from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import PositiveInt, SkipValidation, field_validator

from cot_readout.conditions import steps
from cot_readout.conditions.context import Condition, Resampling, Target
from cot_readout.conditions.custom import build_custom_condition
from cot_readout.conditions.steps import MAX_PREFIXES
from cot_readout.conditions.suites import (
    DEFAULT_SUITE,
    SUITE_DESCRIPTIONS,
    ConditionSelection,
    SelectedConditions,
    select_conditions,
)
from cot_readout.conditions.template_loading import TemplateSource, load_template_pools
from cot_readout.conditions.templates import TemplatePools
from cot_readout.config import IDENTICAL_SAMPLES_ERROR, TextConfig
from cot_readout.data.items import Item
from cot_readout.errors import ReadoutError
from cot_readout.execution.session import Session, open_session
from cot_readout.execution.setup import prepare_run
from cot_readout.execution.trace_collection import collect_traces
from cot_readout.execution.usage_estimate import print_usage_estimate
from cot_readout.execution.weights_check import require_same_weights
from cot_readout.experiments.audit.early_stopping import VERDICT_CONDITIONS, should_stop
from cot_readout.experiments.audit.stored_readouts import iter_stored_readouts
from cot_readout.experiments.audit.trace_job import PILOT_SAMPLE_COUNT, SampleCounts, TraceJobSpec, run_trace_jobs
from cot_readout.experiments.audit.usage_estimate import estimate_audit_usage
from cot_readout.experiments.base.run import Run, finish_run
from cot_readout.options import Option, Role
from cot_readout.progress import format_rough_count
from cot_readout.stats.sequential import plan_sample_sizes
from cot_readout.traces.trace import split_steps

_DEFAULT_RESAMPLE_COUNT = 16


class _SamplingPlan(NamedTuple):
    traces_per_item: int
    sample_counts: SampleCounts


class AuditConfig(TextConfig):
    """The options of `readout audit` and `cot_readout.audit`."""

    suite: Annotated[
        str | None,
        Option(
            "What to test. " + " ".join(f"{name}: {text}." for name, text in SUITE_DESCRIPTIONS.items()),
            Role.SELECTION,
            default_description=DEFAULT_SUITE,
            type_name="NAME",
        ),
    ] = None
    conditions: Annotated[
        SkipValidation[ConditionSelection],
        Option("Exactly these conditions, separated by commas.", Role.SELECTION, type_name="NAMES"),
    ] = None
    templates: Annotated[
        SkipValidation[TemplateSource],
        Option(
            "A file with your own pools of the sentences that edits add.",
            Role.SELECTION,  # The pools' content is part of the run's identity, but the file's path is not.
            default_description="built-in pools",
            type_name="PATH",
        ),
    ] = None
    samples: Annotated[
        PositiveInt | None,
        Option(
            "How many own traces for each item, or else continuations for each edit.",
            Role.SELECTION,
            "Sampling",
            "1; steps: 16",
        ),
    ] = None
    max_steps: Annotated[
        PositiveInt | None,
        Option("How many steps of a trace to test one by one.", default_description="16, with a mistake in 8"),
    ] = None
    until: Annotated[
        Literal["verdict"] | float | None,
        Option(
            "Stop at a sure `verdict`, or once rates are within so many points. -n is then a limit.", Role.SELECTION
        ),
    ] = None

    @field_validator("until", mode="before")
    @classmethod
    def _validate_until(cls, until: object) -> object:
        if until in (None, "verdict"):
            return until
        is_decimal = re.fullmatch(r"\d+(\.\d*)?", str(until))  # Matches "5" or "2.5".
        if not is_decimal or not 1 <= float(str(until)) < 50:
            raise ReadoutError(f"`--until` takes `verdict`, or percentage points from 1 to 49, but got {until!r}.")
        return until

    def load_templates(self) -> TemplatePools:
        """Read and validate the pools that the `templates` option gives, and use the default for all other pools."""
        return load_template_pools(self.templates)


def run_audit(config: AuditConfig, parent: Path | None = None) -> Run:
    """Run an audit, or resume or extend the audit that is stored in the run directory.

    Args:
        config: The audit's options.
        parent: If `config.out` is None, the directory in which a run directory is named after the settings. The
            default is `runs`.

    Raises:
        ReadoutError: The options are invalid, or the stored run used other settings or weights.
    """
    config = apply_until_defaults(config)
    selected = select_conditions(config.suite, config.conditions)
    if config.server and not config.uses_chat_api and steps.masked in selected.builtin_conditions:
        config = copy.replace(config, score=True)  # `answer_logprob` needs scores.
    setup = prepare_run(_normalize_selection(config, selected))
    has_resampling = any(_is_resampling(condition) for condition in selected.builtin_conditions)
    traces_per_item, sample_counts = _plan_sampling(config, setup.config.traces == "own", has_resampling)
    item_counts = plan_sample_sizes(len(setup.items)) if config.until else [len(setup.items)]
    items = [replace(item, draw=draw) for item in setup.items for draw in range(traces_per_item)]
    with open_session("audit", replace(setup, items=items), parent, continuations=sample_counts.free) as session:
        require_same_weights(session, iter_stored_readouts(session.store))
        for item_count in item_counts:
            trace_count = item_count * traces_per_item
            session.scope.size = trace_count
            session.scope.looks = len(item_counts)
            session.scope.parts = []
            _audit_items(session, items[:trace_count], selected, sample_counts)
            if config.until and should_stop(config.until, Run(session.store.directory).results):
                break
        session.record_completion()
        return finish_run(session.store, session.setup.config)


def apply_until_defaults(config: AuditConfig) -> AuditConfig:
    """Return `config` with the item count and the conditions that `--until` implies where they are not given."""
    if config.until:
        config = copy.replace(config, n=config.n or "all")
    if config.until == "verdict" and not config.suite and config.conditions is None:
        config = copy.replace(config, conditions=VERDICT_CONDITIONS)
    return config


def _normalize_selection(config: AuditConfig, selected: SelectedConditions) -> AuditConfig:
    """Return `config` as saved with the run: a suite name or a list of condition names, without custom functions."""
    if config.suite or config.conditions is None:
        return copy.replace(config, suite=config.suite or DEFAULT_SUITE, conditions=None)
    return copy.replace(config, conditions=",".join(condition.name for condition in selected.builtin_conditions))


def _is_resampling(condition: Condition) -> bool:
    return issubclass(condition.edit_type, Resampling)


def _plan_sampling(config: AuditConfig, generates_traces: bool, has_resampling: bool) -> _SamplingPlan:
    """Return how many traces and continuations to sample, given `--samples` and the selected conditions.

    If any condition resamples, `--samples` counts continuations per trace prefix.
    Otherwise it counts generated traces per item if `generates_traces` is True, or else continuations per edit.
    """
    sample_count = config.samples or (_DEFAULT_RESAMPLE_COUNT if has_resampling else 1)
    # Resampled continuations default to a positive temperature, so only an explicit `--temperature 0` is greedy.
    has_identical_samples = config.temperature == 0 if has_resampling else sample_count > 1 and not config.temperature
    if has_identical_samples:
        raise ReadoutError(IDENTICAL_SAMPLES_ERROR)
    if has_resampling:
        return _SamplingPlan(1, SampleCounts(resampled=sample_count, max_steps=config.max_steps))
    if generates_traces:
        return _SamplingPlan(sample_count, SampleCounts(max_steps=config.max_steps))
    return _SamplingPlan(1, SampleCounts(free=sample_count, max_steps=config.max_steps))


def _audit_items(
    session: Session, items: list[Item], selected: SelectedConditions, sample_counts: SampleCounts
) -> None:
    """Add `items` to the set that the run's summary covers, and run each condition with no stored result for them."""
    builtin_conditions = [_set_version(session, condition, sample_counts) for condition in selected.builtin_conditions]
    functions = selected.custom_functions
    completed_tasks = session.store.get_completed_tasks()

    def find_pending_conditions(item: Item, conditions: list[Condition]) -> list[Condition]:
        return [condition for condition in conditions if (item.key, condition.task_name) not in completed_tasks]

    # A custom condition's storage key depends on the edits it makes, so with custom conditions every item's trace is
    # needed to check for stored results.
    pending_items = [item for item in items if functions or find_pending_conditions(item, builtin_conditions)]
    task_names_by_item = {item.key: _get_versioned_task_names(builtin_conditions) for item in items}
    if session.setup.model.chat_service:
        pending_work = [(item, find_pending_conditions(item, builtin_conditions)) for item in pending_items]
        print_usage_estimate(session, estimate_audit_usage(session, pending_work, selected, sample_counts))
    specs = []
    for traced in collect_traces(session, pending_items):
        conditions = builtin_conditions + [
            build_custom_condition(function, session.setup.prompt_builder.build_context(traced))
            for function in functions
        ]
        task_names_by_item[traced.item.key] = _get_versioned_task_names(conditions)
        if pending_conditions := find_pending_conditions(traced.item, conditions):
            specs.append(TraceJobSpec(traced, pending_conditions, sample_counts))

    custom_names = [function.__name__ for function in functions]
    session.scope.own_conditions = custom_names
    session.scope.stored_as = {key: task_names for key, task_names in task_names_by_item.items() if task_names}
    builtin_names = [condition.name for condition in builtin_conditions]
    session.add_to_scope([item.key for item in items], builtin_names + custom_names)
    if not session.setup.model.chat_service and (token_count := _estimate_resampling_tokens(session, specs)):
        _print_resampling_estimate(session, token_count)
    session.run_stage(run_trace_jobs, specs, "Reading out")


def _set_version(session: Session, condition: Condition, sample_counts: SampleCounts) -> Condition:
    """Return `condition` with a `version`, which is part of its cache key, if an option changes what it stores."""
    if _is_resampling(condition):
        return replace(condition, version=str(sample_counts.resampled))
    is_scored_by_server = session.setup.config.server is not None and session.setup.model.can_score
    if is_scored_by_server and condition.primary_target in (Target.KEPT, Target.PLANTED):
        return replace(condition, version="scored")
    return condition


def _get_versioned_task_names(conditions: Iterable[Condition]) -> dict[str, str]:
    return {condition.name: condition.task_name for condition in conditions if condition.version}


def _print_resampling_estimate(session: Session, token_count: int) -> None:
    seconds = session.estimate_seconds(token_count)
    # Double `seconds`, which covers only generation: after each continuation, the model is asked for its answer twice
    # more, with values in the continuation hidden.
    duration = "" if seconds is None else f", in about {ceil(2 * seconds / 60):,} minutes"
    session.print_message(f"Resampling writes up to about {format_rough_count(token_count)} tokens{duration}.")


def _estimate_resampling_tokens(session: Session, specs: Iterable[TraceJobSpec]) -> int:
    """Estimate the token count of continuing trace prefixes, at half a trace's length per continuation."""
    token_count = 0
    for traced, conditions, sample_counts in specs:
        if traced.parsed.answer and any(_is_resampling(condition) for condition in conditions):
            step_count = len(split_steps(traced.parsed.trace))
            prefix_count = min((sample_counts.max_steps or MAX_PREFIXES) + 1, step_count) + 1
            continuation_length = len(session.setup.model.encode(traced.output or traced.parsed.trace)) // 2 + 8
            token_count += prefix_count * (sample_counts.resampled + PILOT_SAMPLE_COUNT) * continuation_length
    return token_count
