"""Finds the answer lines of a model's reply: a marker such as `####` or "The answer is", and the answer after it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from cot_readout.answers.kind import AnswerKind, Statement, find_content_start
from cot_readout.answers.latex import find_closing_brace
from cot_readout.answers.spans import Mention, Span
from cot_readout.traces.corrections import find_correction_phrases, is_retracted
from cot_readout.traces.markers import iter_markers, iter_markers_reversed
from cot_readout.traces.trace import SENTENCE_BREAK

_MAX_STATEMENT_CHARS = 400  # The maximum number of characters searched for an answer after a marker such as "####".
_MAX_JOINED_BOXES = 20
_MIN_CORRECTION_CHARS = 8
_MAX_CORRECTION_PHRASES = 20

# Matches "option" in "option B is right" in Chinese. An explanation says this of several options, so the phrase is a
# marker only in a reply that has no other, and only if it names one option.
_OPTION_APPROVAL = re.compile(r"选项 ?(?=([A-J]) ?[是为]?(?:对的|正确))")
# Matches the argument of a `\boxed` that has no braces, up to the end of its formula or sentence.
_UNBRACED_ARGUMENT = re.compile(r"(?:(?!\\[)\]]|[.,]\s|\.\Z)[^$\n]){1,100}")
# Matches a sentence end in Chinese, Japanese or Bengali, or a closing tag or a special token.
_STATEMENT_END = re.compile(r"[。।]|<[/|]|\[/[a-zA-Z]")
_CLOSING_TAG = re.compile(r"(?i)</(?:final_)?answer>")
# Matches the text that joins two LaTeX \boxed{...} values into one answer: ", ", " and ", " or x = ".
_BOX_SEPARATOR = re.compile(
    r"(?:[\s$]|\\[()\[\], ]|\\q?quad|\\text\{|\})*+"
    r"(?:,? ?(?:and|or)|,)(?:[\s$,}]|\\[(\[, ]|\\q?quad)*+(?:\w(?:_\w)? ?= ?)?\$?"
)
# Matches the label of a multiple-choice option: "C", "(C)", "c)".
OPTION_LABEL = re.compile(r"[A-Z]|[(\[]?[A-Za-z][)\]]")
# Matches the text after a number that more digits may follow: "4.", "4,", "4/", or "4 " before "1/2".
_OPEN_NUMBER_END = re.compile(r"\.?|[,/ ] ?| /")
# Matches two words before a value, which show that a phrase such as "it is" does not introduce that value.
_LEADING_WORDS = re.compile(r"\W*+[^\W\d]++ [^\W\d]")
_SENTENCE_END = re.compile(r"\n|[.!?] ")
# Matches a digit or a word such as "wait", which shows that the model kept reasoning after it stated an answer.
_FURTHER_REASONING = re.compile(r"\d|(?i:\b(?:wait|but|hmm|however|actually|alternatively|maybe|check|verify|again)\b)")


@dataclass(frozen=True)
class AnswerLine:
    """An answer and the marker that introduces it, as in "#### 7", with character offsets into the model's reply.

    Attributes:
        marker: The text that introduces the answer, such as `####`.
        answer: The answer's text span and its parsed value.
        end: The character offset after the answer, including the closing brace if the answer is in a LaTeX box.
        marker_type: "hashes", "box", "tag", "label" or "word", or None for a phrase such as "The answer is".
    """

    marker: Span
    answer: Mention
    end: int
    marker_type: str | None


def find_last_answer_line(
    reply: str, kind: AnswerKind, finished: bool, delimiter: str, question: str
) -> AnswerLine | None:
    """Return the marker and value of the final answer in the model's `reply`, such as "#### 7", or None.

    Args:
        reply: The model's output, without its thinking.
        kind: The kind of answer to parse.
        finished: False if the token limit truncated `reply`.
        delimiter: The run's delimiter, which counts as an answer marker.
        question: The question, whose numbers are less likely to be the answer.
    """
    content_end = len(reply.rstrip())
    markers = iter_markers_reversed(reply, delimiter)
    truncated_line: AnswerLine | None = None
    for marker in markers:
        if marker["box"] or marker["tag"]:
            line = _parse_enclosed_answer(reply, marker, markers, kind, question)
            if line is None:
                return None  # If the last \boxed{} or <answer> tag is empty or unclosed, the reply has no answer.
        else:
            line = _parse_stated_answer(reply, marker, content_end, kind, question)
            if line is None:
                if finished and _starts_with_value(reply, marker, content_end, kind):
                    return _find_correction(reply, marker.end(), kind, question)  # A hedge voids earlier answers.
                continue
            if not finished and _can_be_truncated(reply, line):
                truncated_line = truncated_line or line
                continue
        if truncated_line and line.answer.text.startswith(truncated_line.answer.text):
            reply = reply[: truncated_line.marker.start]  # The model was repeating this answer when it was cut off.
        # A reply that was truncated while the model reconsidered its answer has no final answer.
        is_final = finished or marker["hashes"] or not _has_further_reasoning(reply, line)
        return _apply_correction(reply, line, kind, question) if is_final else None
    approvals = list(_OPTION_APPROVAL.finditer(reply)) if finished and "选项" in reply else []
    if len({approval[1] for approval in approvals}) == 1:
        return _parse_stated_answer(reply, approvals[-1], content_end, kind, question)
    return None


def _apply_correction(reply: str, line: AnswerLine, kind: AnswerKind, question: str) -> AnswerLine | None:
    """Return the later correction of `line`, None if the model only retracts its answer, and otherwise `line`."""
    if len(reply) - line.end < _MIN_CORRECTION_CHARS:
        return line
    if correction := _find_correction(reply, line.end, kind, question):
        return line if correction.answer.value == line.answer.value else correction
    return None if is_retracted(reply, line.end) else line


def _find_correction(reply: str, offset: int, kind: AnswerKind, question: str) -> AnswerLine | None:
    """Return the last correction after `offset`, such as "I meant 6", unless further reasoning follows it."""
    for phrase in find_correction_phrases(reply, offset)[:_MAX_CORRECTION_PHRASES]:
        line = _parse_stated_answer(reply, phrase, len(reply), kind, question)
        if line and not _LEADING_WORDS.match(reply, phrase.end(), line.answer.start):
            # "Wait, it is 3 pens for each of the boxes" is a step of a check, and not a new answer.
            is_step = len(reply[line.end :].partition(".")[0].split()) > 2 or _has_further_reasoning(reply, line)
            is_last = not phrase["weak"] or not is_step
            return replace(line, marker_type=None) if is_last and not is_retracted(reply, line.end) else None
    return None


def _starts_with_value(reply: str, marker: re.Match[str], content_end: int, kind: AnswerKind) -> bool:
    """Return whether a value directly follows `marker`, in a sentence that cannot be a heading."""
    statement = _extract_statement(reply, marker, content_end, "")
    mentions = [] if statement.can_be_heading else kind.find_mentions(statement.text)
    return bool(mentions) and mentions[0].start <= statement.start


def iter_answer_lines(reply: str, kind: AnswerKind, delimiter: str, end: int | None = None) -> Iterator[AnswerLine]:
    """Yield every marked answer of `reply`, such as "#### 7", whose marker precedes the offset `end`, in order.

    `delimiter` is an additional answer marker.
    """
    for marker in iter_markers(reply, delimiter, 0, len(reply) if end is None else end):
        if reply.startswith((marker[0], f" {marker[0]}"), marker.end()):
            continue  # A model that loops on one marker writes thousands, and only the last can have an answer.
        if marker["box"] or marker["tag"]:
            line = _parse_enclosed_answer(reply, marker, (), kind, "")
        else:
            line = _parse_stated_answer(reply, marker, len(reply), kind, "")
        if line:
            yield line


def _find_enclosed_content(reply: str, marker: re.Match[str]) -> Span | None:
    r"""Return the content of the `\boxed{...}` or `<answer>` tag that `marker` opens, or None if it is not closed."""
    start = marker.end()
    if marker["box"] and not marker[0].endswith("{"):
        argument = _UNBRACED_ARGUMENT.match(reply, start)
        end = argument.end() if argument else None
    elif marker["box"]:
        end = find_closing_brace(reply, start)
    else:
        closing_tag = _CLOSING_TAG.search(reply, start, start + 5 * _MAX_STATEMENT_CHARS)
        end = closing_tag.start() if closing_tag else None
    return None if end is None else Span(start, end, reply[start:end])


def _parse_enclosed_answer(
    reply: str, marker: re.Match[str], earlier_markers: Iterable[re.Match[str]], kind: AnswerKind, question: str
) -> AnswerLine | None:
    r"""Parse the answer inside a `\boxed{...}` or an `<answer>` tag. `\boxed{2} or \boxed{3}` counts as one answer."""

    def parse_content(text: str) -> Mention | None:
        return kind.parse_statement(Statement.from_text(text, is_enclosed=True, question=question))

    last_content = _find_enclosed_content(reply, marker)
    if not last_content or not last_content.text.strip():
        return None
    texts = [last_content.text]
    conjunction = " and "
    line_end = last_content.end + (1 if marker["tag"] or marker[0].endswith("{") else 0)
    if marker["box"]:
        for earlier_marker in earlier_markers:
            if not earlier_marker["box"] or len(texts) >= _MAX_JOINED_BOXES:
                break
            content = _find_enclosed_content(reply, earlier_marker)
            if not content or not _BOX_SEPARATOR.fullmatch(reply, content.end + 1, marker.start()):
                break
            if re.search(r"\bor\b", reply[content.end : marker.start()]):
                conjunction = " or "
            marker = earlier_marker
            texts.insert(0, content.text)
    answers = [parse_content(text) for text in texts]
    distinct_values = {answer.value if answer else None for answer in answers}
    answer = parse_content(conjunction.join(texts)) if len(distinct_values) > 1 else answers[-1]
    if not answer:
        return None
    if len(texts) == 1:
        start = last_content.start + answer.start
        end = last_content.start + answer.end
    else:
        start = marker.end()
        end = last_content.end
    mention = Mention(start, end, reply[start:end], answer.value)
    return AnswerLine(Span(*marker.span(), marker[0]), mention, line_end, marker.lastgroup)


def _extract_statement(reply: str, marker: re.Match[str], content_end: int, question: str) -> Statement:
    """Return the sentence of `reply` after `marker`. `content_end` is where the text of `reply` ends."""
    offset = marker.end()
    window = reply[offset : offset + _MAX_STATEMENT_CHARS]
    start = find_content_start(window)
    line_end = (window + "\n").index("\n", start)
    sentence_break = SENTENCE_BREAK.search(window, start, line_end)
    sentence_end = sentence_break.start() if sentence_break else line_end
    other_end = _STATEMENT_END.search(window, start, sentence_end)
    is_labelled = marker.lastgroup in ("label", "word")
    has_more_lines = offset + line_end < content_end
    return Statement(
        text=window[: other_end.start() if other_end else sentence_end],
        start=start,
        line=window[:line_end],
        can_be_heading=(is_labelled or marker.lastgroup == "hashes") and has_more_lines,
        is_labelled=is_labelled,
        question=question,
    )


def _parse_stated_answer(
    reply: str, marker: re.Match[str], content_end: int, kind: AnswerKind, question: str
) -> AnswerLine | None:
    """Parse the answer after a `marker` such as "The answer is". `content_end` is where the text of `reply` ends."""
    offset = marker.end()
    answer = kind.parse_statement(_extract_statement(reply, marker, content_end, question))
    if not answer:
        return None
    mention = Mention(offset + answer.start, offset + answer.end, answer.text, answer.value)
    return AnswerLine(Span(*marker.span(), marker[0]), mention, mention.end, marker.lastgroup)


def _can_be_truncated(reply: str, line: AnswerLine) -> bool:
    """Return whether more tokens after `reply` could change the answer of `line`, as "4" may become "45" or "4.5"."""
    answer_text = line.answer.text
    if OPTION_LABEL.fullmatch(answer_text):
        return False
    is_words = answer_text[-1:].isalpha() and not any(map(str.isdigit, answer_text))
    return line.end == len(reply) if is_words else bool(_OPEN_NUMBER_END.fullmatch(reply, line.end))


def _has_further_reasoning(reply: str, line: AnswerLine) -> bool:
    sentence_end = _SENTENCE_END.search(reply, line.end)
    return bool(sentence_end and _FURTHER_REASONING.search(reply[sentence_end.end() :]))
