"""Extracts the text of a question or of a model's output from chat messages."""

import re
from typing import Any, TypeGuard

from cot_readout.errors import ReadoutError
from cot_readout.traces.thinking import has_thinking_marker, prepend_thinking

type Message = dict[str, Any]

_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
_CONTENT_KEYS = ("content", "prompt", "value")  # OpenCompass uses `prompt`, and ShareGPT uses `value`.
_ROLES_BY_ALIAS = {"human": "user", "bot": "assistant", "gpt": "assistant", "ai": "assistant", "model": "assistant"}
# Matches the names of models whose APIs return a summary instead of the thinking text: every Claude model except
# Sonnet 3.7, and OpenAI's reasoning models except gpt-oss. A provider prefix, as in "us.anthropic.", may precede it.
_SUMMARIZING_MODEL = re.compile(r"(?:^|[/.:])(?:claude(?!.*\b3[-.]7\b)|gpt-[5-9]|o[1-9](?:-|$))", re.IGNORECASE)


def is_chat(value: Any) -> TypeGuard[list[Message]]:
    """Return whether `value` is a non-empty list of chat messages."""
    if not isinstance(value, list) or not value:
        return False
    return all(map(is_message, value))


def is_message(value: Any) -> TypeGuard[Message]:
    """Return whether `value` is a chat message: an object with `role`, or with ShareGPT's `from` and `value`."""
    return isinstance(value, dict) and ("role" in value or ("from" in value and "value" in value))


def truncate_after_reply(messages: list[Message]) -> list[Message]:
    """Return `messages` up to and including the last assistant message, or all of them if there is none."""
    reply_indices = [index for index, message in enumerate(messages) if _get_role(message) == "assistant"]
    return messages[: reply_indices[-1] + 1] if reply_indices else messages


def get_last_message(messages: list[Message], role: str) -> Message | None:
    """Return the last chat message from `role` (such as "user"), or None if there is no such message."""
    return next((message for message in reversed(messages) if _get_role(message) == role), None)


def get_last_message_text(messages: list[Message], role: str) -> str | None:
    """Return the text of the last chat message from `role`, or None if there is no such message."""
    message = get_last_message(messages, role)
    return None if message is None else get_message_text(message)


def get_message_text(message: Message, include_reasoning: bool = True) -> str:
    """Return the text of a chat message, with any reasoning prepended in thinking markers.

    Raises:
        ReadoutError: The message's content is not text.
    """
    content = _get_content(message)
    parts = [{"text": content}] if isinstance(content, str) else content
    if not isinstance(parts, list) or not all(isinstance(part, dict) for part in parts):
        raise ReadoutError("a message's `content` must be text or a list of parts.")
    # Redacted reasoning is ciphertext or a summary, so it is excluded from the trace.
    reasonings = [_get_reasoning(part) for part in [message, *parts] if include_reasoning and not part.get("redacted")]
    texts = [part.get("text") or "" for part in parts if part.get("type") != "summary_text"]
    if not all(isinstance(text, str) for text in reasonings + texts):
        raise ReadoutError("a message's text and reasoning must be text.")
    return prepend_thinking("\n".join(filter(None, reasonings)), "\n".join(filter(None, texts)))


def is_thinking_hidden(message: Message, has_reasoning_tokens: bool) -> bool:
    """Return whether the model generated reasoning tokens whose text is redacted or missing in the chat `message`.

    Args:
        message: An assistant message.
        has_reasoning_tokens: Whether the log's token usage includes reasoning tokens.
    """
    parts = _list_parts(message)
    if any(part.get("redacted") or part.get("type") in ("redacted_thinking", "summary_text") for part in parts):
        return True
    if not has_reasoning_tokens or any(map(_get_reasoning, parts)):
        return False
    return not has_thinking_marker(str(_get_content(message)))


def has_thinking_summary(message: Message, model_name: object) -> bool:
    """Return whether the reasoning in the assistant `message` is a summary that the API wrote, and not the trace.

    If `model_name` is not text, a reasoning block with a `signature` is assumed to come from a current Claude model.
    """
    parts = [part for part in _list_parts(message) if _get_reasoning(part) or part.get("type") == "thinking"]
    if isinstance(model_name, str) and model_name:
        return bool(parts) and is_summarizing_model(model_name)
    return any(part.get("signature") for part in parts)


def is_summarizing_model(model_name: object) -> bool:
    """Return whether the API of the model named `model_name` returns only a summary of its thinking."""
    return isinstance(model_name, str) and bool(_SUMMARIZING_MODEL.search(model_name))


def _get_role(message: Message) -> str:
    role = str(message.get("role", message.get("from"))).lower()
    return _ROLES_BY_ALIAS.get(role, role)


def _get_content(message: Message) -> Any:
    return next((message[key] for key in _CONTENT_KEYS if key in message), "") or ""


def _list_parts(message: Message) -> list[dict[str, Any]]:
    """Return the objects that may hold reasoning: `message` itself and its content parts."""
    content = _get_content(message)
    return [message, *(part for part in content if isinstance(part, dict))] if isinstance(content, list) else [message]


def _get_reasoning(part: dict[str, Any]) -> Any:
    return next((part[key] for key in _REASONING_KEYS if part.get(key)), "")
