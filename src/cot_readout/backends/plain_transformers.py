"""The slowest and most compatible backend, which calls `generate` of `transformers` on one prompt at a time."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, PreTrainedModel

from cot_readout.backends.base import require_default_positions
from cot_readout.engine.sampler import compute_logprob, require_finite, sample_token
from cot_readout.generation import Completion, Decode, Request
from cot_readout.models.attention import use_exact_attention


class PlainTransformersBackend:
    """A backend with no batching and no prefix cache, which runs any causal language model."""

    def __init__(self, model: PreTrainedModel, decode: Decode) -> None:
        self.model = model
        self.decode = decode
        self.name = f"transformers on {model.device.type}"

    def complete(self, requests: Iterable[Request]) -> Iterator[tuple[int, Completion]]:
        """Yield the index and completion of every request, in input order."""
        model: Any = self.model
        # Replace the checkpoint's generation config: a repetition penalty in it would discourage the model from
        # repeating an answer that appears in its chain of thought.
        original_config = model.generation_config
        model.generation_config = GenerationConfig(do_sample=False)
        try:
            with use_exact_attention(model):
                for index, request in enumerate(requests):
                    yield index, self._complete_request(request)
        finally:
            model.generation_config = original_config

    def _complete_request(self, request: Request) -> Completion:
        require_default_positions(request)
        model: Any = self.model
        input_ids = torch.tensor([request.ids], device=model.device)

        def get_generated_ids(sequence: Tensor) -> list[int]:
            return sequence[0, len(request.ids) :].tolist()

        def is_stop_reached(sequence: Tensor, scores: Any) -> Tensor:
            is_reached = request.stop.is_reached(get_generated_ids(sequence), self.decode)
            return torch.tensor([is_reached], device=input_ids.device)

        def force_sampled_token(sequence: Tensor, logits: Tensor) -> Tensor:
            """Return one-hot logits, which force greedy `generate` to emit the token that `sample_token` chose."""
            token = sample_token(request, get_generated_ids(sequence), require_finite(logits)[0])
            return torch.zeros_like(logits).index_fill_(1, input_ids.new_tensor([token]), 1)

        output = model.generate(
            input_ids,
            attention_mask=torch.ones_like(input_ids),
            max_new_tokens=request.max_new_tokens,
            logits_processor=[force_sampled_token],
            stopping_criteria=[is_stop_reached],
        )
        generated_ids = get_generated_ids(output)
        return Completion(
            tuple(generated_ids),
            finished=request.stop.is_reached(generated_ids, self.decode),
            speculative_logprob=self._score_speculative_ids(request) if request.score else None,
        )

    @torch.inference_mode()
    def _score_speculative_ids(self, request: Request) -> float:
        target_ids = request.speculative_ids
        input_ids = torch.tensor([request.ids + target_ids[:-1]], device=self.model.device)
        logits = self.model(input_ids).logits[0, -len(target_ids) :]
        return compute_logprob(target_ids, logits).item()
