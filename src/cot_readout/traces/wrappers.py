"""Separates a model's reply from the tags that enclose it, such as `<response>...</response>`."""

import re
from typing import NamedTuple

from cot_readout.traces.markers import has_answer_marker

_TAG_NAME = "(?i:response|output|solution|result|(?:final_)?answer)"
WRAPPER_TAG = rf"</?{_TAG_NAME}>"
_OPENING_TAG = re.compile(rf"<({_TAG_NAME})>\s*+")
_TRAILING_TAGS = re.compile(rf"(?:{WRAPPER_TAG}\s*+)++\Z")
_MAX_TRAILING_TAG_CHARS = 100


class UnwrappedReply(NamedTuple):
    """A reply without its enclosing tags.

    Attributes:
        opening: The opening tags and the whitespace after them, or "" if the reply has none.
        text: The text after `opening`, without the closing tags that end the reply.
        is_closed: Whether the reply ends with a closing tag, so that no token limit has cut `text`.
    """

    opening: str
    text: str
    is_closed: bool


def unwrap_reply(reply: str) -> UnwrappedReply:
    """Remove the tags that enclose `reply`. An `<answer>` tag stays, unless it encloses another answer marker."""
    opening = ""
    text = reply.lstrip()
    is_closed = False
    if tag := _OPENING_TAG.match(text):
        content = text[tag.end() :]
        closing_tag = f"</{tag[1]}>"
        if not has_answer_marker(tag[0]) or has_answer_marker(content.partition(closing_tag)[0]):
            opening = tag[0]
            is_closed = content.rstrip().endswith(closing_tag)
            text = content.rstrip().removesuffix(closing_tag) if is_closed else content
    return UnwrappedReply(opening, text, is_closed)


def strip_trailing_tags(text: str) -> str:
    """Return `text` without the whitespace and the tags such as `</response>` at its end."""
    text = text.rstrip()
    tags = text.endswith(">") and _TRAILING_TAGS.search(text, max(0, len(text) - _MAX_TRAILING_TAG_CHARS))
    return text[: tags.start()].rstrip() if tags else text
