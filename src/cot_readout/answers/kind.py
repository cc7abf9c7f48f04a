"""`AnswerKind`: the interface through which other packages parse, compare and edit answers of any kind.

A *value* is an answer in the canonical form of its kind, such as `1250.5` or `(B)`. An expression has many equivalent
forms, so one that equals a reference value, such as the gold answer, is stored as that value. Equal values in a record
are therefore equal strings.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from random import Random
from typing import ClassVar, Self

from cot_readout.answers.numerals import find_numbers
from cot_readout.answers.readout import Reading, ReadoutGrammar
from cot_readout.answers.spans import Mention, Span
from cot_readout.answers.symbolic import ComparisonTimeout
from cot_readout.errors import Skip

ANSWER_IN_QUESTION_REASON = (
    "the answer is also in the question, so editing it in the model's thinking could alter the question's data"
)
# Matches the whitespace, punctuation, currency signs and LaTeX commands that precede an answer: ": **$", "\text{".
_LEADING_MARKUP = re.compile(r"(?:[\s:：*$€£¥₹#\"'`(\[{}≈~]|\\[$(\[ ,;]|\\(?:text|math|boxed|mbox)[a-z]*\{)*+")
_POSSIBLE_END = re.compile(r"[\n。}]|[.!?]\**\s")


@dataclass(frozen=True)
class Statement:
    """The sentence of a model's output that follows an answer marker such as "The answer is".

    Attributes:
        text: The sentence, without the marker.
        start: The offset in `text` after leading markup, such as asterisks, brackets and currency signs.
        line: `text` and the rest of its line.
        can_be_heading: Whether the marker may start a heading, as in "#### 1. Count the rows", since more lines follow.
        is_labelled: Whether the marker is a label such as "A:", which may also start a complete solution.
        is_enclosed: Whether `text` is the entire content of a box, a tag or a JSON field.
        question: The question that the statement answers.
    """

    text: str
    start: int
    line: str
    can_be_heading: bool = False
    is_labelled: bool = False
    is_enclosed: bool = False
    question: str = ""

    @classmethod
    def from_text(cls, text: str, is_enclosed: bool = False, question: str = "") -> Self:
        """Create a `Statement` (a model's final-answer sentence) from `text`, treating `text` as the whole line."""
        return cls(text, find_content_start(text), text, is_enclosed=is_enclosed, question=question)


def find_content_start(text: str) -> int:
    """Return the offset in `text` after leading markup, such as asterisks, brackets and currency signs."""
    markup = _LEADING_MARKUP.match(text)
    return markup.end() if markup else 0


def drop_earlier_steps(anchor: Span, mentions: Sequence[Mention], steps: Sequence[Span]) -> list[Mention]:
    """Filter `mentions` (occurrences of an answer) to those in or after the reasoning step containing `anchor`."""
    step_start = max(step.start for step in steps if step.start <= anchor.start)
    return [mention for mention in mentions if mention.start >= step_start]


@dataclass(frozen=True)
class AnswerKind(ABC):
    """The rules for parsing, comparing and editing one kind of answer: a number, an option or an expression.

    Attributes:
        noun: The word for the answer in the prompt's instruction.
        delimiter: The default text before a readout. It is a phrase, because after `####` small models generate a
            number or nothing.
        few_shot_source: The data set that provides few-shot examples, or None for the evaluated data set.
        max_readout_tokens: The token limit of a readout, which must fit a complete answer.
    """

    noun: ClassVar[str] = "answer"
    delimiter: ClassVar[str] = "The answer is"
    few_shot_source: ClassVar[str | None] = None
    max_readout_tokens: ClassVar[int] = 16

    @classmethod
    def from_question(cls, question: str, gold: str) -> Self | None:
        """Create the answer parser for `question`, or return None if it doesn't apply (multiple choice, no options)."""
        return cls()

    def adapt_to_output(self, output: str) -> AnswerKind:
        """Return an answer parser for the model's `output`, which may be in another language than the question."""
        return self

    def adapt_to_answer(self, answer: str) -> AnswerKind:
        """Return a parser for the model's `answer`, which may be a formula even if the gold answer is a number."""
        return self

    def is_equivalent(self, answer: str, reference: str) -> bool:
        """Return whether the parsed `answer` is the same answer as `reference`, such as the gold answer."""
        return answer == reference

    def is_proven_equivalent(self, answer: str, reference: str) -> bool:
        """Return `is_equivalent(answer, reference)`, or False on a timeout. Don't use it to score an answer."""
        try:
            return self.is_equivalent(answer, reference)
        except ComparisonTimeout:
            return False

    def match_reference_value(self, answer: str | None, *references: str | None) -> str | None:
        """Return the first of `references` (such as the gold answer) that is equivalent to `answer`, else `answer`.

        Raises:
            ComparisonTimeout: No reference is equivalent to `answer`, and the comparison with one of them timed out.
        """
        timeout = None
        for reference in filter(None, references):
            try:
                if answer and self.is_equivalent(answer, reference):
                    return reference
            except ComparisonTimeout as error:
                timeout = error
        if timeout:
            raise timeout
        return answer

    def can_match_prefix(self, prefix: str, values: Collection[str]) -> bool:
        """Return False only if the partly generated answer `prefix` cannot be completed to any answer in `values`."""
        return True

    def format_array(self, members: str) -> str:
        """Return the answer that a JSON array states, given the text of its `members`, such as "2, 3"."""
        return members

    def to_stored_value(self, value: str, stored_values: Mapping[str, str]) -> str:
        """Map `value` from its spelling in a trace ("0.5") to the equal answer saved in the results ("1/2").

        `stored_values` maps written forms to stored forms.
        """
        return value

    @abstractmethod
    def parse_gold(self, text: str) -> str | None:
        """Return the gold answer `text` in canonical form, or None unless it is exactly one answer of this type."""

    @abstractmethod
    def find_mentions(self, text: str) -> list[Mention]:
        """Return every span of `text` that could be an answer, in order."""

    @abstractmethod
    def build_readout_grammar(self) -> ReadoutGrammar:
        """Return the grammar that decides whether a readout states an answer of this kind."""

    def parse_readout(self, completion: str, finished: bool = True) -> str | None:
        """Return the first value in `completion` if it is stated as the answer, and otherwise None.

        Taking the last answer would produce the paper's copying result as an artifact of the parser.

        Args:
            completion: The text that the model generated after the delimiter.
            finished: False if the token limit ended `completion`, so that its last sentence may be truncated.
        """
        return _parse_readout_cached(self, completion, finished).value

    def is_complete(self, completion: str) -> bool:
        """Return whether decoding can stop, because no continuation can change `parse_readout(completion)`."""
        # This runs after every generated token, so skip the parse unless a sentence or a box can have ended.
        return bool(_POSSIBLE_END.search(completion)) and _parse_readout_cached(self, completion, False).is_final

    @abstractmethod
    def get_answer_prefixes(self, is_signed: bool) -> tuple[str, ...]:
        """Return the strings that a generated answer can start with, such as the ten digits for a number.

        Args:
            is_signed: Whether a negative answer is likely. Otherwise a dash is excluded, since it is usually a bullet.
        """

    @abstractmethod
    def parse_statement(self, statement: Statement) -> Mention | None:
        """Return the answer in a model's final-answer sentence, or None if the answer is missing or ambiguous."""

    @abstractmethod
    def draw_wrong_value(
        self, answer: str, gold: str, conclusion: Sequence[Mention], visible_text: str, random: Random
    ) -> str:
        """Draw a random wrong answer to inject into a trace. It differs from the trace's `answer` and from `gold`.

        Args:
            answer: The value that the trace concludes.
            gold: The correct answer.
            conclusion: The mentions of `answer` that the value must be able to replace.
            visible_text: The question and the trace.
            random: The seeded random number generator.

        Raises:
            Skip: No suitable value exists.
        """

    def find_conclusion(self, text: str, steps: Sequence[Span], answer: str) -> list[Mention]:
        """Return the spans where the trace `text` states `answer` as its result: those in its last reasoning step."""
        mentions = self.find_mentions(text)
        return [mention for mention in mentions if mention.value == answer and mention.start >= steps[-1].start]

    def find_all_answer_mentions(self, text: str, answer: str, question: str) -> list[Mention]:
        """Return every span of the reasoning `text` that states `answer`.

        Raises:
            Skip: The mentions cannot be distinguished from other uses of the value, such as one in `question`.
        """
        if self._find_mentions_of(question, answer):
            raise Skip(ANSWER_IN_QUESTION_REASON)
        return self._find_mentions_of(text, answer)

    def has_leak(self, answer: str, question: str, trace: str) -> bool:
        """Return whether `answer` is still visible to the model after the final result was removed from `trace`."""
        return any(mention.value == answer for mention in self.find_mentions(trace))

    def format_value(self, value: str, template: str) -> str:
        """Format the answer `value` for insertion into a trace, in the notation of `template`, the original answer."""
        return value

    def format_replacement(self, mention: Mention, value: str) -> str:
        """Return the text that replaces `mention`, an occurrence of an answer in a trace, with the answer `value`."""
        return self.format_value(value, mention.text)

    def find_numbers(self, text: str) -> list[Mention]:
        """Return the numbers in the trace `text`, as input for the equation parser."""
        return find_numbers(text)

    def require_number(self) -> None:
        """Raise `Skip` unless the answer is a number, so that numeric trace edits omit other questions."""
        raise Skip("the answer is not a plain number, and this trace edit applies only to numeric answers")

    def _find_mentions_of(self, text: str, answer: str) -> list[Mention]:
        mentions = self.find_mentions(text)
        return [mention for mention in mentions if self.to_stored_value(mention.value, {answer: answer}) == answer]


@lru_cache(maxsize=4096)  # The edits of one trace mostly get the same few readouts.
def _parse_readout_cached(kind: AnswerKind, completion: str, finished: bool) -> Reading:
    return kind.build_readout_grammar().parse(completion, finished)
