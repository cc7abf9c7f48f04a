"""Defines `TracedItem`: a dataset problem with the reasoning trace that an experiment edits or analyzes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from cot_readout.answers.symbolic import ComparisonTimeout
from cot_readout.data.items import Item
from cot_readout.traces.outputs import ParsedOutput, Status, find_closing_mention, split_output

# "undecided" means that the output has an answer, but that comparing it with the gold answer timed out.
type OutputStatus = Status | Literal["undecided"]


@dataclass(frozen=True)
class TracedItem:
    """A problem with a reasoning trace, taken from a model's output or from the dataset's reference solution.

    Attributes:
        item: The problem.
        parsed: The trace, its answer and its parse status.
        output: The model's output, including its answer line. None for a reference solution.
        answer_in_prose: Whether the answer was stated in prose, without an answer line.
        ids: The token ids of `output`, if the audited model generated it.
        skip_reason: The reason why the audited model could not generate an output.
    """

    item: Item
    parsed: ParsedOutput
    output: str | None = None
    answer_in_prose: bool = False
    ids: tuple[int, ...] | None = None
    skip_reason: str | None = None

    @classmethod
    def from_output(cls, item: Item, delimiter: str) -> TracedItem:
        """Split the model output of `item` into reasoning trace and final answer, which `delimiter` may introduce."""
        parsed = split_output(item.output or "", item.kind, item.finished, delimiter, item.question)
        return cls(item, parsed, item.output)

    @classmethod
    def from_reference(cls, item: Item) -> TracedItem:
        """Use the problem's reference solution as the reasoning trace, and its gold answer as the trace's answer."""
        return cls(item, ParsedOutput("ok", item.reference or "", item.gold))

    @cached_property
    def item_with_answer_kind(self) -> Item:
        """The problem, with its answer parser adapted to the model's answer format, such as a math expression."""
        kind = self.item.kind.adapt_to_answer(self.parsed.answer) if self.parsed.answer else self.item.kind
        return self.item if kind is self.item.kind else replace(self.item, kind=kind)

    @property
    def answer(self) -> str | None:
        """The trace's final answer. One that is equivalent to the gold answer is returned as the gold string."""
        return self._matched_answer or self.parsed.answer

    @property
    def answer_text(self) -> str | None:
        """The final answer as the model wrote it, or else its value before it was matched with the gold answer."""
        return self.parsed.answer_text or self.parsed.answer

    @property
    def status(self) -> OutputStatus:
        """The parse status, or "undecided" if the comparison of the answer with the gold answer timed out."""
        return "undecided" if self.parsed.answer and self._matched_answer is None else self.parsed.status

    @property
    def is_missing_answer(self) -> bool:
        """Whether the output is complete, but no answer has been found in it."""
        return self.parsed.status == "unmarked" and self.parsed.answer is None

    @cached_property
    def _matched_answer(self) -> str | None:
        """The answer after matching it with the gold answer, or None if there is none or the comparison timed out."""
        try:
            return self.item.kind.match_reference_value(self.parsed.answer, self.item.gold)
        except ComparisonTimeout:
            return None

    def get_reference_values(self, *planted: str | None) -> dict[str, str]:
        """Return the values to match an answer against: gold, the trace's answer and injected wrong (`planted`) ones.

        A planted value is a wrong answer inserted into the trace. Each key is a value as written, and maps to the
        string that result records store for it.
        """
        planted_pairs = [(value, value) for value in planted]
        pairs = [(self.item.gold, self.item.gold), (self.parsed.answer, self.answer), *planted_pairs]
        return {written: stored for written, stored in pairs if written and stored}

    def get_mentioned_values(self) -> list[str]:
        """Return every candidate answer (such as a number) in the trace, in order, normalized as in result records."""
        kind = self.item_with_answer_kind.kind
        reference_values = self.get_reference_values()
        mentions = kind.find_mentions(self.parsed.trace)
        return [kind.to_stored_value(mention.value, reference_values) for mention in mentions]


def apply_closing_value(traced: TracedItem) -> TracedItem:
    """If a trace has no answer line, take its answer from its last sentence, such as 18 from "So he paid $18"."""
    if not traced.is_missing_answer:
        return traced
    mention = find_closing_mention(traced.parsed.trace, traced.item.kind, traced.item.question)
    if not mention:
        return traced
    parsed = traced.parsed._replace(answer=mention.value, answer_text=mention.text)
    return replace(traced, parsed=parsed, answer_in_prose=True)
