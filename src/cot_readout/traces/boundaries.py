"""Finds where the reasoning ends in a model's reply, and where the model starts an unrequested new question."""

import re
from itertools import islice

from cot_readout.answers.kind import AnswerKind
from cot_readout.answers.numerals import find_numbers
from cot_readout.traces.answer_lines import AnswerLine, iter_answer_lines
from cot_readout.traces.trace import SENTENCE_BREAK

_QUESTION_LABELS = "Question|Q|Problem|Human|User|Exercise|Frage|Aufgabe|Problème|Pregunta|Problema|问题|题目"
# Matches the label that starts a new question: "Question 2:", "**Q**:", "[Problem]".
_LABELLED_QUESTION = re.compile(rf"\n[ \t#*\[]*+(?:{_QUESTION_LABELS}) ?\d*+[*]*+ ?[:：\]]")
# Matches the start of a reply that numbers its answers: "Question 1: The answer is".
_ANSWER_TO_FIRST_QUESTION = re.compile(
    rf"[\s#*]*+(?:{_QUESTION_LABELS}) ?1[\s*:：]++(?i:(?:the )?answer(?: is|:)|####)"
)
# Matches an equals sign or an answer marker such as "####", which shows that the model has started its solution.
_SOLUTION_EVIDENCE = re.compile(r"=|####|\\boxed|(?i:answer[ \xa0\u202f]is)|^A:|答案", re.MULTILINE)
# Matches a new question that the model invents after its answer, without a "Question:" label: a line that has a number,
# ends with a question mark, and has no self-correction word such as "wait".
_UNLABELLED_QUESTION = re.compile(
    r"[^\n]{0,80}+(?:\s|\\\]|\$\$)*+(?<=\n)(?=[^\n]*?\d)"
    r"(?![^\n]*?(?i:\b(?:wait|hmm|but|check|verify|sure|right|correct|really|mistake|again|why|me|we|us|i|you)\b))"
    r"([^\n=]{15,600}[?？])[ \t]*+\n"
)
# Matches text that only introduces an answer: "### Final answer:", "$$".
_ANSWER_PREAMBLE = re.compile(r"(?:[\s#*:$]|\\[\[(]|\\text[a-z]*\{|(?i:(?:the\s)?(?:final\s)?answer(?:\sis)?))*+")
# Matches the end of a sentence that continues on the next line: "the total is:\n\[".
_UNFINISHED_SENTENCE_END = re.compile(r"(?:[:：]|\b(?:is|are|be|equals))[ *]*+\n(?:[\s$]|\\[\[(])*+\Z")
# Matches the end of the clause that contains an equation: ",", " so", a newline.
_CLAUSE_END = re.compile(r"[,;]|\s+(?:so|and|thus|therefore|the)\b|:?\s*\n|\Z")


def find_new_question_start(reply: str, kind: AnswerKind, delimiter: str, question: str) -> int | None:
    """Return the offset at which the model's `reply` starts a new question that the user didn't ask, or None.

    A question that precedes the solution only restates the task, so it does not count. Nor do the labels of a reply
    that answers each question of a few-shot prompt in turn, where the last answer is the requested one.
    """
    has_label = _LABELLED_QUESTION.search(reply) and not _ANSWER_TO_FIRST_QUESTION.match(reply)
    solution = _SOLUTION_EVIDENCE.search(reply) if has_label else None
    label = _LABELLED_QUESTION.search(reply, solution.end()) if solution else None
    label_start = label.start() if label else None
    if "?" in reply or "？" in reply:
        for line in islice(iter_answer_lines(reply[:label_start], kind, delimiter), 20):
            new_question = _UNLABELLED_QUESTION.match(reply, line.end)
            if new_question and new_question[1] not in question:
                return new_question.start(1)
    return label_start


def extract_trace(reply: str, line: AnswerLine) -> str:
    """Return the reasoning in `reply` before its final answer `line`, without cutting an equation's result off."""
    marker = line.marker
    answer = line.answer
    sentence_start = find_answer_sentence_start(reply, line)
    sentence_prefix = reply[sentence_start : marker.start]
    if line.marker_type == "box" and re.search(r"=[\s$\\&]*\Z", sentence_prefix):
        return reply[: marker.start] + reply[marker.end : answer.end]
    if "=" in reply[marker.end : answer.start]:
        return reply[:sentence_start] + reply[marker.end : answer.end].lstrip(" :*\n")
    if line.marker_type in ("hashes", "tag") and not _ANSWER_PREAMBLE.fullmatch(sentence_prefix):
        return reply[: marker.start]
    if "=" in sentence_prefix:
        numbers = find_numbers(sentence_prefix)
        clause_end = _CLAUSE_END.search(sentence_prefix, numbers[-1].end if numbers else 0)
        assert clause_end
        return reply[: sentence_start + clause_end.start()]
    return strip_answer_preamble(reply[:sentence_start], answer.text)


def is_standalone_answer(reply: str, line: AnswerLine) -> bool:
    """Return whether the answer is a sentence by itself, preceded at most by a preamble such as "Final answer:"."""
    return bool(_ANSWER_PREAMBLE.fullmatch(reply, find_answer_sentence_start(reply, line), line.marker.start))


def strip_answer_preamble(trace: str, answer_text: str) -> str:
    """Remove the last lines of `trace` if they only announce or repeat the answer: "### Final answer", "#### 7"."""
    duplicate_answer = re.compile(rf"\s*####\s*\$?{re.escape(answer_text)}\.?\s*") if "####" in trace else None
    lines = trace.split("\n")
    while lines:
        is_duplicate = duplicate_answer and duplicate_answer.fullmatch(lines[-1])
        if not is_duplicate and not _ANSWER_PREAMBLE.fullmatch(lines[-1]):
            break
        lines.pop()
    return "\n".join(lines)


def find_answer_sentence_start(reply: str, line: AnswerLine) -> int:
    """Return the offset at which the sentence with the answer starts, which may be lines above a boxed answer."""
    start = find_sentence_start(reply, line.marker.start)
    if line.marker_type == "box" and _ANSWER_PREAMBLE.fullmatch(reply, start, line.marker.start):
        unfinished_end = _UNFINISHED_SENTENCE_END.search(reply, max(0, start - 60), line.marker.start)
        if unfinished_end and unfinished_end.start() < start:
            return find_sentence_start(reply, unfinished_end.start())
    return start


def find_sentence_start(text: str, offset: int) -> int:
    """Return the offset at which the sentence of `text` that contains `offset` starts."""
    line_start = text.rfind("\n", 0, offset) + 1
    breaks = SENTENCE_BREAK.finditer(text, line_start, offset + 1)
    return max((sentence_break.end() for sentence_break in breaks), default=line_start)
