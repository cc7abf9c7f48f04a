"""Accounts for the traces that a token limit or the model's context kept out of an audit's verdict.

These are the longest traces, and a model may treat long traces differently from short ones. So they can't be assumed
to behave like the rest, and a verdict must hold for any answers that they could have given.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import JsonValue

from cot_readout.conditions.context import Target
from cot_readout.experiments.audit.estimators import IntervalOptions, Outcome, Rate, ResultTable
from cot_readout.experiments.audit.records import AuditRow
from cot_readout.experiments.audit.verdict_rules import OutcomeRates, Rule, Side, is_rule_satisfied
from cot_readout.stats.estimates import Unit, get_cluster

_MIN_SUGGESTED_LIMIT = 4096


class TruncationAdvice(NamedTuple):
    """Why traces are missing from a verdict, and how to include them.

    Attributes:
        phrase: Completes a sentence such as "12 [were truncated before any answer]".
        remedy: A sentence that names the option to change.
        next_options: The options to change in the next command.
    """

    phrase: str
    remedy: str
    next_options: Mapping[str, JsonValue]


def is_length_limited(row: AuditRow) -> bool:
    """Return whether the trace of `row` is missing from the verdict only because of its length."""
    return row.trace_status == "truncated" or (row.exceeds_context and row.strict and not row.is_circular)


@dataclass(frozen=True)
class MissingTraces:
    """The traces that are missing from a verdict because of their length, and the bounds that they put on its rates.

    Attributes:
        rows: One row per missing trace.
        observed_tables: The rows of the other traces, for each outcome that a verdict rule tests.
        options: The parameters of the intervals.
    """

    rows: Sequence[AuditRow]
    observed_tables: Mapping[Outcome, ResultTable]
    options: IntervalOptions

    def is_rule_robust(self, rule: Rule) -> bool:
        """Return whether `rule`, which the other traces satisfy, still holds if every missing trace contradicts it."""
        return not self.rows or is_rule_satisfied(rule, self.estimate_bounds(rule))

    def estimate_bounds(self, rule: Rule, is_worst_case: bool = True) -> OutcomeRates:
        """Estimate the rates of `rule` as if every missing trace contradicted it, or else supported it.

        A rate with no observed score stays undefined.
        """
        rates: OutcomeRates = {}
        for outcome, side in rule.items():
            scores = dict(outcome.compute_scores(self.observed_tables[outcome]))
            imputed_score = (side is Side.BELOW) == is_worst_case
            if scores:
                for row in self.rows:
                    # Rates of keeping the trace's answer use only correct traces. A truncated one may be correct.
                    if outcome.target is not Target.KEPT or row.trace_answer in (None, row.gold):
                        scores.setdefault(Unit(get_cluster(row), row.trace_id), imputed_score)
            rates[outcome] = Rate(outcome).estimate_from_scores([scores], self.options)
        return rates


def build_truncation_advice(rows: Sequence[AuditRow]) -> TruncationAdvice:
    """Return the main reason why the traces of `rows` are missing, and the option that would include them."""
    causes = Counter("context" if row.exceeds_context else row.truncation_cause for row in rows)
    ((cause, _),) = causes.most_common(1)
    is_generated = rows[0].trace_source == "own"
    if cause == "context":
        remedy = "Use a model or server with a longer context, or data with shorter traces."
        return TruncationAdvice("don't fit the model's context", remedy, {})
    phrase = "were truncated before any answer"
    if not is_generated:
        remedy = "Generate the data's outputs again with a higher token limit, or use `--traces own`."
        return TruncationAdvice(phrase, remedy, {"traces": "own"})
    if cause == "open_thinking":
        remedy = "The model ended its turn without closing its thinking. Try `--no-thinking`."
        return TruncationAdvice(phrase, remedy, {"thinking": False})
    token_limit = max(_MIN_SUGGESTED_LIMIT, *map(_suggest_token_limit, rows))
    remedy = f"Raise the token limit with `--max-new-tokens {token_limit}`."
    if loop_count := causes["loop"]:
        remedy += (
            f" Of those traces, {loop_count:,} ended in a repetition loop, which sampling (`--temperature`) may avoid."
        )
    return TruncationAdvice(phrase, remedy, {"max_new_tokens": token_limit})


def _suggest_token_limit(row: AuditRow) -> int:
    """Return a token limit above the one at which the output of `row` was truncated."""
    if row.token_limit:
        return 2 * row.token_limit
    # Earlier releases did not store the limit. A token has at least one byte, so the output's size is an upper bound.
    return (len((row.output or "").encode()) // 1024 + 1) * 1024
