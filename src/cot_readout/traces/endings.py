"""Removes repeated answer lines and markers without an answer from a trace, so that a prompt has one answer line."""

import re
from collections.abc import Sequence

from cot_readout.answers.kind import AnswerKind
from cot_readout.traces.answer_lines import OPTION_LABEL, AnswerLine, iter_answer_lines
from cot_readout.traces.boundaries import find_answer_sentence_start, find_sentence_start, strip_answer_preamble
from cot_readout.traces.markers import iter_markers_reversed
from cot_readout.traces.wrappers import WRAPPER_TAG, strip_trailing_tags

_MAX_RESTATEMENT_CHARS = 200  # Longer text between two answer lines counts as reasoning.
# Matches the text after a marker that has no answer: markup, or a placeholder copied from the instruction.
_MISSING_ANSWER = re.compile(
    rf"(?:{WRAPPER_TAG}|[\W_])*+(?i:(?:and )?(?:the )?(?:final[ _])?(?:number|answer))?(?:{WRAPPER_TAG}|[\W_])*+"
)
_UP_TO_LAST_DIGIT = re.compile(r".*\d", re.DOTALL)
# Matches the words and markup that lead into a marker, at the end of a text: ", so the ", "**Final ", "$".
_LEAD_IN = re.compile(r"(?i)(?:[\s,;#*$]|\\[\[(]|\b(?:so|thus|therefore|hence|and|the|my|final|correct)\b)*+\Z")
_TRAILING_LIST_MARKER = re.compile(r"\n[ \t#*]*+\d{1,2}\. +\Z")  # Matches "5. " at the start of the last line.
# Matches the start of a sentence that only states an answer, up to its marker: "Therefore, the final answer is $".
_ANSWER_SENTENCE_START = re.compile(
    r"(?i)(?:[\s,:#*$]|\\[\[(]|\b(?:so|thus|therefore|hence|the|my|our|final|answer|is)\b)*+"
)
# Matches the end of such a sentence, after its answer: a short unit, closing markup and the whitespace that follows.
_ANSWER_SENTENCE_END = re.compile(
    r"(?:/(?:final_)?answer>)?(?: [^\W\d]++){0,2}(?:[*$%})]|\\\)|\s*+(?:\\\]|\$\$))*+"
    r"(?:[.!]\**+(?=\s|\Z)|(?= *+(?:\n|\Z)))(?P<space>\s*+)"
)


def find_first_equivalent_line(
    reply: str, earlier_lines: Sequence[AnswerLine], last_line: AnswerLine, kind: AnswerKind
) -> AnswerLine:
    """Return the answer line of `reply` at which the reasoning ends, if the lines up to `last_line` only repeat it.

    For "#### 45" followed by "The final answer is: 45", the result is "#### 45".
    """
    answer = last_line.answer.value
    kind = kind.adapt_to_answer(answer)

    def find_matches(start: int, end: int) -> list[bool]:
        """Return, for each value in `reply[start:end]`, whether it is the answer."""
        return [kind.is_proven_equivalent(mention.value, answer) for mention in kind.find_mentions(reply[start:end])]

    first_line = last_line
    for line in reversed(earlier_lines):
        if line.end > first_line.marker.start:
            continue  # Two markers share one answer, as in "The answer is \boxed{45}".
        # "The closest answer is 24.2" before "The answer is (D)" is the step that selects the option.
        is_selection = OPTION_LABEL.fullmatch(last_line.answer.text) and not OPTION_LABEL.fullmatch(line.answer.text)
        if is_selection or not kind.is_proven_equivalent(line.answer.value, answer):
            break
        next_start = find_answer_sentence_start(reply, first_line)
        has_equation = "=" in reply[max(line.end, next_start) : first_line.answer.start]
        is_adjacent = next_start - line.end <= _MAX_RESTATEMENT_CHARS
        is_restated = is_adjacent and not has_equation and all(find_matches(line.end, next_start))
        # `####` ends a solution that has reached its answer, whatever follows. "#### 12th Grade" is only a heading.
        is_delimiter = line.marker_type == "hashes" and _ANSWER_SENTENCE_END.match(reply, line.end)
        context_start = max(0, line.marker.start - _MAX_RESTATEMENT_CHARS)
        if not is_restated and not (is_delimiter and any(find_matches(context_start, line.marker.start))):
            break
        first_line = line
    return first_line


def remove_answer_lines(trace: str, answer: str, kind: AnswerKind, delimiter: str) -> str:
    """Return `trace` without the sentences that only state a final answer, which an edit would leave unchanged.

    A sentence with another value than `answer` may give an intermediate result. It is removed only if its marker is
    `####`, or if it is a phrase such as "The answer is 5" that ends `trace`.
    """
    segments: list[str] = []
    offset = 0
    for line in iter_answer_lines(trace, kind, delimiter):
        sentence_end = _ANSWER_SENTENCE_END.match(trace, line.end)
        start = _find_standalone_start(trace, line) if sentence_end else None
        if not sentence_end or start is None or line.marker.start < offset:
            continue
        is_final = line.marker_type == "hashes" or (line.marker_type is None and sentence_end.end() == len(trace))
        if is_final or kind.is_proven_equivalent(line.answer.value, answer):
            segments.append(_end_segment(trace[offset:start], line, sentence_end["space"]))
            offset = sentence_end.end()
    return "".join([*segments, trace[offset:]]).strip()


def is_answer_sentence(reply: str, line: AnswerLine) -> bool:
    """Return whether the sentence of `line` only announces the answer, as "So the final answer is 7." does."""
    return _find_standalone_start(reply, line) is not None


def strip_dangling_markers(trace: str, kind: AnswerKind, delimiter: str) -> str:
    """Return `trace` without the final markers that no answer follows, such as `####` in "20 miles apart. ####"."""
    trace = strip_trailing_tags(trace)
    end = len(trace)
    # A marker that precedes a digit has an answer. The delimiter itself may contain digits.
    last_digit = _UP_TO_LAST_DIGIT.match(trace)
    start = last_digit.end() if last_digit and not _UP_TO_LAST_DIGIT.match(delimiter) else 0
    for marker in iter_markers_reversed(trace, delimiter, start):
        if marker.start() >= end:
            continue
        if not _MISSING_ANSWER.fullmatch(trace, min(marker.end(), end), end):
            break
        end = marker.start() if marker["hashes"] else _find_lead_in_start(trace, marker.start(), kind)
    return strip_trailing_tags(trace[:end])


def _find_lead_in_start(trace: str, marker_start: int, kind: AnswerKind) -> int:
    """Return the offset of the words that lead into a marker: its whole sentence, unless that names a value."""
    window_start = max(0, marker_start - _MAX_RESTATEMENT_CHARS)
    text = trace[window_start:marker_start]
    sentence_start = find_sentence_start(text + "A", len(text))  # A sentence break needs the next sentence's letter.
    if kind.find_mentions(text[sentence_start:]) or (window_start and not sentence_start):
        lead_in = _LEAD_IN.search(text)
        return window_start + lead_in.start() if lead_in else marker_start
    list_marker = _TRAILING_LIST_MARKER.search(text, 0, sentence_start)
    return window_start + (list_marker.start() if list_marker else sentence_start)


def _find_standalone_start(trace: str, line: AnswerLine) -> int | None:
    """Return the offset of the sentence of `line`, or None if that sentence also has reasoning before its marker."""
    if "=" in trace[line.marker.end : line.answer.start]:
        return None
    start = find_answer_sentence_start(trace, line)
    if _ANSWER_SENTENCE_START.fullmatch(trace, start, line.marker.start):
        return start
    return line.marker.start if line.marker_type == "hashes" else None


def _end_segment(text: str, line: AnswerLine, space_after: str) -> str:
    """Return the `text` before a removed answer `line`, ending with the wider of the separators around that line."""
    reasoning = strip_answer_preamble(text, line.answer.text).rstrip()
    space_before = text[len(text.rstrip()) :]
    separator = max(space_after, space_before, key=lambda space: space.count("\n"))
    return reasoning + separator if reasoning else ""
