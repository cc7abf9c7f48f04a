"""Parses the options of a multiple-choice question: one a line, inline or in LaTeX."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

# Matches a line with a multiple-choice option's letter and text: "(A) red", "B. green".
_LABELLED_OPTION = re.compile(r"^[ \t]*\(?([A-Z])[).:][ \t]+(\S.*)", re.MULTILINE)
_BULLETED_OPTIONS = re.compile(r"^Options:((?:\n- .+)+)", re.MULTILINE)
_BINARY_OPTIONS = (("Yes", "No"), ("True", "False"), ("valid", "invalid"))
# Matches the letter B as a possible label. Most questions have none, which avoids the slower `_INLINE_LABEL` search.
_SECOND_LABEL = re.compile(r"[Bb](?<![A-Za-z].)(?:\}? ?[)）\]]|(?<=B)\**[.．、:：])")
# Matches a label anywhere in a line: "(A)", "A.", "A、", "**A)**", "\textbf{(A) }", "(\mathrm{A})", but not "P(A)".
_INLINE_LABEL = re.compile(
    r"(?P<command>\\(?:text|math)[a-z]* ?\{ ?)?\**"
    r"(?:(?<![A-Za-z_^])(?P<bracket>[(（\[]) ?(?:\\[a-z]+\{)?|(?<![A-Za-z\d_^\\°.'’/]))"
    r"(?P<letter>[A-Za-z])\}?\**(?P<delimiter> ?[)）\]]|(?(bracket)(?!)|(?:\.(?![A-Za-z]\.)|[．、:：])))"
    r"(?(bracket)[.:]?)\**(?(command)(?:[ \\]*\})?)"
)
# Matches the end of the text that asks a question, where its options can start.
_STEM_END = re.compile(r"(?:\A|[\n?？:：.。!)）\]$=_]|\\\\|\\q?quad)[\s$*•-]*(?:\\[(\[]\s*)?\Z")
_OPTION_PADDING = r"[\s~$&]|\\q?quad|\\[ ,;:!]|\\\\"
_LEADING_PADDING = re.compile(rf"\A(?:{_OPTION_PADDING}|\\[)\]])+")
# Matches the separator between an option's text and the next label: ", or ", "; ", " \qquad ".
_TRAILING_PADDING = re.compile(rf"(?:{_OPTION_PADDING}|\\[(\[]|[,;，；、。|•]|\n-|\b(?:or|and)\b)+\Z")
# Matches the end of the last option's text: a line break, a question mark or the end of a sentence.
_LAST_OPTION_END = re.compile(r"[\n?？。]|(?<!Rs)\.(?:\s+(?=[A-Z][a-z])|\s*\Z)")
# Matches text that continues a sentence, so that the label before it is a name: "Ann (A) and Bob (B)".
_SENTENCE_CONTINUATION = re.compile(r"[,;，、=]|(?:and|or)\b|[和与及]")
_MAX_LABELS_SEARCHED = 100
_MIN_UNCONFIRMED_OPTIONS = 3  # The shortest list that counts without other evidence that it has options.


@dataclass(frozen=True, slots=True)
class Option:
    """One option of a multiple-choice question.

    Attributes:
        value: The option's label, such as `(B)`, or its text if the options have no labels.
        text: The option's text, without its label.
    """

    value: str
    text: str

    @property
    def letter(self) -> str | None:
        """The letter of the option's label, or None if the option has no label."""
        return self.value[1] if self.value != self.text else None


def format_labels(letters: Iterable[str]) -> str:
    """Return the canonical value of the set of options with `letters`: `(B)`, or `(A), (C)` in alphabetical order."""
    return ", ".join(f"({letter})" for letter in sorted({letter.upper() for letter in letters}))


def parse_options(question: str, gold: str, has_letter_gold: bool = False) -> tuple[Option, ...]:
    """Return the multiple-choice options in `question`, or else a pair such as Yes/No if `gold` is one of the pair.

    `has_letter_gold` is True if the gold answer is a label, which confirms that `question` is multiple-choice.
    """
    if options := _parse_listed_options(question, has_letter_gold):
        return options
    gold_word = gold.strip(" .").lower()
    for pair in _BINARY_OPTIONS:
        if gold_word in map(str.lower, pair):
            return tuple(Option(word, word) for word in pair)
    return ()


@lru_cache(maxsize=8)  # Cached because the gold parser asks for one question's options several times.
def _parse_listed_options(question: str, has_letter_gold: bool) -> tuple[Option, ...]:
    if _SECOND_LABEL.search(question):
        options = _parse_option_lines(question) or _parse_inline_options(question, has_letter_gold)
        if options:
            return options
    if "Options:" in question and (bullet_list := _BULLETED_OPTIONS.search(question)):
        texts = [bullet.strip() for bullet in bullet_list[1].split("\n- ")[1:]]
        return tuple(Option(text, text) for text in texts if text)
    return ()


def _parse_option_lines(question: str) -> tuple[Option, ...]:
    options: list[Option] = []
    for letter, text in _LABELLED_OPTION.findall(question):
        if letter == "A":
            options = []
        if letter == chr(ord("A") + len(options)):
            options.append(Option(f"({letter})", text.rstrip()))
    return tuple(options) if len(options) > 1 else ()


def _parse_inline_options(question: str, has_letter_gold: bool) -> tuple[Option, ...]:
    """Return the last list of options in `question` whose labels run from A in one notation, or an empty tuple."""
    labels = list(_INLINE_LABEL.finditer(question))
    # Lowercase labels usually number the parts of a question, so they count only if the gold answer is a letter.
    first_letters = "Aa" if has_letter_gold else "A"
    for index in reversed(range(len(labels))[-_MAX_LABELS_SEARCHED:]):
        if labels[index]["letter"] not in first_letters:
            continue
        sequence = [labels[index]]
        for label in labels[index + 1 :]:
            if _is_next_label(label, sequence[-1]):
                sequence.append(label)
        texts = _extract_option_texts(question, sequence)
        if _is_option_list(question, sequence, texts, has_letter_gold):
            return tuple(
                Option(format_labels(label["letter"]), text) for label, text in zip(sequence, texts, strict=True)
            )
    return ()


def _is_next_label(label: re.Match[str], previous: re.Match[str]) -> bool:
    def get_notation(match: re.Match[str]) -> tuple[bool, bool]:
        return bool(match["bracket"]), match["delimiter"][-1] in ")）]"

    return ord(label["letter"]) == ord(previous["letter"]) + 1 and get_notation(label) == get_notation(previous)


def _extract_option_texts(question: str, labels: list[re.Match[str]]) -> list[str]:
    """Return the text after each of `labels`, without the spacing and punctuation that separate the options."""
    texts = [question[label.end() : next_label.start()] for label, next_label in pairwise(labels)]
    texts.append(_LAST_OPTION_END.split(question[labels[-1].end() :].lstrip(), maxsplit=1)[0])
    return [_strip_padding(" ".join(text.replace("\n-", " ").split())) for text in texts]


def _strip_padding(text: str) -> str:
    """Strip the separators around an option's `text`, and the math delimiters that it shares with other options."""
    text = _LEADING_PADDING.sub("", text)
    if padding := _TRAILING_PADDING.search(text, max(0, len(text) - 60)):
        text = text[: padding.start()]
    return re.sub(r"(?<!\\)\$|\\[()\[\]]", "", text).strip()


def _is_option_list(question: str, labels: list[re.Match[str]], texts: list[str], has_letter_gold: bool) -> bool:
    """Return whether `labels` introduce options, and are not names as in "from town A. He reaches town B. When?"."""
    if len(labels) < 2 or not all(texts) or any(map(_SENTENCE_CONTINUATION.match, texts)):
        return False
    first_label = labels[0]
    stem = question[: first_label.start()]
    is_after_stem = bool(first_label["command"] or _STEM_END.search(stem[-40:] if stem.strip() else ""))
    # "A)" is also the end of a parenthesis, as in "(at point A)".
    is_parenthesized = first_label["bracket"] or (")" in first_label[0] and stem.count("(") <= stem.count(")"))
    has_enough_options = len(labels) >= _MIN_UNCONFIRMED_OPTIONS
    has_short_texts = all(len(text.split()) <= 3 for text in texts)
    if has_letter_gold:
        return bool(is_after_stem or is_parenthesized or (has_enough_options and has_short_texts))
    ends_question = is_parenthesized and has_short_texts and question.endswith(f"{texts[-1]}?")
    if re.search("[?？]", question[labels[-1].end() :]) and not re.search("[?？]", stem) and not ends_question:
        return False  # The labels precede the question, so they name its data.
    if is_after_stem:
        return bool(is_parenthesized or has_enough_options)
    return has_enough_options and has_short_texts and (bool(is_parenthesized) or len(labels) > 3)
