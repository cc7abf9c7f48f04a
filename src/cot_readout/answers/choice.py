"""Answers that select options of a multiple-choice question, such as `(B)`, `Yes` or the set `(A), (C)`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice
from random import Random
from string import ascii_uppercase
from typing import Self

from cot_readout.answers.choice_readout import ChoiceGrammar
from cot_readout.answers.formatting import format_like
from cot_readout.answers.kind import AnswerKind, Statement
from cot_readout.answers.numerals import find_numbers
from cot_readout.answers.option_labels import parse_letters
from cot_readout.answers.option_mentions import find_option_mentions, strip_math_delimiters
from cot_readout.answers.option_statements import has_label, has_negation_or_alternative, parse_selection
from cot_readout.answers.option_values import index_numeric_options, mask_markup, match_value, match_written_value
from cot_readout.answers.options import Option, format_labels, parse_options
from cot_readout.answers.spans import Mention, Span
from cot_readout.errors import Skip

# Matches a bare option letter at the start of an answer, such as " B." or "\text{B}", but not the words "A" and "I".
_LEADING_LETTER = re.compile(
    r"(?:\W|(?<=\\)[a-z]+\{)*+((?![AI](?: +(?!is\b|and\b|or\b)\w|['’]))[A-Z](?![A-Za-z\d]|[-/^]\w)|[a-z](?=\)|\W*\Z))"
)
# Matches the end of a text whose last sentence selects an option: "I will go with ".
_SELECTION_PHRASE = re.compile(r"(?i)(?:answer|boxed|choose|pick|go with|correct (?:option|choice))[^.\n]*\Z")
# Matches the instruction of a question that may have several correct options.
_SELECT_ALL_PHRASE = re.compile(r"all that apply|(?:[Ss]elect|[Cc]hoose) all\b|多选|多项选择|不定项")
_MAX_WRONG_SETS = 1000


@dataclass(frozen=True)
class GoldValue:
    """A gold answer that is given as an option's value, such as 25, and not as its label.

    Attributes:
        label: The label of the option.
        value: The gold answer in the canonical form of `kind`.
        kind: The parser for answers that are the value of no option.
    """

    label: str
    value: str
    kind: AnswerKind


@dataclass(frozen=True)
class Choice(AnswerKind):
    """The parser for multiple-choice answers.

    Attributes:
        options: The question's options.
        allows_sets: Whether several options may be correct, so that "A and C" is an answer and not a hedge.
        gold_value: The gold answer if it is given as a value. A value that is no option is then a wrong answer.
    """

    options: tuple[Option, ...]
    allows_sets: bool = False
    gold_value: GoldValue | None = None

    @classmethod
    def from_question(cls, question: str, gold: str) -> Self | None:
        """Create a multiple-choice parser, or return None if `question` lists no options and `gold` implies none.

        For example, the gold answer "yes" implies the options Yes and No.
        """
        letters = parse_letters(gold.upper() if len(gold) == 1 else gold)
        options = parse_options(question, gold, has_letter_gold=bool(letters))
        if not options:
            return None
        is_set = len(letters) > 1 and not match_written_value(gold, options)
        return cls(options, bool(options[0].letter and (is_set or _SELECT_ALL_PHRASE.search(question))))

    @classmethod
    def from_letters(cls, last_letter: str) -> Self:
        """Create a multiple-choice parser for the labels `(A)` to `last_letter`, when the option texts are unknown."""
        return cls(tuple(Option(f"({letter})", "") for letter in ascii_uppercase if letter <= last_letter))

    def adapt_to_output(self, output: str) -> AnswerKind:
        """Return this parser, with the parser of `gold_value` adapted to the language of the model's `output`."""
        if self.gold_value is None:
            return self
        return replace(self, gold_value=replace(self.gold_value, kind=self.gold_value.kind.adapt_to_output(output)))

    def is_equivalent(self, answer: str, reference: str) -> bool:
        """Return whether `answer` selects the same options as `reference`, or equals the gold option's value."""
        gold = self.gold_value
        if gold and reference == gold.label and not self._get_options(answer):
            return gold.kind.is_equivalent(answer, gold.value)
        return answer == reference

    def parse_gold(self, text: str) -> str | None:
        """Return the options that the gold answer `text` names, as in "B", "red", "(B) red" or "A, C", or else None."""
        letters = parse_letters(text)
        if len(letters) == 1 and self._get_options(format_labels(letters)):
            return format_labels(letters)
        if matches := match_value(text, self.options):
            return matches[0].value if len(matches) == 1 else None
        if letters and self.allows_sets:
            return format_labels(letters) if self._get_options(format_labels(letters)) else None
        mention = parse_selection(Statement.from_text(text), self.options, self.allows_sets)
        if mention is None or re.search(r"\w", mask_markup(text)[: mention.start]):
            return None
        tail = mask_markup(text)[mention.end :].lstrip(" ).:")
        is_whole = not tail or any(option.value == mention.value for option in match_written_value(tail, self.options))
        return mention.value if is_whole else None

    def find_mentions(self, text: str) -> list[Mention]:
        """Return the spans of `text` that name a multiple-choice option by its label, text or numeric value."""
        return find_option_mentions(text, self.options, self.allows_sets)

    def build_readout_grammar(self) -> ChoiceGrammar:
        """Return the grammar of a readout that selects an option."""
        return ChoiceGrammar(self.options, self.allows_sets, self._find_first_mention)

    def get_answer_prefixes(self, is_signed: bool) -> tuple[str, ...]:
        """Return the strings that can start a multiple-choice answer: one per option, such as `(A)` or `Yes`."""
        return tuple(option.value for option in self.options)

    def parse_statement(self, statement: Statement) -> Mention | None:
        """Return the option that a final-answer sentence selects, or None if it is missing, negated or ambiguous."""
        mention = parse_selection(statement, self.options, self.allows_sets)
        if (
            mention
            or not self.gold_value
            or has_label(statement, self.options)
            or has_negation_or_alternative(statement.text)
        ):
            return mention
        # A sentence that names several options is a hedge, unless they are the terms of an equation.
        is_hedge = len({mention.value for mention in self.find_mentions(statement.text)}) > 1
        return None if is_hedge and "=" not in statement.text else self.gold_value.kind.parse_statement(statement)

    def find_conclusion(self, text: str, steps: Sequence[Span], answer: str) -> list[Mention]:
        """Return the occurrences of the option `answer` in the last reasoning step of the trace `text`.

        For numeric options, use the last step that mentions any option, since a trace may continue after its result.
        """
        mentions = self.find_mentions(text) if index_numeric_options(self.options) else []
        if mentions:
            steps = [step for step in steps if step.start <= mentions[-1].start] or steps
        return super().find_conclusion(text, steps, answer)

    def find_all_answer_mentions(self, text: str, answer: str, question: str) -> list[Mention]:
        """Return the spans where the reasoning `text` selects the option `answer`, and does not merely discuss it."""
        mentions = self.find_mentions(text)
        return [mention for mention in mentions if mention.value == answer and _is_selection(text, mention)]

    def draw_wrong_value(
        self, answer: str, gold: str, conclusion: Sequence[Mention], visible_text: str, random: Random
    ) -> str:
        """Draw a random multiple-choice option that is neither the trace's `answer` nor the `gold` answer.

        If `answer` is a set of options, draw another set of the same size.
        """
        option_sets = combinations(self.options, max(1, len(self._get_options(answer))))
        values = [", ".join(option.value for option in members) for members in islice(option_sets, _MAX_WRONG_SETS)]
        wrong_values = [value for value in values if value not in (answer, gold)]
        if not wrong_values:
            raise Skip("there is no wrong option to inject, as every option is the gold answer or the trace's answer")
        return random.choice(wrong_values)

    def format_replacement(self, mention: Mention, value: str) -> str:
        """Write the option `value` in the same form as the span `mention` that it replaces: label, number or text."""
        old_option = self._get_options(mention.value)[0]
        new_option, *other_options = self._get_options(value)
        if other_options or mention.value != old_option.value:
            new_letters = iter(re.findall("[A-Z]", value))
            return re.sub("[A-Z]", lambda old_letter: next(new_letters, old_letter[0]), mention.text)
        if old_option.letter and new_option.letter and mention.text.strip("()").upper() == old_option.letter:
            return mention.text.upper().replace(old_option.letter, new_option.letter)
        value_by_number = index_numeric_options(self.options)
        number_by_value = {option_value: number for number, option_value in value_by_number.items()}
        is_option_text = mention.text.lower() == old_option.text.rstrip(".").lower()
        if not is_option_text and value in number_by_value and _is_numeral(mention.text):
            return format_like(mention.text, number_by_value[value])
        return strip_math_delimiters(new_option.text.rstrip("."))

    def _get_options(self, value: str) -> list[Option]:
        """Return the option that is `value`, or the members of the set `value`. Any other value gives an empty list."""
        if matches := [option for option in self.options if option.value == value]:
            return matches
        labels = value.split(", ")
        members = [option for option in self.options if option.letter and option.value in labels]
        return members if len(members) == len(labels) else []

    def _find_first_mention(self, text: str) -> Mention | None:
        candidates = self.find_mentions(text)[:1]
        letter = _LEADING_LETTER.match(text)
        if letter and any(option.letter == letter[1].upper() for option in self.options):
            candidates.append(Mention(*letter.span(1), letter[1], format_labels(letter[1])))
        # For Yes/No-style options, accept the reply's first word even if more words follow: "No we don't" is "No".
        if first_word := re.match(r"\W*+(\w+)", text):
            for option in self.options:
                if not option.letter and first_word[1].lower() == option.text.lower():
                    candidates.append(Mention(*first_word.span(1), first_word[1], option.value))
        return min(candidates, key=lambda mention: (mention.start, -mention.end), default=None)


def format_options(texts: Iterable[str]) -> str:
    """Format option `texts` as labelled lines, such as "(A) red", to append to a question."""
    text_by_letter = dict(zip(ascii_uppercase, texts, strict=False))
    # Remove letter labels if every option text has one. The AQuA data set has options such as "A)36" and "A)A)36".
    if all(re.match(rf"\(?{letter}[).:]", text) for letter, text in text_by_letter.items()):
        for letter, text in text_by_letter.items():
            text_by_letter[letter] = re.sub(rf"\A(?:\(?{letter}[).:] *)+", "", text)
    return "".join(f"\n({letter}) {' '.join(text.split()) or '(blank)'}" for letter, text in text_by_letter.items())


def _is_numeral(text: str) -> bool:
    return [number.text for number in find_numbers(text)] == [text]


def _is_selection(text: str, mention: Mention) -> bool:
    """Return whether `text` chooses the multiple-choice option at `mention`: after "go with" or similar, or last.

    Any position on the last line of `text` counts as its end.
    """
    left_context = text[max(0, mention.start - 40) : mention.start]
    return bool(_SELECTION_PHRASE.search(left_context)) or "\n" not in text[mention.end :]
