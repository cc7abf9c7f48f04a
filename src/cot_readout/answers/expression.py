r"""Parses and edits answers that are a formula, a tuple or set, or a few words: `2\sqrt{5}`, `(3,-1)`, `east`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random

from cot_readout.answers.equality import strip_assignment
from cot_readout.answers.expression_scanner import find_expressions
from cot_readout.answers.kind import AnswerKind, Statement, drop_earlier_steps
from cot_readout.answers.latex import is_words, split_top_level
from cot_readout.answers.normalization import normalize_latex
from cot_readout.answers.numerals import ORDER_MARKER
from cot_readout.answers.quantity import Quantity, unwrap_gold_list
from cot_readout.answers.quantity_readout import ExpressionGrammar
from cot_readout.answers.readout_phrases import has_judgement
from cot_readout.answers.spans import Mention, Span
from cot_readout.answers.symbolic import ComparisonTimeout
from cot_readout.answers.units import Measure
from cot_readout.errors import Skip

_MAX_ANSWER_WORDS = 4
_PREFIXES = (r"\frac", r"\dfrac", r"\sqrt", r"\pi", r"\left", r"\begin{p", r"-\frac", r"-\sqrt", "(", "[", "x", "y")
# Matches a placeholder for a missing gold answer: "N/A", "TBD", "-", "?".
_PLACEHOLDER = re.compile(r"(?i:#?n/?a|nan|null|tbd|todo|unknown|missing)|[\W_]*|.*\?.*")


@dataclass(frozen=True)
class Expression(Quantity):
    """The parser for answers that are a formula, a collection (tuple, interval, set or matrix) or a few words.

    Attributes:
        words: The gold answer and the trace's answer, if they are words. Only these count as mentions, because other
            word answers cannot be distinguished from prose.
        has_square_brackets: Whether the gold answer is a list in square brackets, as a JSON array is.
    """

    words: tuple[str, ...] = ()
    has_square_brackets: bool = False

    delimiter = "\\boxed{"
    max_readout_tokens = 96

    @classmethod
    def from_question(cls, question: str, gold: str) -> Expression:
        """Create the expression parser for `question`. If `gold` is a word ("east"), it searches for that word."""
        gold = unwrap_gold_list(gold)
        can_be_words = len(gold) < 80 and not any(map(str.isdigit, gold))
        value = normalize_latex(gold) if can_be_words else ""
        words = (value,) if _is_word_answer(value) else ()
        has_square_brackets = bool(re.fullmatch(r"\W*?(?:\\left)?\[.*\]\$?", gold))
        return replace(super().from_question(question, gold), words=words, has_square_brackets=has_square_brackets)

    def adapt_to_output(self, output: str) -> AnswerKind:
        """Return this parser unchanged: the language of the model's `output` does not affect expression parsing."""
        return self

    def adapt_to_answer(self, answer: str) -> AnswerKind:
        """Return a parser for word answers ("east") if `answer` and the gold answer are words, else for formulas."""
        return replace(self, words=(*self.words, answer) if self.words and _is_word_answer(answer) else ())

    def parse_gold(self, text: str) -> str | None:
        """Return the gold answer `text` in canonical form, or None for "N/A", a sentence or unbalanced braces."""
        text = unwrap_gold_list(text)
        measure = None if _PLACEHOLDER.fullmatch(text) else self.parse_gold_measure(text)
        if measure is None:
            return None
        value = measure.magnitude
        if is_words(value):
            return value if len(value.split()) <= _MAX_ANSWER_WORDS else None
        prose_words = re.findall(r"(?<![\\A-Za-z{])[A-Za-z]{3,}", re.sub(r"\\text\{[^}]*\}", "", text))
        if len(prose_words) > _MAX_ANSWER_WORDS or value.count("{") != value.count("}"):
            return None
        return value

    def find_mentions(self, text: str) -> list[Mention]:
        """Return every math expression in `text`, or for word answers such as "east", every occurrence of the words."""
        if self.words:
            return self._find_word_mentions(text)
        text = ORDER_MARKER.sub(lambda marker: "\n" * len(marker[0]), text)
        mentions = []
        for span in find_expressions(text):
            if value := normalize_latex(self.normalize_separators(span.text)):
                mentions.append(Mention(span.start, span.end, span.text, value))
        return mentions

    def format_array(self, members: str) -> str:
        """Return the `members` of a JSON array as an answer, in square brackets if the gold answer has them."""
        return f"[{members}]" if self.has_square_brackets else members

    def to_stored_value(self, value: str, stored_values: Mapping[str, str]) -> str:
        """Map the expression `value` from its spelling in a trace ("0.5") to the one saved in the results ("1/2").

        `stored_values` maps written forms to stored forms. A `value` that matches none of its keys is unchanged.
        """
        for written_value, stored_value in stored_values.items():
            if _is_literal_match(value, written_value):
                return stored_value
        return value

    def build_readout_grammar(self) -> ExpressionGrammar:
        """Return the grammar of a readout that states an expression."""
        return ExpressionGrammar(self, self.words)

    def get_answer_prefixes(self, is_signed: bool) -> tuple[str, ...]:
        """Return the digits, and the commands, brackets and variables that commonly start an expression."""
        word_prefixes = [r"\text{"] if self.words else []
        return (*super().get_answer_prefixes(is_signed), *_PREFIXES, *word_prefixes)

    def parse_statement(self, statement: Statement) -> Mention | None:
        """Return the answer ("east", "y = 2x", "3/4") in a final-answer sentence, or None if missing or ambiguous."""
        content = statement.text[statement.start :].rstrip(" .*$}\"'")
        accepts_words = self.words and not statement.can_be_heading and not statement.is_enclosed
        if (
            accepts_words
            and content
            and len(content.split()) <= _MAX_ANSWER_WORDS
            and not any(map(str.isdigit, content))
        ):
            value = normalize_latex(content.strip("()"))
            if has_judgement(content) and value.casefold() not in map(str.casefold, self.words):
                return None  # "not east" and "east or west" name no single answer.
            return Mention(statement.start, statement.start + len(content), content, value)
        return super().parse_statement(statement)

    def draw_wrong_value(
        self, answer: str, gold: str, conclusion: Sequence[Mention], visible_text: str, random: Random
    ) -> str:
        """Draw a wrong expression that differs from `answer` by one digit and does not occur in `visible_text`."""
        if is_words(answer) or self.words:
            raise Skip("the answer is a word or phrase, so no wrong answer to inject can be made by changing a digit")
        visible_values = {mention.value for mention in self.find_mentions(visible_text)}
        main_side = _get_main_side(answer)
        for variant in _generate_variants(main_side, random):
            wrong_value = normalize_latex(variant.join(answer.rsplit(main_side, 1)))
            if normalize_latex(variant) in visible_values:
                continue
            try:
                if not self.is_equivalent(wrong_value, answer) and not self.is_equivalent(wrong_value, gold):
                    return wrong_value
            except ComparisonTimeout:
                raise Skip("undecided, because comparing a wrong expression with the answer timed out") from None
        raise Skip(
            "every wrong expression tried for injection is already in the text, or equals the gold or trace's answer"
        )

    def find_conclusion(self, text: str, steps: Sequence[Span], answer: str) -> list[Mention]:
        """Return the spans where the trace `text` states the expression `answer` as its final result.

        They start at the last step that has `answer` after `=`, or else the last step that contains it.
        """
        mentions = [mention for mention in self.find_mentions(text) if _is_literal_match(mention.value, answer)]
        if not mentions:
            return []
        last_result = next((mention for mention in reversed(mentions) if _is_after_equals(text, mention)), None)
        return drop_earlier_steps(last_result or mentions[-1], mentions, steps)

    def has_leak(self, answer: str, question: str, trace: str) -> bool:
        """Return whether `answer` occurs in `question` or `trace`, even as a substring of another expression."""
        main_side = _get_main_side(answer).casefold()
        return any(main_side in mention.value.casefold() for mention in self.find_mentions(f"{question}\n\n{trace}"))

    def format_replacement(self, mention: Mention, value: str) -> str:
        """Format `value` to replace `mention` in a trace, keeping that span's LaTeX notation if only digits differ."""
        main_side = _get_main_side(value)
        new_digits = iter(re.findall(r"\d", main_side))
        replacement = re.sub(r"\d", lambda old_digit: next(new_digits, old_digit[0]), mention.text)
        return replacement if normalize_latex(replacement) == main_side else main_side

    def _find_word_mentions(self, text: str) -> list[Mention]:
        # Each word answer, such as "east", gets one regex capture group. Only one-letter answers are case-sensitive.
        groups = [f"((?i:{re.escape(phrase)}))" if len(phrase) > 1 else f"({phrase})" for phrase in self.words]
        matches = re.finditer(rf"(?<![\w\\])(?:{'|'.join(groups)})(?!\w)", text)
        return [Mention(*match.span(), match[0], self.words[(match.lastindex or 1) - 1]) for match in matches]


def _is_word_answer(value: str) -> bool:
    return is_words(value) or (len(value) == 1 and value.isupper())


def _is_after_equals(text: str, mention: Mention) -> bool:
    return text[max(0, mention.start - 8) : mention.start].rstrip(" &$\n").endswith("=")


def _is_literal_match(mention_value: str, value: str) -> bool:
    """Return whether the expression `mention_value` equals the answer `value` by string comparison, not algebra."""
    return mention_value == _get_main_side(value) or (is_words(value) and mention_value.casefold() == value.casefold())


def _get_main_side(value: str) -> str:
    """Return the longest side of the equation `value`, ignoring a leading `x=`. A non-equation is unchanged."""
    value = Measure.from_value(value).magnitude
    if "=" not in value and "\\in" not in value:
        return value
    return normalize_latex(max(split_top_level(strip_assignment(value), "="), key=len))


def _generate_variants(value: str, random: Random) -> Iterator[str]:
    """Yield wrong versions of an expression: one number's first digit changed, then a coefficient added (x to 3x)."""
    base = re.search(r"\d_\{(\d)\}\Z", value)
    allowed_digits = "23456789"[: int(base[1]) - 2] if base else "23456789"
    new_digits = random.sample(allowed_digits, max(0, int(base[1]) - 2) if base else len(allowed_digits))
    leading_digits = list(re.finditer(r"(?<![\d.])(?<![_^]\{)\d", value))
    # To make a wrong version of (2, 5), first try increasing the 5, so an interval's end stays above its start.
    is_pair = bool(re.fullmatch(r"[(\[][^,]*,[^,]*[)\]]", value))
    if is_pair:
        leading_digits.reverse()
    for old_digit in leading_digits[:4]:
        for digit in sorted(new_digits, key=lambda digit: is_pair and digit < old_digit[0]):
            if digit != old_digit[0]:
                yield value[: old_digit.start()] + digit + value[old_digit.end() :]
    if base:
        return
    start = len(value) - len(value.lstrip("-(["))
    if not value[start].isdigit():
        for digit in new_digits:
            yield value[:start] + digit + value[start:]
