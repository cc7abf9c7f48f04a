"""The stored records and the summary of the `heads` experiment. Field names are keys in exports and JSON output."""

from dataclasses import dataclass
from typing import Literal

from cot_readout.experiments.base.experiment import SummarizedRun, Summary
from cot_readout.models.attention import Heads
from cot_readout.stats.estimates import Estimate, Mean, SummaryModel

type ScoreName = Literal["attention", "induction", "estimated_drop", "drop", "patching"]
# The measurement that a record holds. The edited prompt has an injected wrong value, and the clean prompt doesn't.
#   sweep    The wrong-minus-correct logit difference with one head ablated and patched, or with none
#   test     The answer to the edited prompt, with a set of heads ablated
#   restore  The answer to the edited prompt, with a set of heads patched from the clean prompt
#   inject   The answer to the clean prompt, with a set of heads patched from the edited prompt
#   remove   The unablated model's answer when the trace's final value is replaced by "?"
#   look     One head's attention weights
#   text     The log-probability of a passage of ordinary text, with a set of heads ablated
#   skipped  The reason why an item was not measured
type RecordPart = Literal["sweep", "test", "restore", "inject", "remove", "look", "text", "skipped"]
type HeadMatrix = list[list[float]]  # One value per head, indexed as [layer][head].
type HeadsByTask = dict[str, Heads]  # Maps a measurement's database key to the attention heads that it measures.


def get_ranking_score(rank_by: str) -> ScoreName:
    """Return the name of the score that ranks attention heads: `rank_by`, or "drop" for `--rank-by ablation`."""
    scores: dict[str, ScoreName] = {"patching": "patching", "attention": "attention"}
    return scores.get(rank_by, "drop")


def get_overlap_size(head_count: int) -> int:
    """Return k for comparing the top k heads of two rankings: 10, or a quarter of `head_count` if that is fewer."""
    return max(1, min(10, head_count // 4))


@dataclass(kw_only=True)
class ItemMetadata:
    """The fields that all result rows of one dataset item share. A passage for measuring loss sets only `item`."""

    item: str
    cluster: str | None = None
    question: str | None = None
    original_trace: str | None = None
    gold: str | None = None
    trace_answer: str | None = None
    planted: str | None = None


@dataclass(kw_only=True)
class HeadRecord:
    """One measurement of one prompt, with one set of heads ablated or patched."""

    part: RecordPart
    heads: Heads = ()
    scope: str | None = None
    ablation: str | None = None
    ablate_from: int | None = None
    target_ids: tuple[int, ...] | None = None
    logprob: float | None = None
    random: bool = False  # Whether `heads` is a random control set, drawn from the same layers as a tested set.
    status: Literal["ok", "unparsed", "skipped"] = "ok"
    reason: str | None = None
    completion: str | None = None
    answer: str | None = None
    patched_logprob: float | None = None
    rival_id: int | None = None
    contrast: float | None = None  # The logit of the trace's injected wrong value minus the correct value's.
    patched_contrast: float | None = None
    looks_at: list[tuple[str, float]] | None = None  # The prompt's tokens, paired with one head's attention weights.
    # The next three fields hold one score per attention head. Only the "sweep" record with no ablation sets them.
    attention: HeadMatrix | None = None
    induction: HeadMatrix | None = None
    estimated_drop: HeadMatrix | None = None
    trace: str | None = None  # The reasoning trace in the prompt that this measurement ran.
    prompt: str | None = None  # The text of `prompt_ids`.
    prompt_ids: tuple[int, ...] | None = None


@dataclass(kw_only=True)
class HeadRow(HeadRecord, ItemMetadata):
    """An exported result row: one ablation or patching measurement, joined with its dataset item's metadata."""

    def __post_init__(self) -> None:
        # Releases up to 0.6.0 stored no `prompt`, and only the trace with the wrong value, which these parts don't run.
        if self.prompt is None and self.part in ("inject", "remove"):
            self.trace = None

    def matches_planted(self) -> bool:
        """Return whether the model's answer is the wrong value that an edit injected into the trace."""
        return self.answer is not None and self.answer == self.planted

    def matches_trace_answer(self) -> bool:
        """Return whether the model's answer equals the answer of the unedited trace."""
        return self.answer is not None and self.answer == self.trace_answer

    def matches_gold(self) -> bool:
        """Return whether the answer is the dataset's reference answer."""
        return self.answer is not None and self.answer == self.gold


class HeadSetRates(SummaryModel):
    """How often the model gives each answer, such as the injected wrong value, with some heads ablated or patched."""

    copy_rate: Estimate
    gold_rate: Estimate
    random_copy_rate: Estimate | None
    answer_rate: Estimate | None = None
    restored: Estimate | None = None
    random_restored: Estimate | None = None
    injected: Estimate | None = None
    random_injected: Estimate | None = None
    # A difference between two rates of recovering the original answer: with the heads ablated and a wrong value in
    # the trace, minus with no ablation and the trace's final value replaced by "?".
    against_remove: Estimate | None = None


class AnswerCounts(SummaryModel):
    """Counts of test items by answer: the injected wrong value, the gold answer, another, or unparsable."""

    planted: int
    gold: int
    other: int
    unparsed: int


class HeadSetResult(SummaryModel):
    """The results of ablating and patching one set of `k` heads on `n` test items. `k` = 0 is the unablated model."""

    k: int
    n: int
    heads: Heads
    copy_rate: float
    gold_rate: float
    random_copy_rate: float | None
    intervals: HeadSetRates
    answers: AnswerCounts
    text_loss: float | None
    random_text_loss: float | None


class TopHead(SummaryModel):
    """The scores of one top-ranked attention head, averaged over the items used for ranking."""

    head: tuple[int, int]
    drop: Mean | None
    patching: float | None
    attention: float | None
    induction: float | None
    estimated_drop: float | None = None
    effect: Mean | None = None  # The head's patching or ablation effect in logits, as `--rank-by` selects.


class RankingOverlap(SummaryModel):
    """The overlap of the top `k` heads of two rankings, with its chance level and hypergeometric p-value."""

    rankings: tuple[ScoreName, ScoreName]
    k: int
    shared: int
    chance: float
    p: float


class RankingStability(SummaryModel):
    """How well head rankings from two random halves of the items agree: mean top-`k` overlap and rank correlation."""

    of: ScoreName
    k: int
    chance: float
    shared: float
    spearman: float


class EffectDistribution(SummaryModel):
    """How many attention heads account for copying the answer from the trace, and which layers they are in.

    Attributes:
        of: The score that is available for all heads.
        heads: The model's total number of heads.
        heads_for_half: The fewest heads that make up half of the summed positive scores, or None if there are none.
        leader_depths: The relative depth of every top head, from 0 for the first layer to 1 for the last.
    """

    of: ScoreName
    heads: int
    heads_for_half: int | None
    leader_depths: list[float]


class RankingSummary(SummaryModel):
    """The ranking of individual attention heads, with its statistics. It is empty if `--heads` skipped the ranking."""

    ranking: Heads
    scores: dict[ScoreName, list[list[float | None]]] | None
    leaders: list[TopHead]
    overlaps: list[RankingOverlap]
    stability: RankingStability | None
    shape: EffectDistribution | None


class SkipCount(SummaryModel):
    """The number of items that were skipped for one reason."""

    reason: str | None
    count: int


class HeadsSummary(RankingSummary, Summary):
    """The summary of a `heads` run: the ranking of attention heads, and the results of testing the top-ranked sets."""

    ranked_on: int
    tested_on: int
    finding: str
    baseline: HeadSetResult | None
    top_k: list[HeadSetResult]
    skips: list[SkipCount]
    # The smallest set of heads whose patching restores the original answer on significantly over half of the items.
    smallest_set: Heads | None = None
    kept_after_remove: Estimate | None = None

    @property
    def set_results(self) -> list[HeadSetResult]:
        """The results of the unablated model, then those of each tested set of heads, or [] if no set was tested."""
        return [self.baseline, *self.top_k] if self.baseline and self.top_k else []


type HeadsRun = SummarizedRun[HeadRow, HeadsSummary]
