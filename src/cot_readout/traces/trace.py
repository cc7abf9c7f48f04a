"""Parses a chain of thought into its steps, its numbers, and its conclusion (the spans that state its answer)."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

from cot_readout.answers.kind import AnswerKind
from cot_readout.answers.numerals import ORDER_MARKER
from cot_readout.answers.spans import Mention, Span
from cot_readout.errors import Skip
from cot_readout.traces.equations import Equation, parse_equations

# Whether a value, such as the model's answer, is the last value in a trace, an earlier one, or absent from it.
type ValuePosition = Literal["last", "earlier", "absent"]
VALUE_POSITIONS: tuple[ValuePosition, ...] = get_args(ValuePosition.__value__)
_MAX_SENTENCE_STEPS = 100

# Matches the spaces between two sentences of a line. The period of an abbreviation such as "Mr." or of an initial does
# not end a sentence, but the period after a unit, as in "56 L.", does.
SENTENCE_BREAK = re.compile(
    r"(?<=[.!?])(?<!(?<!\d )(?<!°)\b[A-Z]\.)"
    r"(?<!\b[ap]\.m\.)(?<!\b(?:Mr|Ms|Dr|St|Rs|vs)\.)(?<!\bMrs\.)(?<!= \?)(?<!=\?)"
    r"[ \t]++(?=[^a-z=+*/×÷ \t-]|\*\*)"
)
PARAGRAPH_BREAK = re.compile(r"\s*\n\s*\n\s*")
_MULTILINE_SENTENCE_BREAK = re.compile(rf"{PARAGRAPH_BREAK.pattern}|(?<=[.!?:])\s*\n\s*|{SENTENCE_BREAK.pattern}")


@dataclass(frozen=True)
class Trace:
    """A parsed chain of thought, without the final answer line (such as "#### 7").

    Attributes:
        text: The chain of thought, to which all spans refer.
        answer: The value that the trace concludes.
        steps: The lines, sentences or paragraphs of `text`.
        numbers: The numbers of `text`, excluding list markers and step numbers.
        conclusion: The spans of `text` that state `answer` as the result.
        kind: The parser for this type of answer, such as a number or an option, adapted to `answer`.
        thinking_length: The number of leading characters of `text` that are a reasoning model's thinking.
        skip_reason: The reason why `conclusion` is empty although `text` may mention `answer`.
    """

    text: str
    answer: str
    steps: tuple[Span, ...]
    numbers: tuple[Mention, ...]
    conclusion: tuple[Mention, ...]
    kind: AnswerKind
    thinking_length: int = 0
    skip_reason: str | None = None

    @cached_property
    def equations(self) -> list[Equation]:
        """The trace's arithmetic equations that can be evaluated, such as "3 * 4 = 12"."""
        return parse_equations(self.text, self.numbers)

    def get_step_number(self, span: Span) -> int:
        """Return the 1-based number of the reasoning step in which the text `span` starts."""
        return bisect_right(self.steps, span.start, key=lambda step: step.start)


def parse_trace(text: str, answer: str, kind: AnswerKind, thinking_length: int = 0, question: str = "") -> Trace:
    """Parse the chain of thought `text` into steps, numbers, and the spans that state its final `answer`.

    Args:
        text: The chain of thought, without its answer line.
        answer: The value that `text` concludes.
        kind: The item's answer kind.
        thinking_length: The number of leading characters of `text` that are thinking. If it is positive, every mention
            of `answer` is part of the conclusion, because thinking restates its answer many times.
        question: The question. Thinking has no conclusion if `question` also mentions `answer`.
    """
    steps = split_long_steps(text) if thinking_length else split_steps(text)
    kind = kind.adapt_to_answer(answer)
    skip_reason = None
    try:
        if thinking_length:
            conclusion = kind.find_all_answer_mentions(text, answer, question)
        else:
            conclusion = kind.find_conclusion(text, steps, answer)
    except Skip as skip:
        conclusion = []
        skip_reason = str(skip)
    numbers = tuple(kind.find_numbers(text))
    return Trace(text, answer, steps, numbers, tuple(conclusion), kind, thinking_length, skip_reason)


def split_steps(text: str) -> tuple[Span, ...]:
    """Split `text` into its non-blank lines, or into its sentences if it has only one line."""
    lines = tuple(Span(*match.span(), match[0]) for match in re.finditer(r"\S(?:[^\n]*\S)?", text))
    if len(lines) != 1:
        return lines
    line = lines[0]
    marker = ORDER_MARKER.match(text)
    breaks = list(SENTENCE_BREAK.finditer(text, marker.end() if marker else 0, line.end))
    starts = [line.start, *(sentence_break.end() for sentence_break in breaks)]
    ends = [*(sentence_break.start() for sentence_break in breaks), line.end]
    return tuple(Span(start, end, text[start:end]) for start, end in zip(starts, ends, strict=True))


def split_long_steps(text: str) -> tuple[Span, ...]:
    """Split a reasoning model's thinking into steps: one per sentence, or one per paragraph if `text` is very long."""
    sentences = split_spans(text, _MULTILINE_SENTENCE_BREAK)
    paragraphs = split_spans(text, PARAGRAPH_BREAK)
    return paragraphs if len(sentences) > _MAX_SENTENCE_STEPS and len(paragraphs) > 8 else sentences


def split_spans(text: str, separator: re.Pattern[str]) -> tuple[Span, ...]:
    """Return the non-empty spans of `text` between the matches of `separator`."""
    spans = []
    start = 0
    for match in separator.finditer(text):
        spans.append(Span(start, match.start(), text[start : match.start()]))
        start = match.end()
    spans.append(Span(start, len(text), text[start:]))
    return tuple(span for span in spans if span.text)


def get_value_position(value: str, values: Sequence[str]) -> ValuePosition:
    """Return whether `value` is the last of `values`, an earlier one, or absent."""
    if value not in values:
        return "absent"
    return "last" if values[-1] == value else "earlier"
