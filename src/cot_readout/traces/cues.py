"""Extracts an output's *cue*: the text between its trace and its answer, such as a newline and "Final answer: "."""

import re

from cot_readout.answers.kind import AnswerKind
from cot_readout.traces.answer_lines import AnswerLine
from cot_readout.traces.wrappers import WRAPPER_TAG

# Matches the start of a cue that is separate from any text before it: whitespace, possibly after `</response>`.
_SEPARATOR = re.compile(rf"(?:{WRAPPER_TAG})*\s")
# Matches the article before a marker such as "answer is", in English, German, French or Spanish.
_ARTICLE = re.compile(r"(?i)\b(?:the|die|la)\s\Z")


def extract_cue(reply: str, trace: str, line: AnswerLine, kind: AnswerKind) -> str | None:
    """Return the text of `reply` between `trace` and the answer of `line`, in a form that can follow any edited trace.

    A cue that names a value would undo an edit, so it is reduced to its marker.

    Returns:
        The cue, or None if even the text between the marker and the answer names a value.
    """
    kind = kind.adapt_to_answer(line.answer.value)
    text_before_answer = reply[: line.answer.start]
    if text_before_answer.startswith(trace):
        cue = text_before_answer.removeprefix(trace)
        if not kind.find_mentions(cue):
            return _separate_cue(cue) if trace else f"\n{cue}"
    article = _ARTICLE.search(reply, max(0, line.marker.start - 4), line.marker.start)
    marker = text_before_answer[article.start() if article else line.marker.start :]
    return None if kind.find_mentions(marker) else _start_line(marker)


def _separate_cue(cue: str) -> str:
    """Move a `cue` that continues the trace's last sentence, such as ", so the answer is ", to a line of its own."""
    if _SEPARATOR.match(cue):
        return cue
    cue = cue.lstrip(",;:.，；： ")
    return cue if cue.startswith("\n") else _start_line(cue)


def _start_line(text: str) -> str:
    return f"\n{text[:1].upper()}{text[1:]}"
