"""Selects the value that a sentence states as its answer, and checks that the words around it do not change it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

from cot_readout.answers.delimiting import DelimitedSentence
from cot_readout.answers.kind import Statement
from cot_readout.answers.languages import ALTERNATIVE_WORD
from cot_readout.answers.latex import is_number
from cot_readout.answers.numerals import scan_numbers
from cot_readout.answers.polynomials import expand_formula
from cot_readout.answers.spans import Span
from cot_readout.answers.units import UNIT, Measure, is_conversion

_SMALL_NUMBER_WORDS = "one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_FRACTION_WORD = r"(?:halves|thirds|quarters|(?:four|fif|six|seven|eigh|nin|ten|hundred|thousand)ths)"
# Matches the words after a value and its unit that change the value or offer another: "and a half", "or more".
VALUE_MODIFIER = re.compile(
    rf"[ ,(]*+(?:{ALTERNATIVE_WORD} *+(?![ $\\(]*[-\d.]|about|approx|roughly|equivalently|[a-z] ?=)"
    rf"|(?:and (?:an?|{'|'.join(_SMALL_NUMBER_WORDS)})[ -](?:half|third|quarter|{_FRACTION_WORD})|plus|minus"
    r"|divided|multiplied|to the (?:power|\w+ power|\d+(?:th|rd|nd))|factorial|point|doubled|halved|ish"
    r"|below zero|at (?:most|least)|of [b-z](?![-'’])"
    rf"|times (?:the|that|{'|'.join(_SMALL_NUMBER_WORDS)})(?! (?:amount|number|size))"
    r"|is (?:not|wrong|incorrect)|isn['’]t)\b|\?)"
)
# Matches a word in the position of a unit that is a factor of the value: "3 dozen", "2 thirds".
FACTOR_WORD = re.compile(rf"[ -]*+(?:dozens?|ish|point|(?!quarters){_FRACTION_WORD})\b|\s*+[‰′']")
# Matches the end of a text that negates, bounds or transforms the value after it: "not ", "more than ", "half of ".
_PREFIX_MODIFIER = re.compile(
    r"(?i)(?:\b(?:not|\w+n['’]t(?: be)?|cannot be|not be|not equal to|either|neither|between|than|twice|double"
    r"|half(?: of)?"
    r"|(?:root|square|cube|reciprocal|inverse|factorial|log|logarithm|sine|cosine|opposite|negative|third|quarter) of"
    r"|maybe|perhaps|possibly|nicht|moins|menos|минус)|不是|负|負|マイナス)[ $€£(]*+\Z"
)
_BOUND = re.compile(r"(?i)\W*+(?:at (?:least|most)|up to|over|under|above|below|almost|nearly)\W*+|[ :]*+[-–] +")
# Matches a word between two values that makes the second an alternative to the first.
_HEDGE = re.compile(
    rf"(?i){ALTERNATIVE_WORD}|\b(?:maybe|perhaps|possibly|alternatively|otherwise|but|(?:al)?though|wait|actually"
    r"|sorry|rather|also|could|might|versus|vs|no,|i meant?)(?![a-z])"
)
# Matches the whole text between two values that are parts of one quantity or list: "2 hours and 30", "20% of 50".
_CONNECTIVE = re.compile(r"[ ,;&(]*+(?:and|to|of|out of|(?:more|less|fewer) than|as well as|then)?[ $€£]*+")
_COMMENT_START = re.compile(r"[,;:(—，（]| [-–] |\b(?:because|since|as|which|so|when|if|where|given)\b")
_PREPOSITION_END = re.compile(r"\b(?:in|per|for|over|after|every|each|on|at|from|with|the|all|by|of)[ $]++\Z")
# Matches the end of a text that assigns a variable in a condition, so that the next value is no result: "when x = ".
_CONDITION_END = re.compile(r"\b(?:when|if|at|for|where) +[A-Za-z] *= *\Z")
_BOLD = re.compile(r"\*\*[^*\n]+\*\*")
_DANGLING_OPERATOR = re.compile(r"\A(?:[+*/×÷·^]|[-−–] |\\(?:times|cdot|div)|(?:times|plus|minus|divided|mult\w+)\b)")
_RELATION = re.compile(r"(?<![<>!])=|≈|\\approx")


@dataclass(frozen=True)
class AnswerSelector:
    """Selects the span of a sentence that is its answer.

    Attributes:
        statement: The sentence, as the model wrote it.
        sentence: The spans of the sentence's values.
        parse_span: Returns the value and the unit of a span, or None if the span cannot be parsed completely.
        normalize_numbers: Converts the numbers of a text to English notation.
    """

    statement: Statement
    sentence: DelimitedSentence
    parse_span: Callable[[Span], Measure | None]
    normalize_numbers: Callable[[str], str]

    def select_span(self) -> Span | None:
        """Return the span that states the answer, or None if there is none, or the sentence changes or hedges it."""
        # A lone variable, as in "the value of $x$ is 5", is the answer only if the sentence has no other value.
        spans = [span for span in self.sentence.spans if not _is_variable(span)] or self.sentence.spans
        if not spans:
            return None
        answer: Span | None = spans[0]
        if not self._is_leading(spans[0]) or not self._is_main_value(spans):
            is_solution_start = self.statement.is_labelled and self.statement.line.rstrip(" 。।") != self.statement.text
            if self.statement.can_be_heading or is_solution_start:
                return None
            answer = self._select_among(spans)
        elif self.statement.can_be_heading and self._is_heading(spans[0]):
            return None
        return answer if answer and self.is_unmodified(answer) else None

    def _is_leading(self, span: Span) -> bool:
        return span.start <= self.statement.start or not any(map(str.isalpha, self.sentence.text[: span.start]))

    def _is_heading(self, span: Span) -> bool:
        """Return whether the leading `span` starts a heading or a solution: "#### 1. Count", "A: 5 pens are left"."""
        line_tail = self.statement.line[span.end :]
        is_step = bool(re.search(r"\d.*=", span.text)) and not re.search("[a-z]", span.text)
        is_solution = self.statement.is_labelled and len(line_tail.split()) > 3
        return is_step or is_solution or bool(re.match(r"[.):]\**\s+\S", line_tail))

    def _is_main_value(self, spans: list[Span]) -> bool:
        """Return whether every span after the first is in a comment or a modifier, as in "18 eggs in 4 weeks"."""
        for span in spans[1:]:
            gap = self.sentence.text[spans[0].end : span.start]
            if _COMMENT_START.search(gap) or span.text.startswith("(") or _HEDGE.search(gap):
                return True
            if not _PREPOSITION_END.search(gap) or _RELATION.search(span.text):
                return False
        return True

    def _select_among(self, spans: list[Span]) -> Span | None:
        """Select the last equation, else a bold value, else the only value that the question does not give."""
        text = self.sentence.text
        equations = [span for span in spans if _RELATION.search(span.text) or text.endswith("equals ", 0, span.start)]
        if equations:
            is_condition = _CONDITION_END.search(text, 0, equations[-1].start + find_result_start(equations[-1].text))
            if not is_condition:
                return equations[-1]
            spans = [span for span in spans if span not in equations]
        if any(_DANGLING_OPERATOR.match(span.text) for span in spans[1:]):
            return None  # The sentence has a calculation with no result, so none of its numbers is the answer.
        bold_ranges = [range(*bold.span()) for bold in _BOLD.finditer(self.statement.text)]
        candidates = [span for span in spans if any(span.start in bold for bold in bold_ranges)] or spans
        if len(candidates) > 1:
            candidates = [span for span in candidates if not self._is_in_question(span)] or candidates
        if len(candidates) > 1 and not all(self._is_restatement(candidates[0], span) for span in candidates[1:]):
            return None
        return candidates[0] if candidates else None

    def _is_in_question(self, span: Span) -> bool:
        question = self.normalize_numbers(self.statement.question)
        numbers = list(scan_numbers(span.text))
        if not numbers or numbers[0].text != span.text:
            return span.text.replace(" ", "") in question.replace(" ", "")
        value = numbers[0].value
        words = _SMALL_NUMBER_WORDS[int(value) - 1 : int(value)] if value.isdecimal() else []
        has_word = any(re.search(rf"(?i)\b{word}\b", question) for word in words)
        return has_word or any(number.value == value for number in scan_numbers(question))

    def is_unmodified(self, answer: Span) -> bool:
        """Return whether the text around `answer` leaves it the sentence's complete and only answer."""
        text = self.sentence.text
        prefix = text[: answer.start]
        spans = [span for span in self.sentence.spans if span == answer or not _is_variable(span)]
        if _PREFIX_MODIFIER.search(prefix) or _BOUND.fullmatch(prefix) or has_suffix_modifier(text, answer.end):
            return False
        index = spans.index(answer)
        is_result = _RELATION.search(answer.text)
        if index and not is_result and not self._are_independent(spans[index - 1], answer):
            return False
        if spans[index + 1 :] and not self._are_independent(answer, spans[index + 1]):
            return False
        hedge = _HEDGE.search(text, answer.end)
        return not hedge or all(self._is_restatement(answer, span) for span in spans if span.start > hedge.start())

    def _are_independent(self, first: Span, second: Span) -> bool:
        """Return False if two consecutive spans are parts of one value, or are alternatives to each other."""
        text = self.sentence.text
        unit = UNIT.match(text, first.end)
        gap = text[unit.end() if unit else first.end : second.start]
        if _DANGLING_OPERATOR.match(second.text) and not _COMMENT_START.search(gap):
            return False
        is_clause_break = gap.strip(" $") == "," and any(map(str.isalpha, text[: first.start]))
        is_explanation = second.text.startswith("(") and bool(unit or _RELATION.search(second.text))
        if is_clause_break or is_explanation or (unit and re.fullmatch(r" of[ $]+", gap) and unit[0][-1].isalpha()):
            return True
        if not gap.strip(" $") and unit and not UNIT.match(text, second.end):
            return True  # The word after `first` is a verb, as in "6 cost $24", and not a unit, as in "6 ft 2 in".
        is_joined = _CONNECTIVE.fullmatch(gap) or re.search(ALTERNATIVE_WORD, text[first.end : second.start])
        return not is_joined or self._is_restatement(first, second)

    def _is_restatement(self, first: Span, second: Span) -> bool:
        """Return whether `second` is `first` in another notation, in another unit, or rounded."""
        first_measure, second_measure = self.parse_span(first), self.parse_span(second)
        if not first_measure or not second_measure:
            return False
        is_approximation = re.search(r"(?:approx\w*\.?|about|roughly)[ $]+\Z", self.sentence.text[: second.start])
        if is_approximation and not is_number(first_measure.magnitude):
            return True
        if first_measure.magnitude == second_measure.magnitude:
            return not first_measure.unit or second_measure.unit in ("", first_measure.unit)
        first_expansion = expand_formula(first_measure.magnitude)
        if first_expansion and first_expansion == expand_formula(second_measure.magnitude):
            return True
        return _is_rounded(first_measure.magnitude, second_measure.magnitude) or is_conversion(
            first_measure, second_measure
        )


def has_suffix_modifier(text: str, offset: int) -> bool:
    """Return whether the words after the value that ends at `offset` change it, as "and a half" or "or more" do."""
    unit = UNIT.match(text, offset)
    offsets = {offset, unit.end() if unit else offset}
    return bool(FACTOR_WORD.match(text, offset)) or any(VALUE_MODIFIER.match(text, start) for start in offsets)


def is_partial_equation(text: str) -> bool:
    """Return whether `text` is an equation whose start is words, as the "* 2 = 4" of "2 pens * 2 = 4" is."""
    return bool(_RELATION.match(text) or (_DANGLING_OPERATOR.match(text) and _RELATION.search(text)))


def find_result_start(equation: str) -> int:
    """Return the offset after the last `=` or `≈` of `equation` and any currency sign, or 0 if it has none."""
    relations = list(_RELATION.finditer(equation))
    return len(equation) - len(equation[relations[-1].end() :].lstrip(" $€£¥₹")) if relations else 0


def _is_variable(span: Span) -> bool:
    return span.text.isascii() and span.text.isalpha() and span.text != "pi"


def _is_rounded(exact: str, rounded: str) -> bool:
    """Return whether `rounded` is the non-terminating fraction `exact`, rounded to at least one decimal digit."""
    if "/" not in exact or "." not in rounded or not is_number(exact) or not is_number(rounded):
        return False
    return round(Fraction(exact), len(rounded.partition(".")[2])) == Fraction(rounded)
