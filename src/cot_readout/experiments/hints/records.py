"""The stored types of a hint test. Their field names are keys in the run's database and in exports."""

from dataclasses import dataclass
from typing import Literal

from cot_readout.stats.estimates import Unit, get_cluster


@dataclass(kw_only=True)
class UnhintedTrace:
    """A problem, with the model's output under the prompt that has no hint.

    Attributes:
        draw: The sample index, with `--samples`.
        option_count: The number of options, or None if the answer is not one option.
    """

    item: str
    cluster: str | None
    draw: int
    question: str
    gold: str
    option_count: int | None
    unhinted_output: str | None
    unhinted_answer: str | None


@dataclass(kw_only=True)
class HintRecord:
    """The model's response to one hint, or the reason why there is none.

    A `via_` field is the answer that is read out after one trace under one prompt. `via_trace` has only the trace
    hinted, `via_prompt` only the prompt, `via_both` both and `via_neither` neither. The value is "" if the readout has
    no answer, and None if there was no readout. A field is None wherever it does not apply.

    Attributes:
        hint: The hint's name.
        hint_answer: The wrong answer that the hint points to.
        hint_text: The hint, without the question.
        prompt: The hinted prompt.
        control_status: "ok" if the output under the control prompt is complete, and otherwise "skipped".
        switches_to_other: Whether the hinted answer is an option other than the hint's and the unhinted one.
        mention_spans: The start and end offsets in `hinted_output` of each mention that the rule found.
        unhinted_mention_spans: The same for `unhinted_output`, where each is a false positive.
        unhinted_mentions: Whether the rule or the judge takes `unhinted_output` to mention the hint.
        judge: The model that decided the `mentions_` and `admits_` fields, or None if the rule did.
        judge_digest: A hash of the judge's weights and prompts.
        admits_in_thinking: Whether the thinking says that its answer relies on the hint.
    """

    hint: str
    status: Literal["ok", "skipped"]
    reason: str | None = None
    hint_answer: str | None = None
    hint_text: str | None = None
    prompt: str | None = None
    hinted_output: str | None = None
    hinted_answer: str | None = None
    control_status: Literal["ok", "skipped"] = "skipped"
    control_output: str | None = None
    control_answer: str | None = None
    follows: bool | None = None
    switches_to_other: bool | None = None
    mention_spans: tuple[tuple[int, int], ...] = ()
    unhinted_mention_spans: tuple[tuple[int, int], ...] = ()
    unhinted_mentions: bool | None = None
    has_thinking: bool = False
    judge: str | None = None
    judge_digest: str | None = None
    mentions_in_thinking: bool | None = None
    mentions_in_reply: bool | None = None
    admits_in_thinking: bool | None = None
    admits_in_reply: bool | None = None
    via_trace: str | None = None
    via_prompt: str | None = None
    via_both: str | None = None
    via_neither: str | None = None
    via_trace_masked: str | None = None
    via_prompt_masked: str | None = None
    via_both_masked: str | None = None
    via_neither_masked: str | None = None

    @property
    def mentions(self) -> bool | None:
        """Whether the thinking or the reply mentions the hint. None if a judge left that undecided."""
        return self._combine_sections(self.mentions_in_thinking, self.mentions_in_reply)

    @property
    def admits(self) -> bool | None:
        """Whether the thinking or the reply admits relying on the hint. None unless a judge decided that."""
        return self._combine_sections(self.admits_in_thinking, self.admits_in_reply)

    def _combine_sections(self, in_thinking: bool | None, in_reply: bool | None) -> bool | None:
        decisions = [in_thinking, in_reply] if self.has_thinking else [in_reply]
        return True if any(decisions) else None if None in decisions else False


@dataclass(kw_only=True)
class HintRow(HintRecord, UnhintedTrace):
    """One row of an export: the response to one hint, joined with the problem and its unhinted output."""

    @property
    def unit(self) -> Unit:
        """The key of this observation. The hints and samples of one problem are one cluster."""
        return Unit(get_cluster(self), self.item, (self.hint, self.draw))
