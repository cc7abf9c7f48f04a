"""Tests each metric of each later run against the first run, with pairing where the runs share most problems."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cot_readout.experiments.base.experiment import RunObservations
from cot_readout.stats.comparison import Comparison, MetricSample, MetricTest
from cot_readout.stats.two_sample import Sample, estimate_sample_difference

# A test is paired if the runs share at least this fraction of the observations of the run that has fewer.
_MIN_PAIRED_FRACTION = 0.5


class _ProblemKey(NamedTuple):
    """The key that matches an item across runs. `occurrence` distinguishes duplicates of one problem."""

    problem: Hashable
    occurrence: int


@dataclass(frozen=True)
class _PlannedTest:
    """The data of one test. It is collected before any test runs, because the adjustment depends on their number."""

    metric: MetricSample
    run_label: str
    baseline: Sample
    other: Sample
    is_paired: bool
    is_mostly_unparsed: bool

    def run_test(self, test_count: int, look_count: int) -> MetricTest | None:
        """Return the result, or None for a ratio whose adjusted interval is unbounded."""
        difference = estimate_sample_difference(self.other, self.baseline, self.is_paired, test_count * look_count)
        unadjusted = estimate_sample_difference(self.other, self.baseline, self.is_paired, look_count)
        if difference is None or unadjusted is None:
            return None
        if self.is_mostly_unparsed:
            difference.mostly_unparsed = unadjusted.mostly_unparsed = (self.metric.name,)
        return MetricTest(
            metric=self.metric,
            run_label=self.run_label,
            is_paired=self.is_paired,
            baseline_estimate=self.baseline.estimate,
            run_estimate=self.other.estimate,
            baseline_count=len(self.baseline.scores),
            run_count=len(self.other.scores),
            difference=difference,
            unadjusted=unadjusted,
        )


def run_metric_tests(observations_by_run: Mapping[str, RunObservations], look_count: int = 1) -> Comparison:
    """Test every metric of each later run against the first run, with a Bonferroni correction over all the tests.

    Args:
        observations_by_run: The observations by run label. The first run is the baseline.
        look_count: The largest number of sample sizes at which any of the runs could have stopped.
    """
    (baseline_label, baseline), *other_runs = observations_by_run.items()
    planned_tests = [test for label, other in other_runs for test in _plan_tests(baseline, other, label)]
    test_count = len({(test.run_label, test.metric.same_as or test.metric.name) for test in planned_tests})
    tests = [result for test in planned_tests if (result := test.run_test(test_count, look_count))]
    baseline_problems = _collect_scored_problems(baseline)
    shared_item_counts = {label: len(baseline_problems & _collect_scored_problems(run)) for label, run in other_runs}
    return Comparison(baseline_label, tests, shared_item_counts, test_count, look_count)


def _plan_tests(baseline: RunObservations, other: RunObservations, run_label: str) -> list[_PlannedTest]:
    """Return one test for each metric that is defined in both runs."""
    baseline_problems, other_problems = _number_problems(baseline), _number_problems(other)
    cluster_indices = _merge_clusters([baseline, other])
    other_metrics = {metric.name: metric for metric in other.metrics}
    tests = []
    for metric in baseline.metrics:
        other_metric = other_metrics.get(metric.name)
        if other_metric is None or not metric.scores or not other_metric.scores:
            continue
        score_maps = [
            {(baseline_problems[key.item], key.detail): scores for key, scores in metric.scores.items()},
            {(other_problems[key.item], key.detail): scores for key, scores in other_metric.scores.items()},
        ]
        shared_keys = [key for key in score_maps[0] if key in score_maps[1]]
        is_paired = len(shared_keys) >= _MIN_PAIRED_FRACTION * min(map(len, score_maps))
        if is_paired:
            score_maps = [{key: score_map[key] for key in shared_keys} for score_map in score_maps]
        baseline_sample, other_sample = (
            Sample(
                np.array(list(score_map.values()), dtype=float),
                np.array([cluster_indices[problem_key.problem] for problem_key, _ in score_map]),
                metric.numerator_weights,
                metric.denominator_weights,
            )
            for score_map in score_maps
        )
        if baseline_sample.is_defined and other_sample.is_defined:
            is_mostly_unparsed = metric.is_mostly_unparsed or other_metric.is_mostly_unparsed
            tests.append(_PlannedTest(metric, run_label, baseline_sample, other_sample, is_paired, is_mostly_unparsed))
    return tests


def _merge_clusters(runs: Sequence[RunObservations]) -> dict[Hashable, int]:
    """Map each problem of `runs` to a cluster index, merging the clusters that share a name or a problem."""
    from scipy.cluster.hierarchy import DisjointSet

    items = [item for run in runs for item in run.items.values()]
    nodes = DisjointSet(("problem", item.problem) for item in items)
    for item in items:
        if item.cluster is not None:
            nodes.add(("cluster", item.cluster))
            nodes.merge(("cluster", item.cluster), ("problem", item.problem))
    index_by_root: dict[Hashable, int] = {}
    return {
        item.problem: index_by_root.setdefault(nodes["problem", item.problem], len(index_by_root)) for item in items
    }


def _number_problems(run: RunObservations) -> dict[str, _ProblemKey]:
    """Map each item ID to its problem and an occurrence number, so that repeated problems get distinct keys."""
    occurrence_counts: Counter[Hashable] = Counter()
    problem_keys = {}
    for item_id in sorted(run.items):
        problem = run.items[item_id].problem
        occurrence_counts[problem] += 1
        problem_keys[item_id] = _ProblemKey(problem, occurrence_counts[problem])
    return problem_keys


def _collect_scored_problems(run: RunObservations) -> set[_ProblemKey]:
    problem_keys = _number_problems(run)
    return {problem_keys[key.item] for metric in run.metrics for key in metric.scores}
