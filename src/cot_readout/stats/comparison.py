"""The inputs and results of significance tests that compare a metric between two runs."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from cot_readout.stats.estimates import Estimate

SIGNIFICANCE_LEVEL = 0.05

type MetricKind = Literal["condition", "effect"]


class ObservationKey(NamedTuple):
    """Identifies one observation within a run.

    Attributes:
        item: The item ID.
        detail: Distinguishes several observations of one item, such as samples or edits of different steps.
    """

    item: str
    detail: Hashable = None


@dataclass(frozen=True)
class MetricSample:
    """One run's observations of a metric, which is a rate, a weighted sum of rates, or a ratio of two such sums.

    Attributes:
        kind: "condition" for the rate under one condition, or "effect" for a named statistic such as `gating`.
        scores: For each observation, one score in [0, 1] per rate.
        numerator_weights: One weight per rate.
        denominator_weights: One weight per rate, selecting one rate or the difference of two; None unless a ratio.
        same_as: The name of an earlier metric with the same definition, if any. The two count as one test.
        is_mostly_unparsed: Whether most model outputs behind the metric have no answer.
        description: What the metric counts, in plain words.
    """

    name: str
    kind: MetricKind
    scores: Mapping[ObservationKey, Sequence[float]]
    numerator_weights: Sequence[float] = (1,)
    denominator_weights: Sequence[float] | None = None
    same_as: str | None = None
    is_mostly_unparsed: bool = False
    description: str = ""

    @property
    def is_difference(self) -> bool:
        """Whether the metric is a difference of rates, whose unit is percentage points."""
        return self.denominator_weights is None and min(self.numerator_weights) < 0


class MetricTest(NamedTuple):
    """One metric of one run, tested against the baseline run.

    Attributes:
        metric: The metric's definition, with the baseline run's observations.
        is_paired: Whether the test uses only the observations that both runs have. Otherwise it uses all of them.
        baseline_count: The number of the baseline run's observations that the test uses.
        run_count: The number of the other run's observations that the test uses.
        difference: `run_estimate - baseline_estimate`, with its interval and p-value adjusted for all the tests.
        unadjusted: The same difference, with the interval and p-value that it would have as the only test.
    """

    metric: MetricSample
    run_label: str
    is_paired: bool
    baseline_estimate: float
    run_estimate: float
    baseline_count: int
    run_count: int
    difference: Estimate
    unadjusted: Estimate

    @property
    def is_significant(self) -> bool:
        """Whether the adjusted p-value of the difference between the two runs is below `SIGNIFICANCE_LEVEL`."""
        return (self.difference.p or 0) < SIGNIFICANCE_LEVEL


@dataclass(frozen=True)
class Comparison:
    """The tests of each later run against the first run. Their Bonferroni factor is `test_count * look_count`.

    Attributes:
        shared_item_counts: For each later run's label, the number of its scored items that the baseline also scored.
        test_count: The number of distinct tests.
        look_count: The largest number of sample sizes at which any of the runs could have stopped.
    """

    baseline_label: str
    tests: Sequence[MetricTest]
    shared_item_counts: Mapping[str, int]
    test_count: int
    look_count: int
