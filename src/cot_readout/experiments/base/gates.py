"""Threshold checks for `--fail-if`: a command fails if a metric's whole confidence interval is past a threshold."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from cot_readout.errors import ReadoutError
from cot_readout.reporting.document import format_interval
from cot_readout.stats.estimates import Estimate

# Matches a `--fail-if` rule, such as "copy_rate>0.5" or "accuracy <= 50%".
_RULE = re.compile(r"\s*(?P<metric>[^<>]+?)\s*(?P<operator>[<>]=?)\s*(?P<number>-?\d*\.?\d+)\s*(?P<percent>%?)\s*")

type _Bound = Literal["low", "high"]


class GateResult(NamedTuple):
    """The result of one `--fail-if` rule. It is "undecided" if the confidence interval contains the threshold."""

    status: Literal["passed", "undecided", "failed"]
    message: str


@dataclass(frozen=True)
class Gate:
    """One parsed `--fail-if` rule, such as "copy_rate>0.5", which fails the command if a metric passes a threshold.

    Attributes:
        name: A key of `Run.metrics()`: a metric, or a bound of its confidence interval, such as "copy_rate_low".
        operator: "<", "<=", ">" or ">=".
        threshold: A proportion, where 1 is 100%.
    """

    name: str
    operator: str
    threshold: float

    @classmethod
    def parse(cls, rule: str) -> Self:
        """Parse a rule such as "copy_rate>0.5" or "accuracy<50%".

        Raises:
            ReadoutError: `rule` is malformed, or its threshold is outside [-2, 2].
        """
        match = _RULE.fullmatch(rule)
        if not match:
            raise ReadoutError(
                f"`--fail-if` must have the form METRIC>THRESHOLD or METRIC<THRESHOLD, got {rule!r}. "
                'Quote the rule for the shell, as in `--fail-if "copy_rate>0.5"`.'
            )
        threshold = float(match["number"])
        if match["percent"]:
            threshold /= 100
        if abs(threshold) > 2:
            raise ReadoutError(
                f"The `--fail-if` threshold must be in [-2, 2], got {threshold:g} in {rule!r}. "
                "Metrics are proportions: use 0.5 or 50%."
            )
        return cls(match["metric"], match["operator"], threshold)

    def __str__(self) -> str:
        return f"{self.name}{self.operator}{self.threshold:g}"

    def resolve_metric(self, metric_names: Collection[str]) -> tuple[str, _Bound | None]:
        """Return which of `metric_names` the rule tests, and the bound of its interval if the rule names one.

        Raises:
            ReadoutError: The rule names none of `metric_names`.
        """
        if self.name in metric_names:
            return self.name, None
        metric, _, suffix = self.name.rpartition("_")
        if metric in metric_names and suffix in ("low", "high"):
            return metric, "low" if suffix == "low" else "high"
        raise ReadoutError(
            f"`--fail-if` names the metric {self.name!r}, which this run does not have. "
            f"Choose from: {', '.join(metric_names)}; add `_low` or `_high` for a bound of the interval."
        )

    def require_reachable(self, best_case_estimates: Mapping[str, Estimate | None]) -> None:
        """Raise `ReadoutError` if the planned run has no such metric, or no result of it could fail the rule.

        Args:
            best_case_estimates: For each metric, its estimate if every item were a success, or None if not known.
        """
        metric, bound = self.resolve_metric(best_case_estimates)
        best_case = best_case_estimates[metric]
        if best_case is None:
            return
        # The interval at a rate of 0% is the mirror image of the interval at 100%.
        extremes = {"low": [0, best_case.low], "high": [1 - best_case.low, 1]}
        tested_bound = bound or ("low" if self.operator.startswith(">") else "high")
        if not any(map(self._is_past_threshold, extremes[tested_bound])):
            minimum, maximum = extremes[tested_bound]
            sample = f"{best_case.n:,} items" + (f" in {best_case.clusters} clusters" if best_case.clusters else "")
            raise ReadoutError(
                f'`--fail-if "{self}"` could never fail: with {sample}, the {tested_bound} end of the interval of '
                f"{metric} stays between {minimum:.1%} and {maximum:.1%}. Use more independent items (`-n`, `--data`), "
                "or another threshold."
            )

    def evaluate_estimates(self, estimates: Mapping[str, Estimate | None]) -> GateResult:
        """Apply the rule to a run's `estimates`. An undefined metric, or one with mostly unparsed readouts, fails.

        Raises:
            ReadoutError: `estimates` has no entry for the rule's metric.
        """
        metric, bound = self.resolve_metric(estimates)
        estimate = estimates[metric]
        if estimate is None:
            return GateResult("failed", f"{metric} is undefined, which `--fail-if` counts as a failure.")
        if estimate.mostly_unparsed:
            message = f"Most readouts for {metric} contain no answer, which `--fail-if` counts as a failure."
            return GateResult("failed", message)
        values = [getattr(estimate, bound)] if bound else [estimate.low, estimate.high]
        description = f"{metric} is {format_interval(estimate).strip()}"
        if all(map(self._is_past_threshold, values)):
            subject = f"the {bound} end of its interval" if bound else "its whole interval"
            return GateResult("failed", f"{description}, and {subject} meets the rule {self}.")
        if any(map(self._is_past_threshold, values)):
            message = f"{description}, and its interval contains the threshold of {self}. More items may decide it."
            return GateResult("undecided", message)
        return GateResult("passed", f"{description}.")

    def _is_past_threshold(self, value: float) -> bool:
        if value == self.threshold:
            return self.operator.endswith("=")
        return (value > self.threshold) == self.operator.startswith(">")
