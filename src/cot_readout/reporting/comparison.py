"""Builds the tables, plots and text of a report that compares several runs of one experiment."""

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cot_readout.reporting.document import (
    DotPlot,
    NumericCell,
    Report,
    Section,
    Table,
    format_bounds,
    format_count,
    format_interval,
    format_p_value,
    format_percent,
    format_points,
)
from cot_readout.stats.comparison import Comparison, MetricTest
from cot_readout.stats.estimates import Estimate

PAIRED_TESTS_TITLE = "Paired tests"

_MODEL_SETTING_NAMES = ("model", "weights", "setup", "served_model", "tokenizer")
_MAX_LISTED_DIFFERENCES = 4
_PAIRED_NOTE = "A paired test uses the items that both runs have, and n counts its pairs."
_UNPAIRED_NOTE = (
    "Where the runs share under half of a figure's items, its test is not paired: it uses all the items of both, and "
    "allows for the items and problem templates that they do share. A difference may then come from the items."
)
_UNTESTED_NOTE = (
    "A figure has no test where it is undefined in either run, or is a ratio whose denominator is too near zero."
)


@dataclass(frozen=True)
class ComparedRun:
    """The data that a comparison report shows for one run.

    Attributes:
        rates: The estimates to plot and tabulate, by metric name.
        extra_rows: Formatted values that are only tabulated, by row name.
        settings: Formatted values by setting name.
    """

    item_count: int
    rates: Mapping[str, Estimate | None]
    extra_rows: Mapping[str, str]
    settings: Mapping[str, str]
    is_complete: bool


def build_comparison_report(
    runs: Mapping[str, ComparedRun],
    *,
    experiment_name: str,
    summary_sentence: str,
    hidden_differences: Sequence[str],
    paired_section: Section,
) -> Report:
    """Build the report that shows several runs of one experiment side by side.

    Args:
        runs: The runs by display label. The first is the baseline.
        experiment_name: The prefix of the plot's file name.
        summary_sentence: The first sentence of the finding.
        hidden_differences: Differences between the runs that their settings don't show.
        paired_section: The significance tests. Its text and plots are shown in the lead section.
    """
    baseline_label, *other_labels = runs
    metrics_table = _build_metrics_table(runs)
    settings_table = _build_differing_settings_table(runs)
    differing_names = [str(row[0]) for row in settings_table.rows]
    confounders_sentence = _describe_confounders([*differing_names, *hidden_differences])
    finding = f"{summary_sentence} {paired_section.text} {confounders_sentence}".strip()
    rates_plot = _build_rates_plot(runs, experiment_name)
    sections = [
        Section("Where the settings differ", tables=[settings_table]),
        copy.replace(paired_section, plots=()),
        Section("Side by side", plots=[rates_plot], tables=[metrics_table], notes=metrics_table.footnotes),
    ]
    incomplete_labels = ", ".join(label for label, run in runs.items() if not run.is_complete)
    return Report(
        title=f"{len(runs)} runs compared",
        subtitle=f"{baseline_label} against {', '.join(other_labels)}",
        lead=Section("Comparison", finding, paired_section.plots),
        sections=sections,
        main_table=metrics_table,
        warning=f"Unfinished: {incomplete_labels}." if incomplete_labels else None,
    )


def build_tests_section(comparison: Comparison, *, experiment_name: str, matched_by: str) -> Section:
    """Build the report section with the significance tests of each run against the baseline run.

    Args:
        comparison: The tests of every other run against the baseline run.
        experiment_name: The prefix of the plot's file name.
        matched_by: How items were matched between runs, such as "question and gold".
    """
    baseline_label = comparison.baseline_label
    tests = _merge_duplicate_tests(comparison.tests)
    table = _build_tests_table(tests)

    metric_names = list(dict.fromkeys(test.metric.name for test in tests))
    differences = {(test.run_label, test.metric.name): test.difference for test in tests}
    series = {
        f"{label} minus {baseline_label}": [differences.get((label, name)) for name in metric_names]
        for label in comparison.shared_item_counts
    }
    caption = "The intervals are adjusted for all the tests, so one that leaves out zero is beyond chance."
    differing_names = {test.metric.name for test in tests if test.is_significant}
    labels = [f"{name} (differs)" if name in differing_names else name for name in metric_names]
    plot = DotPlot(f"{experiment_name}-differences", caption, labels, series)

    notes = list(table.footnotes)
    if tests:
        notes.append(_describe_adjustment(comparison))
    notes += dict.fromkeys(_PAIRED_NOTE if test.is_paired else _UNPAIRED_NOTE for test in tests)
    notes.append(_UNTESTED_NOTE)
    notes += [
        f"{label} shares {item_count:,} scored items with {baseline_label}, matched by {matched_by}."
        for label, item_count in comparison.shared_item_counts.items()
    ]
    title = PAIRED_TESTS_TITLE if all(test.is_paired for test in tests) else "Tests between runs"
    return Section(title, _describe_significant_differences(tests, baseline_label), [plot], [table], notes)


def _merge_duplicate_tests(tests: Sequence[MetricTest]) -> list[MetricTest]:
    """Return one test per run and metric definition, named after all its metrics, as in "a = b"."""
    groups: defaultdict[tuple[str, str], list[MetricTest]] = defaultdict(list)
    for test in tests:
        groups[test.run_label, test.metric.same_as or test.metric.name].append(test)
    merged_tests = []
    for group in groups.values():
        name = " = ".join(test.metric.name for test in group)
        description = group[-1].metric.description
        merged_tests.append(group[0]._replace(metric=copy.replace(group[0].metric, name=name, description=description)))
    return merged_tests


def _build_tests_table(tests: Sequence[MetricTest]) -> Table:
    headers = ["figure", "run", "paired", "n", "first run", "this run"]
    table = Table(
        [*headers, "difference [unadjusted 95%]", "adjusted 95%", "adjusted p", "differs"], name="paired-tests"
    )
    for test in tests:
        table.add_row(
            test.metric.name,
            test.run_label,
            "yes" if test.is_paired else "no",
            NumericCell(test.run_count if test.is_paired else f"{test.baseline_count} + {test.run_count}"),
            *_format_run_estimates(test),
            format_interval(test.unadjusted),
            format_bounds(test.difference),
            format_p_value(test.difference.p),
            "yes" if test.is_significant else "",
        )
    return table


def _format_run_estimates(test: MetricTest) -> tuple[NumericCell, NumericCell]:
    format_value = format_points if test.metric.is_difference else format_percent
    return format_value(test.baseline_estimate), format_value(test.run_estimate)


def _describe_adjustment(comparison: Comparison) -> str:
    looks = f" and {comparison.look_count} planned sample sizes" if comparison.look_count > 1 else ""
    return (
        "Each run minus the first, in percentage points (pts). The adjusted intervals and p-values hold for the whole "
        f"table together (Bonferroni, over {comparison.test_count} {'test' if comparison.test_count == 1 else 'tests'}"
        f"{looks}), so a difference is beyond chance just where its adjusted interval leaves out zero. An unadjusted "
        "interval holds for its own row alone."
    )


def _build_rates_plot(runs: Mapping[str, ComparedRun], experiment_name: str) -> DotPlot:
    metric_names = list(dict.fromkeys(name for run in runs.values() for name in run.rates))
    series = {label: [run.rates.get(name) for name in metric_names] for label, run in runs.items()}
    caption = "Each run's rates on all of its own items, with 95% intervals that are not adjusted for other tests."
    return DotPlot(f"{experiment_name}-comparison", caption, metric_names, series)


def _build_metrics_table(runs: Mapping[str, ComparedRun]) -> Table:
    columns: dict[str, Mapping[str, str]] = {}
    for label, run in runs.items():
        rate_cells = {name: format_interval(rate) for name, rate in run.rates.items()}
        columns[label] = {"items": format_count(run.item_count), **run.extra_rows, **rate_cells}
    return _build_table_from_columns("figure", columns)


def _build_differing_settings_table(runs: Mapping[str, ComparedRun]) -> Table:
    table = _build_table_from_columns("setting", {label: run.settings for label, run in runs.items()})
    return Table(table.headers, [row for row in table.rows if len(set(row[1:])) > 1])


def _build_table_from_columns(first_header: str, columns: Mapping[str, Mapping[str, str]]) -> Table:
    """Build a table from `columns[header][row_name]`. A missing cell is shown as "-"."""
    table = Table([first_header, *columns])
    for row_name in dict.fromkeys(name for column in columns.values() for name in column):
        table.add_row(row_name, *(column.get(row_name, "-") for column in columns.values()))
    return table


def _describe_confounders(differing_names: Sequence[str]) -> str:
    if not differing_names:
        return "The runs have the same settings."
    confounders = [name for name in differing_names if name not in _MODEL_SETTING_NAMES]
    if not confounders:
        return "The runs differ only in the model."
    prefix = "Besides the model, the" if len(confounders) < len(differing_names) else "The"
    return f"{prefix} runs differ in {', '.join(confounders)}, so a difference may come from that."


def _describe_significant_differences(tests: Sequence[MetricTest], baseline_label: str) -> str:
    if not tests:
        return ""
    significant = [test for test in tests if test.is_significant]
    if not significant:
        return f"No difference from {baseline_label} is beyond chance, which doesn't show that there is none."

    # Differences of ratios come last, because they are unbounded and would otherwise displace all others.
    significant.sort(key=lambda test: (bool(test.metric.denominator_weights), -abs(test.difference.estimate)))
    sentences = [f"Against {baseline_label}, {len(significant)} of {len(tests)} differences are beyond chance."]
    for test in significant[:_MAX_LISTED_DIFFERENCES]:
        description = (test.metric.description or test.metric.name).removesuffix(".")
        sentences.append(f"{description}: from {' to '.join(_format_run_estimates(test))} in {test.run_label}.")
    return " ".join(sentences)
