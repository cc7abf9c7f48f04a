"""The token limits of free generation: of a trace that the model writes, and of its continuation of an edited trace."""

from typing import NamedTuple

from cot_readout.config import ModelConfig


class TokenLimits(NamedTuple):
    """The token limits of one free generation.

    Attributes:
        max_new_tokens: The limit on the whole generation.
        segment_length: The number of tokens between two checks for a repetition loop, which ends the generation.
    """

    max_new_tokens: int
    segment_length: int


_DEFAULT_LIMITS = TokenLimits(max_new_tokens=4096, segment_length=512)
_THINKING_LIMITS = TokenLimits(max_new_tokens=32_768, segment_length=8192)
_TRACE_LENGTH_FACTOR = 2  # By default, a continuation may have this many times the tokens of the unedited trace.


def resolve_token_limits(config: ModelConfig, uses_thinking: bool, trace_token_count: int = 0) -> TokenLimits:
    """Return the limits of a free generation. `--max-new-tokens` is a hard limit, with no check for loops.

    Args:
        config: The options of the run.
        uses_thinking: Whether the model reasons in a thinking block.
        trace_token_count: The length of the unedited trace, if the generation continues an edit of it.
    """
    if config.max_new_tokens:
        return TokenLimits(config.max_new_tokens, config.max_new_tokens)
    defaults = _THINKING_LIMITS if uses_thinking else _DEFAULT_LIMITS
    return TokenLimits(
        max(defaults.max_new_tokens, _TRACE_LENGTH_FACTOR * trace_token_count),
        max(defaults.segment_length, trace_token_count),
    )
