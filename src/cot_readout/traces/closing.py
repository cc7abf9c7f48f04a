"""Finds the value in the closing sentence of an output that has no answer line: "So she pays **$18**."."""

import re

from cot_readout.answers.kind import AnswerKind, Statement
from cot_readout.answers.spans import Mention
from cot_readout.traces.markers import iter_markers_reversed
from cot_readout.traces.trace import SENTENCE_BREAK

_MAX_SENTENCE_CHARS = 400
_MAX_EPILOGUE_CHARS = 600
_SENTENCE_SEPARATOR = re.compile(rf"\s*\n\s*|(?<=[。।])(?=.)|(?<=[.!]\*\*) +|{SENTENCE_BREAK.pattern}")
# Matches a sentence that may follow the closing sentence: a pleasantry without a digit, or only markup.
_EPILOGUE = re.compile(
    r"(?i)[\W_]*|(?!.*\d).*\b(?:let me know|hope (?:this|that|it)|feel free|(?:happy|glad) to|thank(?:s| you)|good luck"
    r"|any (?:other|more|further) (?:questions?|help)|anything else|would you like|make sense|you['’]re welcome)\b.*"
)
# Matches a sentence that asks, plans or declines, and so concludes nothing.
_NON_CONCLUSION = re.compile(
    r"(?i)[?？]|:\W*\Z|\A\W*(?:first|next|let['’]s|let (?:me|us)|(?:now,? )?(?:we|I) (?:need|have) to)\b(?!.*=)"
    r"|\b(?:cannot|can['’]t|unable to|impossible to) (?:be )?(?:determine|solve|answer|calculate)"
    r"|not enough information"
)
_LIST_MARKER = re.compile(r"[ #*]*+\d{1,2}[.)]\**+ +")
_PREFIX = "So "  # Prepended to the sentence, so that a first word such as "A" is not taken for the answer.


def parse_closing_sentence(trace: str, kind: AnswerKind, question: str) -> Mention | None:
    """Return the one clear value in the closing sentence of `trace`, with offsets into `trace`, or None."""
    end = len(trace.rstrip())
    window_start = max(0, end - _MAX_EPILOGUE_CHARS - _MAX_SENTENCE_CHARS)
    separators = [separator.span() for separator in _SENTENCE_SEPARATOR.finditer(trace, window_start, end)]
    start = window_start
    for previous_end, start in reversed([(window_start, window_start), *separators]):
        if not _EPILOGUE.fullmatch(trace, start, end):
            break
        end = previous_end
    if list_marker := _LIST_MARKER.match(trace, start, end):
        start = list_marker.end()
    sentence = trace[start:end]
    if len(sentence) > _MAX_SENTENCE_CHARS or _NON_CONCLUSION.search(sentence):
        return None
    # After a marker, the rules of an answer line apply, so that a rejected answer line is not accepted here.
    if marker := next(iter_markers_reversed(sentence, "####"), None):
        if marker["box"] or marker["tag"]:
            return None
        text, offset = sentence[marker.end() :], start + marker.end()
    else:
        text, offset = _PREFIX + sentence, start - len(_PREFIX)
    answer = kind.parse_statement(Statement.from_text(text, question=question))
    if not answer:
        return None
    answer_start, answer_end = max(start, offset + answer.start), offset + answer.end
    return Mention(answer_start, answer_end, trace[answer_start:answer_end], answer.value)
