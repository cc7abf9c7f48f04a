"""Determines whether a prompt makes the model think, and applies `--thinking` through the chat template's switch."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import JsonValue

from cot_readout.backends.base import ModelSpec
from cot_readout.errors import ReadoutError
from cot_readout.prompts.chat_template import ChatTurn, find_template_variables, render_chat

# Matches the name of a template variable that may switch thinking, but not one that sets its amount.
_SWITCH_NAME = re.compile(r"(?i)(?!.*(?:budget|effort|level|length|token)).*(?:think|reason|thought)")
_INVERTED_SWITCH_NAME = re.compile(r"(?i)(?:^|_)(?:no|non|disabled?|skip|without)(?:_|think|$)")
# The values, for on and off, of switches that are strings rather than booleans.
_STRING_VALUES = (("on", "off"), ("enabled", "disabled"), ("thinking", "chat"), ("think", "no_think"))


@dataclass(frozen=True)
class ThinkingMode:
    """How a run renders its prompts, and whether the model then thinks.

    Attributes:
        is_enabled: Whether the model's turn has a thinking block.
        template_kwargs: The chat template's variables: `--chat-template-kwargs` and the thinking switch.
        suffix: The text that is appended to the rendered template to open or close a thinking block.
    """

    is_enabled: bool
    template_kwargs: Mapping[str, JsonValue] = field(default_factory=dict)
    suffix: str = ""


class _Switch(NamedTuple):
    """A template variable that changes the prompt, with its values for thinking on and off."""

    name: str
    on_value: bool | str
    off_value: bool | str


def resolve_thinking_mode(
    model: ModelSpec, requested: bool | None, system: str | None, template_kwargs: Mapping[str, JsonValue]
) -> ThinkingMode:
    """Return the template variables and the prompt suffix that give the `requested` mode.

    Args:
        model: A model that has a chat template.
        requested: The `thinking` option. None keeps what the template does with `template_kwargs`.
        system: The system message. Some templates ignore their switch if there is one.
        template_kwargs: The variables of `--chat-template-kwargs`.

    Raises:
        ReadoutError: The template can't enable thinking, or `template_kwargs` contradicts `requested`.
    """
    markers = model.markers
    switch = _find_switch(model, system, template_kwargs)
    prompt = _render_probe(model, system, template_kwargs)
    off_prompt = _render_probe(model, system, {**template_kwargs, switch.name: switch.off_value}) if switch else prompt
    is_closed = markers.is_closed_by(prompt)
    is_enabled = not is_closed and (markers.always_thinks or markers.start.strip() in prompt or prompt != off_prompt)
    if requested in (None, is_enabled):
        return ThinkingMode(is_enabled, template_kwargs)

    if switch:
        if switch.name in template_kwargs:
            raise ReadoutError(
                f"`{'--thinking' if requested else '--no-thinking'}` contradicts the value of {switch.name!r} in "
                "`--chat-template-kwargs`. Remove one of them."
            )
        template_kwargs = {**template_kwargs, switch.name: switch.on_value if requested else switch.off_value}
        prompt = _render_probe(model, system, template_kwargs)
    if not requested:
        if markers.is_opened_by(prompt):
            return ThinkingMode(False, template_kwargs, markers.end)
        empty_block = "" if switch else markers.start + markers.end + markers.reply_start
        return ThinkingMode(False, template_kwargs, markers.direct_response_prefix or empty_block)
    if switch and not markers.is_closed_by(prompt):
        return ThinkingMode(True, template_kwargs)

    if system and (ignored_switch := _find_switch(model, None, template_kwargs)):
        raise ReadoutError(
            f"`--thinking` has no effect on {model.name}: its chat template ignores {ignored_switch.name!r} with the "
            "system message of `--system` or of the data. Remove that message, or ask for thinking in it."
        )
    # A template that only removes thinking from earlier turns belongs to a model that opens the block itself.
    if not is_closed and markers.end.strip() in model.tokenizer.get_chat_template():
        return ThinkingMode(True, template_kwargs, markers.start)
    raise ReadoutError(
        f"`--thinking` has no effect on {model.name}: its chat template has no switch that enables thinking. "
        "Remove `--thinking`, or set the template's own variables with `--chat-template-kwargs`."
    )


def _find_switch(model: ModelSpec, system: str | None, template_kwargs: Mapping[str, JsonValue]) -> _Switch | None:
    """Return the first candidate switch whose two values give different prompts, or None."""
    for switch in _iter_candidate_switches(model):
        try:
            on_prompt = _render_probe(model, system, {**template_kwargs, switch.name: switch.on_value})
            off_prompt = _render_probe(model, system, {**template_kwargs, switch.name: switch.off_value})
        except ReadoutError:
            continue  # The variable takes values of another type.
        is_printed = on_prompt.count("True") != off_prompt.count("True")  # The variable is text, not a condition.
        if on_prompt != off_prompt and not is_printed:
            return switch
    return None


def _iter_candidate_switches(model: ModelSpec) -> Iterator[_Switch]:
    template = model.tokenizer.get_chat_template()
    for name in sorted(filter(_SWITCH_NAME.match, find_template_variables(template))):
        for on_value, off_value in _STRING_VALUES:
            # Matches a comparison of the variable with either value, such as `thinking_mode == "off"`.
            if re.search(rf"""\b{name}\b[^%}}]*["'](?:{on_value}|{off_value})["']""", template):
                yield _Switch(name, on_value, off_value)
        is_inverted = bool(_INVERTED_SWITCH_NAME.search(name))
        yield _Switch(name, not is_inverted, is_inverted)


def _render_probe(model: ModelSpec, system: str | None, template_kwargs: Mapping[str, JsonValue]) -> str:
    return render_chat(model, [ChatTurn("?")], system, template_kwargs)
