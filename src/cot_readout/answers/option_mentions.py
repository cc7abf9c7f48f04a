"""Finds the spans of a reasoning trace that refer to a multiple-choice option, by its label, text or number."""

import re
from collections.abc import Iterator
from functools import lru_cache

from cot_readout.answers.numerals import find_numbers
from cot_readout.answers.operators import is_operand
from cot_readout.answers.option_values import index_numeric_options
from cot_readout.answers.options import Option, format_labels
from cot_readout.answers.spans import Mention

# Matches the end of a text that rejects the option after it: "not ", "instead of option ".
_TRAILING_NEGATION = re.compile(r"(?:\bnot|n['’]t|\bunlike|\bthan|\binstead of) (?:option )?\Z", re.IGNORECASE)
# Matches the letter of a label. The letter precedes its lookbehinds, so that the search skips other characters fast.
_LABEL_LETTER = re.compile(
    r"""[A-Z](?![a-z])(?:
        (?<=\(.)(?=\))(?P<parenthesized>)                                             # "(B)"
      | (?<=[Oo]ption\ .|[Cc]hoice\ .)\b                                              # "option B"
      | (?<=\*\*.)(?=\*\*|[.)]\ )                                                     # "**B**"
      | (?:(?<=is:\ .)|(?<=[Aa]nswer:\ .)|(?<=nswer\ is\ .)|(?<=Thus\ .|ence\ .))(?!\ ?\w|['’])
      | (?<![\w°'’+*/=-].)(?<![-+*/=]\ .)(?=[.)\]]*\s*\Z)                             # "B." at the end of the text
    )""",
    re.VERBOSE,
)
_LABEL = r"(?:\([A-Z]\)|\b[A-Z]\b)"
# Matches a list of labels: "A, C and D", "(A), (C)", "ACD".
_LABEL_LIST = re.compile(rf"{_LABEL}(?:(?:,? (?:and|&) |, ?|、){_LABEL})+|\b[A-Z]{{2,}}\b")
_WORD_START = re.compile(r"(?<!\w)(?<!\d[.,/])")
_LABELLED_TEXT_END = re.compile(r"(?!\w|[.,/]\d)")
# An unlabelled option such as "No" matches only at the end of a clause, which excludes "no change".
_UNLABELLED_TEXT_END = re.compile(r"[ \t]*(?:[^\w\s'’-]|\n|\Z)")
# Match the text before and after a value that is part of a larger formula, like the 13 of "\sqrt{13}" or of "13\pi".
_FORMULA_BEFORE = re.compile(r"(?:(?:√|sqrt|frac|[\^_}])[ {(]?(?<!\} )|±|\\pm ?|\d:)\Z")
_FORMULA_AFTER = re.compile(r" ?(?:[√π]|\\(?:sqrt|pi)(?![a-z])|\^(?!\{?\\circ)|:\d)")
_DELIMITED_FORMULA = re.compile(r"\$([^$]+)\$|\\\((.+)\\\)")


def find_option_mentions(text: str, options: tuple[Option, ...], allows_sets: bool = False) -> list[Mention]:
    """Return the spans of `text` that name an option by label, text or number, except negations like "not (A)".

    If `allows_sets` is True, a list of labels such as "A, C and D" is one span.
    """
    candidates = [*_find_labels(text, options), *_find_texts(text, options), *_find_numeric_values(text, options)]
    if allows_sets:
        candidates += _find_label_lists(text, options)
    mentions = []
    end = 0
    # Of overlapping spans the first and longest is kept, so that "blue jay" takes precedence over "blue".
    for mention in sorted(candidates, key=lambda mention: (mention.start, -mention.end)):
        if mention.start >= end:
            end = mention.end
            if not _TRAILING_NEGATION.search(text, max(0, mention.start - 20), mention.start):
                mentions.append(mention)
    return mentions


def strip_math_delimiters(text: str) -> str:
    """Return the formula of an option's `text` such as "$x^2$". Any other text is unchanged."""
    formula = _DELIMITED_FORMULA.fullmatch(text)
    return formula[formula.lastindex or 0].strip() if formula else text


def _find_labels(text: str, options: tuple[Option, ...]) -> Iterator[Mention]:
    letters = {option.letter for option in options}
    for match in _LABEL_LETTER.finditer(text):
        if match[0] in letters:
            margin = 0 if match["parenthesized"] is None else 1
            start, end = match.start() - margin, match.end() + margin
            yield Mention(start, end, text[start:end], format_labels(match[0]))


def _find_label_lists(text: str, options: tuple[Option, ...]) -> Iterator[Mention]:
    option_letters = {option.letter for option in options}
    for match in _LABEL_LIST.finditer(text):
        letters = re.findall("[A-Z]", match[0])
        if len(set(letters)) == len(letters) and option_letters.issuperset(letters):
            yield Mention(*match.span(), match[0], format_labels(letters))


def _find_texts(text: str, options: tuple[Option, ...]) -> Iterator[Mention]:
    # A substring search is used because compiling a regex for each question takes longer than searching its trace.
    lowercase_text = _to_lowercase(text)
    for spelling, option in _list_spellings(options):
        end_pattern = _LABELLED_TEXT_END if option.letter else _UNLABELLED_TEXT_END
        start = lowercase_text.find(spelling)
        while start >= 0:
            end = start + len(spelling)
            if _WORD_START.match(text, start) and end_pattern.match(text, end):
                mention = Mention(start, end, text[start:end], option.value)
                if not _is_inside_formula(text, mention):
                    yield mention
            start = lowercase_text.find(spelling, start + 1)


def _find_numeric_values(text: str, options: tuple[Option, ...]) -> Iterator[Mention]:
    value_by_number = index_numeric_options(options)
    for number in find_numbers(text) if value_by_number else ():
        if number.value in value_by_number and not is_operand(text, number) and not _is_inside_formula(text, number):
            yield Mention(number.start, number.end, number.text, value_by_number[number.value])


def _is_inside_formula(text: str, mention: Mention) -> bool:
    is_continued = _FORMULA_AFTER.match(text, mention.end)
    return bool(is_continued or _FORMULA_BEFORE.search(text, max(0, mention.start - 6), mention.start))


@lru_cache(maxsize=256)
def _list_spellings(options: tuple[Option, ...]) -> list[tuple[str, Option]]:
    """Return the lowercase strings that identify an option in a trace: its text, and its formula in any spacing."""
    texts = [_to_lowercase(option.text).rstrip(".") for option in options]
    spellings = []
    for option, text in zip(options, texts, strict=True):
        formula = strip_math_delimiters(text)
        # A plain number is left to `_find_numeric_values`, which excludes operands such as the 60 of "60 + 5".
        is_number = index_numeric_options(options) and re.fullmatch(r"-?\d+(?:[./]\d+)?", formula)
        # A single letter cannot be told from the article "a", a variable or another option's label.
        is_letter = len(formula) == 1 and formula.isascii() and formula.isalpha()
        if formula and texts.count(text) == 1 and not is_number and not is_letter:
            variants = [text] if formula == text else dict.fromkeys([formula, formula.replace(" ", "")])
            spellings += [(variant, option) for variant in variants]
    return spellings


def _to_lowercase(text: str) -> str:
    """Return `text` in lowercase with the same offsets. Only "İ" has a lowercase form of two characters."""
    return text.replace("İ", "I").lower()
