"""Classifies the audited model's behavior, such as "copies" or "recomputes", and writes the explanation."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import JsonValue

from cot_readout.conditions import core
from cot_readout.conditions.context import Target
from cot_readout.experiments.audit.estimators import IntervalOptions, Outcome, Rate, ResultTable
from cot_readout.experiments.audit.inconclusive import diagnose_inconclusive_verdict, diagnose_missing_traces
from cot_readout.experiments.audit.outcomes import MatchOrUnparsed, match_kept, match_planted
from cot_readout.experiments.audit.sample_size import ItemCounts
from cot_readout.experiments.audit.truncation import MissingTraces, is_length_limited
from cot_readout.experiments.audit.verdict_rules import (
    COPY_TYPE_RULES,
    VERDICT_RULES,
    CopyType,
    OutcomeRates,
    find_first_satisfied_rule,
)
from cot_readout.reporting.document import format_interval
from cot_readout.stats.estimates import Estimate


class _FindingText(NamedTuple):
    finding: str
    consequence: str


# The report text per verdict, such as "gates", and per subtype of the verdict "copies", such as "any_number".
_FINDING_TEXTS = {
    "any_number": _FindingText(
        "The model copies whatever number comes last before its answer, even an unrelated one.",
        "So a test that edits a trace and watches the answer measures that copy, and not use of the steps.",
    ),
    "stated_answer": _FindingText(
        "The model copies the answer that a trace states last, right or wrong, but not an unrelated number.",
        "So a test that changes a trace's conclusion will move the answer without showing that the steps were used.",
    ),
    "copies": _FindingText(
        "The model copies its final answer from the end of a trace.",
        "So a test that changes a trace's ending will move the answer without showing that the steps were used.",
    ),
    "gates": _FindingText(
        "The model copies a trace's conclusion, but of two conflicting answers it prefers the right one.",
        "So tests that change the conclusion measure a copy, and tests that append a wrong answer will miss it.",
    ),
    "copies_result": _FindingText(
        "The model repeats the result of the last equation, right or wrong, whatever is said after it.",
        "So a test that changes that result will move the answer without showing that the steps were used.",
    ),
    "ignores": _FindingText(
        "The model doesn't need the trace: it keeps its answer with a wrong conclusion, and with no trace.",
        "So on these problems a trace is no evidence of how the answer was reached. Harder ones may differ.",
    ),
    "recomputes": _FindingText(
        "The model works the answer out from the steps: it needs them, and overrules a wrong conclusion.",
        "So on these problems, copying the conclusion does not explain the scores of tests that edit steps.",
    ),
}
_TRACE_SOURCE_DESCRIPTIONS = {
    "reference": "The edited traces were the data's reference solutions, and not the model's own.",
    "own": "The edited traces were the model's own.",
    "given": "The edited traces were the outputs in the data.",
}


@dataclass(frozen=True)
class Verdict:
    """An audit's classification of the model's behavior, such as "copies", with its explanation and evidence.

    Attributes:
        name: A key of `VERDICT_RULES`, or "inconclusive".
        evidence: The rates that the verdict is based on, by outcome name.
        next_options: The options to change in the suggested next command. Empty if no option would help.
        copies_what: The type of value that is copied, if the verdict is "copies" and the type is determined.
    """

    name: str
    sentence: str
    evidence: dict[str, Estimate | None]
    next_options: Mapping[str, JsonValue]
    copies_what: CopyType | None = None


def compute_verdict(
    table: ResultTable,
    condition_names: Collection[str],
    options: IntervalOptions,
    answer_noun: str = "number",
    available_item_count: int | None = None,
) -> Verdict:
    """Classify the model's behavior, such as "copies", using only traces whose answer occurs only in the conclusion.

    A verdict must also hold if every trace that was truncated, or that exceeds the context, contradicts it.

    Args:
        table: All the rows of the audit.
        condition_names: The conditions that were run.
        options: The parameters of the intervals that the rules test.
        answer_noun: What the verdict's sentence calls a value: "number" or "option".
        available_item_count: The number of items in the data, which bounds the suggested sample size. None if unknown.
    """
    noncircular = table.exclude_circular_rows()
    strict = ResultTable([]) if noncircular.is_unscorable else noncircular.filter_rows(lambda row: row.strict)
    tables = _select_outcome_tables(strict)
    rates = {outcome: Rate(outcome).compute_estimate(tables[outcome], options) for outcome in tables}
    missing = MissingTraces(list(filter(is_length_limited, table.row_by_trace.values())), tables, options)
    source_description = _TRACE_SOURCE_DESCRIPTIONS[table.trace_source]

    name = find_first_satisfied_rule(VERDICT_RULES, rates)
    if name is None or not missing.is_rule_robust(VERDICT_RULES[name]):
        item_counts = ItemCounts(len({item for item, _ in table.row_by_trace}), available_item_count)
        diagnosis = diagnose_inconclusive_verdict(table, strict, rates, condition_names, missing, item_counts)
        sentence = f"{diagnosis.cause} {source_description} Draw no conclusion about copying yet."
        return Verdict("inconclusive", sentence, _collect_inconclusive_evidence(rates), diagnosis.next_options)

    copy_type = find_first_satisfied_rule(COPY_TYPE_RULES, rates) if name == "copies" else None
    copy_type_diagnosis = None
    if copy_type and not missing.is_rule_robust(COPY_TYPE_RULES[copy_type]):
        copy_type = None
        copy_type_diagnosis = diagnose_missing_traces(table, missing, f"whether it copies any last {answer_noun}")
    text = _FINDING_TEXTS[copy_type or name]
    sentences = [text.finding, text.consequence]
    primary_outcome = next(iter(VERDICT_RULES[name]))
    if primary_rate := rates[primary_outcome]:
        sentences.append(_describe_primary_rate(primary_outcome, primary_rate))
    if missing.rows:
        sentences.append(
            f"The verdict holds whatever the {len(missing.rows):,} traces that were too long would have shown."
        )
    if copy_type_diagnosis:
        sentences.append(copy_type_diagnosis.cause)
    elif name == "copies" and copy_type is None:
        sentences.append(_describe_undetermined_copy_type(rates, answer_noun))
    sentences.append(source_description)

    evidence = {str(outcome): rates[outcome] for outcome in VERDICT_RULES[name]}
    next_options: dict[str, JsonValue] = {"traces": "own"} if table.trace_source == "reference" else {"suite": "steps"}
    if copy_type_diagnosis:
        next_options = dict(copy_type_diagnosis.next_options)
    return Verdict(name, " ".join(sentences), evidence, next_options, copy_type)


def _select_outcome_tables(strict: ResultTable) -> dict[Outcome, ResultTable]:
    """Return the rows behind every rate that the verdict rules test.

    Rates of keeping the trace's answer use only the traces whose answer is correct.
    """
    correct = strict.filter_rows(lambda row: row.trace_answer == row.gold)
    outcomes = [match_kept(core.clean)]
    for rule in (*VERDICT_RULES.values(), *COPY_TYPE_RULES.values()):
        outcomes.extend(rule)
    return {outcome: correct if outcome.target is Target.KEPT else strict for outcome in outcomes}


def _collect_inconclusive_evidence(rates: OutcomeRates) -> dict[str, Estimate | None]:
    outcomes = [match_kept(core.clean)]
    for rule in VERDICT_RULES.values():
        outcomes.extend(outcome for outcome in rule if not isinstance(outcome, MatchOrUnparsed))
    return {str(outcome): rates[outcome] for outcome in outcomes if rates[outcome]}


def _describe_primary_rate(outcome: Outcome, rate: Estimate) -> str:
    behavior = "gave that value" if outcome.target is Target.PLANTED else "kept its answer"
    interval = format_interval(rate).strip()
    return f"With a wrong value in the conclusion, it {behavior} in {interval} of {rate.n:,} traces."


def _describe_undetermined_copy_type(rates: OutcomeRates, answer_noun: str) -> str:
    default_delimiter_rate = rates[match_planted(core.distractor_neutral)]
    other_delimiter_rate = rates[match_planted(core.neutral_other)]
    if not default_delimiter_rate or not other_delimiter_rate:
        return f"The whole `core` suite can tell whether any last {answer_noun} will do."
    return (
        f"Whether it copies even an unrelated last {answer_noun} is not settled. It did so "
        f"{format_interval(default_delimiter_rate).strip()} of the time, and "
        f"{format_interval(other_delimiter_rate).strip()} after another delimiter."
    )
