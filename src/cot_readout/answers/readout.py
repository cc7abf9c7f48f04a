"""The grammar of a readout (the text generated after a forced delimiter) that states an answer.

The first sentence with a value decides. It states that value in one of these forms, and otherwise there is no answer:

    value [units] [comment]                 "18 miles per hour", "18, because she sold 9"
    announcement value [units] [comment]    "The final answer is: $18$"
    conclusion clause                       "So she has 18 left."
    clause, with nothing more to solve      "She has 18 left." and then the end of the turn

After a sentence of prose, only the form with an announcement counts. A number that may be a list marker ("1.") depends
on the text that follows it. `readout_phrases` defines the phrases.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from cot_readout.answers import readout_phrases as phrases
from cot_readout.answers.latex import TEXT_COMMAND
from cot_readout.answers.spans import Mention

# Matches the end of a sentence. A period needs the whitespace after it, since "18." may continue as "18.5".
_SENTENCE_END = re.compile(r"[\n。]|(?<!\bRs)(?<!\b[MD]r)(?<!\bMs)(?<!\bMrs)(?<!\bapprox)(?<!\\)[.!?]\**[ \t\xa0]")
# Matches a whole sentence that may be a list marker: "1.", "**2.**", "(1)".
_LIST_MARKER = re.compile(r"[\s#*>]*+(?:([1-9]?\d)\** ?\.|\((\d{1,2})\))\**\s*")
# Matches the end of a text that is inside a LaTeX text command.
_OPEN_TEXT_COMMAND = re.compile(rf"{TEXT_COMMAND}\{{[^{{}}]*\Z")
# Matches the text after a value whose box, emphasis or formula is closed, so that the value cannot continue.
_CLOSING_DELIMITER = re.compile(r"(?:\}|\*\*|\$|\\[)\]])++[. ]*")
_MAX_SENTENCE_CHARS = 1000  # A longer sentence states no answer. The limit bounds the run time of the regexes.


class Reading(NamedTuple):
    """The result of parsing a readout.

    Attributes:
        value: The stated answer, or None.
        is_final: Whether no further text can change `value`.
    """

    value: str | None
    is_final: bool


class Sentence(NamedTuple):
    """One sentence of a readout.

    Attributes:
        text: The sentence, with its final punctuation and whitespace.
        is_terminated: Whether `text` has its end, so that further text belongs to the next sentence.
        is_cut: Whether the token limit ended the readout inside this sentence.
        remainder: The rest of the readout.
    """

    text: str
    is_terminated: bool
    is_cut: bool
    remainder: str


class Form(Enum):
    """How a sentence presents its value."""

    NONE = auto()  # The value is an operand, a label or part of running prose.
    ANSWER = auto()  # The value is stated as the answer.
    FACT = auto()  # "She has 18 eggs." is the answer if the solution ends there, and else a premise.


class ReadoutGrammar(ABC):
    """Parses a readout. A subclass defines the values of one kind of answer."""

    @abstractmethod
    def find_value(self, sentence: str) -> Mention | None:
        """Return the first value of `sentence`, or None if it has none that can be an answer."""

    def has_value(self, sentence: str) -> bool:
        """Return whether `sentence` has any value, even one that `find_value` rejects, such as an operand."""
        return self.find_value(sentence) is not None

    def parse(self, completion: str, finished: bool) -> Reading:
        """Parse the readout `completion`. `finished` is False if the token limit ended it."""
        is_after_prose = False
        for sentence in split_sentences(completion, finished):
            if len(sentence.text) > _MAX_SENTENCE_CHARS:
                return Reading(None, sentence.is_terminated)
            if self.has_value(sentence.text):
                return self._parse_sentence(sentence, is_after_prose, finished)
            words = phrases.strip_opening_markup(sentence.text)
            if any(map(str.isalpha, words)):
                is_after_prose = not phrases.is_announcement(words)
        return Reading(None, is_final=False)

    def classify_suffix(self, sentence: Sentence, value: Mention, is_announced: bool) -> Form:
        """Classify `sentence` by the text after `value`, given that only markup or an announcement precedes it."""
        raw_suffix = sentence.text[value.end :]
        suffix = phrases.strip_closing_markup(raw_suffix)
        prefix = sentence.text[: value.start]
        if prefix.rstrip("$").endswith("("):
            suffix = suffix.removesuffix(")") if suffix.count(")") > suffix.count("(") else suffix
        if phrases.starts_comment(suffix):
            return Form.ANSWER
        if sentence.is_cut:
            is_delimited = (is_announced or "\\boxed" in prefix) and _CLOSING_DELIMITER.fullmatch(raw_suffix)
            if not is_delimited and not re.search(r"[a-z]\.\Z|[<\[]/", raw_suffix):
                return Form.NONE
        if phrases.is_phrase_end(suffix):
            return Form.ANSWER
        return Form.FACT if phrases.is_predicate(suffix) else Form.NONE

    def check_remainder(self, sentence: Sentence, value: Mention, finished: bool) -> Reading:
        """Return the reading of `value`, which `sentence` states, unless the text after it shows it to start a list."""
        marker = _LIST_MARKER.fullmatch(sentence.text)
        if not marker:
            return Reading(value.value, sentence.is_terminated)
        number = int(marker[1] or marker[2])
        # A list starts at 1. A higher marker continues the trace's list, and has its item on the same line.
        if number != 1 and sentence.text.endswith("\n"):
            return Reading(value.value, is_final=True)
        if phrases.STEP_START.match(sentence.remainder):
            return Reading(None, is_final=True)
        is_rare_marker = number > 9 and re.match(r"\W*+\w++\W", sentence.remainder)
        if is_rare_marker or phrases.BACK_REFERENCE_START.match(sentence.remainder):
            return Reading(value.value, is_final=True)
        return self._confirm_value(sentence, value, finished)

    def _parse_sentence(self, sentence: Sentence, is_after_prose: bool, finished: bool) -> Reading:
        value = self.find_value(sentence.text)
        form = self._classify_sentence(sentence, value, is_after_prose) if value else Form.NONE
        if value is None or form is Form.NONE:
            return Reading(None, sentence.is_terminated)
        if form is Form.FACT:
            return self._confirm_value(sentence, value, finished)
        return self.check_remainder(sentence, value, finished)

    def _classify_sentence(self, sentence: Sentence, value: Mention, is_after_prose: bool) -> Form:
        raw_prefix = sentence.text[: value.start]
        prefix = phrases.strip_opening_markup(raw_prefix)
        is_announced = phrases.is_announcement(prefix)
        is_boxed = raw_prefix.rstrip(" $\\").endswith("\\boxed{")
        if is_announced or is_boxed or (phrases.is_filler(prefix) and not is_after_prose):
            return self.classify_suffix(sentence, value, is_announced)
        if is_after_prose or _OPEN_TEXT_COMMAND.search(raw_prefix) or not phrases.is_clause_start(prefix):
            return Form.NONE
        if self.classify_suffix(sentence, value, is_announced=False) is not Form.ANSWER:
            return Form.NONE
        has_comment = phrases.starts_comment(phrases.strip_closing_markup(sentence.text[value.end :]))
        if has_comment:  # In "She has 16 eggs, so she sells 9", the value is a premise.
            return Form.NONE
        return Form.ANSWER if phrases.is_conclusion(prefix) else Form.FACT

    def _confirm_value(self, sentence: Sentence, value: Mention, finished: bool) -> Reading:
        """Accept `value` only if `sentence` ends the solution, or the next sentence states the same value."""
        if phrases.EPILOGUE_START.match(sentence.remainder):
            return Reading(value.value, is_final=True)
        for following in split_sentences(sentence.remainder, finished):
            words = phrases.strip_opening_markup(following.text)
            if not any(map(str.isalnum, words)):
                continue
            repeated = self.find_value(following.text)
            form = self._classify_sentence(following, repeated, is_after_prose=False) if repeated else Form.NONE
            # "1. Tom has 1 apple." is an item of a list, although it has the marker's value.
            is_stated = form is Form.ANSWER or (form is Form.FACT and value.value != "1")
            is_repeated = repeated is not None and repeated.value == value.value and is_stated
            return Reading(value.value if is_repeated else None, following.is_terminated)
        return Reading(value.value if finished else None, is_final=False)


def split_sentences(text: str, finished: bool) -> Iterator[Sentence]:
    """Yield the sentences of `text`. Appending to `text` never changes a terminated sentence.

    `finished` is False if the token limit ended `text`.
    """
    start = 0
    for end in _SENTENCE_END.finditer(text):
        yield Sentence(text[start : end.end()], is_terminated=True, is_cut=False, remainder=text[end.end() :])
        start = end.end()
    yield Sentence(text[start:], is_terminated=False, is_cut=not finished, remainder="")
