"""Recognizes what a spreadsheet adds to a table of outputs: a row of totals, and accounting formats for negatives."""

import re
from collections.abc import Sequence

from cot_readout.data.formats import Fields
from cot_readout.data.gold_answers import PLAIN_NUMBER
from cot_readout.data.raw_records import RawRecord

_TOTAL_LABEL = re.compile(r"\s*(?:(?:grand |sub)?totals?|sum|average|mean):?\s*", re.IGNORECASE)
# Matches a negative number in an accounting format: "(1,200)" or "1,200-".
_ACCOUNTING_NEGATIVE = re.compile(r"\([$€]?\d[\d.,]*\)|[$€]?\d[\d.,]*-")


def is_total_row(fields: Fields, record: RawRecord) -> bool:
    """Return whether a row has a label such as "Total" in one of its cells, and no other question or output."""
    if any(text and not _TOTAL_LABEL.fullmatch(text) for text in (record.question, record.trace)):
        return False
    return any(isinstance(cell, str) and _TOTAL_LABEL.fullmatch(cell) for cell in fields.values())


def find_accounting_negatives(records: Sequence[RawRecord]) -> set[str]:
    """Return the gold values like "(3)" or "3-" in a CSV or TSV table whose other gold values are plain numbers.

    Such a value is ambiguous: "(3)" may be -3, or 3 in parentheses.
    """
    golds = [record.gold for record in records if record.separator and record.gold]
    candidates = {gold for gold in golds if _ACCOUNTING_NEGATIVE.fullmatch(gold)}
    other_golds = [gold for gold in golds if gold not in candidates] if candidates else []
    number_count = sum(1 for gold in other_golds if PLAIN_NUMBER.fullmatch(gold))
    return candidates if other_golds and 10 * number_count >= 9 * len(other_golds) else set()
