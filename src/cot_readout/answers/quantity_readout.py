r"""The readout grammars for numbers and expressions, including a readout that continues an opened `\boxed{`."""

import re
from abc import abstractmethod
from dataclasses import dataclass

from cot_readout.answers import readout_phrases as phrases
from cot_readout.answers.kind import Statement
from cot_readout.answers.latex import TEXT_COMMAND, find_closing_brace, is_number, is_words, unwrap_text_commands
from cot_readout.answers.operators import is_calculation_start
from cot_readout.answers.quantity import Quantity
from cot_readout.answers.readout import Reading, ReadoutGrammar, split_sentences
from cot_readout.answers.spans import Mention
from cot_readout.answers.statements import find_result_start
from cot_readout.answers.units import Measure

# Matches a LaTeX text command that holds both a word and a digit: "\text{the mean of these 3}".
_TEXT_WITH_NUMBER = re.compile(rf"{TEXT_COMMAND}\{{(?=[^{{}}]*[^\W\d_]{{2}})[^{{}}]*\d")
# Matches a sentence up to the end of "answer is" or "answer:".
_ANSWER_LABEL = re.compile(r"[^\d\\$]*?\banswer\**(?: is\b:?|:)\**", re.IGNORECASE)


@dataclass(frozen=True)
class _QuantityGrammar(ReadoutGrammar):
    kind: Quantity

    @abstractmethod
    def accepts_words(self, words: str) -> bool:
        """Return whether `words`, a value without digits or symbols, can be an answer."""

    def has_value(self, sentence: str) -> bool:
        """Return whether `sentence` has a value or any digit, such as that of a step label."""
        return any(map(str.isdigit, sentence)) or super().has_value(sentence)

    def parse(self, completion: str, finished: bool) -> Reading:
        r"""Parse the text before an unmatched `}` as the content of `\boxed{`. Without one, apply the grammar."""
        first_sentence = next(split_sentences(completion, finished)).text
        start = 1 if completion.startswith("{") else 0  # The model may generate the "{" of "\boxed{" itself.
        end = find_closing_brace(first_sentence, start) if "}" in first_sentence else None
        if end is None:
            return super().parse(completion, finished)
        return Reading(self._parse_box(completion[start:end]), is_final=True)

    def _parse_box(self, content: str) -> str | None:
        has_prose = _TEXT_WITH_NUMBER.search(content) or re.search(r"\d[.)] +[A-Z][a-z]", content)
        value = None if has_prose else self.kind.parse_value(content)
        if value is None:
            # The text after the box is unknown, so `content` is not treated as the end of the model's turn.
            return super().parse(f"{content}\n", finished=False).value
        return value if not is_words(value) or self.accepts_words(unwrap_text_commands(content)) else None


@dataclass(frozen=True)
class NumberGrammar(_QuantityGrammar):
    """The readout grammar for an answer that is one number."""

    def accepts_words(self, words: str) -> bool:
        """Return False: words are not a numeric answer."""
        return False

    def find_value(self, sentence: str) -> Mention | None:
        """Return the first value of `sentence`, or None unless its whole span is one number, as "x = 7" is."""
        delimited = self.kind.delimit_sentence(sentence)
        span = next((span for span in delimited.spans if any(map(str.isnumeric, span.text))), None)
        if span is None or any(map(str.isdigit, sentence[: span.start] + span.text[: find_result_start(span.text)])):
            return None
        if is_calculation_start(sentence, span):
            return None
        if not self.kind.create_selector(Statement.from_text(sentence), delimited).is_unmodified(span):
            return None
        value = self.kind.parse_mention(sentence, delimited, span)
        return value if value and is_number(Measure.from_value(value.value).magnitude) else None


@dataclass(frozen=True)
class ExpressionGrammar(_QuantityGrammar):
    """The readout grammar for an answer that is a formula, a collection or a few words.

    Attributes:
        known_words: The gold answer and the trace's answer, if they are words.
    """

    known_words: tuple[str, ...]

    def accepts_words(self, words: str) -> bool:
        """Return whether `words` is a known answer or a short noun phrase, and not a clause such as "Let me see"."""
        words = phrases.strip_opening_markup(words).rstrip(" .)")
        return words.casefold() in map(str.casefold, self.known_words) or phrases.is_name(words)

    def find_value(self, sentence: str) -> Mention | None:
        """Return the expression or the words that `sentence` presents, or None if they are missing or ambiguous."""
        if box := re.search(r"\\boxed\{", sentence):
            end = find_closing_brace(sentence, box.end())
            content = sentence[box.end() : end]
            boxed_value = self._parse_box(content) if end else None
            return Mention(box.end(), end, content, boxed_value) if end and boxed_value else None
        label = _ANSWER_LABEL.match(sentence)
        offset = label.end() if label else 0
        text = re.sub(r"[.。]?\s*(?:[<\[]/.*)?\Z", "", sentence[offset:], count=1, flags=re.DOTALL)
        value = self.kind.parse_statement(Statement.from_text(text))
        if value is None or _TEXT_WITH_NUMBER.search(value.text):
            return None
        is_prose = is_words(value.value) or re.search(r"(?<![\\{])\b[A-Za-z]{4,}[ ,]*(?:[a-z]{2}|:)\b|:\Z", value.text)
        if is_prose and not any(map(str.isdigit, value.text)) and not self.accepts_words(value.text):
            return None
        return Mention(offset + value.start, offset + value.end, value.text, value.value)
