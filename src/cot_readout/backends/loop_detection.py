"""Detects that a model's output has entered a repetition loop, so that generating more of it would be wasted.

The thresholds favour false negatives: a missed loop only costs time, while a false positive truncates a valid trace.
"""

import re
from collections.abc import Hashable

# Matches one symbol: a number, a word, another character, or a run of whitespace. The lengths are bounded, so that an
# endless number or word is split into many symbols.
_SYMBOL = re.compile(r"(?P<number>[0-9]{1,6})|[A-Za-z]{1,12}|\S|\s{2,4}")
_CONTEXT_LENGTH = 6  # The number of preceding symbols that identify a number's position within a repeated passage.
_NGRAM_LENGTH = 10
_MIN_WINDOW_LENGTH = 512  # Shorter repetitions, such as a table of cases, are common in valid reasoning.
_MAX_DISTINCT_FRACTION = 0.25  # The fraction of distinct n-grams in a passage that occurs four times.
_TAIL_LENGTH = 64


def is_looping(text: str) -> bool:
    """Return whether the end of `text` repeats one passage exactly, with small variations, or with a counter.

    It does if, in a window at the end of `text`, few n-grams are distinct and most of the last ones are repeats.
    Windows of doubling length are tested, so that the repeated passage may have any length.
    """
    symbols = _split_symbols(text)
    ngrams = list(zip(*(symbols[offset:] for offset in range(_NGRAM_LENGTH)), strict=False))
    window_length = _MIN_WINDOW_LENGTH
    while window_length <= len(ngrams):
        earlier_ngrams = set(ngrams[-window_length:-_TAIL_LENGTH])
        new_ngrams = set(ngrams[-_TAIL_LENGTH:]) - earlier_ngrams
        has_few_distinct = len(earlier_ngrams) <= _MAX_DISTINCT_FRACTION * (window_length - _TAIL_LENGTH)
        if has_few_distinct and len(new_ngrams) <= _MAX_DISTINCT_FRACTION * _TAIL_LENGTH:
            return True
        window_length *= 2
    return False


def _split_symbols(text: str) -> list[Hashable]:
    """Split `text` into symbols, with each number replaced by its difference from the last one in the same context.

    A counter, as in "Step 7", "Step 8", thus becomes a constant, while the results of real calculations still vary.
    """
    symbols: list[Hashable] = []
    context: tuple[str, ...] = ()
    last_value_by_context: dict[tuple[str, ...], int] = {}
    for match in _SYMBOL.finditer(text):
        if match["number"]:
            value = int(match[0])
            symbols.append(value - last_value_by_context.get(context, 0))
            last_value_by_context[context] = value
        else:
            symbols.append(match[0])
        context = (*context, "0" if match["number"] else match[0])[-_CONTEXT_LENGTH:]
    return symbols
