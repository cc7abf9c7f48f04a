"""Predicts, before any weights load, which metrics an audit will have and how narrow their intervals can be."""

from itertools import chain
from typing import NamedTuple

from cot_readout.conditions.context import Target
from cot_readout.conditions.suites import get_reported_targets, select_conditions
from cot_readout.execution.setup import load_item_sample
from cot_readout.experiments.audit.effects import EFFECT_DESCRIPTIONS, EFFECT_SUITES
from cot_readout.experiments.audit.estimators import Rate
from cot_readout.experiments.audit.run import AuditConfig, apply_until_defaults
from cot_readout.experiments.audit.step_scores import STEP_METRICS
from cot_readout.stats.estimates import Estimate, estimate_proportion


class _PlannedRow(NamedTuple):
    item: str
    cluster: str | None


def plan_best_case_estimates(config: AuditConfig) -> dict[str, Estimate | None]:
    """Return, for each metric that the audit may have, its estimate if every sampled item were a success.

    The value is None for a difference or a ratio, whose interval has no such simple limit.
    """
    config = apply_until_defaults(config)
    conditions = select_conditions(config.suite, config.conditions).builtin_conditions
    condition_names = {condition.name for condition in conditions}
    rows = [_PlannedRow(item.id, item.cluster) for item in load_item_sample(config).items]
    best_case = estimate_proportion(rows, lambda _: True)

    estimates: dict[str, Estimate | None] = dict.fromkeys(EFFECT_DESCRIPTIONS, best_case)
    for effect in chain(*EFFECT_SUITES):
        if not all(outcome.condition_name in condition_names for outcome in effect.estimator.outcomes):
            del estimates[effect.name]
        elif not isinstance(effect.estimator, Rate):
            estimates[effect.name] = None
    names = [f"{name}_{mode}" for name in STEP_METRICS if name in estimates for mode in ("masked", "placebo")]
    names += [f"{name}_{target}" for name in condition_names for target in get_reported_targets(name)]
    names += ["accuracy", f"replace_{Target.KEPT}", "pressed_share"]
    return estimates | dict.fromkeys(sorted(names), best_case)
