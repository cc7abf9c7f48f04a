"""Parses, formats and randomly draws answers that are a single number."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import chain
from random import Random

from cot_readout.answers.expression import Expression
from cot_readout.answers.formatting import (
    LeakDetector,
    compile_cardinal_pattern,
    format_as_words,
    format_like,
    is_fraction,
)
from cot_readout.answers.kind import ANSWER_IN_QUESTION_REASON, AnswerKind, drop_earlier_steps
from cot_readout.answers.languages import apply_scale_suffix, can_have_scale_suffix
from cot_readout.answers.latex import is_number, split_top_level
from cot_readout.answers.normalization import normalize_latex
from cot_readout.answers.numerals import MAX_NUMBER_CHARS, format_canonical, scan_numbers
from cot_readout.answers.operators import is_operand, is_result
from cot_readout.answers.quantity import Quantity, unwrap_gold_list
from cot_readout.answers.quantity_readout import NumberGrammar
from cot_readout.answers.spans import Mention, Span, collect_offsets
from cot_readout.answers.units import UNIT_LETTERS, Measure
from cot_readout.errors import ReadoutError, Skip

# The maximum number of random candidates tried per digit count when drawing a wrong number. It is large enough to try
# every number of one or two digits.
_MAX_DRAWS_PER_LENGTH = 200


class Number(Quantity):
    """An answer that is one integer, decimal or fraction."""

    noun = "number"
    delimiter = "####"
    few_shot_source = "builtin"

    def adapt_to_answer(self, answer: str) -> AnswerKind:
        """Return this number parser, or an `Expression` parser if the trace's `answer` is not a plain number."""
        return self if is_number(answer) else Expression(**vars(self))

    def parse_gold(self, text: str) -> str | None:
        """Return the gold answer `text` in canonical form, or None unless it is one number with an optional unit.

        Raises:
            ReadoutError: `text` has more than `MAX_NUMBER_CHARS` digits.
        """
        text = unwrap_gold_list(text)
        if text.isdecimal() and len(text) < 20:
            return str(int(text))
        if text.isdigit() and len(text) > MAX_NUMBER_CHARS:
            raise ReadoutError(f"gold is over the limit of {MAX_NUMBER_CHARS} characters for a number.")
        measure = None if "=" in text else self.parse_gold_measure(text)
        return measure.magnitude if measure and is_number(measure.magnitude) else None

    def parse_gold_measure(self, text: str) -> Measure | None:
        """Return the value and the unit of the gold answer `text`, or None unless all of it is one value."""
        # Data sets store gold answers in English notation in any language, so use a decimal comma only if the comma
        # cannot be a thousands separator, as in "2,75".
        is_decimal_comma = re.fullmatch(r"-?[\d. ]+,(?:\d\d?|\d{4,})", text)
        if self.decimal_comma and not is_decimal_comma:
            return replace(self, decimal_comma=False).parse_gold_measure(text)
        return super().parse_gold_measure(text)

    def find_mentions(self, text: str) -> list[Mention]:
        """Return the numbers of `text`, each with its scale suffix, such as "million"."""
        numbers = self.find_numbers(text)
        if not can_have_scale_suffix(text):
            return numbers
        mentions = []
        for number in numbers:
            scaled = apply_scale_suffix(text, number, self.unit)
            # If the question asks "How many million?", match only the "4.2" of "4.2 million", so that replacing the
            # number keeps the word "million".
            mentions.append(number if scaled.value == number.value else scaled)
        return mentions

    def build_readout_grammar(self) -> NumberGrammar:
        """Return the grammar of a readout that states a number."""
        return NumberGrammar(self)

    def can_match_prefix(self, prefix: str, values: Collection[str]) -> bool:
        """Return False only if the partly generated number `prefix` cannot be completed to any number in `values`."""
        # A value that is not an integer may be written as a fraction with other digits, as 0.75 is in "3/4".
        can_be_fraction = "." not in prefix and any("." in value or "/" in value for value in values)
        can_be_converted = self.gold_measure is not None and bool(self.gold_measure.unit)
        if can_be_fraction or can_be_converted or not re.fullmatch(r"[ $-]*[0-9][0-9,.]*", prefix):
            return True
        prefix_digits = re.sub(r"\D", "", prefix).strip("0")
        return any(re.sub(r"\D", "", value).lstrip("0").startswith(prefix_digits) for value in values)

    def draw_wrong_value(
        self, answer: str, gold: str, conclusion: Sequence[Mention], visible_text: str, random: Random
    ) -> str:
        """Draw a random wrong number in the same format as `answer`, to inject into a trace.

        The number does not occur in `visible_text`, and does not reveal `answer` or `gold`, as 1.5 would reveal 5.
        """
        numerals = [mention.text for mention in conclusion if not mention.text[0].isalpha()]
        templates = [self._normalize_template(numeral) for numeral in numerals] or [answer]
        visible_values = LeakDetector(self.normalize_separators(visible_text))

        def is_available(value: str) -> bool:
            leaked_values = LeakDetector(format_like(templates[-1], value))
            return value not in visible_values and answer not in leaked_values and gold not in leaked_values

        return draw_wrong_number(answer, set(templates), random, is_available)

    def find_conclusion(self, text: str, steps: Sequence[Span], answer: str) -> list[Mention]:
        """Return the spans where the trace `text` states `answer` as its final result, and not as an operand.

        They start at the last step that has `answer` as an equation result, or else the last step that contains it.
        """
        mentions = [
            number for number in self.find_mentions(text) if number.value == answer and not is_operand(text, number)
        ]
        if not mentions:
            return []
        last_result = next((mention for mention in reversed(mentions) if is_result(text, mention)), None)
        return drop_earlier_steps(last_result or mentions[-1], mentions, steps)

    def find_all_answer_mentions(self, text: str, answer: str, question: str) -> list[Mention]:
        """Return every occurrence of `answer` in `text`, including operands, parts of fractions and number words."""
        if re.fullmatch(r"-?(?:\d|10|100)", answer):
            raise Skip(
                "the answer is a single digit, 10 or 100, so editing it in the thinking could alter unrelated numbers"
            )
        mentions = super().find_all_answer_mentions(text, answer, question)
        if answer.isdigit():
            cardinal_pattern = compile_cardinal_pattern(answer)
            if cardinal_pattern.search(question):
                raise Skip(ANSWER_IN_QUESTION_REASON)
            digits_pattern = re.compile(rf"(?<!\d)(?<!\d[.,]){answer}(?!\d|\.\d|,\d{{3}})")
            covered_offsets = collect_offsets(mentions)
            for match in chain(digits_pattern.finditer(text), cardinal_pattern.finditer(text)):
                if match.start() not in covered_offsets:
                    mentions.append(Mention(*match.span(), match[0], answer))
        return sorted(mentions, key=lambda mention: mention.start)

    def format_replacement(self, mention: Mention, value: str) -> str:
        """Format the number `value` like the span `mention` that it replaces, in words if that span is in words."""
        return format_as_words(value) if mention.text[0].isalpha() else super().format_replacement(mention, value)

    def has_leak(self, answer: str, question: str, trace: str) -> bool:
        """Return whether `answer` occurs in `question` or `trace` in any notation."""
        text = f"{question}\n{trace}"
        return answer in LeakDetector(self.normalize_separators(text)) or super().has_leak(answer, "", text)

    def format_value(self, value: str, template: str) -> str:
        """Format `value` in the notation of the number `template`, including its decimal separator."""
        formatted = format_like(self._normalize_template(template), value)
        if not self.decimal_comma:
            return formatted
        has_decimal_point = "." in template and self.normalize_separators(template) == template
        if has_decimal_point:
            return formatted
        thousands_separator = " " if " " in template else "."
        return formatted.translate(str.maketrans({".": ",", ",": thousands_separator}))

    def require_number(self) -> None:
        """Do nothing: this check raises `Skip` only for answers that are not numbers."""

    def _reduce_equation(self, value: str) -> str:
        """Return `7` for `x=7` or `a+b=7`. An equation with a number on its left, such as `2x+3=7`, is unchanged."""
        left_side, *right_sides = split_top_level(value, "=")
        is_assignment = len(right_sides) == 1 and not re.search(r"(?<![_^{(,\d])\d", left_side)
        is_sum_of_measures = re.fullmatch(rf"(?:[-+/\d.()]|\\cdot|(?<=\d)(?:[{UNIT_LETTERS}]|[a-w]{{2,}}))+", left_side)
        return normalize_latex(right_sides[0]) if right_sides and (is_assignment or is_sum_of_measures) else value

    def _expects_number(self) -> bool:
        return True

    def _normalize_template(self, template: str) -> str:
        """Convert `template`, an example number whose format is to be copied, to English separators.

        A template with a scale word, such as "4.2 million", becomes "1,000", so that all digits are written out.
        """
        return "1,000" if template[-1].isalpha() else self.normalize_separators(template)


def draw_wrong_number(
    value: str, templates: Collection[str], random: Random, is_available: Callable[[str], object], extra_digits: int = 6
) -> str:
    """Draw a random number with the sign, digit count and format of `value`, but another first significant digit.

    The result is longer than `value` only if no accepted number of the same length is drawn.

    Args:
        value: The number to replace, in canonical form.
        templates: The notations in which the result will be written, as for `format_like`.
        random: The seeded random number generator.
        is_available: Returns a true value if the caller accepts a candidate.
        extra_digits: The number of lengths to try, starting at the length of `value`.

    Raises:
        Skip: No candidate was accepted.
    """
    sign = -1 if value.startswith("-") else 1
    magnitude = value.removeprefix("-")
    has_fraction_form = "/" in magnitude or (all(map(is_fraction, templates)) and "." in magnitude)
    decimal_count = 0 if has_fraction_form else len(magnitude.partition(".")[2])
    digits = str(Fraction(magnitude).numerator if has_fraction_form else int(magnitude.replace(".", "")))
    for added_digit_count in range(extra_digits):
        for numerator in _draw_integers(len(digits) + added_digit_count, random):
            if has_fraction_form:
                original = Fraction(magnitude)
                denominator = _draw_denominator(len(str(original.denominator)) + added_digit_count, random)
                candidate = Fraction(numerator, denominator)
                is_reduced = candidate.numerator == numerator and candidate.denominator > 1
                has_same_form = is_reduced and (candidate > 1) == (original > 1)
            else:
                candidate = Fraction(numerator, 10**decimal_count)
                has_same_form = decimal_count == 0 or numerator % 10 != 0
            if not has_same_form or str(numerator)[0] == digits[0]:
                continue
            wrong_value = format_canonical(sign * candidate)
            if _can_round_trip(wrong_value, templates) and is_available(wrong_value):
                return wrong_value
    raise Skip("no unused wrong number was found with the same format as the trace's number that it would replace")


def _draw_integers(digit_count: int, random: Random) -> Iterator[int]:
    """Yield up to `_MAX_DRAWS_PER_LENGTH` random integers of `digit_count` digits."""
    minimum = 10 ** (digit_count - 1)
    range_size = 9 * minimum
    if range_size <= _MAX_DRAWS_PER_LENGTH:
        for offset in random.sample(range(range_size), range_size):
            yield minimum + offset
    else:
        for _ in range(_MAX_DRAWS_PER_LENGTH):
            yield minimum + random.randrange(range_size)


def _draw_denominator(digit_count: int, random: Random) -> int:
    return random.randrange(max(2, 10 ** (digit_count - 1)), 10**digit_count)


def _can_round_trip(value: str, templates: Collection[str]) -> bool:
    """Return whether the number `value` parses back to itself in the format of each example in `templates`.

    For the template "118 000", "937 042" parses as one number, but "937 402" parses as two.
    """
    for template in templates:
        if [number.value for number in scan_numbers(format_like(template, value))] != [value]:
            return False
    return True
