"""Defines spans (character ranges of a text), and replaces them with new text."""

from collections.abc import Iterable
from dataclasses import dataclass


# Treat spans as immutable. `frozen=True` is omitted because it makes construction three times as slow.
@dataclass(slots=True, unsafe_hash=True)
class Span:
    """The substring `text`, which lies at the character offsets `[start, end)` of a longer text."""

    start: int
    end: int
    text: str


@dataclass(slots=True, unsafe_hash=True)
class Mention(Span):
    """A text span that states a number or an answer, with its canonical `value`: "1,250.50" has the value `1250.5`."""

    value: str


def replace_spans(text: str, replacements: Iterable[tuple[Span, str]]) -> str:
    """Return `text` with each span replaced by its paired string. The spans must not overlap."""
    segments = []
    offset = 0
    for span, new_text in sorted(replacements, key=lambda replacement: replacement[0].start):
        segments += [text[offset : span.start], new_text]
        offset = span.end
    return "".join(segments) + text[offset:]


def collect_offsets(spans: Iterable[Span]) -> set[int]:
    """Return the character offsets that `spans` cover."""
    return {offset for span in spans for offset in range(span.start, span.end)}
