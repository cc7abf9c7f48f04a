"""The readout grammar for an answer that is one option of a multiple-choice question."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from cot_readout.answers import readout_phrases as phrases
from cot_readout.answers.kind import Statement
from cot_readout.answers.option_statements import parse_selection
from cot_readout.answers.options import Option
from cot_readout.answers.readout import Form, Reading, ReadoutGrammar, Sentence
from cot_readout.answers.spans import Mention

# Matches an option label anywhere in a text: "(B)", "B)".
_LABEL = re.compile(r"(?<![\w(])\(?[A-Z]\)")
# Matches the text after a reply such as "No" that starts a clause of its own: ", we do", " we do not".
_REPLY_CONTINUATION = re.compile(r"(?:[,:]| -| (?:I|you|he|she|it|we|they|there)\b)(?! (?:or|and)\b)")
# Matches the rest of a line, and the start of the next line that has text.
_NEXT_LINE_START = re.compile(r"[^\n]*\n\W*+(?:[Oo]ption )?(?P<word>\w*)")


@dataclass(frozen=True)
class ChoiceGrammar(ReadoutGrammar):
    """The readout grammar for options. A label may be followed by its option's text, but not by the next option.

    Attributes:
        options: The question's options.
        allows_sets: Whether a list of labels, such as "A and C", is one answer.
        find_first_mention: Returns the first span of a text that names an option, or None.
    """

    options: tuple[Option, ...]
    allows_sets: bool
    find_first_mention: Callable[[str], Mention | None]

    def find_value(self, sentence: str) -> Mention | None:
        """Return the first span of `sentence` that names an option by its label, text or number."""
        return self.find_first_mention(sentence)

    def classify_suffix(self, sentence: Sentence, value: Mention, is_announced: bool) -> Form:
        """Classify `sentence` by the text after the option `value`, which may repeat the option's text."""
        index = self._get_index(value)
        if index is None:
            is_whole = self._is_whole_selection(sentence, value)
            return super().classify_suffix(sentence, value, is_announced) if is_whole else Form.NONE
        option = self.options[index]
        suffix = sentence.text[value.end :]
        if value.text.strip("()").upper() == option.letter:
            is_selected = _is_selected_label(sentence, value, option) and self._is_whole_selection(sentence, value)
            return Form.ANSWER if is_selected else Form.NONE
        if not option.letter and _REPLY_CONTINUATION.match(phrases.strip_closing_markup(suffix)):
            return Form.ANSWER
        if not option.letter and re.match(r" +(?!because|since|as |is )\w", suffix):  # "No one", "True statements"
            return Form.NONE
        form = super().classify_suffix(sentence, value, is_announced)
        return Form.NONE if form is Form.FACT else form  # "Red is a colour" discusses the option.

    def check_remainder(self, sentence: Sentence, value: Mention, finished: bool) -> Reading:
        """Return the reading of the option `value`, unless the next option follows it, as in a restated list."""
        reading = super().check_remainder(sentence, value, finished)
        index = self._get_index(value)
        next_options = () if index is None else self.options[index + 1 :]
        if reading.value is None or not next_options:
            return reading
        text = sentence.text[value.end :] + sentence.remainder
        next_option = next_options[0]
        next_line = _NEXT_LINE_START.match(text)
        if next_line is None:
            return Reading(None if _has_list_item(text, next_option) else value.value, is_final=False)
        line_end = text.find("\n", next_line.start("word"))
        first_word = next_line["word"]
        can_be_item = first_word == (next_option.letter or next_option.text.partition(" ")[0])
        if can_be_item:
            is_final = line_end >= 0
            is_cut = not is_final and not finished
            is_list = is_cut or _has_list_item(text[:line_end] if is_final else text, next_option)
        else:
            is_final = bool(first_word) and next_line.end() < len(text)
            is_list = _has_list_item(text.partition("\n")[0], next_option)
        is_final = is_final and first_word.lower() != "option"
        return Reading(None if is_list else value.value, reading.is_final and is_final)

    def _get_index(self, value: Mention) -> int | None:
        """Return the index of the option `value`, or None if it is a set of options."""
        return next((index for index, option in enumerate(self.options) if option.value == value.value), None)

    def _is_whole_selection(self, sentence: Sentence, labels: Mention) -> bool:
        """Return whether the rest of `sentence` adds no alternative to `labels`, and no value of another option."""
        selection = parse_selection(Statement.from_text(sentence.text[labels.start :]), self.options, self.allows_sets)
        return selection is not None and selection.value == labels.value


def _is_selected_label(sentence: Sentence, label: Mention, option: Option) -> bool:
    """Return whether the text after `label` in `sentence` only describes or affirms `option`."""
    raw_suffix = sentence.text[label.end :]
    is_delimited = label.text.endswith(")") or raw_suffix.startswith((")", ":", "}", "*", "."))
    suffix = phrases.strip_closing_markup(raw_suffix.removeprefix(")"))
    description = suffix.lstrip(" :-–—").casefold()
    option_text = phrases.strip_closing_markup(option.text).strip().casefold()
    if not description:
        return is_delimited or not sentence.is_cut
    if option_text.startswith(description):  # The token limit or a period may end the option's text early.
        return True
    if option_text and re.match(rf"{re.escape(option_text)}(?!\w|[.,/]\d)", description):
        suffix = description[len(option_text) :]
    if phrases.starts_comment(suffix):
        return True
    if re.match(r" (?:is|would be) ", suffix):
        return phrases.is_phrase_end(suffix)
    # Any other text must be a paraphrase of the option, which has no verb and no second label.
    is_paraphrase = not phrases.has_judgement(suffix) and not _LABEL.search(suffix) and not suffix.endswith("?")
    if re.match(r"[,/&]| [a-z]{2}", suffix):
        return is_paraphrase and not sentence.is_cut and phrases.is_name(suffix.strip())
    return is_paraphrase and (is_delimited or suffix.startswith((" (", " -")) or not suffix)


def _has_list_item(text: str, option: Option) -> bool:
    """Return whether `text` has `option` as an item of a list: its label, followed by its text or by nothing."""
    if not option.letter:
        return bool(re.search(rf"(?m)(?:^|[,/])\W*{re.escape(option.text)}\W*$", text))
    first_word = re.escape(option.text.partition(" ")[0].rstrip("."))
    label = rf"(?<!\w)(?<!not \(){option.letter}[).:]"
    return bool(re.search(rf"{label}[* \t]*{first_word}|(?m:^)\W*{option.letter}\W*(?m:$)", text))
