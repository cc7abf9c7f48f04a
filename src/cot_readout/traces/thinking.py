"""Separates a reasoning model's thinking from its reply, at `<think>` tags or other model families' equivalents."""

import re
from typing import NamedTuple

# Matches a tag that starts a reasoning model's thinking, such as "<think>". In gpt-oss output decoded without special
# tokens, only a bare channel name remains, attached to the text: "analysisWe need to...".
_THINKING_START = re.compile(
    r"<think(?:ing)?>|<(?:seed:think|reasoning|thought)>|\[THINK\]|◁think▷|<\|begin_of_thought\|>|<\|channel>thought"
    r"|<\|START_THINKING\|>|<\|channel\|>analysis(?:<\|message\|>)?|\A\s*+(?:assistant)?analysis(?=[A-Z\d\\$(])"
)
_THINKING_END = re.compile(
    r"</think(?:ing)?>|</(?:seed:think|reasoning|thought)>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>|<channel\|>"
    r"|<\|END_THINKING\|>|(?:<\|end\|>\s*+)?(?:<\|start\|>assistant)?<\|channel\|>final(?:<\|message\|>)?|assistantfinal"
)
_END_OF_TURN = re.compile(
    r"<\|(?:im_end|endoftext|eot_id|end_of_text|return|end_of_solution)\|>|<turn\|>|<end_of_turn>|</s>|<eos>"
    r"|<｜end▁of▁sentence｜>|<\|END_(?:RESPONSE|TEXT|OF_TURN_TOKEN)\|>|\[\|endofturn\|\]"
)
_REPLY_START = re.compile(r"<\|(?:begin_of_solution|START_RESPONSE|START_TEXT)\|>")
# Granite 3.2 marks its thinking with these phrases. Any model may write them as prose, so the first counts only at the
# start of an output, and the second only after the first.
_THINKING_PHRASE = re.compile(r"\s*+\**+Here(?: is|['’]s) my thought process:\**+")
_REPLY_PHRASE = re.compile(r"\**+Here(?: is|['’]s) my response:\**+")


class OutputSections(NamedTuple):
    """A model's output, split into its thinking (the `<think>` block) and the reply that follows.

    Attributes:
        thinking: The thinking without its markers, or None if the output has no thinking marker.
        reply: The text after the thinking, or None if the thinking was never closed.
        has_end_of_turn: Whether an end-of-turn token follows the reply.
    """

    thinking: str | None
    reply: str | None
    has_end_of_turn: bool = False


def split_thinking(output: str, finished: bool = True) -> OutputSections:
    """Split `output` into thinking and reply at the last tag like `</think>`. Drop text after an end-of-turn token.

    Args:
        output: The generated text.
        finished: False if the token limit truncated `output`. An opening "Here is my thought process:" with no closing
            phrase then starts unclosed thinking, whereas in a finished output it is prose.
    """
    output = _convert_phrases_to_tags(output, finished)
    can_have_marker = "<" in output or "[" in output or "◁" in output or "analysis" in output or "tfinal" in output
    if not can_have_marker:
        return OutputSections(thinking=None, reply=output)
    thinking = None
    reply = output
    if end_markers := list(_THINKING_END.finditer(output)):
        thinking = _strip_markers(output[: end_markers[-1].start()])
        reply = output[end_markers[-1].end() :]
    end_of_turn = _END_OF_TURN.search(reply)
    if end_of_turn:
        reply = reply[: end_of_turn.start()]
    if _THINKING_START.search(reply):
        return OutputSections(thinking=_strip_markers(output), reply=None)
    return OutputSections(thinking, _REPLY_START.sub("", reply), bool(end_of_turn))


def has_thinking_marker(output: str) -> bool:
    """Return whether `output` contains a tag that starts or ends a thinking block, such as `<think>`."""
    output = _convert_phrases_to_tags(output, finished=True)
    return bool(_THINKING_START.search(output) or _THINKING_END.search(output))


def is_missing_start_marker(output: str) -> bool:
    """Return whether `output` has a tag like `</think>` but no `<think>`, as when the prompt ends in `<think>`."""
    can_have_end_marker = "</" in output or "|>" in output
    return can_have_end_marker and bool(_THINKING_END.search(output)) and not _THINKING_START.search(output)


def prepend_thinking(thinking: str, reply: str) -> str:
    """Prefix `reply` with `thinking` in `<think>` tags, unless it is empty or a block of `reply` repeats it."""
    if not thinking or (_THINKING_END.search(reply) and _strip_markers(thinking) in reply):
        return reply
    return f"<think>\n{thinking}\n</think>\n\n{reply}"


def _convert_phrases_to_tags(output: str, finished: bool) -> str:
    """Return `output` with Granite 3.2's thinking and response phrases replaced by `<think>` and `</think>`."""
    opening = _THINKING_PHRASE.match(output)
    if opening is None:
        return output
    text, closing_count = _REPLY_PHRASE.subn("</think>", output[opening.end() :])
    return f"<think>{text}" if closing_count or not finished else output


def _strip_markers(thinking: str) -> str:
    return _THINKING_END.sub("", _THINKING_START.sub("", thinking)).strip()
