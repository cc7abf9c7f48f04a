"""The markers that enclose a reasoning model's thinking block, detected from its chat template."""

from typing import NamedTuple


class ThinkingMarkers(NamedTuple):
    """The delimiters, such as `<think>` and `</think>`, that a model family puts around its reasoning.

    Attributes:
        start: The text that opens the thinking block.
        end: The text between the thinking and the final response.
        special_tokens: The special tokens in `start` and `end`, which must not be treated as end-of-turn tokens.
        always_thinks: Whether the model thinks even though its chat template has no option for thinking.
        direct_response_prefix: The text that opens a response with no thinking block.
        reply_start: The tag that opens the response after a thinking block, such as `<response>`.
    """

    start: str
    end: str
    special_tokens: tuple[str, ...]
    always_thinks: bool = False
    direct_response_prefix: str = ""
    reply_start: str = ""

    def is_opened_by(self, prompt: str) -> bool:
        """Return whether `prompt` ends with the marker that opens a thinking block."""
        return prompt.rstrip().endswith(self.start.strip())

    def is_closed_by(self, prompt: str) -> bool:
        """Return whether `prompt` ends with the marker that closes a thinking block."""
        return prompt.rstrip().removesuffix(self.reply_start).endswith(self.end.strip())


_DEFAULT_MARKERS = ThinkingMarkers("<think>\n", "\n</think>\n\n", ("<think>", "</think>"))
_RESPONSE_TAG_MARKERS = ThinkingMarkers(  # The tags of Granite 3.3.
    "<think>", "</think>", ("<think>", "</think>", "<response>", "</response>"), reply_start="<response>"
)
_GPT_OSS_FINAL_CHANNEL = "<|channel|>final<|message|>"
_COHERE_TAGS = ("<|START_THINKING|>", "<|END_THINKING|>")
_FAMILY_MARKERS = (
    ThinkingMarkers(  # The reasoning delimiters of gpt-oss models.
        "<|channel|>analysis<|message|>",
        f"<|end|><|start|>assistant{_GPT_OSS_FINAL_CHANNEL}",
        ("<|channel|>", "<|message|>", "<|end|>", "<|start|>"),
        always_thinks=True,
        direct_response_prefix=_GPT_OSS_FINAL_CHANNEL,
    ),
    ThinkingMarkers("<|channel>thought\n", "\n<channel|>", ("<|channel>", "<channel|>")),  # Gemma 4's thinking tags.
    ThinkingMarkers("[THINK]", "[/THINK]", ("[THINK]", "[/THINK]"), always_thinks=True),  # Magistral's thinking tags.
    ThinkingMarkers("<seed:think>", "</seed:think>", ("<seed:think>", "</seed:think>"), always_thinks=True),
    ThinkingMarkers("<thought>\n", "\n</thought>\n\n", ("<thought>", "</thought>")),  # EXAONE Deep's thinking tags.
    ThinkingMarkers("Here is my thought process:\n", "\n\nHere is my response:\n\n", ()),  # Granite 3.2's phrases.
    *(  # Cohere's models open a response with one of two tokens. Its closing token is left to end the turn.
        ThinkingMarkers(*_COHERE_TAGS, (*_COHERE_TAGS, reply_start), reply_start=reply_start)
        for reply_start in ("<|START_RESPONSE|>", "<|START_TEXT|>")
    ),
)


def detect_thinking_markers(chat_template: object) -> ThinkingMarkers:
    """Return the reasoning delimiters of the model family that `chat_template` belongs to, or else `<think>` tags."""
    template = str(chat_template)
    for markers in _FAMILY_MARKERS:
        opening = markers.special_tokens[0] if markers.special_tokens else markers.start.strip()
        if opening in template and markers.reply_start in template:
            return markers
    has_response_tags = all(tag in template for tag in _RESPONSE_TAG_MARKERS.special_tokens)
    return _RESPONSE_TAG_MARKERS if has_response_tags else _DEFAULT_MARKERS
