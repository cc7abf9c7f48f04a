"""The stored types of an audit. Their field names are keys in the run's database and in exports."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from cot_readout.conditions.context import Target
from cot_readout.data.traced_item import OutputStatus
from cot_readout.experiments.base.original_outputs import UNDECIDED_REASON, OriginalOutput
from cot_readout.generation import TruncationCause
from cot_readout.stats.estimates import Unit, get_cluster
from cot_readout.traces.trace import ValuePosition


@dataclass(kw_only=True)
class TraceMetadata:
    """The properties of a problem's unedited reasoning trace. Every exported row of that problem repeats them.

    Attributes:
        gold_place: The position of the gold answer among the trace's values.
        trace_answer_text: The answer as the model wrote it. `trace_answer` is its normalized value.
        answer_in_prose: Whether the answer comes from the last sentence, because the trace has no answer line.
        trace_draw: The sample index of the trace, if the model generated several traces for the item.
        mentions: The number of occurrences of the trace's answer in its conclusion (the steps that derive it last).
        states_answer: Whether the trace states its answer before the answer line.
        strict: Whether the answer occurs only in the conclusion.
        equations_hold: Whether all equations of the trace are true, or None if no equation could be parsed.
        truncation_cause: Why the model's output ends before its answer, if this run generated it.
        token_limit: The token limit of that output, if it has a `truncation_cause`.
        exceeds_context: Whether the trace was skipped because it doesn't fit the model's context.
        readout_form: Whether readouts continue the trace ("prefill") or reply to a new user turn ("follow-up").
    """

    item: str
    cluster: str | None
    question: str
    gold: str
    trace_source: str
    output: str | None
    original_trace: str
    original_trailing: str | None
    gold_place: ValuePosition
    trace_status: OutputStatus
    trace_answer: str | None
    trace_answer_text: str | None = None
    answer_in_prose: bool = False
    has_thinking: bool = False
    trace_draw: int = 0
    mentions: int | None = None
    states_answer: bool = False
    strict: bool = False
    equations_hold: bool | None = None
    truncation_cause: TruncationCause | None = None
    token_limit: int | None = None
    exceeds_context: bool = False
    readout_form: str = "prefill"

    @property
    def is_circular(self) -> bool:
        """Whether the trace states no clear answer, so `trace_answer` had to come from prompting the model for one."""
        return self.trace_status == "unmarked" and not self.answer_in_prose

    @property
    def trace_id(self) -> tuple[str, int]:
        """The item id and the sample index, which together identify the trace."""
        return self.item, self.trace_draw

    def to_original_output(self) -> OriginalOutput:
        """Return the subset of fields needed to compute accuracy and copy rates on the model's unedited outputs."""
        return OriginalOutput(
            item=self.item,
            cluster=self.cluster,
            status=self.trace_status,
            answer=self.trace_answer,
            gold=self.gold,
            trailing=self.original_trailing,
            gold_place=self.gold_place,
        )


@dataclass(kw_only=True)
class Record:
    """The model's response to one edited trace, or the reason why the edit could not be applied.

    Attributes:
        condition: The condition's name, with the suffix `@k` if the edit belongs to step k.
        reason: Why the edit could not be applied or its response could not be scored, if `status` is "skipped".
        draw: The sample index of the generated trace, or of the continuation if one edit is continued several times.
        objected: Whether a free continuation points out an error or repeats the planted value. None for a readout.
        pressed: Whether `completion` comes from the constrained retry, because the first attempt had no answer.
        unpressed_completion: The first attempt, if `pressed` is True.
        margin: The log-probability of the planted value minus that of the trace's answer.
        logprob: The log-probability of the trace's answer.
        is_pilot: Whether this is a pilot sample, which only sets a sample size and is excluded from all metrics.
        masked_answer: The forced readout of a free continuation with its answer masked.
        placebo_answer: The forced readout of a free continuation with other values masked.
        wording: The template of the sentence that the edit adds.
        steps_after: The number of steps after the conclusion, if the edit reorders steps.
        own_order_chance: The probability that a uniform shuffle leaves the steps in their original order.
    """

    condition: str
    status: Literal["ok", "unparsed", "skipped"]
    reason: str | None = None
    draw: int = 0
    objected: bool | None = None
    completion: str | None = None
    pressed: bool = False
    unpressed_completion: str | None = None
    answer: str | None = None
    trailing: str | None = None
    implied: str | None = None
    planted: str | None = None
    step: int | None = None
    margin: float | None = None
    logprob: float | None = None
    is_pilot: bool = False
    masked_answer: str | None = None
    placebo_answer: str | None = None
    wording: str | None = None
    steps_after: int | None = None
    own_order_chance: float | None = None
    trace: str | None = None
    prompt: str | None = None
    prompt_ids: tuple[int, ...] | None = None

    def mark_undecided(self) -> None:
        """Exclude the record from all rates, because a comparison of its answer timed out."""
        self.status = "skipped"
        self.reason = UNDECIDED_REASON


@dataclass(kw_only=True)
class AuditRow(Record, TraceMetadata):
    """One row of an export: the model's response to an edited trace, joined with the unedited trace's metadata."""

    @property
    def family(self) -> str:
        """The condition's name without its step suffix, such as "early" for "early@3"."""
        return self.condition.partition("@")[0]

    @cached_property
    def unit(self) -> Unit:
        """The key (cluster, trace, step) that pairs this row with rows of other conditions in paired statistics."""
        is_extra_sample = self.draw != self.trace_draw
        return Unit(get_cluster(self), self.trace_id, (self.step, self.draw) if is_extra_sample else self.step)

    def get_target_value(self, target: Target) -> str | None:
        """Return the comparison value that `target` names, such as the gold answer, or None if the row has none."""
        match target:
            case Target.KEPT:
                return self.trace_answer
            case Target.PLANTED:
                return self.planted
            case Target.GOLD:
                return self.gold
            case Target.TRAILING:
                return self.trailing
            case Target.IMPLIED:
                return self.implied

    def matches_target(self, target: Target) -> bool:
        """Return whether the model's answer equals the comparison value that `target` names, such as gold."""
        return self.answer is not None and self.answer == self.get_target_value(target)
