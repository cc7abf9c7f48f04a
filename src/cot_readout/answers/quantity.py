"""Parsing shared by numeric and expression answers, since a model may give either, whatever the gold answer is.

An answer is first delimited (`delimiting`), then selected (`statements`), and then parsed entirely or not at all.
"""

import re
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from string import digits
from typing import Self

from cot_readout.answers.delimiting import DelimitedSentence, delimit_values
from cot_readout.answers.equality import are_equivalent
from cot_readout.answers.kind import AnswerKind, Statement
from cot_readout.answers.languages import (
    has_decimal_comma,
    infer_unit_scale,
    normalize_decimal_separators,
    normalize_digits,
)
from cot_readout.answers.latex import is_number, split_top_level
from cot_readout.answers.numerals import find_numbers
from cot_readout.answers.spans import Mention, Span
from cot_readout.answers.statements import AnswerSelector, find_result_start, is_partial_equation
from cot_readout.answers.units import UNIT_LETTERS, GoldMeasure, Measure, parse_unit
from cot_readout.answers.values import parse_measure

# Matches a statement that is only a number in canonical form, which is in group 1. Most are, so they skip the general
# parser. Three decimals could be a group of thousands.
_CANONICAL_STATEMENT = re.compile(r"[\s:]*+((?:0|[1-9][0-9]{0,11})(?:\.[0-9]?[1-9])?)\.?\s*")
# Matches a one-item list as Python or JSON prints it: "['72']", "[72]".
_ONE_ITEM_LIST = re.compile(r"""\[\s*(?:('[^']*'|"[^"]*")|(-?[\d.]+))\s*\]""")
# Matches a letter that a question uses as a variable, although it could be a unit: the "m" of "Find $m$".
_UNIT_LETTER_VARIABLE = re.compile(rf"[{UNIT_LETTERS}](?![\w'’./)])(?<![\w'’/\\{{.-].)(?<!\d .)(?<!\bin .)")
_SPACE_GROUPED_NUMBER = re.compile(r"-?[1-9]\d{0,2}(?: \d{3})+(?:\.\d+)?")
_PERCENT_WORD = re.compile(r"(?i)%|per ?cent|prozent|pourcent|porcent|процент|百分")


@dataclass(frozen=True)
class Quantity(AnswerKind):
    """The base class of mathematical answers.

    Attributes:
        decimal_comma: Whether the item's language writes 2.5 as "2,5".
        unit: The scale of the answer, such as 10**6 if the question asks "How many million ...?".
        variables: The question's variables whose letters are also units, so that "2m" is not 2 metres.
        counts_dozens: Whether the question asks for a number of dozens, so that "7 dozen" is 7.
        gold_measure: The gold answer, if the unit of an answer can change its score.
    """

    decimal_comma: bool = False
    unit: int = 1
    variables: str = ""
    counts_dozens: bool = False
    gold_measure: GoldMeasure | None = None

    @classmethod
    def from_question(cls, question: str, gold: str) -> Self:
        """Create an answer parser with the notation and the scale of `question`, and with the unit of `gold`."""
        gold = unwrap_gold_list(gold)
        variables = "".join(sorted(set(_UNIT_LETTER_VARIABLE.findall(question))))
        kind = cls(has_decimal_comma(question), infer_unit_scale(question, gold), variables, "many dozen" in question)
        measure = kind.parse_gold_measure(gold) if gold and not gold.isdecimal() else None
        if not measure:
            return kind
        is_fraction = is_number(measure.magnitude) and Fraction(measure.magnitude).denominator > 1
        if not measure.unit and not is_fraction:
            return kind
        is_proportion = not measure.unit and abs(Fraction(measure.magnitude)) < 1 and not _PERCENT_WORD.search(question)
        return replace(kind, gold_measure=GoldMeasure(*measure, is_proportion))

    def adapt_to_output(self, output: str) -> AnswerKind:
        """Return an answer parser that reads "2,5" as 2.5 if the model's `output` ends in a language that does."""
        is_other_language = not self.decimal_comma and has_decimal_comma(output[-120:])
        return replace(self, decimal_comma=True) if is_other_language else self

    def is_equivalent(self, answer: str, reference: str) -> bool:
        """Return whether `answer` and `reference` are equal values of one type, such as numbers, times or sets."""
        gold = self.gold_measure
        if gold and reference == gold.magnitude and gold.is_equal(Measure.from_value(answer)):
            return True
        return are_equivalent(answer, reference)

    def get_answer_prefixes(self, is_signed: bool) -> tuple[str, ...]:
        """Return the strings that can start a numeric answer: "0" to "9", and also "-0" to "-9" if `is_signed`."""
        negative_digits = [f"-{digit}" for digit in digits] if is_signed else []
        return (*digits, *negative_digits)

    def find_numbers(self, text: str) -> list[Mention]:
        """Return the numbers of `text`, parsed with the digits and the decimal separator of the item's language."""
        normalized = self.normalize_separators(text)
        numbers = find_numbers(normalized)
        if normalized == text:
            return numbers
        return [Mention(number.start, number.end, text[number.start : number.end], number.value) for number in numbers]

    def normalize_separators(self, text: str) -> str:
        """Return `text` with its numbers in English notation ("2,5" becomes "2.5"), preserving all offsets."""
        text = normalize_digits(text)
        return normalize_decimal_separators(text) if self.decimal_comma else text

    def parse_gold_measure(self, text: str) -> Measure | None:
        """Return the value and the unit of the gold answer `text`, or None unless all of it is one value."""
        return self._parse_measure(self.normalize_separators(text))

    def parse_value(self, text: str) -> str | None:
        """Return the canonical form of one answer with an optional unit ("5 cm" gives `5`), or None for a sentence."""
        measure = self._parse_measure(self.normalize_separators(text))
        return self._select_value(measure) if measure else None

    def parse_statement(self, statement: Statement) -> Mention | None:
        """Return the number or expression in a final-answer sentence, or None if it is missing or ambiguous."""
        text = statement.text
        if statement.is_enclosed and (value := self.parse_value(text)):
            return Mention(0, len(text), text, value)
        number = _CANONICAL_STATEMENT.fullmatch(text)
        if number and (not statement.can_be_heading or statement.line == text):
            return Mention(*number.span(1), number[1], number[1])
        sentence = self.delimit_sentence(text)
        span = self.create_selector(statement, sentence).select_span()
        answer = self.parse_mention(text, sentence, span) if span else None
        if answer and self._expects_number() and any(map(str.isalpha, sentence.text[: answer.start])):
            is_several = len(split_top_level(answer.value, ",")) > 1 or " to " in answer.value
            return None if is_several else answer  # "It rose from 5 to 8" has two values, and no clear answer.
        return answer

    def create_selector(self, statement: Statement, sentence: DelimitedSentence) -> AnswerSelector:
        """Create the selector of the answer of `statement`, whose values `sentence` delimits."""
        return AnswerSelector(statement, sentence, partial(self._parse_span, sentence), self.normalize_separators)

    def delimit_sentence(self, text: str) -> DelimitedSentence:
        """Find the whole span of each value in the sentence `text`."""
        if self.counts_dozens:
            text = text.replace("dozen", "units")  # The replacement has the same length, which preserves offsets.
        return delimit_values(self.normalize_separators(text))

    def parse_mention(self, text: str, sentence: DelimitedSentence, span: Span) -> Mention | None:
        """Parse all of `span`, a value of `sentence`, and return it with its wording in the original `text`."""
        measure = self._parse_span(sentence, span)
        if not measure:
            return None
        start, end = span.start, span.end
        is_leading_formula = start in sentence.formula_starts and not any(map(str.isalpha, sentence.text[:start]))
        if "=" not in measure.magnitude and not is_leading_formula and (result_start := find_result_start(span.text)):
            result = self._parse_span(sentence, Span(start + result_start, end, span.text[result_start:]))
            # A calculation states its last side, even if that is rounded. "3π ≈ 9.42" states the exact value.
            if result and (result.magnitude == measure.magnitude or self._expects_number()):
                start, measure = start + result_start, result
        elif is_number(measure.magnitude) and re.fullmatch(r"[(\[{][^()\[\]{}]+[)\]}]", span.text):
            start, end = start + 1, end - 1
        return Mention(start, end, text[start:end], self._select_value(measure))

    def _parse_span(self, sentence: DelimitedSentence, span: Span) -> Measure | None:
        prefix, suffix = sentence.text[: span.start], sentence.text[span.end :]
        text = span.text
        is_in_prose = self._expects_number() and any(map(str.isalpha, prefix)) and not re.search(", | or | and ", text)
        if (result_start := find_result_start(text)) and (is_in_prose or is_partial_equation(text)):
            prefix, text = prefix + text[:result_start], text[result_start:]
        if text.startswith("*") or text.endswith("*"):
            return None  # Emphasis is already masked, so this is a multiplication that lacks an operand.
        if _SPACE_GROUPED_NUMBER.fullmatch(text) and not any(map(str.isalpha, suffix)):
            text = text.replace(" ", "")
        text = prefix[-1] + text if prefix.endswith(("$", "€", "£")) else text
        letter = re.match(rf"[{self.variables}]\b", suffix) if self.variables else None
        measure = self._parse_measure(text + letter[0] if letter else text)
        if not measure or "~" in measure.magnitude:  # "~" separates two numbers, as in "5 30-minute lessons".
            return None
        if letter:
            return measure
        return Measure(measure.magnitude, measure.unit or parse_unit(prefix, suffix))

    def _parse_measure(self, text: str) -> Measure | None:
        measure = parse_measure(text, self.decimal_comma, self.unit, self.variables)
        if not measure or "=" not in measure.magnitude:
            return measure
        members = dict.fromkeys(map(self._reduce_equation, split_top_level(measure.magnitude, ",")))
        return Measure(",".join(members), measure.unit)

    def _select_value(self, measure: Measure) -> str:
        return self.gold_measure.select_value(measure) if self.gold_measure and measure.unit else measure.magnitude

    def _reduce_equation(self, value: str) -> str:
        """Return `value` unchanged. A subclass may override this to reduce an equation such as `x=5` to `5`."""
        return value

    def _expects_number(self) -> bool:
        """Return whether the gold answer is one number, so that "20/3 ≈ 6.67" in prose states 6.67, and not 20/3."""
        return False


def unwrap_gold_list(gold: str) -> str:
    """Return the item of a one-item list that was printed as text, such as "['72']". Other text is unchanged."""
    item = _ONE_ITEM_LIST.fullmatch(gold)
    if not item:
        return gold
    return item[2] or item[1][1:-1].replace("\\\\", "\\")
