"""Splits a model's output or a data set's worked solution into its trace and its answer."""

import re
from typing import Literal, NamedTuple

from cot_readout.answers.kind import AnswerKind, Statement
from cot_readout.answers.spans import Mention
from cot_readout.answers.units import UNIT
from cot_readout.traces.answer_lines import OPTION_LABEL, find_last_answer_line, iter_answer_lines
from cot_readout.traces.boundaries import extract_trace, find_new_question_start, is_standalone_answer
from cot_readout.traces.closing import parse_closing_sentence
from cot_readout.traces.cues import extract_cue
from cot_readout.traces.endings import find_first_equivalent_line, remove_answer_lines, strip_dangling_markers
from cot_readout.traces.markers import has_answer_marker
from cot_readout.traces.thinking import split_thinking
from cot_readout.traces.trace import SENTENCE_BREAK, parse_trace
from cot_readout.traces.wrappers import unwrap_reply

# The status of a model output: "ok" (has a marked answer), "unmarked" (finished without one) or "truncated".
# "too_long" and "skipped" mean that no output was generated.
type Status = Literal["ok", "unmarked", "truncated", "too_long", "skipped"]

_MAX_BARE_ANSWER_CHARS = 300
# Matches a GSM8K calculator annotation: "<<3*4=12>>".
_CALCULATOR_ANNOTATION = re.compile(r"<<[^<>\n]*+>>")
# Matches the two characters "\n", unless they start a LaTeX command such as "\neq".
_ESCAPED_NEWLINE = re.compile(
    r"(?<!\\)\\n(?!(?:e|eq|eg|u|i|ot|otin|abla|mid|ewline|[lg]eq|onumber|parallel)(?![a-zA-Z]))"
)
# Matches the rest of the sentence after a \boxed{...} answer, up to an [asy] diagram, a blank line or a new sentence.
_SENTENCE_TAIL = re.compile(r"(?:(?!\[asy\]|\n\n|(?<=[.$\]])\s+[A-Z]).){0,200}", re.DOTALL)
# Matches a \boxed{...} command, with its content in group 1.
_BOX = re.compile(r"\\boxed\s?\{(.*?)\}(?=[^{}]*(?:\\boxed|\Z))", re.DOTALL)
_JSON_OBJECT_START = re.compile(r'(?:\A\s*+|```(?:json)?\s*+|\n)\{\s*+"[\w ]++"\s*+:')
_JSON_OBJECT_END = re.compile(r'["\d\]]\s*\}\s*(?:```|\n|\Z)')
# Matches a JSON "answer" field. Its value is in group 1 (a string), group 2 (an array) or group 3 (a literal).
_JSON_ANSWER_FIELD = re.compile(
    r'"(?i:(?:final[_ ]?)?answer)"\s*+:\s*+(?:"((?:[^\\\n]|\\.){0,2000}?)"(?=\s*+(?:[,}]|\Z))'
    r'|\[((?:[^\[\]]|\[[^\[\]]*+\])*+)\]|([^\s",}]++)(?=\s*+[,}]))'
)
# Matches the keys and punctuation around the values of a JSON object.
_JSON_SYNTAX = re.compile(
    r'"?\s*+\]?,?\s*+\{?\s*+(?<!\\)"[\w ]++"\s*+:\s*+\[?\s*+"?|(?<!\\)",\s*+"|"?[\s\],}]*+(?:```\s*+)?\Z'
)
# Matches the JSON escape of a quote, a backslash, a slash, or a code point that is not a surrogate.
_JSON_ESCAPE = re.compile(r'\\(?:(["\\/])|u([\da-fA-F]{4})(?<![dD][89a-fA-F]..))')


class ParsedOutput(NamedTuple):
    """A model's output, split into its reasoning trace and its final answer.

    Attributes:
        status: "ok" if the output has an answer line, "unmarked" if it finished without one, or "truncated".
        trace: The reasoning before the answer line, including any thinking.
        answer: The final answer's value, such as "7" for "#### 7".
        thinking: A reasoning model's thinking, which is a prefix of `trace`.
        cue: The text between `trace` and the answer, such as a newline and "#### ". None if the output has no cue
            that can follow an edited trace.
        reply_start: The tag that opens the reply, such as `<response>`, and the whitespace after it.
        answer_text: The final answer as the model wrote it, such as "$7.00" where `answer` is "7".
    """

    status: Status
    trace: str
    answer: str | None = None
    thinking: str | None = None
    cue: str | None = None
    reply_start: str = ""
    answer_text: str | None = None

    @property
    def reply(self) -> str:
        """The reasoning trace without its leading thinking block (the text of a reasoning model's `<think>` tags)."""
        return self.trace.removeprefix(self.thinking or "").strip()


def split_output(
    output: str,
    kind: AnswerKind,
    finished: bool = True,
    delimiter: str = "####",
    question: str = "",
    is_solution: bool = False,
) -> ParsedOutput:
    """Split a model's `output`, in prose or JSON, into its trace and its final answer.

    Args:
        output: The generated text, including any thinking.
        kind: The kind of answer to parse.
        finished: False if the token limit truncated `output`.
        delimiter: The run's delimiter, which counts as an answer marker.
        question: The question, which is used to recognize text that only repeats it.
        is_solution: Whether `output` is a data set's worked solution, whose trace keeps any earlier answer lines.
    """
    sections = split_thinking(_CALCULATOR_ANNOTATION.sub("", output.replace("\r\n", "\n")), finished)
    thinking = _unescape_newlines(sections.thinking or "")
    if sections.reply is None:
        return ParsedOutput("truncated", thinking)
    reply = unwrap_reply(sections.reply)
    parsed = _parse_json_reply(reply.text, kind, question)
    if parsed is None:
        is_finished = finished or sections.has_end_of_turn or reply.is_closed
        parsed = _parse_prose_reply(_unescape_newlines(reply.text), kind, is_finished, delimiter, question, is_solution)
    reply_trace = parsed.trace.strip()
    can_be_bare = parsed.status == "unmarked" and (sections.thinking is not None or not is_solution)
    if can_be_bare and (answer := _parse_bare_answer(reply_trace, kind)) and not has_answer_marker(reply.text):
        answer_text = _include_units(reply_trace, answer).text
        parsed = ParsedOutput("ok", "", answer.value, cue=f"\n{reply_trace[: answer.start]}", answer_text=answer_text)
        reply_trace = ""
    trace = "\n\n".join(filter(None, [thinking, reply_trace]))
    return parsed._replace(trace=trace, thinking=thinking or None, reply_start=reply.opening)


def split_solution(solution: str, kind: AnswerKind) -> ParsedOutput:
    """Split a data set's worked `solution` into trace and answer. A sentence with a boxed answer stays in the trace."""
    output = split_output(solution, kind, is_solution=True)
    earlier_lines, _, last_line = output.trace.rpartition("\n")
    ends_with_option_letter = output.status == "unmarked" and earlier_lines and re.fullmatch(r"\W*[A-Z]\W*", last_line)
    if ends_with_option_letter and (answer := _parse_bare_answer(last_line, kind)):
        return ParsedOutput("ok", earlier_lines.strip(), answer.value)
    if "\\boxed" not in solution:
        return output
    line = find_last_answer_line(solution, kind, finished=True, delimiter="####", question="")
    if not line or line.marker_type != "box":
        return output
    if is_standalone_answer(solution, line) and parse_trace(output.trace or ".", line.answer.value, kind).conclusion:
        return output
    unboxed_answer = _BOX.sub(r"\1", solution[line.marker.start : line.end])
    sentence_tail = _SENTENCE_TAIL.match(solution, line.end)
    trace = solution[: line.marker.start] + unboxed_answer + (sentence_tail[0] if sentence_tail else "")
    return ParsedOutput("ok", trace.strip(), line.answer.value)


def find_closing_value(trace: str, kind: AnswerKind, question: str) -> str | None:
    """Return the answer in the last sentence of `trace`, such as 18 in "So, he paid $18.", or None if it is unclear."""
    answer = find_closing_mention(trace, kind, question)
    return answer.value if answer else None


def find_closing_mention(trace: str, kind: AnswerKind, question: str) -> Mention | None:
    """Return the answer in the closing sentence of `trace`, with its currency and unit, or None if unclear."""
    answer = parse_closing_sentence(trace, kind, question)
    return _include_units(trace, answer) if answer else None


def _include_units(text: str, answer: Mention) -> Mention:
    """Extend `answer`, a span of `text`, to include its currency sign and its unit."""
    start, end = answer.start, answer.end
    if answer.text[-1:].isdigit():
        if text.endswith(("$", "€", "£", "¥", "₹"), 0, start) and not text.startswith("$", end):
            start -= 1
        if unit := UNIT.match(text, end):
            end = unit.end()
    return Mention(start, end, text[start:end].strip(), answer.value)


def _parse_prose_reply(
    reply: str, kind: AnswerKind, finished: bool, delimiter: str, question: str, is_solution: bool
) -> ParsedOutput:
    new_question_start = find_new_question_start(reply, kind, delimiter, question)
    if new_question_start is not None:
        reply = reply[:new_question_start]
        finished = True
    line = find_last_answer_line(reply, kind, finished, delimiter, question)
    if line is None:
        if not finished:
            return ParsedOutput("truncated", reply)
        return ParsedOutput("unmarked", strip_dangling_markers(reply, kind, delimiter))
    answer = line.answer.value
    answer_text = _include_units(reply, line.answer).text
    if is_solution:
        return ParsedOutput("ok", extract_trace(reply, line), answer, answer_text=answer_text)
    earlier_lines = list(iter_answer_lines(reply, kind, delimiter, line.marker.start))
    if earlier_lines:
        line = find_first_equivalent_line(reply, earlier_lines, line, kind)
    trace = strip_dangling_markers(extract_trace(reply, line), kind, delimiter)
    cue = extract_cue(reply, trace, line, kind)
    if earlier_lines:
        trace = remove_answer_lines(trace, answer, kind, delimiter)
    return ParsedOutput("ok", trace, answer, cue=cue, answer_text=answer_text)


def _parse_json_reply(reply: str, kind: AnswerKind, question: str) -> ParsedOutput | None:
    """Extract the trace and the answer from a model's JSON `reply`, or return None if it must be parsed as prose.

    Regular expressions are used in place of a JSON parser, because generated JSON is often invalid or truncated.
    """
    object_start = _JSON_OBJECT_START.search(reply) if '"' in reply else None
    if not object_start:
        return None
    offset = object_start.start()
    answer_fields = list(_JSON_ANSWER_FIELD.finditer(reply, offset))
    field = answer_fields[-1] if answer_fields else None
    reasoning_fields = reply[reply.index("{", offset) : field.start() if field else None]
    trace = reply[:offset] + "\n" + _unescape_json(_JSON_SYNTAX.sub("\n", reasoning_fields))
    if not field:
        return None if _JSON_OBJECT_END.search(reasoning_fields) else ParsedOutput("truncated", trace)
    value_group = field.lastindex or 0
    array_content = field[2]
    field_text = _unescape_json(_format_array(array_content, kind) if array_content else field[value_group])
    if line := find_last_answer_line(field_text, kind, finished=True, delimiter="####", question=question):
        answer: Mention | None = line.answer
    else:
        answer = kind.parse_statement(Statement.from_text(field_text, is_enclosed=True, question=question))
    if not answer or field_text.lower() in ("", "null"):
        return ParsedOutput("unmarked", trace)
    return ParsedOutput("ok", trace, answer.value, answer_text=_include_units(field_text, answer).text)


def _format_array(content: str, kind: AnswerKind) -> str:
    """Return the answer that a JSON array with the given `content` states. A space keeps [100,200] two numbers."""
    members = re.sub(r'"((?:[^"\\]|\\.)*)"|,\s*', lambda token: ", " if token[1] is None else token[1], content)
    return kind.format_array(members.strip())


def _parse_bare_answer(reply: str, kind: AnswerKind) -> Mention | None:
    """Parse a `reply` that is only an answer without a marker, such as "5", "**18 eggs**" or "A. Neon"."""
    if len(reply) > _MAX_BARE_ANSWER_CHARS or "\n" in reply.strip("$\\[] \n") or not reply:
        return None
    statement = Statement.from_text(reply)
    answer = kind.parse_statement(statement)
    if not answer or answer.start > statement.start:
        return None
    tail = reply[answer.end :]
    if OPTION_LABEL.fullmatch(answer.text):
        return answer if len(tail.split()) < 4 or kind.parse_gold(reply) == answer.value else None
    is_calculation = "=" in answer.text and "=" not in answer.value and answer.text[0].isdigit()
    return None if is_calculation or len(tail.split()) > 3 or SENTENCE_BREAK.search(reply, answer.end) else answer


def _unescape_newlines(text: str) -> str:
    r"""Replace the two characters `\n`, which some logs contain, with a newline."""
    return _ESCAPED_NEWLINE.sub("\n", text) if "\\n" in text else text


def _unescape_json(text: str) -> str:
    r"""Decode the JSON escapes of `text` and strip it. Other backslashes, as in `\frac`, are kept as LaTeX."""
    return _JSON_ESCAPE.sub(lambda escape: escape[1] or chr(int(escape[2], 16)), _unescape_newlines(text)).strip()
