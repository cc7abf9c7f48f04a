"""The interface that every inference backend implements. Importing this module does not import torch.

A custom backend is a class that implements `Backend`, and a `ModelSpec` that creates it. Pass the `ModelSpec` as the
`model` argument of an experiment:

    model = ModelSpec("my-model", {"weights": "v1"}, tokenizer, 4096, lambda spec: MyBackend(spec))
    cot_readout.audit(model)

`cot_readout.generation` defines the requests that a backend receives and the completions that it returns.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

from cot_readout.errors import UnsupportedModelError
from cot_readout.generation import Completion, Request
from cot_readout.models.thinking_markers import ThinkingMarkers, detect_thinking_markers

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_CONTEXT_CHARACTER_COUNT = 20  # How many final prompt characters are prepended when tokenizing a continuation.
_CHARACTERS_PER_TOKEN = 3  # Typical of text with arithmetic.
_MAX_CACHED_LENGTH = 1 << 18  # The total length of the texts, or of the token sequences, that a cache holds.


class Backend(Protocol):
    """The interface of an inference backend, which generates continuations of tokenized prompts."""

    @property
    def name(self) -> str:
        """A short description of the backend for the run's metadata, such as "transformers on cpu"."""

    def complete(self, requests: Iterable[Request]) -> Iterator[tuple[int, Completion]]:
        """Generate a continuation of every request's prompt. An experiment calls this many times on one backend.

        Args:
            requests: A lazy iterable, which may be very long. Read it once, and preferably only as capacity becomes
                free: results are saved as they are yielded. `Request` lists the fields that a backend must honour.

        Yields:
            The zero-based index of a request in `requests` and its completion, in any order. Every request gets exactly
            one final completion, which follows any partial completions of that request.

        Raises:
            ReadoutError: A request cannot be completed. Never yield a placeholder, since the run would store it.
        """


def require_default_positions(request: Request) -> None:
    """Raise `UnsupportedModelError` if `request` has its own position ids, for a backend that would ignore them."""
    if request.position_ids is not None:
        raise UnsupportedModelError("Only the fast engine can set position ids, and it can't run these prompts.")


class NoiseCounts(NamedTuple):
    """The result of a backend's determinism check, which runs some requests twice and compares the outputs.

    Attributes:
        repeated: The number of requests that the backend ran twice.
        differed: The number of those requests whose two continuations differed.
    """

    repeated: int
    differed: int


@runtime_checkable
class NoiseReporter(Protocol):
    """An optional interface for a nondeterministic backend, which reports how often identical requests differ."""

    def get_noise_counts(self) -> NoiseCounts:
        """Return how many requests the backend has run twice, and how many of them got two different outputs.

        A run stores these counts as `server_noise`.
        """


class _SizedCache[Key: Sized, Value]:
    """A picklable cache that is emptied when its keys get too long in total. Answers and contexts recur constantly."""

    def __init__(self) -> None:
        self._values: dict[Key, Value] = {}
        self._total_length = 0

    def get_value(self, key: Key, compute_value: Callable[[Key], Value]) -> Value:
        value = self._values.get(key)
        if value is None:
            if self._total_length > _MAX_CACHED_LENGTH:
                self._values = {}
                self._total_length = 0
            value = self._values[key] = compute_value(key)
            self._total_length += len(key)
        return value


class ChatService(NamedTuple):
    """What the probes before a run found out about a chat API.

    Attributes:
        can_prefill: Whether the service continues a prefilled assistant turn.
        has_reasoning: Whether the model reasons before it replies, in a reasoning field, in tags or in secret.
    """

    can_prefill: bool
    has_reasoning: bool


@dataclass(frozen=True)
class ModelSpec:
    """A model's name, identity, tokenizer and limits, which are available before its weights load.

    A run builds its prompts and finds its stored results from the specification alone. With `--workers`, the
    specification is sent to Ray workers, so cloudpickle must be able to serialize it.

    Attributes:
        name: The model's name in reports. Its last path component is part of the default run directory's name.
        identity: Every property that affects the completions, such as a hash of the weights. Stored results are
            reused only if all the entries are equal. The key "dtype" is also reported as the model's precision.
        tokenizer: The tokenizer, including the chat template if the model has one.
        context_length: The maximum number of prompt and generated tokens together, or None if it is unknown.
        backend_factory: Receives this specification and returns the backend. It is called only when a run has
            requests to complete, so load the weights there.
        eos_ids: The end-of-sequence token ids in the model's configuration. `stop_ids` adds the special tokens.
        probe_completions: The model's continuations of fixed prompts, if its weights cannot be hashed. If there are
            any, a resumed audit compares them and a sample of readouts with the stored ones, to detect other weights.
        commit: The Hugging Face Hub commit, which the run records as its `revision`.
        can_score: Whether the backend honours `Request.score`.
        head_shape: The number of layers and of query heads per layer, or None if the backend cannot ablate heads.
            Only the built-in engine can.
        can_set_positions: Whether the model has rotary positions, and the backend honours `Request.position_ids`.
        ignores_seeds: Whether a server was found not to repeat a seeded sample.
        chat_service: The properties of the chat API that serves the model, if one does. Its token ids are code points.
    """

    name: str
    identity: Mapping[str, str]
    tokenizer: PreTrainedTokenizerBase
    context_length: int | None
    backend_factory: Callable[[ModelSpec], Backend]
    eos_ids: frozenset[int] = frozenset()
    probe_completions: tuple[str, ...] = ()
    commit: str | None = None
    can_score: bool = False
    head_shape: tuple[int, int] | None = None
    can_set_positions: bool = False
    ignores_seeds: bool = False
    chat_service: ChatService | None = None

    @property
    def dtype(self) -> str | None:
        """The name of the model's precision, such as "float32", or None if it is unknown."""
        return self.identity.get("dtype")

    def load_backend(self) -> Backend:
        """Create a new inference backend for the model by calling `backend_factory`, which may load the weights."""
        return self.backend_factory(self)

    def encode(self, text: str) -> tuple[int, ...]:
        """Tokenize `text`, without adding special tokens."""
        return self._encode_cache.get_value(text, self._encode_uncached)

    def _encode_uncached(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def estimate_token_count(self, ids: Sequence[int]) -> int:
        """Return the number of the model's tokens in `ids`. It is exact except for a chat API."""
        return len(ids) // _CHARACTERS_PER_TOKEN if self.chat_service else len(ids)

    def encode_continuation(self, prompt: str, text: str) -> tuple[int, ...]:
        """Tokenize `text` as a continuation of `prompt`. Some tokenizers would prepend a space to `text` alone.

        Returns:
            The token ids of `text` only. If a token would span the boundary with `prompt`, `text` is tokenized as the
            start of a line.
        """
        for context in (prompt[-_CONTEXT_CHARACTER_COUNT:], "\n"):
            context_ids = self.encode(context)
            joined_ids = self.encode(context + text)
            if joined_ids[: len(context_ids)] == context_ids:
                return joined_ids[len(context_ids) :]
        return self.encode(text)

    def decode(self, ids: Sequence[int]) -> str:
        """Return the text of the generated token `ids`, omitting end-of-turn and other control tokens."""
        return self._decode_cache.get_value(tuple(ids), self._decode_uncached)

    def _decode_uncached(self, ids: Sequence[int]) -> str:
        text_ids = [token for token in ids if token not in self.stop_ids]
        return str(self.tokenizer.decode(text_ids, clean_up_tokenization_spaces=False))

    @cached_property
    def _encode_cache(self) -> _SizedCache[str, tuple[int, ...]]:
        return _SizedCache()

    @cached_property
    def _decode_cache(self) -> _SizedCache[tuple[int, ...], str]:
        return _SizedCache()

    @cached_property
    def markers(self) -> ThinkingMarkers:
        """The tags that enclose a reasoning model's thinking block, such as `<think>` and `</think>`."""
        return detect_thinking_markers(self.tokenizer.chat_template)

    @cached_property
    def control_tokens(self) -> tuple[str, ...]:
        """The text of every special or end-of-sequence token, except thinking tags such as `<think>`."""
        return tuple(self._control_tokens_by_id.values())

    @cached_property
    def stop_ids(self) -> frozenset[int]:
        """The token ids that stop generation: `eos_ids` plus all control tokens, as `eos_ids` may omit end-of-turn."""
        return self.eos_ids | frozenset(self._control_tokens_by_id)

    @cached_property
    def _control_tokens_by_id(self) -> dict[int, str]:
        return {
            token_id: token.content
            for token_id, token in self.tokenizer.added_tokens_decoder.items()
            if (token.special or token_id in self.eos_ids) and token.content not in self.markers.special_tokens
        }
