"""Represents a chat API's messages as one prompt text, whose token ids are its code points."""

import re
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

type Message = dict[str, str]

_ROLE_MARKERS = {role: f"<|chat:{role}|>\n" for role in ("system", "user", "assistant")}
_TURN_START = re.compile(r"(?:\A|\n)<\|chat:(system|user|assistant)\|>\n")


class _ControlToken(NamedTuple):
    content: str
    special: bool = True


class CodePointTokenizer:
    """The part of a `transformers` tokenizer that prompts need, with one token per code point.

    The role markers count as control tokens, so a question or trace that contains one is skipped.
    """

    chat_template = "the service's own"
    is_fast = False
    bos_token_id = None
    unk_token_id = None

    @property
    def added_tokens_decoder(self) -> dict[int, _ControlToken]:
        """The role markers, under ids that no code point has."""
        markers = enumerate(_ROLE_MARKERS.values(), start=sys.maxunicode + 1)
        return {token_id: _ControlToken(marker.strip()) for token_id, marker in markers}

    def encode(self, text: str, **_: object) -> list[int]:
        """Return the code points of `text`."""
        return list(encode_text(text))

    def decode(self, ids: Sequence[int], **_: object) -> str:
        """Return the text of the code points `ids`."""
        return decode_text(ids)

    def get_vocab(self) -> dict[str, int]:
        """Return the tokens of several characters, of which there are none."""
        return {}

    def get_chat_template(self) -> str:
        """Return a placeholder, since the service applies the model's real template."""
        return self.chat_template

    def apply_chat_template(self, messages: Sequence[Mapping[str, str]], **_: object) -> str:
        """Return the prompt text of `messages`, followed by the start of an assistant turn."""
        turns = [_ROLE_MARKERS[message["role"]] + message["content"] for message in messages]
        return "\n".join([*turns, _ROLE_MARKERS["assistant"]])


def encode_text(text: str) -> tuple[int, ...]:
    """Return the code points of `text`."""
    return tuple(map(ord, text))


def decode_text(ids: Sequence[int]) -> str:
    """Return the text of the code points `ids`."""
    return "".join(map(chr, ids))


def split_prompt(prompt: str) -> tuple[list[Message], str]:
    """Return the complete messages of `prompt`, and the prefilled text of the assistant turn that ends it."""
    _, *parts = _TURN_START.split(prompt)
    messages = [{"role": role, "content": content} for role, content in zip(parts[::2], parts[1::2], strict=True)]
    return messages[:-1], messages[-1]["content"]
