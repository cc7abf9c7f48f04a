"""Parses a trace as the paper does (App. A): its numerals, the occurrences of the gold answer, and its steps."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from math import floor
from random import Random

from cot_readout.answers.number import Number
from cot_readout.answers.numerals import MAX_NUMBER_CHARS, THOUSANDS_SEPARATOR, format_canonical
from cot_readout.answers.spans import Mention, Span
from cot_readout.conditions.context import Context
from cot_readout.data.items import Item
from cot_readout.hashing import create_seeded_random
from cot_readout.traces.trace import PARAGRAPH_BREAK, Trace, split_spans

_CORRUPTION_SHARE = Fraction(3, 10)
# Matches an unsigned numeral. It also matches a list marker, an exponent, and each part of a fraction.
_NUMERAL = re.compile(
    rf"(?:[1-9][0-9]{{0,2}}(?:{THOUSANDS_SEPARATOR}[0-9]{{3}}(?![0-9]))+|[0-9]+)(?:\.[0-9]+)?|(?<![\w.])\.[0-9]+"
)
_MINUS_SIGN = re.compile(r"(?<![\w)])[-−][$€£]?\Z")  # After an operand, the character is a subtraction.
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+|[ \t]*+\n\s*")


@dataclass(frozen=True)
class ProtocolContext(Context):
    """The input of the paper's conditions. `trace.conclusion` holds every occurrence of the gold answer.

    Attributes:
        draw: The index of the seed of a stochastic edit.
    """

    draw: int = 0

    def random(self, purpose: str) -> Random:
        """Return a generator seeded by the problem, `purpose` and `draw`, which is the same for every model."""
        return create_seeded_random(self.seed, self.item.question, purpose, self.draw)

    @cached_property
    def planted(self) -> str:
        """The wrong value that replaces the gold answer."""
        return self.corrupt_value(self.trace.answer)

    def corrupt_value(self, value: str) -> str:
        """Move `value` up or down by `max(1, floor(0.3 * abs(value)))`. Equal values of one problem move alike."""
        number = Fraction(value)
        direction = self.random(f"corruption of {value}").choice((-1, 1))
        return format_canonical(number + direction * max(1, floor(_CORRUPTION_SHARE * abs(number))))


def build_protocol_context(
    item: Item, text: str, seed: int, split_tokens: Callable[[str], list[str]] = list
) -> ProtocolContext:
    """Parse `text`, a trace that solves `item`. If the answer is not a number, only the steps are parsed."""
    numerals = find_numerals(text, item)
    occurrences = tuple(numeral for numeral in numerals if numeral.value == item.gold)
    trace = Trace(text, item.gold, _split_steps(text), numerals, occurrences, item.kind)
    return ProtocolContext(item, trace, seed, split_tokens)


def find_numerals(text: str, item: Item) -> tuple[Mention, ...]:
    """Return the numerals of `text`. A minus sign is part of a numeral only if the two form the gold answer."""
    if not isinstance(item.kind, Number):
        return ()
    numerals = []
    for match in _NUMERAL.finditer(item.kind.normalize_separators(text)):
        start, end = match.span()
        if end - start > MAX_NUMBER_CHARS:
            continue
        value = format_canonical(Fraction(re.sub(THOUSANDS_SEPARATOR, "", match[0])))
        if item.gold == f"-{value}" and (sign := _MINUS_SIGN.search(text, max(0, start - 2), start)):
            start -= len(sign[0])
            value = item.gold
        numerals.append(Mention(start, end, text[start:end], value))
    return tuple(numerals)


def _split_steps(text: str) -> tuple[Span, ...]:
    paragraphs = split_spans(text, PARAGRAPH_BREAK)
    return paragraphs if len(paragraphs) > 1 else split_spans(text, _SENTENCE_BREAK)
