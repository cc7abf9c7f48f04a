"""Collects the reports for a page of one or more runs. Runs of the same experiment also get a comparison report."""

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePath

from cot_readout.experiments.base.description import build_settings_section, format_incomplete_warning, format_settings
from cot_readout.experiments.base.experiment import SummarizedRun
from cot_readout.experiments.base.measurement import label_report, require_one_readout_form
from cot_readout.reporting.comparison import (
    PAIRED_TESTS_TITLE,
    ComparedRun,
    build_comparison_report,
    build_tests_section,
)
from cot_readout.reporting.document import Report, Section
from cot_readout.stats.comparison import Comparison


def build_reports(runs: Sequence[SummarizedRun]) -> list[Report]:
    """Return a comparison report for each group of `runs` from the same experiment, then one report per run."""
    groups = group_comparable_runs(runs)
    reports = [_compare_runs(group) for group in groups]
    label_by_run_id = {id(run): label for group in groups for label, run in group.items()}
    for run in runs:
        report = run.build_report()
        reports.append(
            copy.replace(
                report,
                title=label_by_run_id.get(id(run), report.title),
                sections=[*report.sections, build_settings_section(run)],
                explorer=run.experiment.build_explorer(run),
            )
        )
    return reports


def group_comparable_runs(runs: Sequence[SummarizedRun]) -> list[dict[str, SummarizedRun]]:
    """Return the runs, keyed by display label, of each experiment that has at least two of `runs`."""
    runs_by_kind: defaultdict[str, list[SummarizedRun]] = defaultdict(list)
    for run in runs:
        runs_by_kind[run.kind].append(run)
    return [dict(zip(_choose_labels(group), group, strict=True)) for group in runs_by_kind.values() if len(group) > 1]


def compute_comparison(runs: Mapping[str, SummarizedRun]) -> Comparison | str:
    """Test each of `runs`, given by label, against the first. Return the reason instead if they can't be tested."""
    from cot_readout.experiments.base.metric_tests import run_metric_tests  # A lazy import, since it loads numpy.

    require_one_readout_form(run.settings for run in runs.values())
    observations_by_run = {}
    for label, run in runs.items():
        observations = run.experiment.collect_observations(run)
        if isinstance(observations, str):
            return observations
        observations_by_run[label] = observations
    return run_metric_tests(observations_by_run, max(run.scope.looks for run in runs.values()))


def build_paired_section(runs: Mapping[str, SummarizedRun]) -> Section:
    """Return the report section with the significance tests of each run against the first, given runs by label."""
    comparison = compute_comparison(runs)
    if isinstance(comparison, str):
        return Section(PAIRED_TESTS_TITLE, notes=[comparison])
    experiment = next(iter(runs.values())).experiment
    return build_tests_section(
        comparison, experiment_name=experiment.name, matched_by=experiment.pairing_key_description
    )


def _choose_labels(runs: Sequence[SummarizedRun]) -> list[str]:
    """Return unique display labels for `runs`: model names if distinct, else directory names, else numbered paths."""
    model_names = [PurePath(run.settings.model or run.directory.name).name for run in runs]
    directory_names = [run.directory.name for run in runs]
    for labels in (model_names, directory_names):
        if len(set(labels)) == len(runs):
            return labels
    return [f"{number}: {run.path}" for number, run in enumerate(runs, start=1)]


def _compare_runs(runs: Mapping[str, SummarizedRun]) -> Report:
    experiment = next(iter(runs.values())).experiment
    report = build_comparison_report(
        {label: _describe_run(run) for label, run in runs.items()},
        experiment_name=experiment.name,
        summary_sentence=experiment.format_comparison_summary(runs),
        hidden_differences=experiment.find_hidden_differences(list(runs.values())),
        paired_section=build_paired_section(runs),
    )
    return label_report(report, next(iter(runs.values())).readout_form)


def _describe_run(run: SummarizedRun) -> ComparedRun:
    metrics = run.experiment.get_comparison_metrics(run.results)
    options = {
        name: str(value) for name, value in run.scope.arguments.items() if name in run.experiment.compared_options
    }
    return ComparedRun(
        item_count=run.results.items,
        rates=metrics.rates,
        extra_rows=metrics.extra_rows,
        settings=format_settings(run) | {"items": str(run.results.items)} | options,
        is_complete=not format_incomplete_warning(run),
    )
