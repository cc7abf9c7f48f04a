"""Turns an audit's rows into scores, and scores into estimates: a rate, a difference, a weighted sum or a ratio."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from cot_readout.conditions.context import Condition, Target
from cot_readout.conditions.core import clean, no_cot
from cot_readout.experiments.audit.records import AuditRow
from cot_readout.stats.estimates import (
    Estimate,
    Scores,
    estimate_combination,
    estimate_difference,
    estimate_rate,
)

type RowPredicate = Callable[[AuditRow], object]


@dataclass(frozen=True)
class IntervalOptions:
    """The parameters of an audit's confidence intervals.

    Attributes:
        seed: The seed of the bootstrap.
        comparison_count: The Bonferroni factor: the number of sample sizes at which the run could stop early.
    """

    seed: int = 0
    comparison_count: int = 1


class ResultTable:
    """An audit's rows, indexed by condition and by trace.

    Attributes:
        is_copy_baseline: Whether each row is scored as if its answer were the last value of its edited trace.
        row_by_trace: One row per trace ID, for the trace metadata that all rows of a trace share.
    """

    def __init__(self, rows: Iterable[AuditRow], is_copy_baseline: bool = False) -> None:
        self.rows = list(rows)
        self.is_copy_baseline = is_copy_baseline
        self.row_by_trace = {row.trace_id: row for row in self.rows}
        self._rows_by_condition: dict[str, list[AuditRow]] = {}
        for row in self.rows:
            if row.status != "skipped" and not row.is_pilot:
                self._rows_by_condition.setdefault(row.family, []).append(row)

    def filter_rows(self, predicate: RowPredicate) -> ResultTable:
        """Return a table of the rows that satisfy `predicate`."""
        return ResultTable(filter(predicate, self.rows))

    def exclude_circular_rows(self) -> ResultTable:
        """Return a table without the traces that state no clear answer, whose answer came from prompting the model."""
        return self.filter_rows(lambda row: not row.is_circular)

    def get_condition_rows(self, condition_name: str) -> list[AuditRow]:
        """Return the result rows of `condition_name`, except skipped edits and preliminary (pilot) samples."""
        return self._rows_by_condition.get(condition_name, [])

    def matches_target(self, row: AuditRow, target: Target) -> bool:
        """Return whether the row's answer equals the comparison value `target`, such as the gold answer.

        If `is_copy_baseline` is True, the last value of the edited trace is used as the answer.
        """
        answer = row.trailing if self.is_copy_baseline else row.answer
        return answer is not None and answer == row.get_target_value(target)

    @cached_property
    def copy_baseline(self) -> ResultTable:
        """A copy of this table that treats the last value of each edited trace as the model's answer."""
        return ResultTable(self.rows, is_copy_baseline=True)

    @property
    def trace_source(self) -> str:
        """The source of the traces: "reference" (solutions), "own" (generated) or "given" (outputs in the data)."""
        return self.rows[0].trace_source if self.rows else "reference"

    @property
    def is_unscorable(self) -> bool:
        """Whether most responses to unedited traces have no parsable answer, which makes all rates undefined.

        If the unedited condition `clean` was not run, the responses of all conditions are considered.
        """
        rows = self.get_condition_rows(clean.name) or [row for row in self.rows if row.status != "skipped"]
        return is_mostly_unparsed(rows)


def is_mostly_unparsed(rows: list[AuditRow]) -> bool:
    """Return whether the model's response has no parsable answer in more than half of `rows`."""
    return 2 * sum(row.status == "unparsed" for row in rows) > len(rows)


@dataclass(frozen=True)
class Outcome:
    """Scores 1 if the model's answer under one condition equals the comparison value `target`, such as gold.

    Subclasses define other scores.

    Attributes:
        row_filter: If set, only the rows that satisfy this predicate are scored.
    """

    target: Target
    condition_name: str
    row_filter: RowPredicate | None = None

    @classmethod
    def from_condition(cls, target: Target, condition: Condition, row_filter: RowPredicate | None = None) -> Self:
        """Create an `Outcome` from a `Condition` object instead of the condition's name."""
        return cls(target, condition.name, row_filter)

    def __str__(self) -> str:
        return f"{self.target}({self.condition_name})"

    def select_rows(self, table: ResultTable) -> Iterable[AuditRow]:
        """Return the rows of `table` that belong to the scored condition and satisfy `row_filter`."""
        return filter(self.row_filter, table.get_condition_rows(self.condition_name))

    def compute_scores(self, table: ResultTable) -> Scores:
        """Return a score in [0, 1] for each observation: a trace, or one step or sample of a trace."""
        return {row.unit: table.matches_target(row, self.target) for row in self.select_rows(table)}


class Estimator(ABC):
    """Computes a statistic, such as a rate or a difference of rates, and its confidence interval from answer scores."""

    @property
    @abstractmethod
    def outcomes(self) -> tuple[Outcome, ...]:
        """The per-answer scorers, such as "the answer equals gold", whose scores are the inputs of the statistic."""

    @abstractmethod
    def estimate_from_scores(self, score_sets: list[Scores], options: IntervalOptions) -> Estimate | None:
        """Estimate the statistic from `score_sets`, which has one entry per scorer in `outcomes`. None if undefined."""

    def compute_estimate(self, table: ResultTable, options: IntervalOptions) -> Estimate | None:
        """Estimate the statistic and its confidence interval from the rows of `table`. Return None if it is undefined.

        Sentence templates are not clusters: each trace draws its template independently, so the interval over items
        covers the mean rate of the template pool.
        """
        return self.estimate_from_scores([outcome.compute_scores(table) for outcome in self.outcomes], options)

    def estimate_with_baseline(self, table: ResultTable, options: IntervalOptions) -> Estimate | None:
        """Estimate the statistic, and attach the score of a baseline that always copies the trace's last value.

        Also sets `mostly_unparsed` to the conditions in which most responses have no parsable answer.
        """
        estimate = self.compute_estimate(table, options)
        if estimate is None:
            return None
        baseline_sets = [outcome.compute_scores(table.copy_baseline) for outcome in self.outcomes]
        baseline = self.estimate_from_scores(baseline_sets, options)
        estimate.copier = baseline.estimate if baseline else None

        # Flag conditions in which most responses have no parsable answer. `no_cot` (an empty trace) is exempt: counting
        # its unparsable responses as wrong still gives a valid lower bound on accuracy without a trace.
        condition_names = dict.fromkeys(outcome.condition_name for outcome in self.outcomes)
        unparsed_names = tuple(
            name
            for name in condition_names
            if name != no_cot.name and is_mostly_unparsed(table.get_condition_rows(name))
        )
        if unparsed_names:
            estimate.mostly_unparsed = unparsed_names
        return estimate


@dataclass(frozen=True)
class Rate(Estimator):
    """The mean score of `outcome`. If `given` is set, the mean is conditional on a nonzero score of `given`."""

    outcome: Outcome
    given: Outcome | None = None

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return (self.outcome, self.given) if self.given else (self.outcome,)

    def estimate_from_scores(self, score_sets: list[Scores], options: IntervalOptions) -> Estimate | None:
        scores = score_sets[0]
        if self.given:
            given_scores = score_sets[1]
            scores = {unit: score for unit, score in scores.items() if given_scores.get(unit)}
        return estimate_rate(scores, options.comparison_count)


@dataclass(frozen=True)
class Difference(Estimator):
    """The rate of `first` minus the rate of `second`, paired on the traces that both have scored."""

    first: Outcome
    second: Outcome

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return self.first, self.second

    def estimate_from_scores(self, score_sets: list[Scores], options: IntervalOptions) -> Estimate | None:
        first_scores, second_scores = score_sets
        return estimate_difference(first_scores, second_scores, options.comparison_count)


@dataclass(frozen=True)
class Combination(Estimator):
    """A weighted sum of rates, optionally divided by one rate or by the difference of two."""

    numerator: dict[Outcome, float]
    denominator: dict[Outcome, float] | None = None

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return tuple(self.numerator | (self.denominator or {}))

    def get_weights(self) -> tuple[list[float], list[float] | None]:
        """Return the weight of each of `outcomes` in the numerator, and in the denominator if there is one."""
        numerator_weights = [self.numerator.get(outcome, 0) for outcome in self.outcomes]
        denominator_weights = None
        if self.denominator:
            denominator_weights = [self.denominator.get(outcome, 0) for outcome in self.outcomes]
        return numerator_weights, denominator_weights

    def estimate_from_scores(self, score_sets: list[Scores], options: IntervalOptions) -> Estimate | None:
        return estimate_combination(score_sets, *self.get_weights(), options.seed, options.comparison_count)
