"""Suggests the value of `-n` after an inconclusive verdict. It never names more items than the data has."""

from collections.abc import Mapping
from math import ceil
from typing import NamedTuple

from pydantic import JsonValue


class ItemCounts(NamedTuple):
    """The number of items that a run used, and that its data has. Several traces of one item count as one.

    `available` is None for a run that did not store it.
    """

    used: int
    available: int | None


class SampleSizeAdvice(NamedTuple):
    """A sentence about the sample size, which may be empty, and the options to change in the next command."""

    sentence: str
    next_options: Mapping[str, JsonValue]


def advise_more_items(counts: ItemCounts, target_count: int | None = None) -> SampleSizeAdvice:
    """Suggest a run on `target_count` items (all if None), or on as many as the data has."""
    if counts.available is None:
        return SampleSizeAdvice("More items may help, if the data has any.", {"n": "all"})
    if counts.used >= counts.available:
        return SampleSizeAdvice(
            f"All {counts.available:,} items of the data are already used, so it takes more data.", {}
        )
    return SampleSizeAdvice("", {"n": target_count if target_count and target_count < counts.available else "all"})


def advise_sample_size(counts: ItemCounts, growth_factor: float) -> SampleSizeAdvice:
    """Say whether the data has enough items for a verdict that needs `growth_factor` times the items that were used."""
    if counts.available is None:
        multiple = max(2, ceil(growth_factor))
        sentence = f"If they hold, about {multiple:,} times as many will do, provided that the data has them."
        return SampleSizeAdvice(sentence, {"n": "all"})
    if counts.used >= counts.available:
        return advise_more_items(counts)
    required_count = max(counts.used + 1, ceil(growth_factor * counts.used))
    if required_count > counts.available:
        sentence = f"Even all {counts.available:,} items of the data may not do, so a verdict may take more data."
        return SampleSizeAdvice(sentence, {"n": "all"})
    suggested_count = min(10 * ceil(required_count / 10), counts.available)
    return SampleSizeAdvice(f"If they hold, about {suggested_count} will do.", {"n": suggested_count})
