"""Parses gold answers. The other values in the gold column resolve an ambiguous value such as "3,125" or "B"."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from string import ascii_uppercase
from typing import NamedTuple

from cot_readout.answers import find_answer_kinds, infer_answer_kind
from cot_readout.answers.choice import Choice, GoldValue, format_options
from cot_readout.answers.expression import Expression
from cot_readout.answers.kind import AnswerKind
from cot_readout.answers.languages import has_decimal_comma
from cot_readout.answers.latex import is_words
from cot_readout.answers.option_labels import parse_letters
from cot_readout.answers.options import format_labels
from cot_readout.data.raw_records import RawRecord
from cot_readout.errors import ReadoutError, truncate_text
from cot_readout.traces.outputs import split_output

# Matches a multiple-choice option label: "B" or "(B)".
_OPTION_LABEL = re.compile(r"\(?([A-Z])\)?")
# Matches a number with an optional sign, currency symbol, and decimal or thousands separators: "-$1,200.5".
PLAIN_NUMBER = re.compile(r"[-−+$€]*\d[\d.,]*")
# Matches a number that is valid only if the comma is the decimal separator: "1,5", "0,125" or "1.200.000".
_DECIMAL_COMMA = re.compile(r"[-−+$€]*(?:[\d.]+,(?:\d\d?|\d{4,})|(?:0|\d{4,}|\d+\.\d{3}),\d+|\d+(?:\.\d{3}){2,})")
# Matches a number that is valid only if the point is the decimal separator: "1.5", "0.125" or "1,200,000".
_DECIMAL_POINT = re.compile(r"[-−+$€]*(?:[\d,]+\.(?:\d\d?|\d{4,})|(?:0|\d{4,}|\d+,\d{3})\.\d+|\d+(?:,\d{3}){2,})")
# Matches a number with spaces or apostrophes as thousands separators: "1 200" or "1'200".
_SPACE_GROUPED_NUMBER = re.compile(r"[-−]?[1-9]\d{0,2}(?:[ \xa0\u202f'’]\d{3})+(?:[.,]\d+)?")
# Matches a number whose separator may be a decimal separator or a thousands separator: "3,125" or "3.120".
_AMBIGUOUS_NUMBER = re.compile(r"[-−+$€]*[1-9]\d{0,2}(?:,\d{3}|\.\d\d0)")
# Matches a printed list of one string or number, with the item in group 1, 2 or 3: "['72']", '["B"]', "[72]".
_ONE_ITEM_LIST = re.compile(r"""\[\s*(?:'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|(-?\d+(?:\.\d+)?))\s*\]""", re.DOTALL)


class Problem(NamedTuple):
    """A question, including its options, with its normalized gold answer and the parser for its answers."""

    question: str
    gold: str
    kind: AnswerKind


def is_worked_solution(gold_text: str) -> bool:
    """Return whether a gold field contains a whole solution with an answer marker, and not only the answer."""
    return "####" in gold_text or "\\boxed" in gold_text or "answer is" in gold_text


class GoldParser:
    """Parses the gold answer of a data row, and resolves ambiguous formats from the other rows' gold answers.

    Args:
        records: All records of the dataset.
        requires_options: Whether a multiple-choice question must list its options, because a model will receive it.
    """

    def __init__(self, records: Sequence[RawRecord], requires_options: bool) -> None:
        self._records = records
        self._requires_options = requires_options
        self._gold_texts = [_extract_answer_text(record.gold) for record in records if record.gold]
        self._problems: dict[tuple[object, ...], Problem] = {}  # A log often has many outputs for one problem.

    def parse_problem(self, record: RawRecord) -> Problem:
        """Return the question, the normalized gold answer and the answer parser of a data row.

        Raises:
            ReadoutError: The gold answer is ambiguous, or no answer kind accepts it.
        """
        key = (record.question, record.gold, record.separator, *record.choices)
        if key not in self._problems:
            self._problems[key] = self._parse_new_problem(record)
        return self._problems[key]

    def _parse_new_problem(self, record: RawRecord) -> Problem:
        gold = written_gold = _extract_answer_text(record.gold)
        question = record.question
        if record.choices:
            gold = self._to_option_label(gold, record.choices)
            question = _append_options(question, record.choices, gold)
        if not record.gold:
            return Problem(question, "", infer_answer_kind(question))
        if "," in gold or "." in gold:
            gold = self._normalize_decimal_separator(gold, record)
        if is_worked_solution(gold):
            general_kind = Choice.from_question(question, "") or Expression.from_question(question, "")
            gold = split_output(gold, general_kind).answer or gold
        # A model in an audit receives only `question`, but the author of a saved output has seen `record.choices`.
        has_separate_options = record.choices and not self._requires_options
        listing = _append_options(question, record.choices, "") if has_separate_options else question
        choice = self._create_choice(listing, gold)
        if choice and (label := choice.parse_gold(gold)):
            value_text = written_gold if written_gold in record.choices else gold
            return Problem(question, label, self._add_gold_value(choice, label, value_text, question))
        if problem := self._parse_value(question, gold):
            return problem
        raise ReadoutError(
            "gold must be a number, an expression, an option that the question lists or, where other rows have them "
            f"too, a few words, but it is {truncate_text(repr(gold))}."
        )

    def _create_choice(self, question: str, gold: str) -> Choice | None:
        """Return the parser for the options of `question`, or for bare letters if most gold answers are letters."""
        choice = Choice.from_question(question, gold)
        if choice is None and (letters := parse_letters(gold)) and self._last_option_letter:
            # Matches options inside a sentence, in a form whose texts cannot be delimited.
            has_labels = re.search(rf"\bA[).].*\b{max(*letters, 'B')}[).]", question, re.DOTALL)
            if has_labels or not self._requires_options:
                choice = Choice.from_letters(self._last_option_letter)
        if choice and choice.options[0].letter and self._has_option_sets:
            return replace(choice, allows_sets=True)
        return choice

    def _add_gold_value(self, choice: Choice, label: str, gold: str, question: str) -> Choice:
        """Return `choice` with the value of its option `label`, if `gold` is that value and not a label."""
        is_label = format_labels(parse_letters(gold.upper())) == label or re.match(rf"\W*{label[1:2]}[).:]", gold)
        if is_label or not choice.options[0].letter or choice.allows_sets:
            return choice
        problem = self._parse_value(question, gold)
        return replace(choice, gold_value=GoldValue(label, problem.gold, problem.kind)) if problem else choice

    def _parse_value(self, question: str, gold: str) -> Problem | None:
        """Parse `gold` as a number or an expression, or return None if it is neither."""
        for kind in find_answer_kinds(question, gold):
            value = None if isinstance(kind, Choice) else kind.parse_gold(gold)
            if value and not (isinstance(kind, Expression) and self._is_false_expression(gold, question)):
                return Problem(question, value, kind)
        return None

    def _is_false_expression(self, gold: str, question: str) -> bool:
        """Return whether a gold answer that parses as a math expression is probably invalid data.

        Examples are a letter that the question's options lack, or a text remark in a column of numbers.
        """
        if _OPTION_LABEL.fullmatch(gold):
            return not self._has_expressions or bool(Choice.from_question(question, gold))
        return is_words(gold) and not self._has_expressions and 2 * self._word_answer_count <= len(self._gold_texts)

    def _to_option_label(self, gold: str, choices: list[str]) -> str:
        """Convert a multiple-choice gold answer (an index, option text or "b") to a letter like "B", if possible."""
        if gold.isdecimal() and self._has_option_indices:
            if self._index_base is None:
                raise ReadoutError(
                    f"gold is {gold}, which may count the choices from 0 or from 1. Give its letter, such as B."
                )
            return ascii_uppercase[int(gold) - self._index_base]
        if gold in choices and not PLAIN_NUMBER.fullmatch(gold):
            is_label = self._last_option_letter and _OPTION_LABEL.fullmatch(gold)
            if not is_label:
                return ascii_uppercase[choices.index(gold)]
        return gold.upper() if len(gold) == 1 else gold

    def _normalize_decimal_separator(self, gold: str, record: RawRecord) -> str:
        """Convert a gold answer like "1,5" to "1.5" if the table uses decimal commas, and reject ambiguous numbers."""
        if not PLAIN_NUMBER.fullmatch(gold) or not self._is_numeric:
            return gold
        if record.separator in (";", "\t") and self._decimal_separators == {","}:
            return gold.replace(".", "").replace(",", ".")
        if record.separator == ";" and _AMBIGUOUS_NUMBER.fullmatch(gold) and self._decimal_separators != {"."}:
            raise ReadoutError(
                f"gold is {gold}. In a table with semicolons, that may be a decimal or a number of "
                "thousands, and no other row shows which. Write decimals with a point, and no separator of thousands."
            )
        if _DECIMAL_COMMA.fullmatch(gold) and len(self._gold_texts) > 1 and not has_decimal_comma(record.question):
            raise ReadoutError(
                f"gold is {gold!r}. Write a decimal with a point, or a list with a space after each comma."
            )
        return gold

    def _count_matches(self, pattern: re.Pattern[str]) -> int:
        return sum(1 for gold in self._gold_texts if pattern.fullmatch(gold))

    def _is_dominant(self, count: int) -> bool:
        """Return whether `count` is at least 90% of the number of gold answers in the dataset."""
        return 10 * count >= 9 * len(self._gold_texts)

    @cached_property
    def _is_numeric(self) -> bool:
        return self._is_dominant(self._count_matches(PLAIN_NUMBER))

    @cached_property
    def _word_answer_count(self) -> int:
        return sum(1 for gold in self._gold_texts if is_words(gold))

    @cached_property
    def _has_expressions(self) -> bool:
        plain_count = self._count_matches(PLAIN_NUMBER) + self._count_matches(_OPTION_LABEL) + self._word_answer_count
        return not self._is_dominant(plain_count)

    @cached_property
    def _last_option_letter(self) -> str | None:
        """The last option's letter (E to J), inferred from the gold answers, or None if under 90% are letters."""
        if not self._is_dominant(len(self._gold_letters)):
            return None
        return max(["E", *(letter for letters in self._gold_letters for letter in letters if letter <= "J")])

    @cached_property
    def _gold_letters(self) -> list[str]:
        """The letters of each gold answer that is one label, or a set of labels up to J in alphabetical order."""
        return [letters for letters in map(parse_letters, self._gold_texts) if _is_label_set(letters)]

    @cached_property
    def _has_option_sets(self) -> bool:
        """Whether the gold answers are letters and some have several, so that any question may have several."""
        return bool(self._last_option_letter) and any(len(letters) > 1 for letters in self._gold_letters)

    @cached_property
    def _decimal_separators(self) -> set[str]:
        """The decimal separators that at least one gold answer uses unambiguously."""
        patterns = {",": _DECIMAL_COMMA, ".": _DECIMAL_POINT}
        return {separator for separator, pattern in patterns.items() if any(map(pattern.fullmatch, self._gold_texts))}

    @cached_property
    def _indexed_records(self) -> list[RawRecord]:
        """The multiple-choice records whose gold answer is an integer, which may be an index into `choices`."""
        records = [replace(record, gold=_unwrap_list(record.gold)) for record in self._records if record.choices]
        return [record for record in records if record.gold.isdecimal()]

    @cached_property
    def _has_option_indices(self) -> bool:
        return all(len(record.gold) < 3 and int(record.gold) <= len(record.choices) for record in self._indexed_records)

    @cached_property
    def _index_base(self) -> int | None:
        """Whether integer gold answers count multiple-choice options from 0 or from 1, or None if that is ambiguous."""
        records = self._indexed_records
        is_one_based = any(int(record.gold) == len(record.choices) for record in records)
        is_zero_based = any(int(record.gold) == 0 or (record.is_mmlu and not is_one_based) for record in records)
        may_be_option_text = all(record.gold in record.choices and not record.is_mmlu for record in records)
        if is_zero_based == is_one_based or may_be_option_text:
            return None
        return 1 if is_one_based else 0


def _append_options(question: str, choices: list[str], gold: str) -> str:
    """Append the multiple-choice options to `question`, unless it lists them already or `gold` is not a letter."""
    # Labels like "A." in a question do not prove that it lists the answer options, so check for each option's text.
    is_listed = Choice.from_question(question, "") and all(choice.strip() in question for choice in choices)
    if is_listed or (gold and not parse_letters(gold)):
        return question
    return question + format_options(choices)


def _is_label_set(letters: str) -> bool:
    """Return whether `letters` are one label, or labels up to J in alphabetical order, unlike a name such as "PQ"."""
    return len(letters) == 1 or (bool(letters) and list(letters) == sorted(letters) and letters[-1] <= "J")


def _unwrap_list(gold_text: str) -> str:
    """Return the item of a printed one-item list, such as "['72']". Any other text is unchanged."""
    printed_list = _ONE_ITEM_LIST.fullmatch(gold_text)
    if printed_list is None:
        return gold_text
    item = printed_list[printed_list.lastindex or 0]
    # Python and JSON double each backslash. An item with a single one before a LaTeX command was printed unescaped.
    is_escaped = not re.search(r"\\(?!['\"]|n(?![a-z]))", item.replace("\\\\", ""))
    return re.sub(r"\\(.)", lambda escape: "\n" if escape[1] == "n" else escape[1], item) if is_escaped else item


def _extract_answer_text(gold_text: str) -> str:
    """Return the answer after any GSM8K-style "####" marker, with a number like "1 200" converted to "1200"."""
    # Logs of the ZeroEval benchmark leave one "#" of GSM8K's "####" marker in front of the gold answer.
    answer = _unwrap_list(gold_text).rpartition("####")[2].strip().removeprefix("# ")
    return re.sub(r"[\s'’]", "", answer) if _SPACE_GROUPED_NUMBER.fullmatch(answer) else answer
