"""Decides when an audit run with `--until` can stop early: at a conclusive verdict, or at narrow enough intervals."""

from typing import Literal

from cot_readout.conditions import core
from cot_readout.conditions.suites import get_reported_targets
from cot_readout.experiments.audit.summary import AuditSummary

VERDICT_CONDITIONS = [
    condition.name for condition in (core.clean, core.no_cot, core.replace, core.distractor, core.rescue)
]


def should_stop(until: Literal["verdict"] | float, summary: AuditSummary) -> bool:
    """Return whether an audit with this interim `summary` has met its stopping criterion.

    Args:
        until: "verdict" to stop at a conclusive verdict, or the largest allowed distance between a rate and a bound
            of its interval, in percentage points.
        summary: The summary of the items so far.
    """
    if until == "verdict":
        return summary.verdict != "inconclusive"
    rates = [summary.rates[name][target] for name in summary.rates for target in get_reported_targets(name)]
    margins = [100 * max(rate.high - rate.estimate, rate.estimate - rate.low) for rate in rates if rate]
    return bool(margins) and all(margin <= until for margin in margins)
