"""A batched `transformers` backend with prefix sharing, for models that the built-in inference engine can't run.

All sequences of a batch advance through the same token positions together, so no padding is needed. Sequences share
a batch row until their tokens diverge.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from cot_readout.backends.base import require_default_positions
from cot_readout.backends.plain_transformers import PlainTransformersBackend
from cot_readout.engine.sampler import compute_logprob, require_finite, sample_token
from cot_readout.generation import Completion, Decode, Request, count_common_prefix
from cot_readout.models.attention import use_exact_attention
from cot_readout.models.devices import is_out_of_memory

_BATCH_SIZE = 16
_MAX_TOKENS_PER_FORWARD = 512


@dataclass(eq=False)
class _Sequence:
    """The decoding state of one generation request in a batch: its tokens so far and its row in the cache.

    Attributes:
        is_teacher_forced: Whether the sequence scores `request.speculative_ids` instead of sampling its tokens.
        cache_row: The batch row of the model's cache that holds the sequence.
        logprob: The summed log-probability of the teacher-forced tokens.
    """

    request: Request
    is_teacher_forced: bool = False
    generated_ids: list[int] = field(default_factory=list)
    cache_row: int = 0
    logprob: float = 0
    completion: Completion | None = None

    @property
    def token_ids(self) -> tuple[int, ...]:
        return (*self.request.ids, *self.generated_ids)


class BatchedTransformersBackend:
    """A backend that decodes batches of requests. A batch that runs out of memory is rerun one request at a time."""

    def __init__(self, model: PreTrainedModel, decode: Decode) -> None:
        self.model = model
        self.decode = decode
        self.name = f"batched transformers on {model.device.type}"

    def complete(self, requests: Iterable[Request]) -> Iterator[tuple[int, Completion]]:
        """Yield the index and completion of every request, in input order."""
        for indexed_batch in batched(enumerate(requests), _BATCH_SIZE, strict=False):
            indices, batch = zip(*indexed_batch, strict=True)
            for request in batch:
                require_default_positions(request)
            try:
                completions = self._complete_batch(batch)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                fallback = PlainTransformersBackend(self.model, self.decode)
                completions = [completion for _, completion in fallback.complete(batch)]
            yield from zip(indices, completions, strict=True)

    def compute_next_token_logits(self, prompts: Sequence[tuple[int, ...]]) -> Tensor:
        """Return each prompt's next-token logits, shaped (prompts, vocabulary), to compare with `transformers`."""
        sequences = [_Sequence(Request(ids, max_new_tokens=1)) for ids in prompts]
        logits_by_sequence = dict(self._run_batch(sequences))
        return torch.stack([logits_by_sequence[sequence] for sequence in sequences])

    def _complete_batch(self, requests: Sequence[Request]) -> list[Completion]:
        generating = [_Sequence(request) for request in requests]
        scoring = {
            index: _Sequence(request, is_teacher_forced=True) for index, request in enumerate(requests) if request.score
        }
        for _ in self._run_batch([*generating, *scoring.values()]):
            pass
        return [
            replace(sequence.completion, speculative_logprob=scoring[index].logprob if index in scoring else None)
            for index, sequence in enumerate(generating)
            if sequence.completion
        ]

    @torch.inference_mode()
    def _run_batch(self, sequences: list[_Sequence]) -> Iterator[tuple[_Sequence, Tensor]]:
        """Decode `sequences` to completion. For every new token, yield its sequence and the logits that preceded it."""
        device = self.model.device
        cache: Any = None
        cached_length = 0
        with use_exact_attention(self.model):
            while sequences:
                uncached_ids = {sequence: sequence.token_ids[cached_length:] for sequence in sequences}
                # Group sequences by cached prefix and next token, so that the forward pass computes each group once.
                branches: dict[tuple[int, int], list[_Sequence]] = {}
                for sequence, ids in uncached_ids.items():
                    branches.setdefault((sequence.cache_row, ids[0]), []).append(sequence)
                prefixes = [
                    _get_common_prefix([uncached_ids[sequence] for sequence in branch]) for branch in branches.values()
                ]
                chunk_length = min(*map(len, prefixes), max(1, _MAX_TOKENS_PER_FORWARD // len(prefixes)))

                if cache is not None:
                    cache.reorder_cache(torch.tensor([cache_row for cache_row, _ in branches], device=device))
                input_ids = torch.tensor([prefix[:chunk_length] for prefix in prefixes], device=device)
                output = self.model(input_ids, cache=cache, use_cache=True)
                cache = output.cache
                cached_length += chunk_length

                for row, branch in enumerate(branches.values()):
                    for sequence in branch:
                        sequence.cache_row = row
                        if len(uncached_ids[sequence]) == chunk_length:
                            logits = require_finite(output.logits[row, -1])
                            self._append_token(sequence, logits)
                            yield sequence, logits
                sequences = [sequence for sequence in sequences if not sequence.completion]

    def _append_token(self, sequence: _Sequence, logits: Tensor) -> None:
        request = sequence.request
        generated_ids = sequence.generated_ids
        if sequence.is_teacher_forced:
            generated_ids.append(request.speculative_ids[len(generated_ids)])
            sequence.logprob += compute_logprob(generated_ids[-1:], logits[None]).item()
            if len(generated_ids) == len(request.speculative_ids):
                sequence.completion = Completion(request.speculative_ids, finished=True)
        else:
            generated_ids.append(sample_token(request, generated_ids, logits))
            sequence.completion = request.build_completion_if_done(generated_ids, self.decode)


def _get_common_prefix(sequences: list[tuple[int, ...]]) -> tuple[int, ...]:
    # The prefix common to all token sequences equals that of the lexicographically smallest and largest sequence.
    first = min(sequences)
    return first[: count_common_prefix(first, max(sequences))]
