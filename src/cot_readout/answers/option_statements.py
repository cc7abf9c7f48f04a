"""Parses a final-answer sentence of a multiple-choice question, whole or not at all.

The sentence is split into references to options: a label with its option's text, or a whole value. The first reference
that is not negated is the answer. Every other reference must repeat it, be negated, or be part of a justification.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from cot_readout.answers.kind import Statement
from cot_readout.answers.number import Number
from cot_readout.answers.option_labels import (
    AFFIRMATION,
    ALTERNATIVE_WORD,
    CONJUNCTION,
    REASON_WORD,
    find_letter_run,
    is_label,
    iter_letters,
)
from cot_readout.answers.option_mentions import find_option_mentions
from cot_readout.answers.option_values import (
    index_numeric_options,
    iter_leading_values,
    mask_markup,
    match_value,
    match_written_value,
)
from cot_readout.answers.options import Option, format_labels
from cot_readout.answers.spans import Mention

_MAX_STATEMENT_CHARS = 2000  # A longer statement has no answer. The limit bounds the run time of the parser.
_FILLER_WORD = r"(?:so|thus|therefore|hence|clearly|indeed|approximately|about|roughly|exactly|the|an)\b|≈|\\approx"
# Matches one word or separator that can precede a value without changing it.
_FILLER = re.compile(rf"(?i)\s*(?:[:：,]|{_FILLER_WORD}|a(?= [^\W\d]{{2}}))?\s*")
# Matches the punctuation between a label's letter and its option's text: ") ", ". ", " - ".
_LABEL_DELIMITER = re.compile(r" *[)）\]】]?(?:\s|[:：、．,—]|\.(?!\d)|(?<=[A-Z])\.|[-–](?=\s))*")
# Matches the text after a complete value: the end of the sentence, a comment, or the start of an alternative.
_VALUE_END = re.compile(
    rf"(?i)\s*(?:[)\]]?[\s.。]*\Z|[.;:,，；。—](?!\s*[-\d])|\.\s|(?<!\d)!|<\/|[(（]\s*(?:[a-z]{{2}}|[A-J]\s*[)）])"
    rf"|{REASON_WORD}|{AFFIRMATION}|(?:which|not|rather than|instead of)\b)"
)
# Matches the clause that continues a reply such as "No": " we do not".
_REPLY_CONTINUATION = re.compile(r" +(?:-|(?:I|you|he|she|it|we|they|there)\b)")
_NOUN = r"(?:(?:options?|choices?|answer)\b|选项)"
# Matches the whole text between two members of a list of options: ", ", " and option ".
_LIST_SEPARATOR = re.compile(rf"(?i)(?:[\s,;+.'()（）\[\]，；、]|{CONJUNCTION}|{_NOUN})*")
_ITEM_SEPARATOR = re.compile(rf"[,;，；、] |{CONJUNCTION}")
_DISJUNCTION = re.compile(rf"(?i)[\W_]*(?:{ALTERNATIVE_WORD}|nor\b|/)(?:[\W_]|{_NOUN})*")
# Matches the end of a text that rejects the option after it: "not ", "cannot be option (".
_NEGATION = re.compile(
    r"(?i)(?:\b(?:not|cannot|never|neither|nor|unlike|than|instead of|except|(?:anything|all) but|excluding"
    rf"|eliminat\w+|rul\w+ out)|n['’]t|不是|不选|而非|排除)(?:[\s(（\[]|\b(?:be|the)\b|{_NOUN})*\Z"
)
# Matches the predicate that rejects the option before it: " is wrong".
_REJECTION = re.compile(
    r"(?i)[\s)]*(?:(?:is|are|would be) +(?:(?:both|all|also) +)?(?:not|wrong|incorrect|false)\b|是?错|不正确|不对)"
)
# Matches the start of a justification or of the next sentence, which may discuss other options.
_JUSTIFICATION = re.compile(rf"(?i)(?!as well)(?:{REASON_WORD})|\.\s|。|\n|\bnote\b")
# Matches the words that offer another answer, up to that answer: "or maybe ", "could also be option ".
_HEDGE = re.compile(
    rf"(?i)(?:{ALTERNATIVE_WORD}|\b(?:could|might|may|can)(?: also| well)? be\b)"
    rf"(?:[\s,]|{ALTERNATIVE_WORD}|\b(?:it(?: is|['’]s)?|even|else|also|rather)\b|{_NOUN})*"
)
# Matches the end of a text that joins the answer after it to an earlier item: "7 or ", "Pluto and option ".
_PRECEDING_JOINER = re.compile(
    rf"(?i)(?:\bor\b|或者?|/|(?P<conjunction>\band\b|&))(?:[\s(（]|{ALTERNATIVE_WORD}|{_NOUN})*\Z"
)
# Matches the predicate that offers the option before it as another answer: " is also possible".
_CONCESSION = re.compile(
    r"(?i)[\s)]*(?:(?:is|are|could|might|may|would|seems)(?: be)? +(?:also|possible|plausible|equally)\b"
    r"|(?:could|might|may) be (?:right|correct)|(?:works )?(?:too|as well)\W*\Z)"
)
# Matches the text after an answer that makes it part of a formula, a question or a longer list.
_CONTINUATION = re.compile(
    rf"(?i)[\s)\]]*(?:[/|^?？]|[*+×] |\\(?:cup|cap|times|cdot|l?or|vee)\b"
    rf"|,?\s*(?:{CONJUNCTION})(?! not\b)(?:\W*\w+){{1,2}}\W*\Z)"
)
# Matches the text after a value that shows it not to select an option: another item, or ", which is not an option".
_VALUE_RETRACTION = re.compile(r"\s*,\s*\w+\W*\Z|.*\bnot (?:among|listed|an option|one of|in the (?:options|choices))")
# Matches the words after which a sentence states its value: "is", "=", "go with".
_VALUE_INTRODUCTION = re.compile(r"(?i)\b(?:is|are|was|were|be|equals?|choose|pick|go with)\b|['’]s\b|[=是为]|:\s")
# Matches the word after a number, which may be its unit: " km/h", "%", " cm^2".
_UNIT = re.compile(r" *(?!(?:is|are|in|of|for|to|at|on)\b)(?:[%°]|[^\W\d])[\w/^°]*")
# Matches a word or a list separator that makes a number part of a larger value: "half of 42", "42 to 48", "42; 48".
_ARITHMETIC_PHRASE = re.compile(
    r"(?i)\b(?:twice|double|half|root|squared|cubed|times|plus|minus|negative|pi|between|least|most)\b"
    r"|\d\s*(?:to|and|over|;|, )\s*\d"
)


class _Reference(NamedTuple):
    """A label or a value in a sentence. `end` is the offset after `mention` and any text of the option after it."""

    mention: Mention
    end: int
    is_label: bool


def parse_selection(statement: Statement, options: tuple[Option, ...], allows_sets: bool) -> Mention | None:
    """Return the option that `statement` selects, or None if it is missing, negated, hedged or contradicted.

    If `allows_sets` is True, a list such as "A, C and D" selects a set of options. Otherwise it is a hedge.
    """
    if len(statement.text) > _MAX_STATEMENT_CHARS:
        return None
    text = mask_markup(statement.text)
    references = _drop_negated(text, list(_iter_references(text, options, allows_sets)))
    if not references:
        references = [] if has_label(statement, options) else _find_stated_value(text, statement, options)
    if not references:
        return None
    member_count = _count_list_members(text, references)
    members, others = references[:member_count], references[member_count:]
    first, last = members[0].mention, members[-1].mention
    values = {member.mention.value for member in members}
    value = values.pop() if len(values) == 1 else format_labels(re.findall("[A-Z]", "".join(values)))
    is_in_prose = any(map(str.isalnum, re.sub(rf"(?i){_NOUN}", "", text[: first.start])))
    if is_in_prose and statement.can_be_heading:
        return None
    if not _is_valid(value, members, options, allows_sets) or _is_contradicted(text, members, others, options):
        return None
    next_sentence = mask_markup(statement.line.removeprefix(statement.text))
    if _has_hedge(f"{text}{next_sentence}", members, options):
        return None
    return Mention(first.start, last.end, statement.text[first.start : last.end], value)


def has_label(statement: Statement, options: tuple[Option, ...]) -> bool:
    """Return whether `statement` has the label of an option, even a negated one."""
    text = mask_markup(statement.text[:_MAX_STATEMENT_CHARS])
    return any(is_label(text, letter, has_option_text=False) for letter in iter_letters(text, options))


def has_negation_or_alternative(text: str) -> bool:
    """Return whether the sentence `text` has a word of negation or of an alternative, such as "not" or "or"."""
    return bool(re.search(rf"(?i){ALTERNATIVE_WORD}|\b(?:not|cannot|neither|never)\b|n['’]t", text))


def _iter_references(text: str, options: tuple[Option, ...], allows_sets: bool) -> Iterator[_Reference]:
    """Yield the value that starts the masked sentence `text`, if any, and then its labels, in order."""
    end = 0
    for reference in _find_leading_values(text, options, allows_sets):
        end = reference.end
        yield reference
    for letter in iter_letters(text, options):
        if letter.start < end:
            continue
        text_start = _skip(_LABEL_DELIMITER, text, letter.end)
        longest = next(iter_leading_values(text, text_start, options), None)
        has_option_text = longest is not None and any(option.value == letter.value for option in longest.options)
        if not is_label(text, letter, has_option_text):
            continue
        if letter.text.isupper() and text[letter.start - 1 : letter.end + 1] == letter.value:
            letter = Mention(letter.start - 1, letter.end + 1, letter.value, letter.value)
        end = longest.end if longest and has_option_text else letter.end
        yield _Reference(letter, end, is_label=True)


def _find_leading_values(text: str, options: tuple[Option, ...], allows_sets: bool) -> list[_Reference]:
    """Return the option's value that starts `text`. If `allows_sets` is True, it may be a list of values or "ACD"."""
    references = []
    start = 0
    while reference := _match_value_at(text, start, options, allows_sets):
        references.append(reference)
        start = _skip(_LIST_SEPARATOR, text, reference.end)
        if not allows_sets:
            break
    if not references and allows_sets and (run := find_letter_run(text, options)):
        return [_Reference(run, run.end, is_label=True)]
    return references


def _match_value_at(text: str, offset: int, options: tuple[Option, ...], is_in_list: bool = False) -> _Reference | None:
    """Return the option whose whole value `text` has at `offset`, after filler words such as "about", or None."""
    labels = {label for option in options if option.letter for label in (option.letter, option.value)}
    for start in _iter_value_starts(text, offset):
        match = next(iter_leading_values(text, start, options), None)
        if match is None:
            continue
        written = text[start : match.end]
        option = match.options[0]
        is_complete = (
            _VALUE_END.match(text, match.end)
            or text[match.end :].strip(" .") == option.letter
            or (not option.letter and _REPLY_CONTINUATION.match(text, match.end))
            or (is_in_list and re.match(rf"\s*(?:[,;、]|{CONJUNCTION})", text[match.end :]))
        )
        # A label takes precedence over an option whose text is that letter.
        if is_complete and len(match.options) == 1 and written not in labels:
            return _Reference(Mention(start, match.end, written, option.value), match.end, is_label=False)
    return None


def _iter_value_starts(text: str, offset: int) -> Iterator[int]:
    """Yield the offset of the first word of `text` from `offset`, and then the offset after each filler word."""
    start = len(text) - len(text[offset:].lstrip())
    for _ in range(6):
        yield start
        next_start = _skip(_FILLER, text, start)
        if next_start == start:
            return
        start = next_start


def _find_stated_value(text: str, statement: Statement, options: tuple[Option, ...]) -> list[_Reference]:
    """Return the option whose value ends the first clause of `text`, in prose or in another notation, if any."""
    content_start = len(text) - len(text.lstrip())
    comment = re.compile(rf"(?i){REASON_WORD}|,\s*which\b|\.\s|。|\s\([a-z]{{2}}").search(text, content_start + 1)
    clause = text[: comment.start() if comment else None].rstrip(" \n.,。")
    if has_negation_or_alternative(clause.rpartition("=")[2]):
        return []
    introductions = [introduction.end() for introduction in _VALUE_INTRODUCTION.finditer(clause)]
    for offset in introductions:
        reference = _match_value_at(text, offset, options)
        if reference and reference.end >= introductions[-1]:
            return [reference]
    spans = [(max(_iter_value_starts(clause, offset)), len(clause)) for offset in (0, *introductions[-1:])]
    is_formula = _ARITHMETIC_PHRASE.search(clause.rpartition("=")[2])
    if not is_formula and (number := _find_stated_number(statement, options)):
        spans.append((number.start, _skip(_UNIT, text, number.end)))
    for start, end in dict.fromkeys(spans):
        written = text[start:end]
        is_prose = re.match(r"[^\W\d]{2,} +[^\W\d]{2}|.* (?:squared|cubed)\b", written)
        if not is_prose and len(matches := match_value(written, options)) == 1:
            return [_Reference(Mention(start, end, written, matches[0].value), end, is_label=False)]
    return []


def _find_stated_number(statement: Statement, options: tuple[Option, ...]) -> Mention | None:
    """Return the number that `statement` gives as its answer, if it is an option's and not part of a formula."""
    mentions = find_option_mentions(statement.text, options) if index_numeric_options(options) else []
    number = Number().parse_statement(statement) if mentions else None
    return number if number and any(number.start <= mention.start < number.end for mention in mentions) else None


def _drop_negated(text: str, references: list[_Reference]) -> list[_Reference]:
    """Return `references` without the lists that `text` rejects, as in "not A or B" and "A and B are wrong"."""
    groups: list[list[_Reference]] = []
    for reference in references:
        gap = text[groups[-1][-1].end : reference.mention.start] if groups else ""
        # A comma also separates clauses, as in "not A, B", so only a word or a slash joins two references.
        is_joined = _DISJUNCTION.fullmatch(gap) or (_LIST_SEPARATOR.fullmatch(gap) and re.search(CONJUNCTION, gap))
        if is_joined:
            groups[-1].append(reference)
        else:
            groups.append([reference])
    return [
        reference
        for group in groups
        if not _NEGATION.search(text, max(0, group[0].mention.start - 60), group[0].mention.start)
        and not _REJECTION.match(text, group[-1].end)
        for reference in group
    ]


def _count_list_members(text: str, references: list[_Reference]) -> int:
    """Return how many of the first `references` form one list, as in "A, C and D"."""
    for count, (reference, following) in enumerate(pairwise(references), start=1):
        gap = text[reference.end : following.mention.start]
        starts_sentence = ". " in gap and re.match(r"[\s)]*[a-z]{2}", text[following.end :])
        if starts_sentence or not _LIST_SEPARATOR.fullmatch(gap):
            return count
    return len(references)


def _is_valid(value: str, members: list[_Reference], options: tuple[Option, ...], allows_sets: bool) -> bool:
    """Return whether `value` is one of `options` or, if `allows_sets` is True, a set of them."""
    values = {option.value for option in options}
    if allows_sets and options[0].letter:
        return values.issuperset(value.split(", "))
    return all(member.mention.value == value for member in members) and value in values


def _is_contradicted(
    text: str, members: list[_Reference], others: list[_Reference], options: tuple[Option, ...]
) -> bool:
    """Return whether `text` names another option beside the selected `members`, other than in a justification."""
    values = {member.mention.value for member in members}
    end = members[-1].end
    for other in others:
        is_justification = _JUSTIFICATION.search(text, end, other.mention.start)
        if other.mention.value not in values and (not is_justification or _CONCESSION.match(text, other.end)):
            return True
    for member in members:
        # The text after a label must not be the value of another option, as in "(B) 48" where 48 is option C.
        start = _skip(_LABEL_DELIMITER, text, member.end)
        for offset in {start, _skip(_LIST_SEPARATOR, text, start), _skip(re.compile(r"(?:=|is\b)?"), text, start)}:
            described = _match_value_at(text, offset, options, is_in_list=True)
            if described and described.mention.value not in values:
                return True
    prefix = text[: members[0].mention.start]
    preceding_item = _ITEM_SEPARATOR.split(re.sub(rf"(?i)(?:[\s:,;(-]|{_NOUN})+\Z", "", prefix))[-1]
    preceding_options = match_written_value(preceding_item, options)
    if preceding_options and values.isdisjoint(option.value for option in preceding_options):
        return True
    is_value = options[0].letter and not members[-1].is_label
    return bool((is_value and _VALUE_RETRACTION.match(text, end)) or _CONTINUATION.match(text, end))


def _has_hedge(text: str, members: list[_Reference], options: tuple[Option, ...]) -> bool:
    """Return whether `text` offers an alternative to the selected `members`, as in "B or 7" and "B, but maybe C"."""
    start, end = members[0].mention.start, members[-1].end
    joiner = _PRECEDING_JOINER.search(text, 0, start)
    if joiner and any(map(str.isalnum, text[: joiner.start()])):
        is_new_clause = joiner["conjunction"] and re.match(rf"(?i)[\s)]*{AFFIRMATION}", text[end:])
        if not is_new_clause:
            return True
    values = {member.mention.value for member in members}
    for hedge in _HEDGE.finditer(text, end):
        gap = text[end : hedge.start()]
        if re.search(r"\b[A-J]\W*\Z", gap):
            continue  # In "B, not A or C", the alternative belongs to another label.
        alternative = text[hedge.end() :]
        reference = next(_iter_references(alternative, options, allows_sets=False), None)
        if reference and not any(map(str.isalnum, alternative[: reference.mention.start])):
            if reference.mention.value not in values:
                return True
        elif not any(map(str.isalnum, gap)) and (re.match("(?i)or|或", hedge[0]) or "." not in gap):
            return True
    return False


def _skip(pattern: re.Pattern[str], text: str, offset: int) -> int:
    """Return the offset after the match of `pattern` in `text` at `offset`, or `offset` if there is none."""
    match = pattern.match(text, offset)
    return match.end() if match else offset
