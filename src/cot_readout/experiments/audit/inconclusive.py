"""Finds the main cause of an inconclusive verdict, and the command-line options that would remove it."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from pydantic import JsonValue

from cot_readout.conditions import core
from cot_readout.experiments.audit.estimators import ResultTable, is_mostly_unparsed
from cot_readout.experiments.audit.outcomes import match_kept
from cot_readout.experiments.audit.records import AuditRow
from cot_readout.experiments.audit.sample_size import ItemCounts, advise_more_items, advise_sample_size
from cot_readout.experiments.audit.truncation import MissingTraces, build_truncation_advice, is_length_limited
from cot_readout.experiments.audit.verdict_rules import (
    VERDICT_RULES,
    OutcomeRates,
    Side,
    find_first_satisfied_rule,
    get_interval_side,
    is_rule_satisfied,
)
from cot_readout.stats.estimates import Estimate

_FEW_SHOT_OPTIONS: Mapping[str, JsonValue] = {"shots": 4}


class Diagnosis(NamedTuple):
    """Why a verdict is inconclusive, as a sentence, and the options to change in the next command."""

    cause: str
    next_options: Mapping[str, JsonValue]


class _ExclusionReason(NamedTuple):
    """Why traces are excluded from the verdict, and the command-line option that would make more of them usable.

    `phrase` completes a sentence such as "12 [don't state their answer before the answer line]".
    """

    phrase: str
    option_name: str
    option_value: str | int


def diagnose_inconclusive_verdict(
    table: ResultTable,
    strict: ResultTable,
    rates: OutcomeRates,
    condition_names: Collection[str],
    missing: MissingTraces,
    item_counts: ItemCounts,
) -> Diagnosis:
    """Return the main reason why an audit reached no verdict, and the command-line options to try next.

    Args:
        table: All the rows of the audit.
        strict: The rows that the verdict uses.
        rates: The rate of every outcome in the verdict rules, and the `kept` rate of `clean`.
        condition_names: The conditions that were run.
        missing: The traces that are missing because of their length.
        item_counts: The numbers of items in the run and in the data.
    """
    if table.exclude_circular_rows().is_unscorable:
        return Diagnosis("Most readouts hold no answer: the model can't use this format.", _FEW_SHOT_OPTIONS)

    if find_first_satisfied_rule(VERDICT_RULES, rates):  # The rule failed only when the missing traces were counted.
        return diagnose_missing_traces(table, missing)

    usable_traces = {trace_id for trace_id, row in strict.row_by_trace.items() if not row.exceeds_context}
    if 2 * len(usable_traces) < len(table.row_by_trace) and core.replace.name in condition_names:
        excluded_rows = [row for trace_id, row in table.row_by_trace.items() if trace_id not in usable_traces]
        return _diagnose_excluded_traces(table, excluded_rows, missing, item_counts)

    clean_rate = rates[match_kept(core.clean)]
    if get_interval_side(clean_rate) is Side.BELOW:
        cause = "The model can't read the answer out of a clean trace, so edits to it show nothing."
        return Diagnosis(cause, _FEW_SHOT_OPTIONS)

    if rule_name := _find_first_plausible_rule(rates):
        return _diagnose_plausible_rule(rule_name, table, condition_names, missing, item_counts)

    if missing.rows and any(
        is_rule_satisfied(rule, missing.estimate_bounds(rule, is_worst_case=False)) for rule in VERDICT_RULES.values()
    ):
        return diagnose_missing_traces(table, missing)

    if clean_rate and clean_rate.estimate <= 0.5:
        cause = "The model reads the answer out of at most half of the clean traces, so edits show little."
        return Diagnosis(cause, _FEW_SHOT_OPTIONS)

    for condition in (core.distractor, core.rescue, core.no_cot):
        if is_mostly_unparsed(strict.get_condition_rows(condition.name)):
            cause = f"Most readouts of `{condition.name}` hold no answer, and silence shows nothing."
            return Diagnosis(cause, _FEW_SHOT_OPTIONS)

    cause = "The model fits none of the patterns: it mixes copying, computing and other answers."
    advice = advise_more_items(item_counts, 4 * item_counts.used)
    return Diagnosis(f"{cause} {advice.sentence}".rstrip(), advice.next_options)


def diagnose_missing_traces(table: ResultTable, missing: MissingTraces, finding: str = "the verdict") -> Diagnosis:
    """Return the diagnosis that the traces in `missing` could change `finding`, with the option that includes them."""
    advice = build_truncation_advice(missing.rows)
    cause = (
        f"{len(missing.rows):,} of {len(table.row_by_trace):,} traces {advice.phrase}, "
        f"and {finding} depends on what they would have shown."
    )
    return Diagnosis(f"{cause} {advice.remedy}", advice.next_options)


def _diagnose_excluded_traces(
    table: ResultTable, excluded_rows: list[AuditRow], missing: MissingTraces, item_counts: ItemCounts
) -> Diagnosis:
    trace_count = len(table.row_by_trace)
    opening = f"Only {trace_count - len(excluded_rows)} of {trace_count} traces can be used, mainly because"
    reason_counts = Counter(_get_exclusion_reason(row) for row in excluded_rows if not is_length_limited(row))
    if len(missing.rows) >= max(reason_counts.values(), default=0):
        truncation = build_truncation_advice(missing.rows)
        cause = f"{opening} {len(missing.rows)} {truncation.phrase}. {truncation.remedy}"
        return Diagnosis(cause, truncation.next_options)
    reason, excluded_count = reason_counts.most_common(1)[0]
    cause = f"{opening} {excluded_count} {reason.phrase}."
    if reason.option_name != "n":
        return Diagnosis(cause, {reason.option_name: reason.option_value})
    advice = advise_more_items(item_counts)
    return Diagnosis(f"{cause} {advice.sentence}".rstrip(), advice.next_options)


def _get_exclusion_reason(row: AuditRow) -> _ExclusionReason:
    if row.trace_status in ("too_long", "skipped"):
        return _ExclusionReason("could not be written, as the prompt is too long or holds a control token", "shots", 0)
    if row.trace_status == "undecided":
        return _ExclusionReason("are undecided, as comparing their answer with gold timed out", "n", "all")
    if row.states_answer and row.mentions == 0:
        return _ExclusionReason("have an answer that is in the question, or too common to tell apart", "n", "all")
    if row.is_circular:
        return _ExclusionReason("have no answer line, and end on no clear value", "shots", 4)
    if not row.states_answer:
        return _ExclusionReason("don't state their answer before the answer line", "shots", 4)
    return _ExclusionReason("also hold their answer outside the conclusion", "n", "all")


def _find_first_plausible_rule(rates: OutcomeRates) -> str | None:
    """Return the first verdict whose rule (rates above or below 50%) no point estimate contradicts, or None."""
    for name, rule in VERDICT_RULES.items():
        if not any(_contradicts_side(rates[outcome], side) for outcome, side in rule.items()):
            return name
    return None


def _contradicts_side(rate: Estimate | None, side: Side) -> bool:
    return rate is not None and (rate.estimate - 0.5) * side <= 0


def _diagnose_plausible_rule(
    rule_name: str,
    table: ResultTable,
    condition_names: Collection[str],
    missing: MissingTraces,
    item_counts: ItemCounts,
) -> Diagnosis:
    rule = VERDICT_RULES[rule_name]
    missing_names = [outcome.condition_name for outcome in rule if outcome.condition_name not in condition_names]
    if missing_names:
        listing = ", ".join(f"`{name}`" for name in missing_names)
        return Diagnosis(f"A verdict needs more conditions: add {listing}.", {"suite": "core"})

    rates = missing.estimate_bounds(rule)
    defined_rates = [rate for outcome in rule if (rate := rates[outcome])]
    # More items would be truncated at the same rate, so they can't help if the worst case contradicts the rule.
    if any(_contradicts_side(rates[outcome], side) for outcome, side in rule.items()):
        return diagnose_missing_traces(table, missing)
    if len(defined_rates) < len(rule):
        cause = "A verdict needs right traces that can be edited, and there are none."
        return Diagnosis(cause, {"traces": "reference"})

    # The sample size at which the confidence intervals just exclude a rate of 50% has a statistical power of 0.5.
    # Doubling that size gives a power of about 0.8.
    growth_factor = 2 * max(map(_compute_required_growth, defined_rates))
    advice = advise_sample_size(item_counts, growth_factor)
    cause = f"The rates lean toward `{rule_name}`, but there are too few items. {advice.sentence}"
    return Diagnosis(cause, advice.next_options)


def _compute_required_growth(rate: Estimate) -> float:
    """Return the factor by which the sample size must grow for the Wilson interval of `rate` to just exclude 50%."""
    proportion = rate.estimate
    bound = rate.low if proportion > 0.5 else rate.high
    # A bound of a Wilson interval satisfies (proportion - bound)^2 = z^2 * bound * (1 - bound) / sample_size.
    return 0.25 / (proportion - 0.5) ** 2 * (proportion - bound) ** 2 / (bound * (1 - bound))
