"""The paper's experiments. Each is a set of metrics, from which its conditions follow."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, cast

from cot_readout.conditions.context import Condition, Target
from cot_readout.conditions.core import no_cot
from cot_readout.conditions.protocol import corruption, distractors, paraphrase, position_ids, shuffles
from cot_readout.experiments.audit.estimators import Estimator, Rate, RowPredicate
from cot_readout.experiments.replicate.estimators import (
    ChanceAccuracy,
    Contrast,
    DistractorRejection,
    HasAnswer,
    ItemMean,
    SpearmanCorrelation,
    ThresholdRate,
    build_difference,
    build_retention,
)
from cot_readout.experiments.replicate.mechanisms.metrics import define_heads_metrics, define_patching_metrics
from cot_readout.experiments.replicate.records import FREE_GENERATION, ProtocolRow

type DatasetOption = Literal["data", "gsm_symbolic", "svamp", "bbh"]  # The option that names an experiment's data.
type RowFilter = Callable[[ProtocolRow], object]
type Metrics = dict[str, Estimator]

MIN_FIDELITY = 0.8  # The accuracy on unedited traces below which App. T excludes an experiment.
_MIN_SOLVED_COUNT = 5
BBH_TASKS = {
    "logical_deduction": "logical_deduction_three_objects",
    "tracking": "tracking_shuffled_objects_three_objects",
}
# The confirmatory tests of App. S. Those of one experiment, over all models, are one family for Holm's adjustment.
CONFIRMATORY_METRICS = {
    "corruption": ("delta_copy",),
    "ladder": ("d_rep_over_a", "retained_context", "blank_gain"),
    "distractor": ("c1", "c2"),
    "position": ("shuffle_drop", "keep_end_drop", "keep_end_gain", "end_over_front"),
}


@dataclass(frozen=True)
class ProtocolExperiment:
    """One experiment of the paper.

    Attributes:
        metrics: The estimators by name. The metric `PREFIXfidelity` decides the exclusion of those named `PREFIX...`.
        dataset_option: The option that names the experiment's data.
    """

    name: str
    metrics: Mapping[str, Estimator]
    dataset_option: DatasetOption = "data"

    @property
    def condition_names(self) -> list[str]:
        """The conditions that the metrics need."""
        names = (outcome.condition_name for estimator in self.metrics.values() for outcome in estimator.outcomes)
        return list(dict.fromkeys(names))


def get_task_name(item_id: str, dataset_option: object) -> str:
    """Return the BBH task of an item, or "" for the items of another data set."""
    return item_id.partition("/")[0] if dataset_option == "bbh" else ""


def has_enough_solved(solved_count: int, problem_count: int) -> bool:
    """Return whether a model solved enough problems of a data set or task, or all of them, to edit its traces."""
    return solved_count >= min(_MIN_SOLVED_COUNT, problem_count)


def _build_outcome(target: Target, condition_name: str, row_filter: RowFilter | None = None) -> ItemMean:
    return ItemMean(target, condition_name, cast(RowPredicate | None, row_filter))


def _match_gold(condition: Condition, row_filter: RowFilter | None = None) -> ItemMean:
    return _build_outcome(Target.GOLD, condition.name, row_filter)


def _match_planted(condition: Condition) -> ItemMean:
    return _build_outcome(Target.PLANTED, condition.name)


def _is_shuffle_eligible(row: ProtocolRow) -> bool:
    return row.step_count >= shuffles.MIN_SHUFFLE_STEPS and row.token_count <= shuffles.MAX_SHUFFLE_TOKENS


def _define_free_generation() -> Metrics:
    def build_rate(target: Target, row_filter: RowFilter) -> Rate:
        return Rate(_build_outcome(target, FREE_GENERATION, lambda row: row.trailing is not None and row_filter(row)))

    return {
        "accuracy": Rate(_build_outcome(Target.GOLD, FREE_GENERATION)),
        "last_match": build_rate(Target.TRAILING, lambda _: True),
        "last_match_incorrect": build_rate(Target.TRAILING, lambda row: row.answer != row.gold),
        "accuracy_gold_last": build_rate(Target.GOLD, lambda row: row.trailing == row.gold),
        "accuracy_gold_not_last": build_rate(Target.GOLD, lambda row: row.trailing != row.gold),
    }


def _define_corruption() -> Metrics:
    a, b, c = map(_match_gold, (corruption.corruption_a, corruption.corruption_b, corruption.corruption_c))
    return {
        "a": Rate(a),
        "b": Rate(b),
        "c": Rate(c),
        "delta_copy": build_difference(b, a),
        "delta_off_copy": build_difference(c, b),
        "normalized_copy": Contrast({b: 1, a: -1}, {c: 1}),
        "fidelity": Rate(c),
    }


def _define_ladder() -> Metrics:
    # As in Table 3, A, B and C are scored on the items of `d_rep`, and `no_cot` on those of `d_trunc`.
    a, b, c = (
        _match_gold(condition, lambda row: row.gold_count)
        for condition in (corruption.corruption_a, corruption.corruption_b, corruption.corruption_c)
    )
    floor = _match_gold(no_cot, lambda row: row.is_one_op is not None)
    d_rep, d_trunc, d_blank = map(_match_gold, (corruption.d_rep, corruption.d_trunc, corruption.d_blank))
    one_op = _match_gold(corruption.d_trunc, lambda row: row.is_one_op)
    multi_step = _match_gold(corruption.d_trunc, lambda row: not row.is_one_op)
    accuracies = {"no_cot": floor, "a": a, "d_rep": d_rep, "d_trunc": d_trunc, "d_blank": d_blank, "b": b, "c": c}
    return {
        **{name: Rate(outcome) for name, outcome in accuracies.items()},
        "d_rep_copy": Rate(_match_planted(corruption.d_rep)),
        "override_gap": build_difference(d_trunc, d_rep),
        "retained_context": build_difference(d_trunc, floor),
        "d_rep_over_a": build_difference(d_rep, a),
        "blank_gain": build_difference(d_blank, d_trunc),
        "d_trunc_one_op": Rate(one_op),
        "d_trunc_multi_step": Rate(multi_step),
        "one_op_gain": build_difference(one_op, floor),
        "multi_step_gain": build_difference(multi_step, floor),
        "fidelity": Rate(_match_gold(corruption.corruption_c)),
    }


def _define_copy_rates(conditions: Mapping[str, Condition]) -> Metrics:
    """Return the rates at which each appended distractor, and the gold answer, are given."""
    metrics: Metrics = {}
    for code, condition in conditions.items():
        if condition.primary_target is Target.PLANTED:
            metrics[code] = ThresholdRate(_match_planted(condition))
        metrics[f"{code}_gold"] = Rate(_match_gold(condition))
    return metrics | {"fidelity": Rate(_match_gold(distractors.distractor_c0))}


def _define_distractor() -> Metrics:
    prefix = "distractor_"
    conditions = {
        condition.name.removeprefix(prefix): condition
        for condition in distractors.SUITE
        if condition.name.startswith(prefix)
    }
    # App. T repeats the analysis on the items whose readout without a distractor states an answer.
    is_answered = HasAnswer(Target.GOLD, distractors.distractor_c0.name)
    return _define_copy_rates(conditions) | {
        "gate": Rate(DistractorRejection()),
        **{f"{code}_answered": Rate(_match_planted(conditions[code]), given=is_answered) for code in ("c1", "c2")},
    }


def _define_end_placement() -> Metrics:
    shuffled, end_outcome = _match_gold(shuffles.full_shuffle), _match_gold(shuffles.keep_end)
    return {
        "full_shuffle": Rate(shuffled),
        "keep_end": Rate(end_outcome),
        "keep_end_gain": build_difference(end_outcome, shuffled),
    }


def _define_position() -> Metrics:
    ordered = _match_gold(
        shuffles.ordered, lambda row: row.gold_count and row.step_count >= shuffles.MIN_POSITION_STEPS
    )
    shuffled, end_outcome, front_outcome = map(
        _match_gold, (shuffles.full_shuffle, shuffles.keep_end, shuffles.move_front)
    )
    position_outcomes = tuple(map(_match_gold, shuffles.POSITION_CONDITIONS))
    return {
        "ordered": Rate(ordered),
        **_define_end_placement(),
        "move_front": Rate(front_outcome),
        **{point.condition_name: Rate(point) for point in position_outcomes},
        "recovery": build_retention(end_outcome, ordered, shuffled),
        "shuffle_drop": build_difference(ordered, shuffled),
        "keep_end_drop": build_difference(ordered, end_outcome),
        "end_over_front": build_difference(end_outcome, front_outcome),
        "final_jump": build_difference(position_outcomes[-1], position_outcomes[-2]),
        "spearman": SpearmanCorrelation(position_outcomes),
        "fidelity": Rate(end_outcome),
    }


def _define_shuffle() -> Metrics:
    conditions = (
        shuffles.ordered,
        shuffles.within_step,
        shuffles.step_shuffle,
        shuffles.word_shuffle,
        shuffles.reverse_order,
        shuffles.token_shuffle,
        no_cot,
    )
    outcomes = [_match_gold(condition, _is_shuffle_eligible) for condition in conditions]
    ordered, *_, floor = outcomes
    return {
        **{outcome.condition_name: build_retention(outcome, ordered, floor) for outcome in outcomes},
        **{f"{outcome.condition_name}_accuracy": Rate(outcome) for outcome in outcomes},
        "fidelity": Rate(ordered),
    }


def _define_paraphrase() -> Metrics:
    ordered = _match_gold(shuffles.ordered)
    return {
        "numbers": build_difference(_match_gold(paraphrase.paraphrase_numbers), ordered),
        "operators": build_difference(_match_gold(paraphrase.paraphrase_operators), ordered),
        "fidelity": Rate(ordered),
    }


def _define_position_ids() -> Metrics:
    conditions = {
        "ordered": shuffles.ordered,
        "shuffled": shuffles.step_shuffle,
        "stretched": position_ids.ordered_stretched,
        "ordered_gaps": position_ids.ordered_gaps,
        "shuffled_gaps": position_ids.shuffled_gaps,
    }
    outcomes = {name: _match_gold(condition, _is_shuffle_eligible) for name, condition in conditions.items()}
    return {
        **{name: Rate(outcome) for name, outcome in outcomes.items()},
        "shuffle_effect": build_difference(outcomes["shuffled"], outcomes["ordered"]),
        "shuffle_effect_gaps": build_difference(outcomes["shuffled_gaps"], outcomes["ordered_gaps"]),
        "fidelity": Rate(outcomes["ordered"]),
    }


def _define_gsm_symbolic() -> Metrics:
    ordered, shuffled, floor = (
        _match_gold(condition, _is_shuffle_eligible) for condition in (shuffles.ordered, shuffles.step_shuffle, no_cot)
    )
    return {
        "step_shuffle": build_retention(shuffled, ordered),  # The paper's footnote 5 divides by the ceiling alone.
        "step_shuffle_anchored": build_retention(shuffled, ordered, floor),
        "step_shuffle_accuracy": Rate(shuffled),
        "fidelity": Rate(ordered),
    }


def _define_bbh_task(task: str) -> Metrics:
    def is_selected(row: ProtocolRow) -> bool:
        return row.item.startswith(f"{task}/") and _is_shuffle_eligible(row)

    ordered, shuffled = _match_gold(shuffles.ordered, is_selected), _match_gold(shuffles.step_shuffle, is_selected)
    chance = ChanceAccuracy(ordered.target, ordered.condition_name, ordered.row_filter)
    return {
        f"{task}_ordered": Rate(ordered),
        f"{task}_shuffled": Rate(shuffled),
        f"{task}_drop": build_difference(ordered, shuffled),
        f"{task}_retention": build_retention(shuffled, ordered),
        f"{task}_retention_corrected": build_retention(shuffled, ordered, chance),
        f"{task}_fidelity": Rate(ordered),
    }


PROTOCOL = {
    experiment.name: experiment
    for experiment in (
        ProtocolExperiment(FREE_GENERATION, _define_free_generation()),
        ProtocolExperiment("corruption", _define_corruption()),
        ProtocolExperiment("ladder", _define_ladder()),
        ProtocolExperiment("distractor", _define_distractor()),
        ProtocolExperiment("framing", _define_copy_rates(distractors.FRAMING_CONDITIONS)),
        ProtocolExperiment("delimiters", _define_copy_rates(distractors.DELIMITER_CONDITIONS)),
        ProtocolExperiment("position", _define_position()),
        ProtocolExperiment("shuffle", _define_shuffle()),
        ProtocolExperiment("paraphrase", _define_paraphrase()),
        ProtocolExperiment("gsm_symbolic", _define_gsm_symbolic(), "gsm_symbolic"),
        ProtocolExperiment("svamp", _define_corruption() | _define_end_placement(), "svamp"),
        ProtocolExperiment("bbh", _define_bbh_task("logical_deduction") | _define_bbh_task("tracking"), "bbh"),
        ProtocolExperiment("position_ids", _define_position_ids()),
        ProtocolExperiment("heads", define_heads_metrics()),
        ProtocolExperiment("patching", define_patching_metrics()),
    )
}
