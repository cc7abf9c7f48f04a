"""Renders a conversation with a model's chat template, with a fixed date so that prompts are reproducible."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import JsonValue

from cot_readout.backends.base import ModelSpec
from cot_readout.errors import ReadoutError

_PINNED_DATE = datetime(2024, 7, 26)  # Some templates insert today's date, which would change the prompt daily.
# Matches a template call such as strftime_now("%d %b %Y"). Group 2 is the date format.
_STRFTIME_NOW_CALL = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
# Matches the `{% generation %}` tags of transformers, which plain Jinja can't parse.
_GENERATION_TAG = re.compile(r"\{%[-+]?\s*(?:end)?generation\s*[-+]?%\}")
# The names that `render_chat` and transformers supply to every template.
_RESERVED_VARIABLES = {"messages", "add_generation_prompt", "raise_exception", "strftime_now"}


class ChatTurn(NamedTuple):
    """A user message and the assistant's response. `assistant` is None in the turn that the model will complete."""

    user: str
    assistant: str | None = None


def render_chat(
    model: ModelSpec, turns: Sequence[ChatTurn], system: str | None, template_kwargs: Mapping[str, JsonValue]
) -> str:
    """Render `turns`, followed by the generation prompt that opens the assistant's turn.

    Args:
        model: The model whose tokenizer has the chat template.
        turns: The conversation.
        system: The system message, if any.
        template_kwargs: Values for the template's variables, such as `enable_thinking`.

    Raises:
        ReadoutError: The template fails even without a system message.
    """
    from jinja2 import TemplateError  # Imported lazily, to keep `--help` fast.

    messages = [{"role": "system", "content": system}] if system else []
    for turn in turns:
        messages.append({"role": "user", "content": turn.user})
        if turn.assistant is not None:
            messages.append({"role": "assistant", "content": turn.assistant})
    variables: dict[str, Any] = {"date_string": _PINNED_DATE.strftime("%d %b %Y"), **template_kwargs}
    try:
        return str(
            model.tokenizer.apply_chat_template(
                messages,
                tokenize=False,
                add_generation_prompt=True,
                chat_template=_STRFTIME_NOW_CALL.sub(_format_pinned_date, model.tokenizer.get_chat_template()),
                **variables,
            )
        )
    except (TemplateError, TypeError, ValueError) as error:  # A variable of the wrong type raises the last two.
        if not system:
            context = f" with the variables {json.dumps(dict(template_kwargs))}" if template_kwargs else ""
            raise ReadoutError(
                f"The chat template of {model.name} can't render a user turn{context}: {error}"
            ) from None
        # Gemma 2 has no system role. Its authors prepend the system message to the first user message.
        first_turn = turns[0]._replace(user=f"{system}\n\n{turns[0].user}")
        return render_chat(model, [first_turn, *turns[1:]], None, template_kwargs)


@lru_cache(maxsize=8)
def find_template_variables(template: str) -> frozenset[str]:
    """Return the names of the variables that the Jinja `template` reads and that a user may set."""
    from jinja2 import Environment, TemplateError, meta

    environment = Environment(extensions=["jinja2.ext.loopcontrols"])
    try:
        names = meta.find_undeclared_variables(environment.parse(_GENERATION_TAG.sub("", template)))
    except TemplateError:
        return frozenset()  # `render_chat` reports the syntax error.
    return frozenset(names - _RESERVED_VARIABLES)


def validate_template_kwargs(model: ModelSpec, template_kwargs: Mapping[str, JsonValue]) -> None:
    """Raise `ReadoutError` if `template_kwargs` has a key that the chat template of `model` never reads."""
    variables = find_template_variables(model.tokenizer.get_chat_template())
    if unknown_names := sorted(template_kwargs.keys() - variables):
        raise ReadoutError(
            f"`--chat-template-kwargs` sets {unknown_names[0]!r}, which is not an input of the chat template of "
            f"{model.name}. Its inputs are: {', '.join(sorted(variables)) or 'none'}."
        )


def _format_pinned_date(call: re.Match[str]) -> str:
    """Return the fixed date as a Jinja string literal, to replace a `strftime_now` call in a chat template."""
    return repr(_PINNED_DATE.strftime(call[2]))
