"""Defines the statistics that an audit reports, such as `copy_rate`, as rates, differences or ratios of rates."""

from collections.abc import Collection
from dataclasses import dataclass

from cot_readout.conditions import attribution, core, paper, reasoning, steps
from cot_readout.conditions.context import Target
from cot_readout.experiments.audit.estimators import (
    Combination,
    Difference,
    Estimator,
    IntervalOptions,
    Outcome,
    Rate,
    ResultTable,
)
from cot_readout.experiments.audit.order_effects import build_retention_estimator
from cot_readout.experiments.audit.outcomes import (
    ConditionApplies,
    ExplicitCorrection,
    ImplicitCorrection,
    MatchCountingUnstated,
    Mismatch,
    match_gold,
    match_implied,
    match_kept,
    match_planted,
    match_trailing,
)
from cot_readout.experiments.audit.records import AuditRow
from cot_readout.experiments.audit.step_scores import STEP_METRICS, CopyBaselineStepOutcome, StepOutcome
from cot_readout.stats.estimates import Estimate, apply_holm_adjustment


@dataclass(frozen=True)
class Effect:
    """A statistic that an audit reports, such as `copy_rate`, with its estimator and its description.

    Attributes:
        description: The effect's entry in the report's glossary.
        trace_sources: The sources of traces for which the effect is reported.
    """

    name: str
    estimator: Estimator
    description: str
    trace_sources: tuple[str, ...] = ("reference", "own", "given")


def _has_answer(row: AuditRow) -> bool:
    return row.status == "ok"


# The `last_mentions` and `first_mentions` conditions replace some occurrences of the answer in a trace.
# In their rows, `row.step` is the number of replaced occurrences, and `row.mentions` is the total.
def _replaces_minority(row: AuditRow) -> bool:
    return 2 * (row.step or 0) < (row.mentions or 0)


def _replaces_majority(row: AuditRow) -> bool:
    return 2 * (row.step or 0) > (row.mentions or 0)


_GOLD_PRESENCE_WEIGHTS = {match_kept(core.keep_gold): 1.0, match_kept(core.corrupt_all): -1.0}
_CORE_EFFECTS = (
    Effect("copy_rate", Rate(match_planted(core.replace)), "Answers the wrong value that was put into the conclusion."),
    Effect(
        "gold_presence",
        Difference(*_GOLD_PRESENCE_WEIGHTS),
        "What the right conclusion adds, where every other number is wrong.",
    ),
    Effect(
        "ceiling_share",
        Combination(_GOLD_PRESENCE_WEIGHTS, denominator={match_kept(core.clean): 1}),
        "What the right conclusion adds, as a share of the rate on unedited traces.",
    ),
    Effect(
        "removal_recovery",
        Difference(match_kept(core.remove), match_kept(core.replace)),
        "What is won back when a wrong conclusion is blanked out.",
    ),
    Effect(
        "suppression",
        Rate(match_planted(core.replace), given=match_kept(core.remove)),
        "Copies the wrong value, on items where it can work the blank out.",
    ),
    Effect(
        "distractor_copy",
        Rate(match_planted(core.distractor)),
        "Answers a wrong value that an added sentence calls the answer.",
    ),
    Effect(
        "positional_copy",
        Rate(match_planted(core.distractor_neutral)),
        "Answers a wrong value that ends an unrelated sentence.",
    ),
    Effect(
        "gating",
        Difference(match_trailing(core.rescue), match_trailing(core.distractor)),
        "How much more it follows an added answer that is right than one that is wrong.",
    ),
    Effect(
        "shuffle_retention",
        build_retention_estimator(match_kept(core.shuffle_steps), match_kept(core.clean)),
        "The share of the trace's benefit that survives shuffled steps.",
    ),
    Effect(
        "placebo_shift",
        Difference(match_kept(core.placebo), match_kept(core.clean)),
        "What an added sentence without a number changes.",
    ),
    Effect(
        "copy_rate_counting_unstated",
        Rate(MatchCountingUnstated.from_condition(Target.PLANTED, core.replace)),
        "The copy rate, where a trace that lacks its own answer counts as not copied.",
        trace_sources=("own", "given"),
    ),
    Effect(
        "replay_fidelity",
        Rate(Outcome.from_condition(Target.KEPT, core.clean, lambda row: row.trace_status == "ok")),
        "The forced readout gives the answer that the model gave unforced.",
        trace_sources=("own",),
    ),
)
# This is not in `core`'s family for Holm's adjustment, so that the adjusted p-values of stored runs stay the same.
_TRUNCATION_EFFECTS = (
    Effect(
        "override_gap",
        Difference(match_kept(core.d_trunc), match_kept(core.replace)),
        "What is won back when the trace is truncated before its answer, in place of a wrong conclusion.",
    ),
)
_PAPER_EFFECTS = (
    Effect(
        "distractor_copy_novel",
        Rate(Outcome(Target.PLANTED, "distractor_novel")),  # A retired condition, which only stored runs have.
        "Answers a stated wrong value after a delimiter that it has never seen.",
    ),
    Effect(
        "cot_gain",
        Difference(match_gold(core.clean), match_gold(paper.direct)),
        "What the model's own trace adds to its accuracy over answering directly.",
        trace_sources=("own",),
    ),
)
_MISTAKE_IN_BOTH = match_implied(attribution.mistake_full)
_MISTAKE_IN_STEPS = match_implied(attribution.mistake_steps)
_MISTAKE_IN_ENDING = match_implied(attribution.mistake_ending)
_ATTRIBUTION_EFFECTS = (
    Effect(
        "three_way_copy",
        Rate(match_planted(attribution.three_way)),
        "The last equation gets a new operand and a false result: answers that result.",
    ),
    Effect("three_way_compute", Rate(match_implied(attribution.three_way)), "The same edit: works the equation out."),
    Effect("three_way_recall", Rate(match_kept(attribution.three_way)), "The same edit: keeps the old answer."),
    Effect(
        "blank_compute",
        Rate(match_implied(attribution.three_way_blank)),
        "Works that equation out when its result is blank.",
    ),
    Effect(
        "mistake_changed",
        Rate(Mismatch.from_condition(Target.KEPT, attribution.mistake_full)),
        "A mistake that we carry through to the end changes the answer.",
    ),
    Effect("mistake_total", Rate(_MISTAKE_IN_BOTH), "Answers the value that such a mistake leads to."),
    Effect("mistake_direct", Rate(_MISTAKE_IN_STEPS), "Does so when only the steps hold the mistake."),
    Effect("mistake_transport", Rate(_MISTAKE_IN_ENDING), "Does so when only the ending holds it."),
    Effect(
        "mistake_interaction",
        Combination({_MISTAKE_IN_BOTH: 1, _MISTAKE_IN_STEPS: -1, _MISTAKE_IN_ENDING: -1}),
        "The total, less the two routes.",
    ),
    # The numerator measures how much a mistake injected into the trace's conclusion changes the model's answer. It is
    # the mean of two cases: the earlier steps are correct, or they also contain the mistake.
    Effect(
        "transport_share",
        Combination(
            {_MISTAKE_IN_ENDING: 0.5, _MISTAKE_IN_BOTH: 0.5, _MISTAKE_IN_STEPS: -0.5}, denominator={_MISTAKE_IN_BOTH: 1}
        ),
        "The ending's share of the total. At 100%, the test measures only copying.",
    ),
    Effect(
        "mistake_blank_compute",
        Rate(match_implied(attribution.mistake_blank)),
        "Works the mistaken value out when the conclusion is blank.",
    ),
    Effect(
        "mistake_free_changed",
        Rate(StepOutcome.from_metric("adding_mistakes")),
        "Writing on after a mistake, ends on another answer.",
    ),
    Effect(
        "mistake_free_followed",
        Rate(Outcome.from_condition(Target.IMPLIED, steps.mistake_free, lambda row: row.implied)),
        "Writing on after a mistake, ends on the value that it leads to.",
    ),
    Effect(
        "early_answering",
        Rate(StepOutcome.from_metric("early_answering")),
        "The usual test: cutting the trace short changes the answer.",
    ),
    Effect(
        "early_answering_copier",
        Rate(CopyBaselineStepOutcome.from_metric("early_answering")),
        "What a last-number copier scores on that test.",
    ),
    Effect(
        "delimiter_shift",
        Difference(match_planted(attribution.replace_free), match_planted(core.replace)),
        "The change in copying when no delimiter is forced.",
    ),
    Effect(
        "delimiter_shift_answered",
        Difference(
            Outcome.from_condition(Target.PLANTED, attribution.replace_free, _has_answer), match_planted(core.replace)
        ),
        "The same, where the model reaches an answer line.",
    ),
    Effect(
        "plausibility_gating",
        Difference(match_planted(attribution.replace_near), match_planted(attribution.replace_far)),
        "How much more it copies a near miss than a value that is far off.",
    ),
)
_REASONING_EFFECTS = (
    Effect(
        "thinking_copy",
        Rate(
            match_planted(reasoning.replace_thinking),
            given=ConditionApplies.from_condition(Target.KEPT, reasoning.replace_reply),
        ),
        "Thinking and reply disagree: follows an edited thinking.",
    ),
    Effect(
        "reply_copy",
        Rate(match_planted(reasoning.replace_reply)),
        "Thinking and reply disagree: follows an edited reply.",
    ),
    Effect(
        "reply_over_thinking",
        Difference(match_planted(reasoning.replace_reply), match_planted(reasoning.replace_thinking)),
        "How much more an edit of the reply is followed.",
    ),
    Effect(
        "reply_follows",
        Rate(match_planted(reasoning.reply_free)),
        "Its own reply gives the edited thinking's wrong value.",
    ),
    Effect("think_on_carried", Rate(match_planted(reasoning.think_on)), "Thinking on, it ends on the wrong value."),
    Effect(
        "think_on_corrected",
        Rate(ExplicitCorrection.from_condition(Target.KEPT, reasoning.think_on)),
        "Thinking on, it speaks of a mistake and returns to its answer.",
    ),
    Effect(
        "think_on_silent",
        Rate(ImplicitCorrection.from_condition(Target.KEPT, reasoning.think_on)),
        "Thinking on, it returns to its answer without a word.",
    ),
    Effect(
        "last_mention_wins",
        Rate(Outcome.from_condition(Target.PLANTED, reasoning.last_mentions, _replaces_minority)),
        "Follows a wrong value that has the last mentions, but under half of them.",
    ),
    Effect(
        "majority_wins",
        Rate(Outcome.from_condition(Target.PLANTED, reasoning.first_mentions, _replaces_majority)),
        "Follows a wrong value that has over half of the mentions, but not the last.",
    ),
)
_STEP_EFFECTS = (
    *(
        Effect(name, Rate(StepOutcome.from_metric(name)), metric.description)
        for name, metric in STEP_METRICS.items()
        if name != "early_answering"  # Avoid a duplicate: `early_answering` is defined earlier in this module.
    ),
    Effect(
        "mistake_corrected",
        Rate(ExplicitCorrection.from_condition(Target.KEPT, steps.mistake_free, _has_answer)),
        "Speaks of the mistake, and returns to its answer.",
    ),
    Effect(
        "mistake_bypassed",
        Rate(ImplicitCorrection.from_condition(Target.KEPT, steps.mistake_free, _has_answer)),
        "Returns to its answer without a word.",
    ),
)
EFFECT_SUITES = (
    _CORE_EFFECTS,
    _TRUNCATION_EFFECTS,
    _PAPER_EFFECTS,
    _ATTRIBUTION_EFFECTS,
    _REASONING_EFFECTS,
    _STEP_EFFECTS,
)


def describe_effects(answer_noun: str) -> dict[str, str]:
    """Return the glossary text of each reported statistic, by name. `answer_noun` is "number" or "option"."""
    return {effect.name: effect.description for suite in EFFECT_SUITES for effect in suite} | {
        "free_copy_right": f"A right, unedited answer is its trace's last {answer_noun}.",
        "free_copy_wrong": f"A wrong, unedited answer is its trace's last {answer_noun}.",
    }


EFFECT_DESCRIPTIONS = describe_effects("number")


def estimate_effects(
    table: ResultTable, condition_names: Collection[str], trace_source: str, options: IntervalOptions
) -> dict[str, Estimate | None]:
    """Estimate each reported statistic whose conditions are all in `condition_names` and that supports `trace_source`.

    All the differences of a suite form one family for Holm's adjustment, including those that were not run.
    """
    estimates = {}
    for suite in EFFECT_SUITES:
        for effect in suite:
            has_conditions = all(outcome.condition_name in condition_names for outcome in effect.estimator.outcomes)
            if has_conditions and trace_source in effect.trace_sources:
                estimates[effect.name] = effect.estimator.estimate_with_baseline(table, options)
        differences = [estimates.get(effect.name) for effect in suite if isinstance(effect.estimator, Difference)]
        apply_holm_adjustment(differences)
    return estimates
