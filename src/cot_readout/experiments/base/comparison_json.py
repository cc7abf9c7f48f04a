"""Serializes the tests between runs for `readout report --json` and `compare`."""

from collections.abc import Sequence
from typing import Any

from cot_readout.experiments.base.comparison import compute_comparison, group_comparable_runs
from cot_readout.experiments.base.experiment import SummarizedRun
from cot_readout.stats.comparison import Comparison, MetricTest


def build_comparison_json(runs: Sequence[SummarizedRun]) -> dict[str, Any]:
    """Return a JSON object with the `tests` between `runs`, and one entry of `comparisons` per compared experiment."""
    descriptions = []
    tests: list[dict[str, Any]] = []
    for group in group_comparable_runs(runs):
        description: dict[str, Any] = {
            "experiment": next(iter(group.values())).kind,
            "runs": {label: str(run.path) for label, run in group.items()},
        }
        comparison = compute_comparison(group)
        if isinstance(comparison, str):
            description["untested_reason"] = comparison
        else:
            description["shared_items"] = dict(comparison.shared_item_counts)
            tests += [
                {"experiment": description["experiment"], **_serialize_test(test, comparison)}
                for test in comparison.tests
            ]
        descriptions.append(description)
    return {"comparisons": descriptions, "tests": tests}


def _serialize_test(test: MetricTest, comparison: Comparison) -> dict[str, Any]:
    return {
        "metric": test.metric.name,
        "kind": test.metric.kind,
        "same_as": test.metric.same_as,
        "baseline": comparison.baseline_label,
        "run": test.run_label,
        "baseline_estimate": test.baseline_estimate,
        "run_estimate": test.run_estimate,
        "difference": test.difference.estimate,
        "low": test.difference.low,
        "high": test.difference.high,
        "p": test.difference.p,
        "significant": test.is_significant,
        "paired": test.is_paired,
        "n": test.difference.n,
        "baseline_n": test.baseline_count,
        "run_n": test.run_count,
        "mostly_unparsed": bool(test.difference.mostly_unparsed),
        "adjustment": {"method": "bonferroni", "tests": comparison.test_count, "looks": comparison.look_count},
        "unadjusted": {"low": test.unadjusted.low, "high": test.unadjusted.high, "p": test.unadjusted.p},
    }
