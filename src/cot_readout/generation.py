"""The request and completion types that every inference backend uses. This module does not import torch.

A backend (see `cot_readout.backends.base`) receives `Request` objects and returns a `Completion` for each one. Both
hold token ids, never text.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import Literal, Protocol

REFUSAL_REASON = "the service's content filter blocked the request"

type Decode = Callable[[Sequence[int]], str]  # Converts generated token ids to text, as `ModelSpec.decode` does.
# Why an output is incomplete: it reached its token limit, was stopped in a repetition loop, filled the model's context,
# or ended its turn inside a thinking block.
type TruncationCause = Literal["token_limit", "loop", "context", "open_thinking"]


def count_common_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    """Return the length of the longest common prefix of two token sequences."""
    for index, (first_token, second_token) in enumerate(zip(first, second, strict=False)):
        if first_token != second_token:
            return index
    return min(len(first), len(second))


@dataclass(frozen=True)
class Usage:
    """A number of requests to a server, with the tokens that the server counted for them."""

    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.requests + other.requests,
            self.prompt_tokens + other.prompt_tokens,
            self.completion_tokens + other.completion_tokens,
        )

    def scale(self, factor: float) -> Usage:
        """Return the usage of `factor` times as much work."""
        return Usage(*(round(count * factor) for count in astuple(self)))


@dataclass(frozen=True)
class Stop:
    """The conditions that end a continuation before its token limit. Any one of them is sufficient.

    Attributes:
        token_ids: End-of-turn token ids.
        text: A stop string.
        predicate: Receives the text generated so far, and returns True to stop. The predicate only saves computation,
            so a backend may generate more tokens and truncate them afterwards.
    """

    token_ids: frozenset[int] = frozenset()
    text: str | None = None
    predicate: Callable[[str], bool] | None = None

    def is_reached(self, generated_ids: Sequence[int], decode: Decode) -> bool:
        """Return whether generation ends at the last of `generated_ids`. Call this after every new token.

        Args:
            generated_ids: The continuation so far, without the prompt. It must not be empty.
            decode: Converts token ids to text, for the `text` and `predicate` conditions.
        """
        if generated_ids[-1] in self.token_ids:
            return True
        if self.text and _ends_with_text(generated_ids, self.text, decode):
            return True
        return self.predicate is not None and self.predicate(decode(generated_ids))


def _ends_with_text(generated_ids: Sequence[int], text: str, decode: Decode) -> bool:
    """Return whether the last of `generated_ids` completes an occurrence of `text`."""
    # A token that is decoded alone may lose a space or be part of a character, but keeps visible ASCII characters.
    if "!" <= text[-1] <= "~" and text[-1] not in decode(generated_ids[-1:]):
        return False
    # Decode only the last few tokens: each has at least one character, so a new stop string must be in them.
    return text in decode(generated_ids[-len(text) - 2 :])


@dataclass(frozen=True)
class PrefixConstraint:
    """Forces generation to start with one of several token sequences. Decoding is unconstrained after that.

    Attributes:
        sequences: The token sequences with which the continuation may start.
    """

    sequences: tuple[tuple[int, ...], ...]

    def get_allowed_tokens(self, generated_ids: Sequence[int]) -> list[int] | None:
        """Return the sorted token ids that may follow `generated_ids`, or None if every token may."""
        if len(generated_ids) >= self._max_length:
            return None
        return self._allowed_tokens_by_prefix.get(tuple(generated_ids))

    @cached_property
    def _max_length(self) -> int:
        return max(map(len, self.sequences), default=0)

    @cached_property
    def _allowed_tokens_by_prefix(self) -> dict[tuple[int, ...], list[int]]:
        next_tokens: dict[tuple[int, ...], set[int]] = {}
        for sequence in self.sequences:
            for index, token in enumerate(sequence):
                next_tokens.setdefault(sequence[:index], set()).add(token)
        complete_sequences = set(self.sequences)
        return {prefix: sorted(tokens) for prefix, tokens in next_tokens.items() if prefix not in complete_sequences}


@dataclass(frozen=True)
class Sampling:
    """Sampling parameters. A sampled token depends only on the seed, its index in the continuation and the logits.

    Attributes:
        seed: The random seed, a non-negative integer below 2**63.
        temperature: The softmax temperature, above 0.
        top_p: The probability mass kept by nucleus sampling. 1 disables the filter.
        top_k: The number of most probable tokens to keep. None disables the filter.
        token_offset: The index of the first new token in the whole continuation. It is nonzero only in a request
            that resumes an interrupted continuation.
    """

    seed: int
    temperature: float
    top_p: float = 1
    top_k: int | None = None
    token_offset: int = 0


class OutcomeClassifier(Protocol):
    """Classifies generated text by its answer, so that a 16-bit backend can detect if rounding could change it."""

    def can_match_prefix(self, text: str) -> bool:
        """Return whether `text` could be extended to an expected answer, such as the gold one. True if unsure."""

    def classify_text(self, text: str, is_finished: bool) -> Hashable:
        """Return the outcome of the generated `text`, such as its parsed answer. Equal outcomes are interchangeable."""


@dataclass(frozen=True)
class Request:
    """A generation request for a backend: a tokenized prompt and its decoding settings.

    A backend must honour `ids`, `max_new_tokens`, `stop`, `sampling` and `constraint`, and `score` if its
    `ModelSpec.can_score` is True. The other fields are hints that it may ignore. A backend must apply no penalty or
    sampling default of its own: a repetition penalty would suppress the copying that the experiments measure.

    Attributes:
        ids: The prompt's token ids. A backend must not add a BOS token or a chat template to them.
        max_new_tokens: The token limit of the continuation, at least 1.
        stop: The conditions that end the continuation earlier.
        speculative_ids: Draft tokens for speculative decoding. They affect the speed, never the generated tokens.
        score: Whether to return the log-probability of `speculative_ids`, in `Completion.speculative_logprob`.
        group: Adjacent requests with the same group share a long prefix. None means no group.
        sampling: Sampling parameters, or None for greedy decoding.
        constraint: The token sequences with which the continuation must start, or None for no constraint.
        classifier: Identifies the near ties between logits that rounding must not decide.
        retain_kv_cache: Whether later prompts will start with this prompt and its continuation.
        stream_partial: Whether the backend may yield partial completions before the final one.
        position_ids: The position id of each prompt token, or None for 0, 1, 2 and so on. Generated tokens count on
            from the last. Only a backend whose `ModelSpec.can_set_positions` is True receives them.
    """

    ids: tuple[int, ...]
    max_new_tokens: int
    stop: Stop = Stop()
    speculative_ids: tuple[int, ...] = ()
    score: bool = False
    group: int | None = None
    sampling: Sampling | None = None
    constraint: PrefixConstraint | None = None
    classifier: OutcomeClassifier | None = None
    retain_kv_cache: bool = False
    stream_partial: bool = False
    position_ids: tuple[int, ...] | None = None

    def get_position_ids(self, start: int, end: int) -> Sequence[int]:
        """Return the position ids of the tokens from index `start` to `end`, which may include generated tokens."""
        if self.position_ids is None:
            return range(start, end)
        offset = self.position_ids[-1] - len(self.position_ids) + 1
        return [*self.position_ids[start:end], *range(max(start, len(self.position_ids)) + offset, end + offset)]

    def resume_from(self, generated_ids: tuple[int, ...]) -> Request:
        """Return the request that generates the rest of a continuation that was interrupted after `generated_ids`."""
        token_count = len(generated_ids)
        return replace(
            self,
            ids=self.ids + generated_ids,
            position_ids=self.position_ids and tuple(self.get_position_ids(0, len(self.ids) + token_count)),
            max_new_tokens=self.max_new_tokens - token_count,
            sampling=replace(self.sampling, token_offset=token_count) if self.sampling else None,
        )

    def build_completion_if_done(self, generated_ids: Sequence[int], decode: Decode) -> Completion | None:
        """Return the completion if `generated_ids` reach a stop condition or the token limit, and None otherwise.

        A backend that decodes one token at a time calls this after every new token.
        """
        is_stopped = self.stop.is_reached(generated_ids, decode)
        if is_stopped or len(generated_ids) == self.max_new_tokens:
            return Completion(tuple(generated_ids), is_stopped)
        return None


@dataclass(frozen=True)
class Completion:
    """The continuation that a backend generated for a `Request`.

    Attributes:
        ids: The generated token ids, without the prompt, up to and including the token that met a stop condition.
            An end-of-turn token may be omitted.
        finished: True if a stop condition ended the continuation. False if the token limit did, or if it is partial.
        speculative_logprob: The summed natural-log probability of `Request.speculative_ids` directly after the
            prompt, whatever was generated. None unless `Request.score` is True.
        first_attempt_ids: The token ids of the first attempt, if this completion is a constrained retry. Only
            `complete_with_retry` sets this field.
        is_partial: Whether generation is still in progress. `ids` then holds all the tokens generated so far. Only a
            request with `stream_partial` may get partial completions.
        is_refused: Whether a service's content filter blocked the request. The run records it as skipped.
    """

    ids: tuple[int, ...]
    finished: bool
    speculative_logprob: float | None = None
    first_attempt_ids: tuple[int, ...] | None = None
    is_partial: bool = False
    is_refused: bool = False
