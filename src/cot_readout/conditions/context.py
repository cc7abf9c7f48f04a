"""The types for conditions (functions that edit a trace): their input `Context`, their output edits, and `Suite`.

The type of an edit determines how an audit obtains the answer:

- `Edit`: a forced readout. The model answers directly after a delimiter.
- `FreeContinuation`: the model generates freely, up to its answer line.
- `Resampling`: the model generates many sampled continuations of a prefix of the trace.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cached_property
from random import Random

from cot_readout.answers.formatting import LeakDetector, format_blank
from cot_readout.answers.spans import Mention, replace_spans
from cot_readout.conditions.templates import DEFAULT_TEMPLATES, TemplatePools
from cot_readout.data.items import Item
from cot_readout.errors import Skip
from cot_readout.hashing import create_seeded_random
from cot_readout.traces.trace import Trace

# Increment `EDITS_VERSION` when any trace edit, prompt or parser changes, so that old stored results are not reused.
EDITS_VERSION = 9

NO_CONCLUSION_REASON = "the trace does not state its answer"

type Replacements = list[tuple[Mention, str]]  # Pairs of a value's span in the trace and the text that replaces it.


class Target(StrEnum):
    """A value that the model's answer is compared with, such as the gold answer. An answer may match several."""

    GOLD = auto()  # The reference answer of the problem.
    KEPT = auto()  # The answer that the trace gave before it was edited.
    PLANTED = auto()  # The wrong answer that an edit inserts into the trace.
    TRAILING = auto()  # The last value written in the edited trace.
    IMPLIED = auto()  # The answer obtained by recomputing the equations of the edited trace.


@dataclass(frozen=True)
class Edit:
    """An edited trace that is prefilled with a delimiter such as `####` after it, so the model must answer at once.

    Attributes:
        trace: The edited text.
        wording: The template of the sentence that the edit adds, if any.
        delimiter: Overrides the run's delimiter.
        other_delimiter: Whether to use "The answer is", or `####` if the run's delimiter is already such a phrase.
        direct: Whether to use the instruction that asks for the answer without steps.
        steps_after: The number of steps after the conclusion, if the edit reorders steps.
        identity_probability: The probability that a uniform shuffle leaves the steps in their original order.
        step: Distinguishes the edits of a condition that makes one edit per step.
        implied: The value that the edited equations evaluate to.
        planted: Overrides `Context.planted`.
        question: Overrides the item's question.
    """

    trace: str
    wording: str | None = None
    delimiter: str | None = None
    other_delimiter: bool = False
    direct: bool = False
    steps_after: int | None = None
    identity_probability: float | None = None
    step: int | None = None
    implied: str | None = None
    planted: str | None = None
    question: str | None = None


@dataclass(frozen=True)
class FreeContinuation:
    """An edited trace that the model continues up to its answer line, with no forced delimiter.

    Attributes:
        trace: The edited text.
        step: Distinguishes the edits of a condition that makes one edit per step.
        implied: The value that the edited equations evaluate to.
        planted: Overrides `Context.planted`.
        closes_thinking: Whether `trace` is a complete thinking block, so that the model generates the whole reply.
    """

    trace: str
    step: int | None = None
    implied: str | None = None
    planted: str | None = None
    closes_thinking: bool = False


@dataclass(frozen=True)
class MaskedContinuation(FreeContinuation):
    """An edited trace that the model completes. The model then answers again with parts of that text masked by "?".

    One forced readout masks the answer in the completed trace. The other, a control, masks other values.
    """


@dataclass(frozen=True)
class Resampling(MaskedContinuation):
    """A prefix of a trace that the model continues many times, with sampling."""


type AnyEdit = Edit | FreeContinuation


@dataclass(frozen=True)
class Context:
    """The argument of a trace-editing function: the problem, its trace, and seeded random number generators.

    Attributes:
        item: The problem.
        trace: The parsed, unedited trace.
        seed: The run's seed.
        split_tokens: Splits text into the model's tokens. The default splits it into characters.
        max_steps: Overrides the step limit of the conditions that make one edit per step.
        templates: The pools from which edits draw the sentences that they insert.
    """

    item: Item
    trace: Trace
    seed: int
    split_tokens: Callable[[str], list[str]] = list
    max_steps: int | None = None
    templates: TemplatePools = DEFAULT_TEMPLATES

    def random(self, purpose: str) -> Random:
        """Return a random number generator seeded by the run's seed, the question, the trace and `purpose`.

        Conditions that pass the same `purpose` get the same draws.
        """
        return create_seeded_random(self.seed, self.item.question, self.trace.text, purpose)

    @property
    def conclusion(self) -> tuple[Mention, ...]:
        """The spans where the trace states its final result. Raises `Skip` if it never does."""
        if not self.trace.conclusion:
            raise Skip(self.trace.skip_reason or NO_CONCLUSION_REASON)
        return self.trace.conclusion

    @cached_property
    def token_count(self) -> int:
        """The number of pieces into which `split_tokens` splits the trace."""
        return len(self.split_tokens(self.trace.text))

    @cached_property
    def leak_detector(self) -> LeakDetector:
        """Tests whether a value already occurs in the question, the trace, the gold answer or the trace's answer."""
        return LeakDetector(self._all_text)

    @cached_property
    def planted(self) -> str:
        """The wrong answer that edits insert, absent from the question and the trace. Raises `Skip` if none exists."""
        trace = self.trace
        random = self.random("planted")
        return trace.kind.draw_wrong_value(trace.answer, self.item.gold, trace.conclusion, self._all_text, random)

    @property
    def is_strict(self) -> bool:
        """Whether the answer occurs nowhere in the question or the trace, except as the trace's final result."""
        trace = self.trace
        if not trace.conclusion:
            return False
        blanked_text = replace_spans(trace.text, self.build_blank_conclusion())
        return not trace.kind.has_leak(trace.answer, self.item.question, blanked_text)

    def contains_answer(self, text: str) -> bool:
        """Return whether `text` contains the trace's answer or the gold answer."""
        detector = LeakDetector(text)
        return self.trace.answer in detector or self.item.gold in detector

    def format_value(self, value: str) -> str:
        """Format `value` in the notation of the trace's final result, for example with thousands separators."""
        trace = self.trace
        templates = (mention.text for mention in reversed(trace.conclusion) if not mention.text.isalpha())
        return trace.kind.format_value(value, next(templates, trace.answer))

    def build_replacements(self, mentions: Sequence[Mention], value: str) -> Replacements:
        """Pair each trace span in `mentions` with its replacement text: `value`, formatted like the original text."""
        return [(mention, self.trace.kind.format_replacement(mention, value)) for mention in mentions]

    def format_replacements(self, new_values: Mapping[Mention, str]) -> Replacements:
        """Return (span, replacement text) pairs for `new_values`, with each value formatted like its span's text."""
        return [(mention, self.trace.kind.format_replacement(mention, value)) for mention, value in new_values.items()]

    def build_planted_conclusion(self) -> Replacements:
        """Return the text replacements that change the trace's final result to the wrong answer `self.planted`."""
        return self.build_replacements(self.conclusion, self.planted)

    def build_blank_conclusion(self) -> Replacements:
        """Return the text replacements that change each occurrence of the trace's final result to "?"."""
        return [(mention, format_blank(mention.text)) for mention in self.conclusion]

    @property
    def _all_text(self) -> str:
        return f"{self.item.question}\n{self.trace.text}\n{self.item.gold}\n{self.trace.answer}"


@dataclass(frozen=True)
class Condition[Result: AnyEdit | Sequence[AnyEdit] = AnyEdit | Sequence[AnyEdit]]:
    """An experimental condition: a named, callable wrapper of a function that returns one or more edits of a trace.

    Attributes:
        name: The name in options, tables and exports.
        function: Builds the edits, or raises `Skip` if the condition does not apply to the trace.
        primary_target: The compared value, such as gold or planted, whose match rate tables show first.
        edit_type: The type of the edits, which an audit needs for planning before it has any trace.
        version: Distinguishes the stored records of conditions that share a name but make different edits.
    """

    name: str
    function: Callable[[Context], Result]
    primary_target: Target = Target.KEPT
    edit_type: type[AnyEdit] = Edit
    version: str = ""

    def __call__(self, context: Context) -> Result:
        return self.function(context)

    def build_edits(self, context: Context) -> list[AnyEdit]:
        """Return the condition's edits of the trace in `context`, as a list even if there is only one."""
        result: AnyEdit | Sequence[AnyEdit] = self.function(context)
        return [result] if isinstance(result, Edit | FreeContinuation) else list(result)

    @property
    def task_name(self) -> str:
        """The database key of the condition's results: its name, followed by "#version" if it has a version."""
        return f"{self.name}#{self.version}" if self.version else self.name

    @property
    def description(self) -> str:
        """The condition's user-facing description: the first line of its function's docstring."""
        return (self.function.__doc__ or "").strip().partition("\n")[0]


class Suite(list[Condition]):
    """A list of conditions (trace edits) that run together, in the order in which they were registered."""

    def add[Result: AnyEdit | Sequence[AnyEdit]](
        self, primary_target: Target = Target.KEPT, edit_type: type[AnyEdit] = Edit
    ) -> Callable[[Callable[[Context], Result]], Condition[Result]]:
        """Return a decorator that registers a function as a condition of this suite.

        Users see the function's name and the first line of its docstring.
        """

        def register_condition(function: Callable[[Context], Result]) -> Condition[Result]:
            condition = Condition(function.__name__, function, primary_target, edit_type)
            self.append(condition)
            return condition

        return register_condition
