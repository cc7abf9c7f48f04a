"""Estimates how much the rate of each condition that inserts a sentence depends on the sentence's template."""

from collections.abc import Iterable

from cot_readout.conditions.suites import get_reported_targets
from cot_readout.experiments.audit.estimators import IntervalOptions, ResultTable
from cot_readout.stats.heterogeneity import Heterogeneity, estimate_heterogeneity


def estimate_template_spreads(
    table: ResultTable, condition_names: Iterable[str], options: IntervalOptions
) -> dict[str, Heterogeneity]:
    """Return the between-template variation of each condition's rate, for the conditions with enough readouts.

    The p-values are Holm-adjusted over those conditions.
    """
    from cot_readout.stats.intervals import compute_holm_p_values  # Imported lazily, because it imports numpy.

    spreads = {name: spread for name in condition_names if (spread := _estimate_spread(table, name, options))}
    adjusted_p_values = compute_holm_p_values([spread.p for spread in spreads.values()])
    for spread, adjusted_p_value in zip(spreads.values(), adjusted_p_values, strict=True):
        spread.p_holm = adjusted_p_value
    return spreads


def _estimate_spread(table: ResultTable, condition_name: str, options: IntervalOptions) -> Heterogeneity | None:
    target = get_reported_targets(condition_name)[-1]
    # Identical traces of one question always draw the same template, so count them once. Otherwise, differences
    # between questions would look like differences between templates.
    templated_rows = (row for row in table.get_condition_rows(condition_name) if row.wording is not None)
    rows = {(row.question, row.original_trace, row.wording): row for row in templated_rows}.values()
    successes = [row.matches_target(target) for row in rows]
    return estimate_heterogeneity(successes, (row.wording for row in rows), options.seed, options.comparison_count)
